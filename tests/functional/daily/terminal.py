"""A real terminal of 80 columns."""

import sys
from contextlib import contextmanager
from pathlib import Path

import pexpect


@contextmanager
def terminal(user, *argv, rows=60):
    path = f"{Path(sys.executable).parent}:{user.environ['PATH']}"
    env = user.environ | {"PATH": path, "TERM": "xterm", "HOME": str(user.home), "LANG": "C.UTF-8"}
    env["PROMPT_TOOLKIT_NO_CPR"] = "1"  # nothing here answers where the cursor is
    size = {"dimensions": (rows, 80), "encoding": "utf-8", "timeout": 60}
    child = pexpect.spawn(argv[0], list(argv[1:]), env=env, cwd=user.folder, **size)
    try:
        yield child
    finally:
        child.close(force=True)


def exit_status(child):
    child.expect(pexpect.EOF)
    child.close()
    return child.exitstatus
