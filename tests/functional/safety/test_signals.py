import os
import signal
import sys
import time

import psutil
import pytest

from gfxsmith.base import proc
from tests.support.world import gadget

pytestmark = pytest.mark.long

# As ninja does with each compiler.
IN_A_GROUP_OF_ITS_OWN = """
import os, pathlib, subprocess
note = pathlib.Path({note!r})
if not note.exists():
    compiler = subprocess.Popen(["/bin/sleep", "600"], process_group=0)
    note.with_suffix(".new").write_text(str(compiler.pid))
    note.with_suffix(".new").rename(note)
    compiler.wait()
"""


def once_written(note, process=None):
    while not note.exists():
        assert not process or process.poll() is None, process.communicate()
        time.sleep(0.02)
    return psutil.Process(int(note.read_text()))


def assert_ends(process):
    deadline = time.monotonic() + 30
    try:
        while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
            time.sleep(0.02)
        process.kill()
    except psutil.NoSuchProcess:
        pass
    assert time.monotonic() < deadline


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGHUP, 130), (signal.SIGKILL, -9)]
)
def test_a_signal_ends_compilers_in_groups_of_their_own(user, tmp_path, sent, status):
    note = tmp_path / "pid"
    gadget(user, before=IN_A_GROUP_OF_ITS_OWN.format(note=str(note)))
    inherited = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)}
    process = user.starts("install", "gadget")
    for number, handler in inherited.items():
        signal.signal(number, handler)
    compiler = once_written(note, process)
    process.send_signal(sent)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == status
    assert_ends(compiler)


def test_an_interrupt_does_not_wait_for_another_threads_child(tmp_path):
    note = tmp_path / "pid"
    code = f"""
import sys
from concurrent.futures import ThreadPoolExecutor
from gfxsmith.base import proc
proc.end_children_on_signals()
argv = [sys.executable, "-c", {IN_A_GROUP_OF_ITS_OWN.format(note=str(note))!r}]
with ThreadPoolExecutor(1) as pool:
    pool.submit(lambda: [proc.run(argv, env={{}}), print("went on")]).result()
"""
    with proc.Child([sys.executable, "-c", code], env=os.environ) as child:
        compiler = once_written(note)
        os.kill(child.pid, signal.SIGTERM)
        finished = child.wait(timeout_s=30)
    assert not finished.timed_out
    assert "went on" not in finished.stdout
    assert_ends(compiler)


@pytest.mark.parametrize("ballast_mib", [1, 2, 3, 4, 6, 8])
def test_compilers_end_when_the_killed_process_is_slow_to_go(tmp_path, ballast_mib):
    """Freeing the ballast parts two moments: the watchdog's pipe closes, the child is orphaned."""
    note = tmp_path / "pid"
    code = f"""
import os, sys
from gfxsmith.base import proc
for argv in ["/bin/true"], [sys.executable, "-c", {IN_A_GROUP_OF_ITS_OWN.format(note=str(note))!r}]:
    os.posix_fallocate(os.memfd_create("ballast"), 0, {ballast_mib} * 2**20)
    proc.run(argv, env={{}})
"""
    with proc.Child([sys.executable, "-c", code], env=os.environ) as child:
        compiler = once_written(note)
        time.sleep(0.1)  # for the watchdog to fall idle
        os.kill(child.pid, signal.SIGKILL)
        assert child.wait().status == -signal.SIGKILL
    assert_ends(compiler)
