"""A project's directory as a source: which of its files count, their digests, and a copy."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import filterfalse, islice
from pathlib import Path, PurePosixPath

from gfxsmith.base import proc
from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import MAX_RECIPE_FILES, file_digest, json_digest, read_text_or_empty
from gfxsmith.catalog.extension import TreeDigests

_LINKED_BYTES = 2**26  # weights and data sets, which no build writes to
_TOOLS_OWN = re.compile(
    r"(.*/)?(\.git|\.hg|\.gfxsmith|gfxsmith\.(toml|lock)|pylock\.toml)|gfxsmith-wheel"
)
# Unless git tracks them, these are no source: secrets, and what building or running leaves behind.
_LITTER = re.compile(
    r"(.*/)?(__pycache__|\.(\w+_cache|tox|eggs|idea|vscode|env(\.\w+)?|envrc|netrc|pypirc)"
    r"|[^/]+\.(egg-info|pyc|cpython-[^/]+\.so|before-gfxsmith\d*))"
    r"|[^/]+\.(o|log)|nohup\.out|node_modules|build/(lib|temp|bdist)[^/]*|dist"
)
# A directory with one of these is an environment, a bundle, or where `build` put its wheels.
_MARKS = (
    *("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"),
    *(".gfxsmith-environment-1", ".gfxsmith-bundle-1", ".gfxsmith-lock"),
)
_METADATA = re.compile(r"setup\.(py|cfg)|pyproject\.toml|(.*/)?requirements[^/]*(/[^/]+)?\.txt")
NATIVE = re.compile(r".*\.(c|cc|cpp|cxx|c\+\+|cu|cuh|cuinl|h|hh|hpp|hxx|hip|inl|inc|[ti]pp|tcc)")
_OTHER_CODE = re.compile(r".*\.(S|ptx|pyx|pxd|pxi|rs|f90)")
_RULES = re.compile(r".*\.(cmake|in)|(.*/)?(CMakeLists\.txt|Makefile|meson\.build|Cargo\.toml)")
_SCRIPTS = ("setup.py", "build.py", "hatch_build.py", "pdm_build.py")
_INERT = re.compile(r".*(\.(md|rst|so)|(LICEN[CS]E|README|NOTICE)[^/]*|__init__\.py)")
_PACKAGE = re.compile(r"(src/)?\w+/__init__\.py")
_IMPORT = re.compile(r"^\s*(?:from +([\w.]+) +)?import +\(?([\w., ]*)", re.MULTILINE)
_MAX_SCRIPTS = 200


def source_files(root: Path, environ: Mapping[str, str]) -> list[str]:
    """List a project's files: in a git checkout those that git does not ignore, and else all."""
    found = sorted(islice(_files(root, root, environ, ()), MAX_RECIPE_FILES + 1))
    if len(found) > MAX_RECIPE_FILES:
        message = f"{root} has more than {MAX_RECIPE_FILES} files"
        raise UsageError(message, hint="move its data elsewhere, or let git ignore that")
    return found


def left_out_of(root: Path, environ: Mapping[str, str]) -> list[str]:
    """List the topmost files and directories that are not among a project's files."""
    names = set(source_files(root, environ))
    parents = {parent for name in names for parent in PurePosixPath(name).parents}
    present = {str(parent / path.name) for parent in parents for path in (root / parent).iterdir()}
    return sorted(present - names - set(map(str, parents)))


def build_scripts(root: Path) -> list[str]:
    """List a project's setup.py or the like, and the modules of the project that it imports."""
    found = [name for name in _SCRIPTS if (root / name).is_file()]
    for script in islice(found, _MAX_SCRIPTS):
        for package, names in _IMPORT.findall(read_text_or_empty(root / script)):
            start = PurePosixPath(script).parent if package.startswith(".") else PurePosixPath()
            modules = (package, *(f"{package}.{name}" for name in re.findall(r"[\w.]+", names)))
            paths = (start / module.strip(".").replace(".", "/") for module in modules if module)
            files = (each for p in paths for each in (f"{p}.py", f"{p}/__init__.py"))
            found += (name for name in files if name not in found and (root / name).is_file())
    return found


def digests_of(root: Path, environ: Mapping[str, str]) -> TreeDigests:
    """Hash a project's files.

    A build is taken to read its scripts and rules, the files that they name, and whatever lies
    beside a compiled source, apart from Python modules.
    """
    names = source_files(root, environ)
    every = {name: [file_digest(root / name), _is_executable(root / name)] for name in names}

    def named_by(files: Sequence[str]) -> set[str]:
        words = {w for f in files for w in re.findall(r"[\w.+-]+", read_text_or_empty(root / f))}
        found = {name for name in names if name.rpartition("/")[2] in words}
        return {name for name in {*found, *files} & every.keys() if not _INERT.fullmatch(name)}

    native = {name for name in names if NATIVE.fullmatch(name) or _OTHER_CODE.fullmatch(name)}
    described = named_by([*filter(_METADATA.fullmatch, names), *build_scripts(root)]) - native
    folders = {name.rpartition("/")[0] for name in native} - {""}
    beside = (n for n in names if n.rpartition("/")[0] in folders and not n.endswith(".py"))
    compiled = {*native, *filterfalse(_INERT.fullmatch, beside)}
    compiled |= named_by(list(filter(_RULES.fullmatch, names)))
    metadata = {name: every[name][0] for name in sorted(described)}
    packages = list(filter(_PACKAGE.fullmatch, names))
    return TreeDigests(
        files=json_digest(every),
        build=json_digest([metadata, {n: every[n][0] for n in sorted(compiled)}, packages]),
        metadata=json_digest(metadata),
    )


def copy_source(root: Path, copy: Path, environ: Mapping[str, str], *, whole: bool = False) -> None:
    """Copy a project's files. Unless the copy is to be `whole`, very large ones are links."""
    copy.mkdir(parents=True)
    for name in source_files(root, environ):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        if not whole and (root / name).stat().st_size > _LINKED_BYTES:
            (copy / name).symlink_to(root / name)
        else:
            shutil.copyfile(root / name, copy / name)
            (copy / name).chmod(0o755 if _is_executable(root / name) else 0o644)


def lend_history(root: Path, copy: Path, environ: Mapping[str, str]) -> None:
    """Make a copy a git checkout of its own, for a build that takes its version from git."""
    if (root / ".git").exists() and not (copy / ".git").exists():
        clone = ["clone", "--quiet", "--bare", "--shared", "--", str(root), ".git"]
        for words in (clone, ["config", "core.bare", "false"], ["read-tree", "HEAD"]):
            _git(words, copy, environ)


def _files(
    root: Path, directory: Path, environ: Mapping[str, str], above: tuple[Path, ...]
) -> Iterator[str]:
    """Links are followed. git lists a submodule, like a link to a directory, as one entry."""
    if (real := directory.resolve()) in above:
        return
    is_checkout = directory == root or (directory / ".git").exists()
    tracked = _listed(directory, ["--cached"], environ) if is_checkout else set()
    others = _listed(directory, ["--others", "--exclude-standard"], environ) if is_checkout else ()

    @cache
    def counts(name: PurePosixPath, is_tracked: bool) -> bool:
        is_litter = not is_tracked and (_LITTER.fullmatch(str(name)) or _is_marked(root / name))
        is_own = not (is_litter or _TOOLS_OWN.fullmatch(str(name)))
        return not name.parts or (is_own and counts(name.parent, is_tracked))

    for entry in sorted({*tracked, *others} or os.listdir(directory)):  # noqa: PTH208
        name = PurePosixPath((path := directory / entry).relative_to(root))
        if not counts(name, entry in tracked):
            continue
        if not os.access(path, os.R_OK):  # deleted, a broken link, or somebody else's
            continue
        if path.is_file():
            yield str(name)
        elif path.is_dir() and not root.resolve().is_relative_to(path.resolve()):
            yield from _files(root, path, environ, (*above, real))


def _listed(directory: Path, flags: Sequence[str], environ: Mapping[str, str]) -> set[str]:
    done = _git(["ls-files", "-z", *flags], directory, environ)
    return {name.rstrip("/") for name in done.stdout.split("\0") if done.ok} - {"", "."}


def _git(words: list[str], directory: Path, environ: Mapping[str, str]) -> proc.Finished:
    """A checkout's own settings must start no program, and then its owner does not matter."""
    env = {name: environ[name] for name in ("PATH", "HOME") if name in environ}
    safely = ["-c", "core.fsmonitor=", "-c", "safe.directory=*"]
    return proc.run(["git", *safely, *words], env=env, cwd=directory)


def _is_marked(path: Path) -> bool:
    return os.path.isdir(path) and any(os.path.lexists(path / name) for name in _MARKS)  # noqa: PTH112


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)
