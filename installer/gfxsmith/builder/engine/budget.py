"""The cores and memory that a build really has."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import psutil

from gfxsmith.builder.engine import cgroups
from gfxsmith.model.toolchain import Limits

SHARE_OF_FREE_MEMORY = 0.9


@dataclass(frozen=True, slots=True)
class Budget:
    cores: int
    memory_bytes: int

    def jobs_for(self, job_memory_bytes: int) -> int:
        """How many compilers of this size may run at once; never less than one."""
        return max(1, min(self.cores, self.memory_bytes // max(1, job_memory_bytes)))


def measure(limits: Limits, *, root: Path = Path("/")) -> Budget:
    """The least of what the user, the CPU affinity, the control groups and the machine allow.

    `root` is where `proc/` and the control groups' mounts are read.
    """
    cores = min(len(os.sched_getaffinity(0)), cgroups.cpu_quota(root), limits.jobs or math.inf)
    free_bytes = min(psutil.virtual_memory().available, cgroups.memory_room(root))
    memory_bytes = min(free_bytes * SHARE_OF_FREE_MEMORY, limits.memory_bytes or math.inf)
    return Budget(cores=math.ceil(cores), memory_bytes=int(memory_bytes))
