"""This machine's cache directory, while a command uses it."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.base.filelocks import heartbeat
from gfxsmith.base.files import remove

RUNNING = "running"
BEAT_S = 20
SILENCE_S = 120
# Entries that never change once written, and so can be used from a read-only directory.
_FINISHED = (
    "wheels/[0-9a-f]*/",
    "objects/v1/*/[0-9a-f]*/",
    "objects/files/[0-9a-f]*",
    "downloads/*/[!.]*",
    "git/[0-9a-f]*/",
    "toolchains/[!.]*/",
    "model-configs/*/*/[!.]*",
)


@contextmanager
def in_use(cache_dir: Path) -> Iterator[None]:
    """Mark the cache as in use, so that `prune` skips the entries that are touched meanwhile."""
    mark = cache_dir / RUNNING / f"{int(time.time())}-{os.urandom(8).hex()}"

    def unmark() -> None:
        with suppress(OSError):
            mark.unlink()

    with suppress(OSError):  # a full disk is for the first real write to report
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    with heartbeat(lambda: touch(mark), BEAT_S, cleanup=unmark, join=False):
        yield


def busy_since(cache_dir: Path) -> float | None:
    """Return the start time of the oldest command that is using the cache, on any machine."""
    starts = []
    for mark in (cache_dir / RUNNING).glob("[0-9]*-*"):
        with suppress(OSError, ValueError):
            if time.time() - mark.stat().st_mtime < SILENCE_S:
                starts.append(float(mark.name.partition("-")[0]))
            else:
                remove(mark)
    return min(starts, default=None)


def touch(entry: Path) -> None:
    """Mark an entry as used now. Its modification time is that of its last use."""
    with suppress(OSError):
        os.utime(entry)


def is_writable(directory: Path) -> bool:
    """Tell whether it and its subdirectories are writable: a sudo run leaves some to root."""
    nearest = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return False
    return all(
        os.access(inner, os.W_OK) for inner in directory.glob("*/") if inner.name != "lost+found"
    )


def fallback_cache(first: Path, second: Path, emit: Sink) -> Path:
    """Make a second cache, with a link to each finished entry of the first, and return it."""
    if not is_writable(second):
        second = _private_directory()
    emit(WarningEvent(f"the cache {first} cannot be written; new entries are stored in {second}"))
    for pattern in _FINISHED:
        with suppress(OSError):
            for entry in first.glob(pattern):
                link = second / entry.relative_to(first)
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(entry)
    return second


def _private_directory() -> Path:
    """Make a cache in the temporary directory.

    Compilers are run from it, so one that another user has made is not reused.
    """
    directory = Path(tempfile.gettempdir(), f"gfxsmith-cache-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    facts = directory.lstat()
    if facts.st_uid == os.getuid() and not facts.st_mode & 0o077:
        return directory
    return Path(tempfile.mkdtemp(prefix=f"{directory.name}-"))
