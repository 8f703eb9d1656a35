"""Runs uv: what it is asked to install, its command lines, and what it prints."""

import base64
import csv
import hashlib
import json
import platform
import re
import shutil
import sys
import tempfile
import time
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from gfxsmith.base import proc
from gfxsmith.base.errors import FetchError, GfxsmithError, InstallError, ResolveError
from gfxsmith.base.events import Downloading, Sink, discard
from gfxsmith.base.files import publishing, read_text, read_text_or_empty
from gfxsmith.base.http import OFFLINE_HINT, Net, for_uv, hint_for
from gfxsmith.base.urls import PYPI, PYTHONS, Index, without_login
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pylock import Pin, pylock_of

# These would steer uv to another environment, or to other versions or bytes, than we name.
_DROPPED = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "PYTHONHOME", "UV_PYTHON", "UV_SYSTEM_PYTHON"),
    *("UV_CONSTRAINT", "UV_OVERRIDE", "UV_EXCLUDE", "UV_TORCH_BACKEND", "UV_NO_SOURCES"),
    *("UV_INDEX_URL", "UV_REQUIRE_HASHES", "UV_VENV_SEED", "UV_NO_CONFIG"),
    *("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX"),  # they come back among `indexes`
    *("UV_NO_SOURCES_PACKAGE", "UV_NO_VERIFY_HASHES", "UV_WORKING_DIR", "UV_PROJECT"),
)
_POLL_S = 0.01
# A lock lists the wheels for every glibc, so that it is the same wherever it was made.
_ANY_GLIBC = f"{platform.machine()}-manylinux_2_40"
NO_WHEELS = re.compile(r"Wheels are required for `([\w.-]+)")
_NOT_CACHED = re.compile(r"there (is|are) no versions? of|not found in the cache|(is|was) disabled")
_NETWORK_FAILURE = re.compile(
    r"Failed to (fetch|download)|Hash mismatch|could not be queried|Request failed after"
    r"|error sending request|an upstream reader returned|HTTP status \w+ error"
    r"|Failed to read from zip file"
)
_NOT_ON_INDEX = re.compile(r"there is no version of|not found in the package registry")
_BEGUN = re.compile(r"^Downloading (\S+) \(([\d.]+)([KMG])iB\)$", re.MULTILINE)
_DONE = re.compile(r"^ Downloaded (\S+)$", re.MULTILINE)
_FAILED_FILE = re.compile(
    r"Failed to download `([\w.-]+)|Failed to (?:read metadata: \S*/|unzip wheel: )([\w.]+)-\d"
)
_NEVER_BEGAN = re.compile(r"HTTP status|Hash mismatch|error sending request|disabled")
_FORBIDDEN = re.compile(r"\b40[13] (Unauthorized|Forbidden)")
_MAX_LINES = 20
_UNSHARED = ".gfxsmith-unshared"
PROJECT = "gfxsmith-order"


@dataclass(frozen=True, slots=True)
class InstallSpec:
    """The packages to install, and where they may come from.

    The names in `owned` come from `index` alone, and `excluded` ones are assumed to be installed.
    `sources` ties further names to an index each, and `ignored` lists, by distribution, the
    requirements of it that are not followed. `upgrade` is as in the settings. With `pinned`, which
    has packages as pylock.toml does, nothing else counts and nothing is resolved. `hashes` has
    lines of a requirements file with --hash, and `files` the wheels that are on this machine.
    `settings` are further keys of uv's own table.
    """

    requirements: Sequence[str]
    index: str | None = None
    owned: frozenset[str] = frozenset()
    constraints: Sequence[str] = ()
    excluded: frozenset[str] = frozenset()
    sources: Mapping[str, str] = field(default_factory=dict)
    ignored: Mapping[str, Sequence[str]] = field(default_factory=dict)
    upgrade: Sequence[str] | None = None
    pinned: Sequence[Pin] = ()
    hashes: Sequence[str] = ()
    files: Mapping[str, Path] = field(default_factory=dict)
    index_is_flat: bool = False
    settings: Mapping[str, object] = field(default_factory=dict)

    @property
    def names(self) -> set[str]:
        return {canonicalize_name(Requirement(text).name) for text in self.requirements}


@dataclass(frozen=True, slots=True)
class Changes:
    """What an install adds and removes, as versions by distribution name."""

    added: Mapping[str, str]
    removed: Mapping[str, str]


@contextmanager
def spec_files(
    spec: InstallSpec, extra: Sequence[Index], *, index_has_others: bool = False
) -> Iterator[tuple[Path, list[str]]]:
    """Write a spec to a temporary directory, and yield that with uv's arguments for its files.

    The first argument is the file with the requirements. `extra` are the user's own indexes.
    """
    with tempfile.TemporaryDirectory(prefix="gfxsmith-") as scratch:
        directory = Path(scratch)
        documents = {"pyproject.toml": _project(spec, extra, index_has_others)}
        if spec.pinned:
            documents["pylock.toml"] = pylock_of(spec.pinned)
        for name, document in documents.items():
            (directory / name).write_text(tomli_w.dumps(document), encoding="utf-8")
        arguments = [list(documents)[-1]]
        if lines := [*spec.constraints, *spec.hashes]:
            (directory / "constraints").write_text("\n".join(lines), encoding="utf-8")
            arguments += ["--constraints", "constraints"]
        if spec.upgrade is not None:
            arguments += [f"--upgrade-package={name}" for name in spec.upgrade] or ["--upgrade"]
        yield directory, arguments


def _project(
    spec: InstallSpec, extra: Sequence[Index], index_has_others: bool
) -> dict[str, object]:
    """Return a spec's pyproject.toml. Only that ties a (direct) requirement to one index."""
    tied = dict.fromkeys(spec.owned, spec.index) if spec.index else {}
    tied |= spec.sources
    flat = {spec.index} if spec.index_is_flat else set()
    for name, path in spec.files.items():
        tied[name] = path.parent.as_uri()
        flat.add(tied[name])
    urls = dict.fromkeys(filter(None, (spec.index, *tied.values())))
    titles = {url: f"index-{number}" for number, url in enumerate(urls)}
    indexes: list[dict[str, object]] = [
        # AMD's and PyTorch's indexes are buckets, which answer 403 for a name that they lack.
        # AMD's gives no upload times, so that the user's exclude-newer would hide all of it.
        {"name": title, "url": url, "ignore-error-codes": [403], "exclude-newer": False}
        | {"explicit": not (index_has_others and url == spec.index)}
        | {"format": "flat" if url in flat else "simple"}
        for url, title in titles.items()
    ]
    indexes += (
        {"name": f"own-{number}", "url": index.url, "default": index.default}
        | {"format": "flat" if index.flat else "simple"}
        for number, index in enumerate(extra)
    )
    sources = {name: {"index": titles[tied[name]]} for name in sorted(tied.keys() & spec.names)}
    scoped = [
        {"package": {"name": name}, "dependencies": list(ignored)}
        for name, ignored in spec.ignored.items()
    ]
    excluded = [*sorted(spec.excluded), *scoped]
    own = {"index": indexes, "sources": sources, "exclude-dependencies": excluded}
    return {
        "project": {"name": PROJECT, "version": "0", "dependencies": spec.requirements},
        "tool": {"uv": {**spec.settings, **own}},
    }


class Uv:
    """The uv command, set up with gfxsmith's cache, mirrors and network settings."""

    def __init__(
        self,
        environ: Mapping[str, str],
        *,
        cache: Path,
        net: Net,
        indexes: Sequence[Index] = (),
        emit: Sink = discard,
    ) -> None:
        """`indexes` are the user's own, which come before PyPI."""
        self.indexes = indexes
        self._net = net
        self._emit = emit
        self._env = {name: value for name, value in environ.items() if name not in _DROPPED}
        self._env.setdefault("UV_CACHE_DIR", str(cache))
        # An edit to a hard link would reach the cache and every other environment. A copy shares
        # its blocks where the file system can.
        self._env.setdefault("UV_LINK_MODE", "copy")
        if indexes and all(index.path for index in indexes):
            # A directory of wheels has some versions of public packages, and is not their owner.
            self._env.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
        self._env |= for_uv(environ) | net.tls.for_uv(environ)
        if (index := net.mirrored(PYPI)) != PYPI:
            self._env["UV_DEFAULT_INDEX"] = index  # not in argv: it may hold a password
        if (pythons := net.mirrored(PYTHONS)) != PYTHONS:
            self._env["UV_PYTHON_INSTALL_MIRROR"] = pythons
        if net.offline:
            self._env["UV_OFFLINE"] = "1"

    def venv(self, directory: Path, python: str | Path) -> Path:
        """Make a venv, and return its Python. uv downloads a version that the machine lacks."""
        self._run(["venv", "--no-project", "--python", python, directory], f"get Python {python}")
        return directory / "bin/python"

    @staticmethod
    def add_site_directories(venv: Path, directories: Sequence[Path]) -> None:
        """Let a venv import from other site directories, after its own."""
        (site,) = venv.glob("lib/*/site-packages")
        lines = (f"import site; site.addsitedir({str(directory)!a})\n" for directory in directories)
        (site / "gfxsmith-target.pth").write_text("".join(lines))

    def closure(self, python: Path, spec: InstallSpec) -> list[str]:
        """Name the packages that a spec depends on, looking at `spec.index` and then at PyPI.

        No sdist runs but that of a requirement itself, which is tied to that index.
        """
        command: list[str | Path] = [
            *("pip", "compile", "--python", python, "--no-header"),
            *("--no-annotate", "--index-strategy=unsafe-first-match", "--only-binary=:all:"),
        ]
        from_sdist: set[str] = set()
        with spec_files(self._mirrored(spec), self.indexes, index_has_others=True) as (
            directory,
            arguments,
        ):
            while True:
                flags = [*arguments, *(f"--no-binary={name}" for name in from_sdist)]
                try:
                    pins = self._run([*command, *flags], "resolve the stack's packages", directory)
                except (ResolveError, FetchError) as error:  # AMD's `rocm` has no wheel
                    named = spec.names.intersection(NO_WHEELS.findall(error.message))
                    if named <= from_sdist:
                        raise
                    from_sdist |= named
                else:
                    return [line.partition("==")[0] for line in pins.splitlines() if "==" in line]

    def changes(
        self, python: Path, spec: InstallSpec, *, wheels_only: Sequence[str] = ()
    ) -> Changes:
        """Return what `install` would do, without doing it."""
        flags = [f"--only-binary={name}" for name in wheels_only]
        flags += ["--dry-run", "--output-format", "json", "--break-system-packages"]
        refresh = [] if self._net.offline else ["--refresh"]
        try:
            answer = self._install(python, spec, flags + refresh * (spec.upgrade is not None))
        except ResolveError:  # uv may have used a stale index page
            answer = self._install(python, spec, flags + refresh)
        changes = json.loads(answer)["changes"]
        added, removed = (
            {c["name"]: c.get("version") or "" for c in changes if c["action"] in actions}
            for actions in (("installed", "reinstalled"), ("uninstalled", "reinstalled"))
        )
        return Changes(added, removed)

    def pins(
        self,
        python: Interpreter,
        spec: InstallSpec,
        preferred: Iterable[Pin],
        *,
        wheels_only: Sequence[str] = (),
        remote: bool = False,
    ) -> list[Pin]:
        """Resolve a spec to pins. A `preferred` version or commit is kept if possible.

        With `remote`, the user's indexes on this machine are left out.
        """
        indexes = [index for index in self.indexes if not (remote and index.path)]
        keys = ("name", "version", "vcs")
        earlier = pylock_of([{key: pin[key] for key in keys if key in pin} for pin in preferred])
        command: proc.Argv = [
            *("pip", "compile", "--quiet", "--python", python.executable, "-o", "pylock.toml"),
            *("--python-version", python.version, "--python-platform", _ANY_GLIBC),
            *([] if self._net.offline else ["--refresh"]),
            *(f"--only-binary={name}" for name in wheels_only),
        ]
        with spec_files(self._mirrored(spec), indexes) as (directory, arguments):
            (directory / "pylock.toml").write_text(tomli_w.dumps(earlier), encoding="utf-8")
            self._run([*command, *arguments], "resolve packages", directory)
            found: list[Pin] = tomllib.loads(read_text(directory / "pylock.toml")).get(
                "packages", []
            )
        return found

    def versions(self, python: Path, spec: InstallSpec) -> dict[str, str]:
        """Return the versions that a spec resolves to today, whatever is installed."""
        command: proc.Argv = [
            "pip",
            "compile",
            "--python",
            python,
            "--no-header",
            "--no-annotate",
            *([] if self._net.offline else ["--refresh"]),
        ]
        with spec_files(self._mirrored(spec), self.indexes) as (directory, arguments):
            lines = self._run([*command, *arguments], "resolve packages", directory).splitlines()
        return dict(line.partition("==")[::2] for line in lines if "==" in line)

    def trial(self, spec: InstallSpec, python: str, first: Index, output: str, earlier: str) -> str:
        """Resolve a spec for a version of Python, with an index that comes before all others.

        The name `output` decides the format. The versions in `earlier` are kept if possible.
        For an upgrade, the indexes are read anew.
        """
        is_fresh = spec.upgrade is not None and not self._net.offline
        spec = replace(spec, upgrade=None)
        command: proc.Argv = [
            *("pip", "compile", "--quiet", "--no-header", "--annotation-style=line", "-o", output),
            *(["--refresh"] if is_fresh else []),
            *("--python", sys.executable, "--python-version", python),
        ]
        with spec_files(self._mirrored(spec), [first, *self.indexes]) as (directory, arguments):
            (directory / output).write_text(earlier, encoding="utf-8")
            try:
                self._run([*command, *arguments], "resolve packages", directory)
            except ResolveError:  # uv may have used a stale index page
                refresh = [] if self._net.offline or is_fresh else ["--refresh"]
                self._run([*command, *refresh, *arguments], "resolve packages", directory)
            return read_text(directory / output)

    def forget(self, names: Sequence[str]) -> None:
        """Remove these packages from uv's cache."""
        self._run(["cache", "clean", *names], "clean uv's cache")

    def install(self, python: Path, spec: InstallSpec) -> None:
        self._install(python, spec, [])

    def install_exactly(
        self, python: Path, spec: InstallSpec, *, prefix: Path | None = None
    ) -> None:
        """Install the requirements and nothing that they need; under `prefix`, if one is given."""
        place = ["--prefix", str(prefix)] if prefix else ["--reinstall"]
        self._install(python, spec, ["--no-deps", *place])

    def uninstall(self, python: Path, names: Sequence[str]) -> None:
        self._run(["pip", "uninstall", "--python", python, *names], "remove packages")

    def build_command(self, python: Path, source: Path, out: Path) -> proc.Argv:
        """Return the command that builds a wheel with the tools that `python` has installed.

        The caller supplies its environment variables.
        """
        return [
            *(find_uv_bin(), "build", "--wheel", "--no-build-isolation", "--no-config"),
            *("--no-cache", "--offline", "--python", python, "--out-dir", out, source),
        ]

    def _install(self, python: Path, spec: InstallSpec, flags: Sequence[str]) -> str:
        with spec_files(self._mirrored(spec), self.indexes) as (directory, arguments):
            flags = [*flags, "--verify-hashes"]  # whatever the user's uv.toml says
            command: proc.Argv = ["pip", "install", "--python", python, *flags, "-r", *arguments]
            if spec.pinned and not self._net.offline:
                # A hash makes a cached file as good as new, though a mirror may say it is stale.
                with suppress(GfxsmithError):
                    return self._run([*command, "--offline"], "install packages", directory)
            return self._run(command, "install packages", directory)

    def _mirrored(self, spec: InstallSpec) -> InstallSpec:
        sources = {name: self._net.mirrored(url) for name, url in spec.sources.items()}
        requirements = list(spec.requirements)
        for bare, whole in self._net.mirrors.items():  # what is stored has lost its login
            if bare == without_login(whole) != whole:
                address = re.compile(re.escape(bare) + r"(?![\w.-])")
                requirements = [whole.join(address.split(text)) for text in requirements]
        index = spec.index and self._net.mirrored(spec.index)
        return replace(spec, requirements=requirements, index=index, sources=sources)

    def _run(self, arguments: proc.Argv, purpose: str, directory: Path = Path("/")) -> str:
        """Run uv, but never in the user's directory, where a project could configure it."""
        argv: proc.Argv = [find_uv_bin(), "--color", "never", "--no-progress", *arguments]
        shown = None
        with proc.Child(argv, env=self._env, cwd=directory) as child:
            while True:
                finished = child.poll()
                state = downloads(finished.stderr if finished else child.stderr_so_far())
                if state and state != shown:
                    self._emit(shown := state)
                if finished:
                    break
                time.sleep(_POLL_S)
        if not finished.ok:
            raise failure(purpose, finished.output, offline=self._net.offline)
        return finished.stdout


def downloads(output: str) -> Downloading | None:
    """Read download progress from uv's output.

    uv names a large file only when it starts and when it is done, so progress moves file by file.
    """
    sizes = {
        name: int(float(number) * 1024 ** ("KMG".index(unit) + 1))
        for name, number, unit in _BEGUN.findall(output)
    }
    if not sizes:
        return None
    done = sizes.keys() & _DONE.findall(output)
    finished = len(done) == len(sizes)
    names = sorted(sizes if finished else sizes.keys() - done, key=sizes.__getitem__, reverse=True)
    title = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
    return Downloading(title, sum(sizes[name] for name in done), sum(sizes.values()), finished)


def broken_download(message: str) -> str | None:
    """Name the package whose download started and was interrupted, if the message says so."""
    failed = _FAILED_FILE.search(message)
    if not failed or _NEVER_BEGAN.search(message):
        return None
    return canonicalize_name(failed[1] or failed[2])


def failure(purpose: str, output: str, *, offline: bool) -> GfxsmithError:
    """Turn the output of a failed uv command into the right kind of error, with a hint."""
    _, marker, rest = output.partition("error: ")
    lines = (rest if marker else output).replace(PROJECT, "this install").splitlines()
    message = f"cannot {purpose}: " + "\n".join(
        [line for line in lines if line.strip()][:_MAX_LINES]
    )
    if offline and _NOT_CACHED.search(output):
        return FetchError(message, hint=OFFLINE_HINT)
    if _FORBIDDEN.search(output):
        return FetchError(message, hint=hint_for("HTTP 403"))
    if _NETWORK_FAILURE.search(output):
        return FetchError(message, hint=hint_for(output))
    if _NOT_ON_INDEX.search(output):
        return ResolveError(message, hint="check that name and version, or try another --stack")
    if "No solution found" in output:
        hint = "change or uninstall the conflicting package, or use a new --env"
        return ResolveError(message, hint=hint)
    if "No interpreter found" in output or "No download found" in output:
        kind = FetchError if offline else ResolveError
        return kind(message, hint="install that Python, or name another with --python")
    return InstallError(message, hint="fix the cause above and run the command again")


def unshare(cache: Path, uv: Uv) -> None:
    """Replace the cache's hard links with copies, once. Drop each package that was edited."""
    if not cache.is_dir() or (cache / _UNSHARED).exists():
        return
    with suppress(OSError, GfxsmithError):  # the next command tries again
        edited = set()
        for record in cache.glob("archive-v*/*/*.dist-info/RECORD"):
            for name, digest, *_ in (
                row for row in csv.reader(read_text_or_empty(record).splitlines()) if row[1:]
            ):
                path = record.parent.parent / name
                if (
                    path.is_file()
                    and path.stat().st_nlink > 1
                    and not _copy_and_verify(path, digest)
                ):
                    edited.add(record.parent.name.partition("-")[0])
        if edited:
            uv.forget(sorted(edited))
        (cache / _UNSHARED).touch()


def _copy_and_verify(path: Path, listed: str) -> bool:
    with publishing(path) as pending:
        shutil.copy2(path, pending)
    with path.open("rb") as stream:
        digest = base64.urlsafe_b64encode(hashlib.file_digest(stream, "sha256").digest())
    return not listed.startswith("sha256=") or listed == f"sha256={digest.decode().rstrip('=')}"
