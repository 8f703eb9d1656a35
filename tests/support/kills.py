"""Runs a command in a fork of this process, and kills it at a chosen change to the file system.

An audit hook counts gfxsmith's own changes. uv's are counted by the kernel, which stops it at each.
"""

import fcntl
import os
import signal
import sys
import tempfile
import warnings
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from gfxsmith.base import proc

_CHANGES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.link", "os.chmod"}
_NOTICED = fcntl.DN_CREATE | fcntl.DN_DELETE | fcntl.DN_RENAME | fcntl.DN_MULTISHOT


@dataclass(frozen=True)
class Point:
    """Before gfxsmith's `step`. If that starts uv, then after uv has made `inside` changes."""

    step: int
    inside: int = 0
    what: str = ""


def forked(work):
    """The exit status of `work` in a fork, which is negative for a signal."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        pid = os.fork()
    if not pid:
        try:
            os._exit(work() or 0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def points_of(work, folders):
    """Every point of one whole run. Only changes under `directories` count."""
    with tempfile.TemporaryFile("w+") as listing:

        def note(point):
            print(point.step, point.inside, point.what, file=listing, flush=True)

        assert forked(lambda: _Stepper(folders, note, follows=lambda step: True).run(work)) == 0
        listing.seek(0)
        rows = (line.rstrip("\n").split(" ", 2) for line in listing)
        return [Point(int(step), int(inside), what) for step, inside, what in rows]


def kill_at(chosen, work, folders, sent=signal.SIGKILL):
    """Returns the exit status."""
    done = []

    def strike(point):
        if not done and (point.step, point.inside) >= (chosen.step, chosen.inside):
            done.append(point)
            os.kill(os.getpid(), sent)

    def follows(step):
        return step == chosen.step and chosen.inside

    return forked(lambda: _Stepper(folders, strike, follows).run(work))


class _Stepper:
    def __init__(self, folders, reached, follows):
        self.folders, self.reached, self.follows = tuple(map(str, folders)), reached, follows
        self.step = 0
        self.busy = False

    def run(self, work):
        start = proc.Child.__init__

        def started(child, argv, **keywords):
            step = self.advance(f"start {Path(argv[0]).name}")
            start(child, argv, **keywords)
            if child.pid and Path(argv[0]).name == "uv" and "pip" in argv and self.follows(step):
                self.single_step(child.pid, step)

        sys.addaudithook(self.audit)
        with mock.patch.object(proc.Child, "__init__", started):
            work()

    def advance(self, what):
        self.step += 1
        self.reached(Point(self.step, 0, what))
        return self.step

    def audit(self, event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if self.busy or not (writes or event in _CHANGES) or isinstance(arguments[0], int):
            return
        path = os.fsdecode(arguments[1 if event in ("os.symlink", "os.link") else 0])
        if event in ("os.remove", "os.rmdir") and arguments[1] not in (None, -1):
            path = f"{Path(f'/proc/self/fd/{arguments[1]}').readlink()}/{path}"
        if not path.startswith(self.folders) or (event == "os.mkdir" and Path(path).is_dir()):
            return
        self.advance(f"{event} {path}")
        if writes and arguments[2] & os.O_TRUNC:  # and again when it is empty, before the write
            self.busy = True
            with suppress(OSError):
                os.close(os.open(path, arguments[2], 0o666))
            self.busy = False
            self.advance(f"write {path}")

    def single_step(self, pid, step):
        watched = set()
        os.kill(pid, signal.SIGSTOP)
        with ExitStack() as opened:
            inside = 0
            flags = os.WSTOPPED | os.WEXITED | os.WNOWAIT
            while os.waitid(os.P_PID, pid, flags).si_code == os.CLD_STOPPED:
                if inside:
                    self.reached(Point(step, inside, "uv"))
                inside += 1
                for folder in {name for top in self.folders for name, _, _ in os.walk(top)}:
                    if (inode := Path(folder).stat().st_ino) not in watched:
                        watched.add(inode)
                        opened.callback(os.close, _stop_on_change(folder, pid))
                os.kill(pid, signal.SIGCONT)


def _stop_on_change(folder, pid):
    descriptor = os.open(folder, os.O_RDONLY)
    fcntl.fcntl(descriptor, fcntl.F_SETOWN, pid)
    fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGSTOP)
    fcntl.fcntl(descriptor, fcntl.F_NOTIFY, _NOTICED)
    return descriptor
