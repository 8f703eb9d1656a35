"""One writer at a time. A file system without flock is played by making the call fail."""

import errno
import fcntl
import getpass
import os
import re
import signal
import socket
import sys
import threading
import time
from contextlib import contextmanager, suppress

import pytest

from gfxsmith.base import filelocks, proc
from gfxsmith.base.events import discard
from gfxsmith.base.filelocks import locked
from tests.support.kills import forked

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def refusing(number):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    return flock


@pytest.fixture(params=["local", "no flock", "no lock daemon", "flock on each machine alone"])
def lock(request, tmp_path, monkeypatch):
    if request.param == "flock on each machine alone":
        monkeypatch.setattr(fcntl, "flock", lambda *arguments: None)
        monkeypatch.setattr(filelocks, "_LOCAL", set())
    elif request.param != "local":
        number = errno.ENOSYS if request.param == "no flock" else errno.ENOLCK
        monkeypatch.setattr(fcntl, "flock", refusing(number))
    return tmp_path / "lock"


@pytest.fixture
def leased(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", refusing(errno.ENOSYS))
    monkeypatch.setattr(filelocks, "LEASE_S", 1.5)
    return tmp_path / "lock"


@contextmanager
def holder(lock, host=None):
    """A process that has the lock."""
    ready, tell = os.pipe()
    if not (pid := os.fork()):
        try:
            if host:
                socket.gethostname = lambda: host
            with locked(lock, "it", discard):
                os.write(tell, b"!")
                time.sleep(600)
        finally:
            os._exit(1)
    os.close(tell)
    with os.fdopen(ready, "rb") as stream:
        assert stream.read(1)
    try:
        yield pid
    finally:
        with suppress(ProcessLookupError, ChildProcessError):
            if os.waitpid(pid, os.WNOHANG) == (0, 0):
                kill(pid)


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)


def test_a_second_writer_says_for_whom_it_waits_and_follows_a_dead_holder(lock):
    heard = []
    with holder(lock) as pid:

        def hear(event):
            heard.append(event.subject)
            kill(pid)

        with locked(lock, "the environment", hear):
            (said,) = heard
    who = re.escape(f"{getpass.getuser()} on {socket.gethostname()} (pid {pid}, since ")
    assert re.fullmatch(rf"for {who}[\d-]+ [\d:]+\) to finish with the environment", said)
    assert not any(lock.parent.iterdir())


@pytest.mark.long
def test_writers_never_overlap(lock, tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def count():
        for _ in range(10):
            with locked(lock, "it", discard):
                seen = int(counter.read_text())
                time.sleep(0.002)
                counter.write_text(str(seen + 1))

    pids = []
    for _ in range(6):
        if not (pid := os.fork()):
            os._exit(forked(count))
        pids.append(pid)
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * 6
    assert counter.read_text() == "60"


@pytest.mark.long
def test_a_holder_on_another_machine_keeps_its_lease_only_while_it_lives(leased):
    order = []
    with holder(leased, host="node7") as pid:
        end = threading.Timer(2 * filelocks.LEASE_S, lambda: (order.append("died"), kill(pid)))
        end.start()
        with locked(leased, "it", lambda event: order.append(event.subject)):
            order.append("taken")
        end.join()
    assert " on node7 " in order[0]
    assert order[1:] == ["died", "taken"]


@pytest.mark.long
def test_a_holder_that_was_overtaken_while_it_stood_still_writes_no_more(leased):
    with holder(leased, host="node7") as pid:
        os.kill(pid, signal.SIGSTOP)
        with locked(leased, "it", discard):
            os.kill(pid, signal.SIGCONT)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL


@pytest.mark.long
def test_a_lease_whose_holder_died_before_it_signed_runs_out(leased):
    leased.with_name("lock.lease").touch()
    heard = []
    with locked(leased, "it", heard.append):
        assert [event.subject for event in heard] == ["for another gfxsmith to finish with it"]


@pytest.mark.long
def test_an_orphan_that_the_watchdog_missed_cannot_write_beside_the_next_run(tmp_path):
    lock, go, written = tmp_path / "lock", tmp_path / "go", tmp_path / "written"
    code = f"import os, time\nwhile not os.path.exists({str(go)!r}): time.sleep(.01)\n"
    code += f"open({str(written)!r}, 'w')"

    def die_as_the_child_starts():
        proc._watchdog.tell = lambda group: os.kill(os.getpid(), signal.SIGKILL)
        with locked(lock, "it", discard):
            proc.run([sys.executable, "-c", code], env={})

    assert forked(die_as_the_child_starts) == -signal.SIGKILL
    try:
        with locked(lock, "it", lambda event: go.touch()):
            assert written.exists()
    finally:
        go.touch()
