"""This machine, as a pool of one node."""

import time
from collections.abc import Sequence
from typing import Self

from gfxsmith.builder.engine.budget import Budget
from gfxsmith.builder.engine.compiler import Compilation, Load, Tools, loads_of
from gfxsmith.builder.engine.work import Batch

SAMPLE_S = 0.2


class LocalMachine:
    name = "this machine"

    def __init__(self, tools: Tools, budget: Budget) -> None:
        self.tools = tools
        self.budget = budget
        self._tasks: list[Compilation] = []
        self._sample: dict[int | None, Load] = {}
        self._sampled = 0.0

    def nodes(self) -> Sequence[Self]:
        return [self]

    def refresh(self) -> None:
        pass

    def start(self, batch: Batch) -> "_LocalTask":
        task = _LocalTask(batch, self)
        self._tasks = [each for each in self._tasks if each.pid] + [task]
        return task

    def load_of(self, task: Compilation) -> Load:
        """One walk through the process table serves all the tasks."""
        if time.monotonic() - self._sampled >= SAMPLE_S:
            self._sample = loads_of({each.pid for each in self._tasks})
            self._sampled = time.monotonic()
        return self._sample.get(task.pid, Load())


class _LocalTask(Compilation):
    def __init__(self, batch: Batch, machine: LocalMachine) -> None:
        super().__init__(batch.order(), batch.command.group.trees, machine.tools)
        self._machine = machine

    def load(self) -> Load:
        return self._machine.load_of(self)
