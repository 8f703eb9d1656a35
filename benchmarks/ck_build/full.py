"""Our build of every reachable kernel: real batches sampled, and larger machines simulated."""

import random
import resource
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing

import numpy

from benchmarks.ck_build.state import ARCH, TORCH_PYTHON, State
from gfxsmith.base.events import discard
from gfxsmith.base.files import remove
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import describe
from gfxsmith.engine.batching import BatchCost, finish_time, plan_batches
from gfxsmith.engine.local import CompilerTools, LocalMachine
from gfxsmith.engine.resources import ResourceBudget, measure_resources
from gfxsmith.engine.scheduler import BuildLog, Scheduler, usable
from gfxsmith.engine.units import Batch, BuildJob, key_units
from tests.support import ck

GIB_PER_CORE = 4
SAMPLED_CORES = 2
SIMULATED_CORES = (2, 16, 64, 256)


def sample(state: State, *, batches: int, seed: int, jobs: int) -> None:
    remove(state.folder / "full")
    job = ck.recipe_job(state.folder / "full", TORCH_PYTHON, archs=[ARCH], options={})
    before_s = _children_cpu_s()
    groups = key_units(describe(job, limits=Limits(), emit=discard), job)
    state.record("full", "describe_cpu_s", _children_cpu_s() - before_s)
    state.record("full", "kernels", sum(group.kernels for group in groups))

    strata = defaultdict(list)
    for batch in plan_batches(groups, _machine(SAMPLED_CORES)):
        strata[_stratum(batch)].append(batch)
    chosen: dict[str, list[Batch]] = {}
    for name, planned in strata.items():
        # Each batch's chance is in proportion to its estimate.
        seeded = random.Random(f"{seed} {name}")
        drawn = sorted(planned, key=lambda batch: seeded.expovariate(batch.cpu_s))[:batches]
        facts = {
            "batches": len(planned),
            "files": sum(len(batch.sources) for batch in planned),
            "estimate_s": sum(batch.cpu_s for batch in planned),
            "drawn": [batch.key for batch in drawn],
        }
        state.record("full sample", name, facts)
        # One file alone tells a run's fixed cost, which counts for more in many small batches.
        alone = [Batch(drawn[0].command, drawn[0].sources[:1])] if drawn[0].kernels else []
        chosen[name] = drawn + alone
    _compile(state, [batch for drawn in chosen.values() for batch in drawn], job, jobs)
    for cores in SIMULATED_CORES:
        _simulate(state, groups, chosen, cores)


def _compile(state: State, batches: Sequence[Batch], job: BuildJob, jobs: int) -> None:
    tools = CompilerTools(job.toolchain, job.env, job.work / "compiling")
    machine = LocalMachine(tools, measure_resources(Limits(jobs=jobs)))
    missing = {batch.key: batch for batch in batches if batch.key not in state["batches"]}
    with closing(Scheduler(missing.values(), machine, BuildLog(job.log, print))) as scheduler:
        while scheduler.busy:
            for batch, outcome in scheduler.step():
                facts = {
                    "group": batch.command.name,
                    "files": len(batch.sources),
                    "cpu_s": outcome.usage.cpu_s,
                    "peak_bytes": outcome.usage.peak_bytes,
                    "estimate_s": batch.cpu_s,
                }
                state.record("batches", batch.key, facts)
            time.sleep(0.5)
    if split := missing.keys() - state["batches"].keys():
        raise SystemExit(f"{len(split)} sampled batches had to be split: see {job.log}")


def _simulate(
    state: State, groups: Sequence[Batch], sampled: dict[str, list[Batch]], cores: int
) -> None:
    """The planner cuts by the recipe's estimates, and each batch takes what the samples predict."""
    fits = {}
    for name, batches in sampled.items():
        measured = [state["batches"][batch.key] for batch in batches]
        taken = [each["cpu_s"] for each in measured]
        if len(batches) > 1:
            weights = numpy.linalg.lstsq([_parts(batch) for batch in batches], taken)[0]
        else:
            weights = numpy.full(2, taken[0] / batches[0].cpu_s)
        ratios = (m["peak_bytes"] / b.memory_bytes for m, b in zip(measured, batches, strict=True))
        fits[name] = (weights, max(ratios))
    costs = []
    for batch in plan_batches(groups, _machine(cores)):
        weights, memory_ratio = fits[_stratum(batch)]
        costs.append(
            BatchCost(float(weights @ _parts(batch)), int(batch.memory_bytes * memory_ratio))
        )
    facts = {
        "batches": len(costs),
        "cpu_s": sum(cost.seconds for cost in costs),
        "wall_s": finish_time(costs, _machine(cores)),
    }
    state.record("simulation", str(cores), facts)


def _machine(cores: int) -> ResourceBudget:
    return usable(ResourceBudget(cores, cores * GIB_PER_CORE * 2**30))


def _stratum(batch: Batch) -> str:
    """The group "fwd-d128-bf16" is of the stratum "fwd"."""
    return batch.command.name.partition("-")[0]


def _parts(batch: Batch) -> tuple[float, float]:
    fixed_s = batch.command.group.cpu_s
    return fixed_s, batch.cpu_s - fixed_s


def _children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime
