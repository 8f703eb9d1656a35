import time

import pytest

from gfxsmith.base.events import Compiling, Downloading, Started
from gfxsmith.cli.bars import Bars
from gfxsmith.cli.progress import PlainProgress
from gfxsmith.diagnose.errors import first_error

NINJA = """\
$ hipcc -Werror=return-type -c 'error: a.hip'
fatal: not a git repository (or any of the parent directories): .git
a.h:2:1: warning: unused variable 'error:' [-Wunused]
    2 | static_assert(x, "error: no");
\x1b[31mFAILED: \x1b[0ma.o
\x1b[1ma.hip:9:10: \x1b[31mfatal error: \x1b[0m'hipblas.h' file not found
ninja: build stopped: subcommand failed.
RuntimeError: Error compiling objects for extension
"""


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (NINJA, "a.hip:9:10: fatal error: 'hipblas.h' file not found"),
        ("Traceback:\n  File x\nModuleNotFoundError: no torch\n", "ModuleNotFoundError: no torch"),
        (
            "ld: a.o: undefined reference to `f'\ncollect2: error: ld returned 1 exit status",
            "ld: a.o: undefined reference to `f'",
        ),
        (
            "CMake Error at x:3 (find):\n  No hip\n\n  here\n-- more",
            "CMake Error at x:3 (find):\nNo hip\nhere",
        ),
        (
            "FAILED: a.o\nclang (LLVM option parsing): Unknown command line argument '-x'.",
            "clang (LLVM option parsing): Unknown command line argument '-x'.",
        ),
        ("one\ntwo\nthree\nfour", "two\nthree\nfour"),
    ],
)
def test_the_first_real_error(log, cause):
    assert first_error(log) == cause


def test_a_log_gets_a_heartbeat_and_no_animation(capsys):
    progress = PlainProgress(heartbeat_s=0.01)
    progress.show(Started("building", "x"))
    progress.show(Compiling("x", 3, 10, 2, 2**31, 600, kernels_running=5, share_done=0.459))
    said = ""
    while "left" not in said:
        time.sleep(0.01)
        said += capsys.readouterr().err
    progress.close()
    assert said.startswith("Building x\n")
    assert "x: 45%, about 10 min left (3 of 10 kernels done, 5 under way, 2.0 GB)\n" in said
    assert not {"\r", "\x1b"} & set(said)


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    bars = Bars()
    bars.show(Downloading("a[ck].whl", 2**20, 2**22))
    bars.close()
    assert "a[ck].whl: 1 MB of 4 MB" in capsys.readouterr().err
