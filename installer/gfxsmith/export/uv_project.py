"""Sets a uv project up to install what an environment has: ROCm torch and the wheels built here."""

import codecs
import difflib
import hashlib
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from gfxsmith.base.errors import GfxsmithError, InstallError, UsageError
from gfxsmith.base.events import Note, Sink, discard
from gfxsmith.base.files import file_digest, publishing, read_text_or_empty, remove_empty_parents
from gfxsmith.base.http import Net
from gfxsmith.base.toml import read_toml
from gfxsmith.cache.wheels import WheelCache
from gfxsmith.config.settings import Settings
from gfxsmith.environment import managed, torch_guard
from gfxsmith.environment.activation import write_users_file
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.record import RECORD_FILE, Installed
from gfxsmith.export import uv_pyproject
from gfxsmith.export.uv_pyproject import Table, UvSetup
from gfxsmith.export.uv_setup import describe, start_up_wheel
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.environments import open_environment
from gfxsmith.operations.repair import naming
from gfxsmith.packages.exported import WHEELS

PYPROJECT = "pyproject.toml"


@dataclass(frozen=True, slots=True)
class FileEdit:
    """A text file's bytes before and after. Those of a new file were empty."""

    path: Path
    old: bytes
    new: bytes


@dataclass(frozen=True, slots=True)
class UvExport:
    """The changes that set up the project at `root`.

    `wheels` has each new file's origin, and `stale` the wheels of an earlier export.
    """

    root: Path
    environment: Environment
    edits: Sequence[FileEdit]
    wheels: Mapping[Path, Path | bytes]
    stale: Sequence[Path]

    @property
    def is_empty(self) -> bool:
        return not (self.edits or self.wheels or self.stale)

    def diff(self) -> Iterator[str]:
        for edit in self.edits:
            name = str(edit.path.relative_to(self.root))
            old, new = (data.decode("utf-8-sig").splitlines() for data in (edit.old, edit.new))
            yield from difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")


def plan_export(settings: Settings, emit: Sink = discard) -> UvExport:
    """Work out the changes to the uv project that the current directory is in. Change nothing."""
    if not (root := project_root(settings.cwd)):
        raise UsageError(
            f"there is no {PYPROJECT} with a [project] table in {settings.cwd} or above it",
            hint="run this in a uv project, or make one with uv init",
        )
    return _plan(root, _environment(root, settings, emit), settings, emit)


def apply_export(export: UvExport) -> None:
    """Make the changes. The wheels come first, so that no file names one that is missing."""
    for edit in export.edits:
        if _bytes_of(edit.path) != edit.old:
            raise InstallError(
                f"{edit.path} was changed meanwhile, and is left as it is",
                hint="run the command again",
            )
    try:
        for path, origin in export.wheels.items():
            with publishing(path) as pending:
                if isinstance(origin, Path):
                    shutil.copyfile(origin, pending)
                else:
                    pending.write_bytes(origin)
        for edit in export.edits:
            write_users_file(edit.path.resolve(), edit.new)
        for path in export.stale:
            path.unlink(missing_ok=True)
        remove_empty_parents(export.stale, export.root)
    except OSError as error:
        raise InstallError(
            f"cannot write in {export.root}: {error.strerror}",
            hint="check its permissions and the free space, and run the command again",
        ) from error


def mention_export(settings: Settings, environment: Environment, emit: Sink) -> None:
    """After an install in a uv project, name `export uv` unless the project is up to date."""
    root = None
    with suppress(GfxsmithError):  # a pyproject.toml that cannot be read must not fail the install
        root = project_root(settings.cwd)
    if not (root and ((root / "uv.lock").is_file() or _uv_table(root) is not None)):
        return
    with suppress(GfxsmithError):  # the command itself says what is in its way
        environment = open_environment(naming(environment, settings))
        if not torch_guard.pinned_torch(environment.path):
            return
        if _plan(root, environment, settings, discard).is_empty:
            return
    flag = f" {environment.flag}" * bool(settings.typed.keys() & {"env", "into"})
    emit(Note(f"For uv sync and uv run to give this ROCm torch, run: gfxsmith export uv{flag}"))


def project_root(start: Path) -> Path | None:
    """Find the nearest project, or the root of the workspace that it is a member of."""
    directories = [each for each in (start, *start.parents) if (each / PYPROJECT).is_file()]
    nearest = next((each for each in directories if _is_a_project(each)), None)
    above = directories[directories.index(nearest) + 1 :] if nearest else []
    return next((each for each in above if nearest in _members(each)), nearest)


def _uv_table(directory: Path) -> Table | None:
    tool = read_toml(directory / PYPROJECT).get("tool")
    return tool.get("uv") if isinstance(tool, dict) and isinstance(tool.get("uv"), dict) else None


def _is_a_project(directory: Path) -> bool:
    is_workspace = "workspace" in (_uv_table(directory) or {})
    return is_workspace or "project" in read_toml(directory / PYPROJECT)


def _members(root: Path) -> list[Path]:
    workspace = (_uv_table(root) or {}).get("workspace", {})

    def matching(key: str) -> set[Path]:
        patterns = workspace.get(key, ()) if isinstance(workspace, dict) else ()
        inside = (p for p in map(Path, map(str, patterns)) if p.parts and not p.is_absolute())
        return {path for p in inside if ".." not in p.parts for path in root.glob(str(p))}

    found = matching("members") - matching("exclude")
    return sorted(path for path in found if (path / PYPROJECT).is_file())


def _environment(root: Path, settings: Settings, emit: Sink) -> Environment:
    """Take the environment that is named, the project's managed one, its .venv, or the default."""
    is_own = settings.env.parent == settings.project and managed.is_managed(settings.env)
    is_chosen = settings.into or settings.env_was_named or is_own
    if not is_chosen and (root / ".venv" / RECORD_FILE).is_file():
        settings = replace(settings, into=root / ".venv")
    environment = open_environment(settings, emit)
    torch = environment.python.torch
    if not environment.record:
        raise UsageError(
            f"gfxsmith has installed nothing in {environment.path}",
            hint=f"start with gfxsmith install torch {environment.flag}",
        )
    if torch_guard.pinned_torch(environment.path) and not (torch and torch.hip):
        raise UsageError(
            f"{environment.path} has lost its ROCm torch",
            hint=f"restore it first with gfxsmith install torch {environment.flag}",
        )
    return environment


def _plan(root: Path, environment: Environment, settings: Settings, emit: Sink) -> UvExport:
    paths = [directory / PYPROJECT for directory in (root, *_members(root))]
    documents, path = list(map(read_toml, paths)), paths[0]
    known, net = catalog(settings, environment.record), Net(mirrors=settings.mirrors, offline=True)
    try:
        own = {canonicalize_name(each.get("project", {}).get("name", "")) for each in documents}
        lines = (line for each in documents for line in uv_pyproject.requirement_lines(each))
        required = {canonicalize_name(line.name) for line in lines}
        allowed = SpecifierSet(documents[0].get("project", {}).get("requires-python", ""))
    except (AttributeError, TypeError, ValueError) as error:
        raise _invalid(path, error) from error
    if not allowed.contains(version := environment.python.full_version, prereleases=True):
        raise UsageError(
            f"{path} requires Python {allowed}, and {environment.path} has {version}",
            hint="install with a --python that the project allows",
        )
    wheels = dict(_wheels(root, environment, own, settings, emit))
    places = [wheel.relative_to(root) for wheel in wheels]
    setup = describe(environment, known, net, emit, wheels=places, own=own, required=required)
    edits = [_edit(each, root, setup) for each in paths]
    edits.append(_python_version(root, environment.python.version, setup))
    earlier = read_text_or_empty(path)
    return UvExport(
        root,
        environment,
        [edit for edit in edits if edit.new != edit.old],
        {place: origin for place, origin in wheels.items() if not _has_same(place, origin)},
        [w for w in _wheels_in(root) if w not in wheels and str(w.relative_to(root)) in earlier],
    )


def _edit(path: Path, root: Path, setup: UvSetup) -> FileEdit:
    is_root = path.parent == root
    from_here = {
        name: {"path": os.path.relpath(root / source["path"], path.parent)}
        for name, source in setup.sources.items()
        if "path" in source
    }
    setup = replace(setup, sources={**setup.sources, **from_here})
    old = path.read_bytes()
    try:
        text = old.decode("utf-8-sig")
        new = uv_pyproject.edited(text.replace("\r\n", "\n"), setup, is_root=is_root)
    except (AttributeError, TypeError, ValueError, TOMLKitError) as error:
        raise _invalid(path, error) from error
    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
    return FileEdit(path, old, mark + _with_line_ends_of(text, new).encode())


def _invalid(path: Path, error: Exception) -> UsageError:
    return UsageError(f"cannot edit {path}: {error}", hint="uv lock shows what is wrong with it")


def _with_line_ends_of(old: str, new: str) -> str:
    """Give each line that stays the end that it had, and new lines the file's usual one."""
    end = "\r\n" if old.count("\r\n") * 2 > old.count("\n") else "\n"
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (old, new))
    plain = [line.replace("\r\n", "\n") for line in before]
    return "".join(
        "".join(before[i:j]) if kind == "equal" else "".join(after[k:m]).replace("\n", end)
        for kind, i, j, k, m in difflib.SequenceMatcher(None, plain, after, False).get_opcodes()
    )


def _python_version(root: Path, version: str, setup: UvSetup) -> FileEdit:
    """uv replaces a venv whose Python is not the one in this file, and chooses a clone's by it."""
    old = _bytes_of(path := root / ".python-version")
    named = re.search(r"3\.\d+", re.sub("#.*", "", read_text_or_empty(path)))
    is_right = named[0] == version if named else bool(old) or len(setup.pythons) > 1
    if is_right:
        return FileEdit(path, old, old)
    new = re.sub(rb"(?m)^([^#\n]*?)3\.\d+[\w.]*", rb"\g<1>" + version.encode(), old, count=1)
    return FileEdit(path, old, new or f"{version}\n".encode())


def _bytes_of(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _wheels_in(root: Path) -> list[Path]:
    return sorted((root / WHEELS).glob("*/*-*.whl"))


def _wheels(
    root: Path, environment: Environment, own: Collection[str], settings: Settings, emit: Sink
) -> Iterator[tuple[Path, Path | bytes]]:
    """Yield the place in the project of each wheel that uv is to install, and its origin.

    The directory is named for the wheel's hash, so that uv locks again when its bytes change.
    """
    python, record = environment.python, environment.record
    assert record is not None
    for name, data in start_up_wheel(python, record).items():
        yield root / WHEELS / hashlib.sha256(data).hexdigest()[:8] / name, data
    cache = WheelCache(settings.cache_dir / "wheels", emit)
    for name, kept in record.components.items():
        found = python.find([kept.distribution])
        is_replaced = found and found.version != kept.version
        if not kept.key or kept.distribution in own or is_replaced:
            continue
        if not (wheel := _wheel_of(kept, root, cache)):
            build = f"gfxsmith build {shlex.quote(kept.asked or name)} {environment.flag} --out DIR"
            raise UsageError(
                f"the wheel of {name} is no longer in the cache",
                hint=f"build it again with {build}, and then run this command again",
            )
        yield root / WHEELS / file_digest(wheel)[:8] / wheel.name, wheel


def _wheel_of(kept: Installed, root: Path, cache: WheelCache) -> Path | None:
    """Find the installed wheel in the cache or the project, or else another build of it."""
    stems = ((path, path.name.split("-")) for path in _wheels_in(root))
    copies = [
        p for p, s in stems if (canonicalize_name(s[0]), s[1]) == (kept.distribution, kept.version)
    ]
    whole = [path for path in copies if file_digest(path).startswith(path.parent.name)]
    same = (path for path in whole if (kept.sha256 or "").startswith(path.parent.name))
    key = kept.key or ""
    return (
        next(same, None) or cache.get(key, kept.sha256) or next(iter(whole), None) or cache.get(key)
    )


def _has_same(path: Path, origin: Path | bytes) -> bool:
    if isinstance(origin, bytes):
        return _bytes_of(path) == origin
    return path == origin or (path.is_file() and file_digest(path) == file_digest(origin))
