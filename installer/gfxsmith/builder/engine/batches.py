"""Cut groups into batches that suit the machine.

Every cut pays a compiler's fixed cost once more, and too few cuts leave cores idle. No one rule
holds from 2 cores to 256, so the planner tries caps on a batch's time and memory, simulates each
layout, and keeps the best. It is a pure function: the same budget gives the same batches.
"""

import math
from collections.abc import Iterator, Sequence

from gfxsmith.builder.engine.budget import Budget
from gfxsmith.builder.engine.simulate import Cost, finish_time
from gfxsmith.builder.engine.work import Batch

LONGEST_BATCH_S = 900.0  # what a killed build may lose on each core
TIME_STEP = 0.97
CPU_WEIGHT = 0.25  # waiting 1% less is worth 4% more CPU time


def plan(
    groups: Sequence[Batch],
    budget: Budget,
    *,
    largest_bytes: float = math.inf,
    longest_s: float = LONGEST_BATCH_S,
) -> list[Batch]:
    """Batches that hold each source once. Only one of a single source may pass the two caps."""
    if not groups:
        return []
    best: list[Batch] = []
    best_score = math.inf
    shortest_s = min(group.command.group.cpu_s for group in groups)
    for cap_bytes in _memory_caps(groups, budget, largest_bytes):
        cap_s = min(longest_s, max(group.cpu_s for group in groups))
        while True:
            layout = [batch for group in groups for batch in _cut(group, cap_s, cap_bytes)]
            costs = [Cost(batch.cpu_s, batch.memory_bytes) for batch in layout]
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


def _memory_caps(groups: Sequence[Batch], budget: Budget, largest_bytes: float) -> list[float]:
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
