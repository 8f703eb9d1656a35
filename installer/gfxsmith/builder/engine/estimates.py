"""A hook's estimates, corrected by what this build has measured so far."""

from collections import defaultdict

from gfxsmith.builder.engine.objects import Usage
from gfxsmith.builder.engine.simulate import Cost
from gfxsmith.builder.engine.work import Batch

OVERRUN_LEFT = 0.1  # a batch that is late is taken to need this share of its time again


class Estimates:
    def __init__(self) -> None:
        self._promised_s: dict[str | None, float] = defaultdict(float)
        self._taken_s: dict[str | None, float] = defaultdict(float)
        self._memory_ratio: dict[str, float] = {}
        self._least_bytes: dict[str, int] = {}

    def finished(self, batch: Batch, usage: Usage) -> None:
        name = batch.command.name
        for scope in (name, None):
            self._promised_s[scope] += batch.cpu_s
            self._taken_s[scope] += usage.wall_s
        ratio = usage.peak_bytes / batch.memory_bytes
        self._memory_ratio[name] = max(ratio, self._memory_ratio.get(name, 0))

    def needs_at_least(self, batch: Batch, memory_bytes: int) -> None:
        self._least_bytes[batch.key] = max(memory_bytes, self._least_bytes.get(batch.key, 0))

    def memory_bytes(self, batch: Batch) -> int:
        """By the hungriest batch of its group so far."""
        scaled = batch.memory_bytes * self._memory_ratio.get(batch.command.name, 1)
        return max(int(scaled), self._least_bytes.get(batch.key, 0))

    def cost(self, batch: Batch, elapsed_s: float = 0) -> Cost:
        """The time that is left, at its group's pace, or else at that of the whole build."""
        scope = batch.command.name if batch.command.name in self._promised_s else None
        pace = self._taken_s[scope] / self._promised_s[scope] if self._promised_s else 1
        seconds = max(batch.cpu_s * pace - elapsed_s, elapsed_s * OVERRUN_LEFT)
        return Cost(seconds, self.memory_bytes(batch))
