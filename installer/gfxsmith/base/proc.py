"""Child processes and a build's resource limits. No other module starts processes.

A child gets an argv list and an explicit environment, and leads its own process group, so that
ending it ends the compilers it started. A watchdog ends every group if this process is killed. A
child shares the locks that are held when it starts, so they last until it is gone too.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NoReturn, Self

from gfxsmith.base import filelocks
from gfxsmith.base.files import SCRIPTS_DIR
from gfxsmith.base.urls import redact
from gfxsmith.scripts.watchdog import end

Argv = Sequence[str | Path]
MAX_OUTPUT_BYTES = 4 * 2**20
NOT_STARTED = 127
_KILL_TIMEOUT_S = 10
_running: set["Child"] = set()


@dataclass(frozen=True, slots=True)
class Finished:
    """How a child ended. `status` is negative for a signal, and 127 if it could not start."""

    status: int
    stdout: str
    stderr: str
    cpu_s: float = 0.0
    peak_bytes: int = 0
    timed_out: bool = False

    @property
    def ok(self) -> bool:
        return self.status == 0

    @property
    def output(self) -> str:
        return self.stdout + self.stderr


class _Watchdog:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", SCRIPTS_DIR / "watchdog.py", str(os.getpid())],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    bufsize=0,
                    start_new_session=True,
                )

    def tell(self, group: int) -> None:
        """Watch a process group, or stop watching it if the number is negative."""
        assert self._process is not None and self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(b"%d\n" % group)


_watchdog = _Watchdog()


class Child:
    """A running process. Leaving its `with` block ends it, and all that it started.

    With a `log`, the command and both streams are appended to that file, and `Finished.stdout`
    holds what this child added. Of each stream, the last `MAX_OUTPUT_BYTES` are kept.
    """

    def __init__(
        self,
        argv: Argv,
        *,
        env: Mapping[str, str],
        cwd: Path | None = None,
        log: Path | None = None,
    ) -> None:
        words = [os.fspath(word) for word in argv]
        self._finished: Finished | None = None
        self._timed_out = self._interrupted = False
        self._out = _open_log(log, words) if log else _temporary_file()
        self._err = None if log else _temporary_file()
        self._start = self._out.tell()
        _watchdog.start()
        try:
            with filelocks.inheritable_locks() as locks:
                self._process = subprocess.Popen(
                    words,
                    env=env,
                    cwd=cwd,
                    stdin=subprocess.DEVNULL,
                    stdout=self._out,
                    stderr=self._err or self._out,
                    pass_fds=locks,
                    process_group=0,  # not a session, which would escape the user's `nice`
                )
        except OSError as error:
            self._out.write(f"error: cannot run {words[0]}: {error.strerror}\n".encode())
            self._finished = Finished(NOT_STARTED, *self._read_streams())
        else:
            _watchdog.tell(self._process.pid)
            _running.add(self)

    @property
    def pid(self) -> int | None:
        """The process id. None once the child has been waited for, or if it never started."""
        return None if self._finished else self._process.pid

    def stderr_so_far(self) -> str:
        """Read the standard error of a child that has no log and has not been waited for."""
        assert self._err is not None
        return os.pread(self._err.fileno(), MAX_OUTPUT_BYTES, 0).decode(errors="replace")

    def poll(self) -> Finished | None:
        """Return the result if the child has ended, without waiting."""
        return self._finished or self._reap(os.WNOHANG)

    def wait(self, timeout_s: float | None = None) -> Finished:
        """Wait for the end; after `timeout_s`, kill the child and say that it timed out."""
        if timeout_s is None:
            finished = self._finished or self._reap(0)
        elif not (finished := self._wait_at_most(timeout_s)):
            self._timed_out = True
            finished = self._end()
        assert finished is not None
        return finished

    def kill(self) -> None:
        """Kill the child's whole process group."""
        if self._finished is None:
            end([self._process.pid])

    def interrupt(self) -> None:
        """Kill it, and raise KeyboardInterrupt in the thread that waits for it."""
        self._interrupted = True
        self.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._end()

    def _end(self) -> Finished:
        """A process that is stuck inside a driver outlives SIGKILL, and is then left behind."""
        self._interrupted = False
        self.kill()
        self._finished = self._wait_at_most(_KILL_TIMEOUT_S) or Finished(
            -signal.SIGKILL, *self._read_streams(), timed_out=True
        )
        return self._finished

    def _wait_at_most(self, timeout_s: float) -> Finished | None:
        start = time.monotonic()
        while not (finished := self.poll()) and (waited_s := time.monotonic() - start) < timeout_s:
            time.sleep(min(0.001 + waited_s / 50, 0.1))
        return finished

    def _reap(self, flags: int) -> Finished | None:
        try:
            pid, wait_status, usage = os.wait4(self._process.pid, flags)
        except ChildProcessError:  # an interrupt came just after an earlier call had collected it
            _running.discard(self)
            _watchdog.tell(-self._process.pid)
            self._finished = Finished(-signal.SIGKILL, "", "")
            return self._finished
        if pid == 0:
            return None
        _running.discard(self)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)  # whatever the child left running
        _watchdog.tell(-pid)
        self._process.returncode = os.waitstatus_to_exitcode(wait_status)
        self._finished = Finished(
            self._process.returncode,
            *self._read_streams(),
            cpu_s=usage.ru_utime + usage.ru_stime,
            peak_bytes=usage.ru_maxrss * 1024,
            timed_out=self._timed_out,
        )
        if self._interrupted:
            raise KeyboardInterrupt
        return self._finished

    def _read_streams(self) -> tuple[str, str]:
        return _drain(self._out, self._start), _drain(self._err, 0) if self._err else ""


def run(
    argv: Argv,
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    log: Path | None = None,
    timeout_s: float | None = None,
) -> Finished:
    """Run a child to its end. A failure is returned, not raised: the caller knows its meaning."""
    with Child(argv, env=env, cwd=cwd, log=log) as child:
        return child.wait(timeout_s)


def run_attended(argv: Argv, *, env: Mapping[str, str], stdin: bytes = b"") -> int:
    """Run a child that may ask for a password and must not be cut short, such as sudo dpkg.

    It shares our process group and writes to our standard error. An interrupt waits for its end.
    """
    with _temporary_file() as given:
        given.write(stdin)
        given.seek(0)
        try:
            child = subprocess.Popen(list(argv), env=env, stdin=given, stdout=2)
        except OSError:
            return NOT_STARTED
    try:
        return child.wait()
    finally:
        child.wait()


def end_children_on_signals() -> None:
    """Make Ctrl-C, SIGTERM and a hang-up end every thread's children, and raise KeyboardInterrupt.

    A signal that was ignored, as under nohup, stays so.
    """

    def interrupt(*_: object) -> NoReturn:
        for child in list(_running):
            child.interrupt()
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


def exec_program(program: str, argv: Sequence[str], *, env: Mapping[str, str]) -> NoReturn:
    """Replace this process, so that the command keeps the terminal, signals and exit status."""
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec keeps that
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(program, list(argv), env)


def _temporary_file() -> IO[bytes]:
    """Open a temporary file. On a full disk it is in memory, so the child's errors are not lost."""
    if shutil.disk_usage(tempfile.gettempdir()).free < 4 * MAX_OUTPUT_BYTES:
        return os.fdopen(os.memfd_create("output"), "w+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def _open_log(log: Path, words: Sequence[str]) -> IO[bytes]:
    log.parent.mkdir(parents=True, exist_ok=True)
    stream = log.open("a+b", buffering=0)
    stream.write(os.fsencode(f"$ {redact(shlex.join(words))}\n"))
    return stream


def _drain(stream: IO[bytes], start: int) -> str:
    with stream:
        stream.seek(max(start, stream.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES))
        return stream.read().decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Limits:
    """The resource limits of a build. None means all that the machine has.

    `deadline` is a reading of `time.monotonic`, and `scheduler` the address of a Dask scheduler.
    """

    jobs: int | None = None
    memory_bytes: int | None = None
    deadline: float | None = None
    scheduler: str | None = None
