"""One writer at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from gfxsmith.events import Sink, Started


@contextmanager
def locked(path: Path, what: str, emit: Sink) -> Iterator[None]:
    """Wait for whoever holds the lock, and say so. It ends with its holder, however that dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        emit(Started("waiting", f"for another gfxsmith to finish with {what}"))
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
