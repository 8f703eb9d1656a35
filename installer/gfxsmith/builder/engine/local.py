"""This machine, as a pool of one node."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Self

from gfxsmith.builder.engine.budget import Budget
from gfxsmith.builder.engine.compiler import Compilation, Tools, resident_bytes
from gfxsmith.builder.engine.work import Batch

SAMPLE_S = 0.2


class LocalMachine:
    name = "this machine"

    def __init__(self, tools: Tools, budget: Budget) -> None:
        self.tools = tools
        self.budget = budget
        self._tasks: list[Compilation] = []
        self._sample: Counter[int | None] = Counter()
        self._sampled = 0.0

    def nodes(self) -> Sequence[Self]:
        return [self]

    def refresh(self) -> None:
        pass

    def start(self, batch: Batch) -> "_LocalTask":
        task = _LocalTask(batch, self)
        self._tasks = [each for each in self._tasks if each.pid] + [task]
        return task

    def memory_of(self, task: Compilation) -> int:
        """One walk through the process table serves all the tasks."""
        if time.monotonic() - self._sampled >= SAMPLE_S:
            self._sample = resident_bytes({each.pid for each in self._tasks})
            self._sampled = time.monotonic()
        return self._sample[task.pid]


class _LocalTask(Compilation):
    def __init__(self, batch: Batch, machine: LocalMachine) -> None:
        super().__init__(batch.order(), batch.command.group.trees, machine.tools)
        self._machine = machine

    def memory_bytes(self) -> int:
        return self._machine.memory_of(self)
