"""File locks and heartbeats, which also work between machines that share a file system.

On a local file system flock is enough. A shared one may refuse flock, or honour it within each
machine alone, so there the holder also renews a lease, which runs out if its machine dies.
"""

import errno
import fcntl
import json
import os
import pwd
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gfxsmith.base.errors import TimeLimitReached
from gfxsmith.base.events import Sink, Started, WarningEvent

if TYPE_CHECKING:
    from filelock import LeaseCompromise


FORMAT = 1
LEASE_S = 60.0  # all who share a lock must agree on it, later releases too
_POLL_S = 0.05
_LOCAL = {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "tmpfs", "overlay"}
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_held: set[int] = set()
_changing = threading.RLock()


@contextmanager
def locked(path: Path, what: str, emit: Sink, deadline: float | None = None) -> Iterator[None]:
    """Hold a lock, after waiting for its current holder and reporting who that is.

    The lock is released when its holder ends, however it dies. The file is there only while the
    lock is held, or after its holder was killed. The wait ends at `deadline`, a reading of
    `time.monotonic`.
    """
    announce = cache(lambda who: emit(Started("waiting", f"for {who} to finish with {what}")))
    start = time.monotonic()

    def wait() -> None:
        # A new holder records its name a moment after it has the lock.
        if (who := _holder(path)) or time.monotonic() - start > 1:
            announce(who or "another gfxsmith")
        if deadline is not None and time.monotonic() >= deadline:
            raise TimeLimitReached(
                f"the time limit passed while {who or 'another gfxsmith'} held {what}",
                hint="run the same command again",
            )
        time.sleep(_POLL_S)

    with ExitStack() as held:
        has_flock = held.enter_context(_flock(path, wait))
        if not (has_flock and is_local(path)):
            try:
                held.enter_context(_lease(path.with_name(f"{path.name}.lease"), wait, emit))
            except OSError as error:  # on a full disk, flock alone lets a command free space
                if not has_flock or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
        _record_holder(path)
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


@contextmanager
def heartbeat(
    beat: Callable[[], object], interval_s: float, *, cleanup: Callable[[], None], join: bool
) -> Iterator[None]:
    """Call `beat` from a thread every `interval_s` while the block runs, and then `cleanup`.

    With `join`, a beat in progress finishes first, so that it cannot undo the cleanup.
    """
    stopped = threading.Event()

    def run() -> None:
        while not stopped.wait(interval_s):
            beat()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        if join:
            thread.join()
        cleanup()


@contextmanager
def inheritable_locks() -> Iterator[tuple[int, ...]]:
    """Yield the descriptors of the held locks, for a child process to inherit.

    An orphaned child then cannot write beside the next holder.
    """
    with _changing:
        yield tuple(_held)


@contextmanager
def _flock(path: Path, wait: Callable[[], None]) -> Iterator[bool]:
    """Hold an flock. Yield False if the file system does not support it."""
    while True:
        with ExitStack() as opened:
            descriptor = _open(path)
            opened.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                wait()
                continue
            except OSError as error:
                if error.errno not in _NO_FLOCK:
                    raise
                break
            opened.callback(_unlock, descriptor)
            if _is_file_at(descriptor, path):  # or else the last holder deleted it meanwhile
                with _changing:
                    _held.add(descriptor)
                yield True
                return
    yield False


def _open(path: Path) -> int:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except PermissionError:
        with suppress(FileNotFoundError):
            return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)  # another user's
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)


def _unlock(descriptor: int) -> None:
    with _changing:
        _held.discard(descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing is not enough: a child may have a copy


def _is_file_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False


def is_local(path: Path) -> bool:
    """Tell whether a path is on a file system that no other machine shares."""
    device = path.parent.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    with suppress(OSError):
        for line in Path("/proc/self/mountinfo").read_text(errors="replace").splitlines():
            if line.split()[2] == number:
                return line.partition(" - ")[2].split()[0] in _LOCAL
    return False


@contextmanager
def _lease(path: Path, wait: Callable[[], None], emit: Sink) -> Iterator[None]:
    from filelock import SoftFileLease, Timeout

    def on_lease_lost(loss: "LeaseCompromise") -> None:
        """Die at once: cleanup would undo the new holder's work. Every state survives a kill."""
        if loss.reason == "owner-changed":
            emit(WarningEvent(f"stopping: this run stalled, and another took over the lock {path}"))
            os.kill(os.getpid(), signal.SIGKILL)

    lease = SoftFileLease(
        path, lease_duration=LEASE_S, heartbeat_interval=LEASE_S / 30, on_compromise=on_lease_lost
    )
    signed_at = time.monotonic()
    while not lease.is_locked:
        try:
            lease.acquire(blocking=False)
        except Timeout:
            # filelock waits for ever on a holder that was killed before it wrote a word.
            with suppress(FileNotFoundError):
                if path.stat().st_size:
                    signed_at = time.monotonic()
                elif time.monotonic() - signed_at > LEASE_S:
                    signed_at = time.monotonic()
                    path.unlink()
            wait()
    try:
        yield
    finally:
        lease.release()


def _record_holder(path: Path) -> None:
    """Record who holds the lock.

    A failure is ignored, so a full disk does not stop the command that would free space.
    """
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container that is run with --user
        user = f"user {os.getuid()}"
    holder = {"user": user, "host": socket.gethostname(), "pid": os.getpid(), "since": time.time()}
    with suppress(OSError):
        path.write_text(json.dumps({"format": FORMAT, **holder}))


def _holder(path: Path) -> str | None:
    try:
        holder = json.loads(path.read_bytes())
        since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(holder["since"]))
        return f"{holder['user']} on {holder['host']} (pid {holder['pid']}, since {since})"
    except (OSError, ValueError, KeyError, TypeError):
        return None
