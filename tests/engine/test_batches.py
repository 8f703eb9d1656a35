import random
from pathlib import Path

import pytest

from gfxsmith.engine.batching import BatchCost, finish_time, plan_batches
from gfxsmith.engine.resources import ResourceBudget
from gfxsmith.engine.units import Batch, CompileCommand, Group, SourceFile

GB = 10**9


def group(name, count, *, fixed_s=20, each_s=7, each_bytes=GB // 20, concatenate=True):
    facts = Group(compiler="c++", concatenate=concatenate, cpu_s=fixed_s, memory_bytes=GB // 2)
    sources = [
        SourceFile(Path(f"{n}.c"), f"{name}{n}", each_s, each_bytes, 1) for n in range(count)
    ]
    return Batch(CompileCommand(name, facts, name, {}, {}), tuple(sources))


def wall_s(layout, budget):
    return finish_time([BatchCost(batch.cpu_s, batch.memory_bytes) for batch in layout], budget)


def busy(layout, budget):
    return sum(batch.cpu_s for batch in layout) / budget.cores / wall_s(layout, budget)


def test_the_simulation_keeps_to_cores_and_memory():
    costs = [BatchCost(1, 1), BatchCost(4, 6), BatchCost(3, 6), BatchCost(2, 1)]
    assert finish_time(costs, ResourceBudget(2, 100)) == 5
    assert finish_time(costs, ResourceBudget(4, 10)) == 7
    assert finish_time(costs, ResourceBudget(4, 1)) == 10
    assert finish_time(costs, ResourceBudget(2, 100), running=[BatchCost(9, 1)]) == 10


def test_one_core_gets_one_batch():
    assert len(plan_batches([group("kernels", 35)], ResourceBudget(1, 8 * GB))) == 1


def test_two_cores_get_few_batches_and_stay_busy():
    work = [group("kernels", 35), group("glue", 1, fixed_s=45), group("dispatch", 1, fixed_s=2)]
    layout = plan_batches(work, ResourceBudget(2, 8 * GB))
    assert len(layout) == 4
    assert busy(layout, ResourceBudget(2, 8 * GB)) > 0.95


@pytest.mark.parametrize("cores", [16, 64, 256])
def test_many_cores_are_not_left_idle_by_a_few_groups(cores):
    budget = ResourceBudget(cores, cores * 4 * GB)
    assert busy(plan_batches([group(f"g{n}", 220) for n in range(10)], budget), budget) > 0.85


def test_scarce_memory_gives_batches_that_run_side_by_side():
    layout = plan_batches([group("kernels", 40)], ResourceBudget(2, 2 * GB))
    assert busy(layout, ResourceBudget(2, 2 * GB)) > 0.9


def test_any_plan_holds_each_unit_once_in_order_and_within_the_caps():
    seeded = random.Random(3)
    for _ in range(60):
        work = [
            group(
                f"g{n}-",
                seeded.randint(1, 40),
                fixed_s=seeded.uniform(0.1, 80),
                each_s=seeded.choice([0, 0.1, 9, 400]),
                each_bytes=seeded.choice([0, GB // 20, 5 * GB]),
                concatenate=seeded.random() < 0.8,
            )
            for n in range(seeded.randint(1, 4))
        ]
        budget = ResourceBudget(seeded.choice([1, 2, 7, 64]), seeded.choice([1, 2 * GB, 64 * GB]))
        layout = plan_batches(work, budget, largest_bytes=2 * GB, longest_s=300)
        planned = [source for batch in layout for source in batch.sources]
        assert planned == [source for whole in work for source in whole.sources]
        for batch in (batch for batch in layout if len(batch.sources) > 1):
            assert batch.command.group.concatenate
            assert batch.cpu_s < 300.001
            assert batch.memory_bytes <= min(2 * GB, max(budget.memory_bytes, GB // 2))
