"""Kill the process groups that are still listed when standard input closes: the parent has died."""

import os
import signal
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

_PATIENCE_S = 10


def end(groups: Iterable[int]) -> None:
    """Kill these groups, and those that descend from them: ninja gives each compiler its own.

    Each is stopped first, so that it starts nothing between the look and the kill.
    """
    found: set[int] = set()
    new = set(groups)
    try:
        while new:
            found |= new
            _send(new, signal.SIGSTOP)
            processes = list(_processes())
            members = {pid for pid, _, group in processes if group in found}
            new = {group for _, parent, group in processes if parent in members}
            new -= {*found, 0, os.getpgrp()}
    finally:
        _send(found, signal.SIGKILL)


def _processes() -> Iterator[tuple[int, int, int]]:
    """Each one's id, parent and group."""
    with suppress(OSError):
        for name in filter(str.isdecimal, os.listdir("/proc")):  # noqa: PTH208
            with suppress(OSError, ValueError), open(f"/proc/{name}/stat", "rb") as stat:  # noqa: PTH123
                _, parent, group = stat.read().rpartition(b")")[2].split()[:3]
                yield int(name), int(parent), int(group)


def _send(groups: Iterable[int], number: int) -> None:
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)


def _outlive(parent: int) -> None:
    """A dying process closes its files before it orphans its children.

    The kernel hangs up on a group that is stopped at that second moment, and what its members
    started could then not be traced to it.
    """
    deadline = time.monotonic() + _PATIENCE_S
    while os.getppid() == parent and time.monotonic() < deadline:
        time.sleep(0.001)


def main() -> None:
    groups: set[int] = set()
    for number in map(int, sys.stdin):
        if number > 0:
            groups.add(number)
        else:
            groups.discard(-number)
    if groups:
        _outlive(int(sys.argv[1]))
        end(groups)


if __name__ == "__main__":
    main()
