"""Splits groups of sources into batches that suit the machine, and estimates their cost.

Every cut pays a compiler's fixed cost once more, and too few cuts leave cores idle. No one rule
holds from 2 cores to 256, so the planner tries caps on a batch's time and memory, simulates each
layout, and keeps the best. It is a pure function: the same budget gives the same batches.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gfxsmith.engine.resources import ResourceBudget
from gfxsmith.engine.units import Batch

LONGEST_BATCH_S = 900.0  # what a killed build may lose on each core
TIME_STEP = 0.97
CPU_WEIGHT = 0.25  # waiting 1% less is worth 4% more CPU time
OVERRUN_LEFT = 0.5  # a batch that is late is taken to need this share of its delay again
LAST_STRETCH = 0.05  # and any batch this share of the time that it has had
LOAD_WINDOW_S = 60.0
LEAST_SHARE = 0.01


def plan_batches(
    groups: Sequence[Batch],
    budget: ResourceBudget,
    *,
    largest_bytes: float = math.inf,
    longest_s: float = LONGEST_BATCH_S,
) -> list[Batch]:
    """Split groups into batches that hold each source once.

    Only a batch of a single source may exceed the two caps.
    """
    if not groups:
        return []
    best: list[Batch] = []
    best_score = math.inf
    shortest_s = min(group.command.group.cpu_s for group in groups)
    for cap_bytes in _memory_caps(groups, budget, largest_bytes):
        cap_s = min(longest_s, max(group.cpu_s for group in groups))
        while True:
            layout = [batch for group in groups for batch in _cut(group, cap_s, cap_bytes)]
            costs = [BatchCost(batch.cpu_s, batch.memory_bytes) for batch in layout]
            busy_s = sum(cost.seconds for cost in costs) / budget.cores
            if busy_s * (1 + CPU_WEIGHT) >= best_score:
                break  # smaller batches only cost more
            score = finish_time(costs, budget) + CPU_WEIGHT * busy_s
            if score < best_score:
                best, best_score = layout, score
            divisible = [batch.cpu_s for batch in layout if len(batch.sources) > 1]
            cap_s = max(divisible, default=0) * TIME_STEP
            if cap_s < shortest_s:
                break
    return best


def _memory_caps(
    groups: Sequence[Batch], budget: ResourceBudget, largest_bytes: float
) -> list[float]:
    """The memory of one batch when 1, 2, 3 and so on up to all the cores are at work."""
    most = min(largest_bytes, max(group.memory_bytes for group in groups))
    least = min(group.command.group.memory_bytes for group in groups)
    shares = {math.ceil(budget.cores * 0.75**step) for step in range(32)}
    caps = {min(most, max(least, budget.memory_bytes / share)) for share in shares}
    return sorted(caps, reverse=True)


def _cut(whole: Batch, cap_s: float, cap_bytes: float) -> Iterator[Batch]:
    """Full batches and a rest. Uneven sizes are wanted: the small ones fill the build's end."""
    group = whole.command.group
    start, cpu_s, memory_bytes = 0, group.cpu_s, group.memory_bytes
    for index, source in enumerate(whole.sources):
        cpu_s += source.cpu_s
        memory_bytes += source.memory_bytes
        full = cpu_s > cap_s * (1 + 1e-9) or memory_bytes > cap_bytes or not group.concatenate
        if full and index > start:
            yield Batch(whole.command, whole.sources[start:index])
            start = index
            cpu_s = group.cpu_s + source.cpu_s
            memory_bytes = group.memory_bytes + source.memory_bytes
    yield Batch(whole.command, whole.sources[start:])


class BatchCost(NamedTuple):
    seconds: float
    memory_bytes: int


def finish_time(
    waiting: Iterable[BatchCost], budget: ResourceBudget, running: Iterable[BatchCost] = ()
) -> float:
    """Estimate how long the runs take, when started as the scheduler starts them.

    The longest run that fits starts whenever a core is free. One that never fits runs alone.
    """
    queue = sorted(waiting, reverse=True)
    ends = sorted(running)
    free_bytes = budget.memory_bytes - sum(cost.memory_bytes for cost in ends)
    smallest = min((cost.memory_bytes for cost in queue), default=0)
    now = 0.0
    while queue or ends:
        index = 0
        while index < len(queue) and len(ends) < budget.cores:
            if not ends or queue[index].memory_bytes <= free_bytes:
                seconds, memory_bytes = queue.pop(index)
                heapq.heappush(ends, BatchCost(now + seconds, memory_bytes))
                free_bytes -= memory_bytes
            elif free_bytes < smallest:
                break
            else:
                index += 1
        now, memory_bytes = heapq.heappop(ends)
        free_bytes += memory_bytes
    return now


class Estimates:
    """A hook's estimates, corrected by what this build has measured so far.

    Work is counted in CPU seconds, so that a busy machine does not pass for a slow one.
    """

    def __init__(self) -> None:
        self._estimated_s: dict[str | None, float] = defaultdict(float)
        self._taken_s: dict[str | None, float] = defaultdict(float)
        self._memory_ratio: dict[str, float] = {}
        self._least_bytes: dict[str, int] = {}
        self._recent_cpu_s = self._recent_wall_s = 1.0
        self._least_pace = 0.0

    def finished(self, batch: Batch, cpu_s: float, peak_bytes: int) -> None:
        """Record what a finished batch really took."""
        name = batch.command.name
        for scope in (name, None):
            self._estimated_s[scope] += batch.cpu_s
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
        """Estimate a batch's memory, scaled by the worst ratio measured in its group."""
        scaled = batch.memory_bytes * self._memory_ratio.get(batch.command.name, 1)
        return max(int(scaled), self._least_bytes.get(batch.key, 0))

    def work_left_s(self, batch: Batch, spent_s: float = 0) -> float:
        """Estimate the CPU time left, at the group's pace or else that of the whole build."""
        scope = batch.command.name if batch.command.name in self._estimated_s else None
        if self._estimated_s:
            pace = self._taken_s[scope] / self._estimated_s[scope]
        else:
            pace = max(1, self._least_pace)
        whole_s = batch.cpu_s * pace
        return max(whole_s - spent_s, (spent_s - whole_s) * OVERRUN_LEFT, spent_s * LAST_STRETCH)

    def cost(self, batch: Batch, spent_s: float = 0) -> BatchCost:
        """Estimate time left and memory, if compilers get as much of a core as they lately did."""
        share = max(LEAST_SHARE, self._recent_cpu_s / self._recent_wall_s)
        return BatchCost(self.work_left_s(batch, spent_s) / share, self.memory_bytes(batch))
