"""Deletes a managed environment: what gfxsmith made in its directory, and nothing else."""

from contextlib import suppress
from itertools import count
from pathlib import Path

from gfxsmith.base.errors import InstallError
from gfxsmith.base.events import Sink
from gfxsmith.base.files import remove
from gfxsmith.environment import carrying, managed, torch_guard

_MARKER_FILES = (".gitignore", managed.MARKER)
_SAVED = "saved"


def user_files_in(root: Path) -> list[Path]:
    """List what a deletion would keep: applications' models and outputs, checkouts, settings."""
    found = [p for p in root.iterdir() if not (_is_ours(p) or _is_empty_data(p))]
    for directory in managed.numbered(root) if (root / "generations").is_dir() else ():
        found += carrying.users_directories(directory)
    if (now := managed.current(root)) and _users_files(now):
        found.append(_free_name(root))
    return sorted(found)


def discard_environment(root: Path, emit: Sink, deadline: float | None) -> None:
    """Delete a managed environment, and keep the user's files.

    While anything is left, so is the marker, and the directory can be installed into again.
    """
    generations = root / "generations"
    with managed.holding_lock(root, emit, deadline):
        if any(map(managed.is_in_use, managed.kept(root))):
            raise InstallError(
                f"a program is still running in {root}",
                hint="nothing was deleted; run the command again when it has ended",
            )
        managed.gather(root)
        if (now := managed.current(root)) and (files := _users_files(now)):
            carrying.carry(now, _free_name(root), files, carrying.snapshot(now))
        remove(root / "current")  # from here on it has no generation, wherever this is killed
        for path in root.iterdir():
            if _is_link(path) or path.name.startswith(".pending-") or _is_empty_data(path):
                remove(path)
        for directory in managed.numbered(root):
            managed.delete(directory)
            if directory.exists() and {*directory.iterdir()} - {
                *carrying.users_directories(directory)
            }:
                raise InstallError(
                    f"{directory} could not be deleted completely",
                    hint="check who owns the files in it, and run the command again",
                )
    with suppress(OSError):  # it is not empty, or is a link or a mount point
        generations.rmdir()
        if not user_files_in(root):
            for name in _MARKER_FILES:
                (root / name).unlink()
            root.rmdir()


def _users_files(directory: Path) -> list[str]:
    """pip.conf counts only if it has more than the guard's line."""
    files = carrying.users_files(directory, carrying.snapshot(directory))
    return [n for n in files if n != "pip.conf" or not torch_guard.is_all_ours(directory / n)]


def _free_name(root: Path) -> Path:
    names = (root / (f"{_SAVED}-{number}" if number else _SAVED) for number in count())
    return next(path for path in names if not path.exists())


def _is_ours(path: Path) -> bool:
    named = path.name in (*_MARKER_FILES, "current", "generations")
    return named or _is_link(path) or path.name.startswith(".pending-")


def _is_link(path: Path) -> bool:
    return path.is_symlink() and path.readlink() == Path("current", path.name)


def _is_empty_data(path: Path) -> bool:
    is_directory = path.name == "data" and path.is_dir() and not path.is_symlink()
    return is_directory and not any(path.iterdir())
