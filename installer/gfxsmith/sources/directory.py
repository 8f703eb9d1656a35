"""A project's directory as a source: which of its files count, their digests, and a copy."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path, PurePosixPath

from gfxsmith.base import proc
from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import MAX_RECIPE_FILES, file_digest, json_digest
from gfxsmith.catalog.extension import TreeDigests

_LINKED_BYTES = 2**26  # weights and data sets, which no build writes to
# What tools leave behind: a source does not change because it was built, locked or run.
_LITTER = re.compile(
    r"(.*/)?(\.git|\.hg|__pycache__|node_modules|\.(\w+_cache|gfxsmith|tox|eggs|idea|vscode)"
    r"|[^/]+\.(egg-info|pyc|o|log)|[^/]+\.cpython-[^/]+\.so|nohup\.out"
    r"|gfxsmith\.(toml|lock)|pylock\.toml)|build/(lib|temp|bdist)[^/]*|dist|gfxsmith-wheel"
)
# A directory with one of these is an environment, a bundle, or where `build` put its wheels.
_MARKS = (
    *("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"),
    *(".gfxsmith-environment-1", ".gfxsmith-bundle-1", ".gfxsmith-lock"),
)
_METADATA = re.compile(r"setup\.(py|cfg)|pyproject\.toml|(.*/)?requirements[^/]*(/[^/]+)?\.txt")
_FOR_BUILD = re.compile(
    r".*\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|hip|inl|inc|pyx|pxd|rs|f90|cmake|in)"
    r"|(.*/)?(CMakeLists\.txt|Makefile|meson\.build|Cargo\.toml)|(hatch_|pdm_)?build\.py"
)
_PACKAGE = re.compile(r"(src/)?\w+/__init__\.py")


def source_files(root: Path, environ: Mapping[str, str]) -> list[str]:
    """List a project's files: in a git checkout those that git does not ignore, and else all."""
    found = sorted(islice(_files(root, root, environ, ()), MAX_RECIPE_FILES + 1))
    if len(found) > MAX_RECIPE_FILES:
        message = f"{root} has more than {MAX_RECIPE_FILES} files"
        raise UsageError(message, hint="move its data elsewhere, or let git ignore that")
    return found


def digests_of(root: Path, environ: Mapping[str, str]) -> TreeDigests:
    """Hash a project's files."""
    names = source_files(root, environ)
    every = {name: [file_digest(root / name), _is_executable(root / name)] for name in names}
    metadata = {name: every[name][0] for name in filter(_METADATA.fullmatch, names)}
    compiled = {name: every[name][0] for name in filter(_FOR_BUILD.fullmatch, names)}
    return TreeDigests(
        files=json_digest(every),
        build=json_digest([metadata, compiled, list(filter(_PACKAGE.fullmatch, names))]),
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
    listed = _not_ignored(directory, environ) if is_checkout else []
    counts: dict[PurePosixPath, bool] = {}
    for path in (directory / name for name in listed or sorted(os.listdir(directory))):  # noqa: PTH208
        name = PurePosixPath(path.relative_to(root))
        for each in (each for each in (name, *name.parents[:-1]) if each not in counts):
            counts[each] = not (_LITTER.fullmatch(str(each)) or _is_marked(root / each))
        if not all(counts[each] for each in (name, *name.parents[:-1])):
            continue
        if not os.access(path, os.R_OK):  # deleted, a broken link, or somebody else's
            continue
        if path.is_file():
            yield str(name)
        elif path.is_dir() and not root.resolve().is_relative_to(path.resolve()):
            yield from _files(root, path, environ, (*above, real))


def _not_ignored(directory: Path, environ: Mapping[str, str]) -> list[str]:
    done = _git(
        ["ls-files", "-z", "--cached", "--others", "--exclude-standard"], directory, environ
    )
    names = {name.rstrip("/") for name in done.stdout.split("\0")} - {"", "."}
    return sorted(names) if done.ok else []


def _git(words: list[str], directory: Path, environ: Mapping[str, str]) -> proc.Finished:
    """A checkout's own settings must start no program, and then its owner does not matter."""
    env = {name: environ[name] for name in ("PATH", "HOME") if name in environ}
    safely = ["-c", "core.fsmonitor=", "-c", "safe.directory=*"]
    return proc.run(["git", *safely, *words], env=env, cwd=directory)


def _is_marked(path: Path) -> bool:
    return os.path.isdir(path) and any(os.path.lexists(path / name) for name in _MARKS)  # noqa: PTH112


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)
