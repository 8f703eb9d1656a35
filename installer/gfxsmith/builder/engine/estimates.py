"""A hook's estimates, corrected by what this build has measured so far."""

import math
from collections import defaultdict

from gfxsmith.builder.engine.simulate import Cost
from gfxsmith.builder.engine.work import Batch

OVERRUN_LEFT = 0.5  # a batch that is late is taken to need this share of its delay again
LAST_STRETCH = 0.05  # and any batch this share of the time that it has had
LOAD_WINDOW_S = 60.0
LEAST_SHARE = 0.01


class Estimates:
    """Work is counted in CPU seconds, so that a busy machine does not pass for a slow one."""

    def __init__(self) -> None:
        self._promised_s: dict[str | None, float] = defaultdict(float)
        self._taken_s: dict[str | None, float] = defaultdict(float)
        self._memory_ratio: dict[str, float] = {}
        self._least_bytes: dict[str, int] = {}
        self._recent_cpu_s = self._recent_wall_s = 1.0
        self._least_pace = 0.0

    def finished(self, batch: Batch, cpu_s: float, peak_bytes: int) -> None:
        name = batch.command.name
        for scope in (name, None):
            self._promised_s[scope] += batch.cpu_s
            self._taken_s[scope] += cpu_s
        ratio = peak_bytes / batch.memory_bytes
        self._memory_ratio[name] = max(ratio, self._memory_ratio.get(name, 0))

    def ran(self, batch: Batch, spent_s: float, *, cpu_s: float, wall_s: float) -> None:
        """Note that a compiler got `cpu_s` in the last `wall_s`, and has had `spent_s` in all."""
        kept = math.exp(-wall_s / LOAD_WINDOW_S)
        self._recent_cpu_s = self._recent_cpu_s * kept + cpu_s
        self._recent_wall_s = self._recent_wall_s * kept + wall_s
        self._least_pace = max(self._least_pace, spent_s / batch.cpu_s)

    def needs_at_least(self, batch: Batch, memory_bytes: int) -> None:
        self._least_bytes[batch.key] = max(memory_bytes, self._least_bytes.get(batch.key, 0))

    def memory_bytes(self, batch: Batch) -> int:
        """By the hungriest batch of its group so far."""
        scaled = batch.memory_bytes * self._memory_ratio.get(batch.command.name, 1)
        return max(int(scaled), self._least_bytes.get(batch.key, 0))

    def work_left_s(self, batch: Batch, spent_s: float = 0) -> float:
        """At its group's pace, or else at that of the whole build."""
        scope = batch.command.name if batch.command.name in self._promised_s else None
        if self._promised_s:
            pace = self._taken_s[scope] / self._promised_s[scope]
        else:
            pace = max(1, self._least_pace)
        whole_s = batch.cpu_s * pace
        return max(whole_s - spent_s, (spent_s - whole_s) * OVERRUN_LEFT, spent_s * LAST_STRETCH)

    def cost(self, batch: Batch, spent_s: float = 0) -> Cost:
        """The time that is left, if compilers get as much of a core as they lately did."""
        share = max(LEAST_SHARE, self._recent_cpu_s / self._recent_wall_s)
        return Cost(self.work_left_s(batch, spent_s) / share, self.memory_bytes(batch))
