"""How long a list of compiler runs takes, when they are started as the scheduler starts them."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

from gfxsmith.builder.engine.budget import Budget


class Cost(NamedTuple):
    seconds: float
    memory_bytes: int


def finish_time(waiting: Iterable[Cost], budget: Budget, running: Iterable[Cost] = ()) -> float:
    """The longest run that fits starts whenever a core is free. One that never fits runs alone."""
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
                heapq.heappush(ends, Cost(now + seconds, memory_bytes))
                free_bytes -= memory_bytes
            elif free_bytes < smallest:
                break
            else:
                index += 1
        now, memory_bytes = heapq.heappop(ends)
        free_bytes += memory_bytes
    return now
