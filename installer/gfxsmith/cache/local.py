"""This machine's cache directory, while a command uses it."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.base.files import remove

RUNNING = "running"
BEAT_S = 20
SILENCE_S = 120
# What is only ever read once it is there, and so serves from a directory that cannot be written.
_FINISHED = (
    "wheels/[0-9a-f]*/",
    "objects/v1/*/[0-9a-f]*/",
    "downloads/*/[!.]*",
    "git/[0-9a-f]*/",
    "toolchains/[!.]*/",
    "model-configs/*/*/[!.]*",
)


@contextmanager
def in_use(cache_dir: Path) -> Iterator[None]:
    """Mark the cache as in use, so that `prune` spares what is touched meanwhile."""
    mark = cache_dir / RUNNING / f"{int(time.time())}-{os.urandom(8).hex()}"
    over = threading.Event()

    def beat() -> None:
        while not over.wait(BEAT_S):
            touch(mark)

    with suppress(OSError):  # a full disk is for the first real write to report
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        over.set()
        with suppress(OSError):
            mark.unlink()


def busy_since(cache_dir: Path) -> float | None:
    """When the oldest command began that uses the cache now, on any machine that mounts it."""
    starts = []
    for mark in (cache_dir / RUNNING).glob("[0-9]*-*"):
        with suppress(OSError, ValueError):
            if time.time() - mark.stat().st_mtime < SILENCE_S:
                starts.append(float(mark.name.partition("-")[0]))
            else:
                remove(mark)
    return min(starts, default=None)


def touch(entry: Path) -> None:
    """An entry's time is that of its last use."""
    with suppress(OSError):
        os.utime(entry)


def is_writable(directory: Path) -> bool:
    """The directories inside count too: one run under sudo leaves some to root."""
    nearest = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return False
    return all(
        os.access(inner, os.W_OK) for inner in directory.glob("*/") if inner.name != "lost+found"
    )


def spare_cache(first: Path, second: Path, emit: Sink) -> Path:
    """Make a second cache, with a link to each finished entry of the first, and return it."""
    if not is_writable(second):
        second = _private_folder()
    emit(WarningEvent(f"the cache {first} cannot be written; what is new is kept in {second}"))
    for pattern in _FINISHED:
        with suppress(OSError):
            for entry in first.glob(pattern):
                link = second / entry.relative_to(first)
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(entry)
    return second


def _private_folder() -> Path:
    """Compilers are run from it, so one that somebody else has made is not taken."""
    directory = Path(tempfile.gettempdir(), f"gfxsmith-cache-{os.getuid()}")
    directory.mkdir(mode=0o700, exist_ok=True)
    facts = directory.lstat()
    if facts.st_uid == os.getuid() and not facts.st_mode & 0o077:
        return directory
    return Path(tempfile.mkdtemp(prefix=f"{directory.name}-"))
