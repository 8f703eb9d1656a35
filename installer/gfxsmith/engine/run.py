"""From a hook's description to objects: take what is cached, compile the rest, show progress."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from gfxsmith.base.errors import TimeLimitReached, UsageError
from gfxsmith.base.events import Compiling, Sink
from gfxsmith.base.proc import Limits
from gfxsmith.cache.shared import SharedCache
from gfxsmith.engine.batching import LONGEST_BATCH_S, plan_batches
from gfxsmith.engine.local import CompilerTools, LocalMachine, Pool
from gfxsmith.engine.objects import Object, ObjectCache, ObjectStore
from gfxsmith.engine.resources import measure_resources
from gfxsmith.engine.scheduler import KEPT, BuildLog, Scheduler, combined, mebibytes, usable
from gfxsmith.engine.units import Batch, BuildJob, Description, key_units

STEP_S = 0.05
REPORT_S = 1.0


def compile_units(
    description: Description,
    job: BuildJob,
    *,
    limits: Limits,
    objects_dir: Path,
    emit: Sink,
    shared: SharedCache | None = None,
) -> list[Object]:
    """Compile what is not cached. Return objects that hold each unit once, in the units' order."""
    groups = key_units(description, job)
    if not groups:
        return []
    log = BuildLog(job.log, emit)
    with ExitStack() as stack:
        store = ObjectStore(ObjectCache(objects_dir), shared, job.work / "objects", log)
        build = _Build(job, groups, stack.enter_context(store), log)
        missing = [rest for group in groups if (rest := build.take_cached(group)).sources]
        store.announce()
        schedulers = [
            stack.enter_context(closing(Scheduler(_plan(share, pool, limits), pool, build.log)))
            for pool, share in _assign_pools(missing, job, limits, build.log, stack)
        ]
        build.run(schedulers, limits.deadline)
    every_source = (source for group in groups for source in group.sources)
    place = {source: index for index, source in enumerate(every_source)}
    return sorted(build.objects, key=lambda made: place[made.batch.sources[0]])


def _assign_pools(
    groups: Sequence[Batch], job: BuildJob, limits: Limits, log: BuildLog, stack: ExitStack
) -> list[tuple[Pool, Sequence[Batch]]]:
    """Assign groups to pools. Workers have no torch, so what needs it stays on this machine."""
    here = LocalMachine(
        CompilerTools(job.toolchain, job.env, job.work / "compiling"), measure_resources(limits)
    )
    portable = [group for group in groups if not group.command.group.needs_torch]
    if not (limits.scheduler and portable):
        return [(here, groups)]
    try:
        from gfxsmith.engine.cluster import Cluster
    except ModuleNotFoundError as error:
        raise UsageError(
            f"--scheduler needs Dask, and {error.name} is not installed",
            hint='install gfxsmith with its extra: "gfxsmith[cluster]"',
        ) from error
    cluster = stack.enter_context(closing(Cluster(limits.scheduler, portable, job, log)))
    cluster.wait_for_workers(limits.deadline)
    return [(cluster, portable), (here, [group for group in groups if group not in portable])]


def _plan(groups: Sequence[Batch], pool: Pool, limits: Limits) -> list[Batch]:
    """Plan batches. Under a time limit they are short, or a rerun would make no progress."""
    nodes = pool.nodes()
    longest_s = LONGEST_BATCH_S
    if limits.deadline is not None:
        longest_s = min(longest_s, (limits.deadline - time.monotonic()) / 3)
    largest_bytes = min(usable(node.budget).memory_bytes for node in nodes)
    return plan_batches(groups, combined(nodes), largest_bytes=largest_bytes, longest_s=longest_s)


class _Build:
    def __init__(
        self, job: BuildJob, groups: Sequence[Batch], store: ObjectStore, log: BuildLog
    ) -> None:
        self.objects: list[Object] = []
        self.log = log
        self._job = job
        self._store = store
        self._total = sum(group.kernels for group in groups)
        self._share = 0.0

    def take_cached(self, group: Batch) -> Batch:
        """Take the group's cached objects, and return what is still to be compiled."""
        found = self._store.take(group)
        self.objects += found
        have = {source for made in found for source in made.batch.sources}
        self.log.write(f"{group.command.name}: {len(have)} of {len(group.sources)} cached")
        return Batch(group.command, tuple(each for each in group.sources if each not in have))

    def run(self, schedulers: Sequence[Scheduler], deadline: float | None) -> None:
        reported, peak_bytes = 0.0, 0
        while any(scheduler.busy for scheduler in schedulers):
            for scheduler in schedulers:
                for batch, outcome in scheduler.step():
                    self.objects.append(self._store.keep(batch, outcome))
            peak_bytes = max(peak_bytes, sum(each.memory_bytes for each in schedulers))
            if not any(scheduler.busy for scheduler in schedulers):
                break
            if deadline is not None and time.monotonic() >= deadline:
                raise TimeLimitReached(
                    f"the time limit stopped {self._job.name} with "
                    f"{self._done()} of {self._total} kernels compiled",
                    hint=f"run the same command again to resume; {KEPT}",
                )
            if time.monotonic() - reported >= REPORT_S:
                reported = time.monotonic()
                self.log.emit(self._progress(schedulers))
            time.sleep(STEP_S)
        self.log.write(f"all compiled; this machine's peak was {mebibytes(peak_bytes)}")
        self.log.emit(self._progress(schedulers))

    def _done(self) -> int:
        return sum(made.batch.kernels for made in self.objects)

    def _progress(self, schedulers: Sequence[Scheduler]) -> Compiling:
        times = [scheduler.seconds_left() for scheduler in schedulers]
        spent_s, left_s = map(sum, zip((0, 0), *(s.work_s() for s in schedulers), strict=True))
        self._share = max(self._share, spent_s / (spent_s + left_s) if left_s else 1)
        return Compiling(
            recipe=self._job.name,
            kernels_done=self._done(),
            kernels_total=self._total,
            running=sum(scheduler.running for scheduler in schedulers),
            memory_bytes=sum(scheduler.memory_bytes for scheduler in schedulers),
            seconds_left=None if None in times else max(each or 0 for each in times),
            finished=not any(scheduler.busy for scheduler in schedulers),
            kernels_running=sum(scheduler.kernels_running for scheduler in schedulers),
            share_done=self._share,
        )
