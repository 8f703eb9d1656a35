"""Measures the cores and memory available to a build, control group limits included."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

from gfxsmith.base.proc import Limits

SHARE_OF_FREE_MEMORY = 0.9


@dataclass(frozen=True, slots=True)
class ResourceBudget:
    cores: int
    memory_bytes: int

    def jobs_for(self, job_memory_bytes: int) -> int:
        """Count how many compilers of this size may run at once; never less than one."""
        return max(1, min(self.cores, self.memory_bytes // max(1, job_memory_bytes)))


def measure_resources(limits: Limits, *, root: Path = Path("/")) -> ResourceBudget:
    """Return the least that the user, CPU affinity, control groups and the machine allow.

    `root` is where `proc/` and the control groups' mounts are read.
    """
    cores = min(len(os.sched_getaffinity(0)), cpu_quota(root), limits.jobs or math.inf)
    free_bytes = min(psutil.virtual_memory().available, memory_room(root))
    memory_bytes = min(free_bytes * SHARE_OF_FREE_MEMORY, limits.memory_bytes or math.inf)
    return ResourceBudget(cores=math.ceil(cores), memory_bytes=int(memory_bytes))


# The limits that control groups, version 1 or 2, put on this process.
#
# A limit on any ancestor binds too: Slurm and systemd set theirs above the process's own group.


def cpu_quota(root: Path) -> float:
    """Return how many cores' worth of time the process may use; infinite without a quota."""
    quotas = [math.inf]
    for directory in _groups(root, "cpu"):
        words = _words(directory / "cpu.max") or [
            *_words(directory / "cpu.cfs_quota_us"),
            *_words(directory / "cpu.cfs_period_us"),
        ]
        if len(words) == 2 and words[0].isdigit():  # no quota is "max" in v2, and -1 in v1
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


def memory_room(root: Path) -> float:
    """Return the bytes that can still be used before a limit is reached; infinite without one."""
    rooms = [math.inf]
    for directory in _groups(root, "memory"):
        for name in ("memory.max", "memory.high", "memory.limit_in_bytes"):
            if (words := _words(directory / name)) and words[0].isdigit():
                rooms.append(int(words[0]) - _unreclaimable_bytes(directory))
    return max(0, min(rooms))


def _unreclaimable_bytes(directory: Path) -> int:
    """The usage files count the page cache too, which the kernel gives up before it kills."""
    words = _words(directory / "memory.stat")
    stat = dict(zip(words[::2], words[1::2], strict=False))
    names = ("total_rss", "total_shmem") if "total_rss" in stat else ("anon", "shmem")
    return sum(int(stat.get(name, 0)) for name in names)


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The process's group and its ancestors, in each mount that may hold the controller."""
    own = {}
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            own["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            own["cgroup"] = PurePosixPath(path)
    for line in _text(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split()
        if kind not in own or (kind == "cgroup" and controller not in options.split(",")):
            continue
        mounted_group, mount_point = mount.split()[3:5]
        # A container may have only its own group mounted, and know it by the host's name.
        inside = own[kind].is_relative_to(mounted_group)
        below = own[kind].relative_to(mounted_group) if inside else PurePosixPath()
        for step in (below, *below.parents):
            yield root / mount_point.lstrip("/") / step


def _words(path: Path) -> list[str]:
    return _text(path).split()


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape")
    except OSError:
        return ""
