"""Real builds: the package index, the ROCm of the rig, and what they cost."""

import os
import resource
import subprocess
import time
from contextlib import suppress

import psutil
from uv import find_uv_bin

from tests.support.paths import CHECKOUT
from tests.support.toolchains import with_clang
from tests.support.user import Ran, User
from tests.support.world import venv


def real_user(folder):
    """Uses the real package index, and finds the ROCm that is here.

    CLANG names another major version of the compiler. With CCACHE_DIR set, a second run of a test
    compiles nothing again.
    """
    user = User(folder)
    del user.environ["GFXSMITH_SYSROOT"]
    if "CCACHE_DIR" in os.environ:
        user.environ["CCACHE_DIR"] = os.environ["CCACHE_DIR"]
    if "CLANG" in os.environ:
        user.environ["GFXSMITH_ROCM"] = str(with_clang(int(os.environ["CLANG"])).prefix)
    return user


def venv_with(folder, *wheels):
    subprocess.run(
        [find_uv_bin(), "pip", "install", "-q", "--python", venv(folder), *wheels], check=True
    )
    return folder


def timed(user, *words, status=0):
    def cpu_s():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, cpu = time.monotonic(), cpu_s()
    process = user.starts(*words, "--json")
    own_bytes = 0
    while True:
        with suppress(psutil.Error):
            own_bytes = max(own_bytes, psutil.Process(process.pid).memory_info().rss)
        with suppress(subprocess.TimeoutExpired):
            out, err = process.communicate(timeout=0.2)
            break
    ran = Ran(process.returncode, out, err)
    print(f"{words[1]}: {time.monotonic() - wall:.0f} s wall, {cpu_s() - cpu:.0f} s CPU")
    print(f"gfxsmith's own process peaked at {own_bytes >> 20} MB\n{err}")
    assert ran.status == status, out
    return ran


def undefined_in(library):
    argv = ["nm", "-DuC", library]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout


def add_more_libraries():
    subprocess.run([CHECKOUT / "tests/rig/more-libraries"], check=True)
