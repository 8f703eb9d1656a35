"""Run batches on a pool: the longest first, within cores and memory, and again when they fail."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from gfxsmith.base.errors import BuildError
from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.diagnose.errors import first_error
from gfxsmith.engine.batching import Estimates, finish_time
from gfxsmith.engine.local import CompileResult, CompileStatus, Node, Pool, Task, fails_alone
from gfxsmith.engine.resources import ResourceBudget
from gfxsmith.engine.units import Batch

HEADROOM = 0.95  # a compiler grows between two measurements
GROWTH = 1.25  # a batch that was stopped is taken to need this much more than it had
MOST_LOSSES = 3
KEPT = "finished objects are kept"


def mebibytes(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.0f} MiB"


@dataclass(frozen=True, slots=True)
class BuildLog:
    """Writes the build log, emits warnings, and makes the errors that end a build."""

    log: Path
    emit: Sink

    def write(self, line: str, details: str = "") -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a", encoding="utf-8", errors="replace") as stream:
            stream.write(f"{details}[engine] {line}\n")

    def ended(self, batch: Batch, place: str, outcome: CompileResult) -> None:
        usage = outcome.usage
        self.write(
            f"{outcome.end.name.lower().replace('_', ' ')}: {batch.title} on {place}, "
            f"{usage.cpu_s:.1f} s of CPU (estimate {batch.cpu_s:.1f}), {usage.wall_s:.1f} s, "
            f"{mebibytes(usage.peak_bytes)} (estimate {mebibytes(batch.memory_bytes)})",
            outcome.transcript,
        )

    def stopped(self, batch: Batch, memory_bytes: int) -> None:
        self.write(
            f"stopped to stay within the memory budget: {batch.title}, at {mebibytes(memory_bytes)}"
        )

    def retrying(self, text: str) -> None:
        self.write(text)
        self.emit(WarningEvent(text))

    def does_not_compile(self, batch: Batch, outcome: CompileResult) -> BuildError:
        return BuildError(
            f"{batch.names[0]} does not compile: {first_error(outcome.output)}",
            hint=f"the log ends with the command and all its output; {KEPT}",
            log=self.log,
        )

    def too_large(self, batch: Batch, node: Node) -> BuildError:
        return BuildError(
            f"{batch.title} needs more memory to compile, even alone, than {node.name} can give "
            f"(the budget is {mebibytes(node.budget.memory_bytes)})",
            hint=f"raise --memory or free some memory, and run again; {KEPT}",
            log=self.log,
        )

    def lost_too_often(self, batch: Batch, times: int) -> BuildError:
        return BuildError(
            f"{times} workers were lost while they compiled {batch.title}",
            hint=f"look in the workers' logs, and run again; {KEPT}",
            log=self.log,
        )


def usable(budget: ResourceBudget) -> ResourceBudget:
    """Reduce a budget's memory to leave headroom."""
    return replace(budget, memory_bytes=int(budget.memory_bytes * HEADROOM))


def combined(nodes: Iterable[Node]) -> ResourceBudget:
    """Sum the usable budgets of the nodes."""
    budgets = [usable(node.budget) for node in nodes]
    return ResourceBudget(
        sum(each.cores for each in budgets), sum(each.memory_bytes for each in budgets)
    )


@dataclass(eq=False)
class _Run:
    batch: Batch
    node: Node
    task: Task
    seen: float = field(default_factory=time.monotonic)
    measured: bool = False
    spent_s: float = 0
    now_bytes: int = 0
    peak_bytes: int = 0


class Scheduler:
    """Runs batches on a pool. Call `step` until `busy` is false, and `close` in any case."""

    def __init__(self, batches: Iterable[Batch], pool: Pool, log: BuildLog) -> None:
        self._queue = sorted(batches, key=lambda batch: -batch.cpu_s)
        self._pool = pool
        self._log = log
        self._runs: list[_Run] = []
        self._estimates = Estimates()
        self._losses: Counter[str] = Counter()
        self._retried_alone: set[str] = set()
        self._done_s = 0.0

    @property
    def busy(self) -> bool:
        return bool(self._queue or self._runs)

    @property
    def running(self) -> int:
        return len(self._runs)

    @property
    def memory_bytes(self) -> int:
        return sum(run.now_bytes for run in self._runs)

    def seconds_left(self) -> float | None:
        if not self.busy:
            return 0
        if not (nodes := self._pool.nodes()):
            return None
        running = [self._estimates.cost(run.batch, run.spent_s) for run in self._runs]
        return finish_time(map(self._estimates.cost, self._queue), combined(nodes), running)

    def work_s(self) -> tuple[float, float]:
        """Return the CPU time that has been spent, and an estimate of what is left."""
        left = self._estimates.work_left_s
        running_s = sum(left(run.batch, run.spent_s) for run in self._runs)
        spent_s = self._done_s + sum(run.spent_s for run in self._runs)
        return spent_s, running_s + sum(map(left, self._queue))

    @property
    def kernels_running(self) -> int:
        return sum(run.batch.kernels for run in self._runs)

    def step(self) -> Iterator[tuple[Batch, CompileResult]]:
        """Yield the batches that have compiled since the last step, and start more."""
        ended = [(run, outcome) for run in self._runs if (outcome := run.task.poll())]
        # A failure may end the build, so what compiled is handed over first.
        for run, outcome in sorted(
            ended, key=lambda pair: pair[1].end is not CompileStatus.COMPILED
        ):
            self._stop(run)
            self._log.ended(run.batch, run.node.name, outcome)
            if outcome.end is CompileStatus.COMPILED:
                usage = outcome.usage
                spent_s = usage.cpu_s if run.measured else usage.wall_s
                self._done_s += spent_s
                self._estimates.finished(run.batch, spent_s, max(run.peak_bytes, usage.peak_bytes))
                yield run.batch, outcome
            else:
                self._retry(run, outcome)
        if self.busy:
            self._pool.refresh()
            for run in self._runs:
                self._measure(run)
            for node in self._pool.nodes():
                self._watch_memory(node)
                self._fill(node)

    def close(self) -> None:
        for run in list(self._runs):
            self._stop(run)

    def _on(self, node: Node) -> list[_Run]:
        return [run for run in self._runs if run.node is node]

    def _stop(self, run: _Run) -> None:
        run.task.close()
        self._runs.remove(run)

    def _fill(self, node: Node) -> None:
        budget = usable(node.budget)
        runs = self._on(node)
        if len(runs) >= budget.cores:
            return
        need = self._estimates.memory_bytes
        free_bytes = budget.memory_bytes - sum(max(need(r.batch), r.peak_bytes) for r in runs)
        for batch in list(self._queue):
            if len(runs) < budget.cores and (need(batch) <= free_bytes or not runs):
                self._queue.remove(batch)
                runs.append(_Run(batch, node, node.start(batch)))
                self._runs.append(runs[-1])
                free_bytes -= need(batch)

    def _measure(self, run: _Run) -> None:
        """Where a node does not tell the CPU time, the time on the clock stands for it."""
        now, load = time.monotonic(), run.task.load()
        wall_s = now - run.seen
        cpu_s = max(0, load.cpu_s - run.spent_s) if load else wall_s
        run.seen, run.measured, run.spent_s = now, load is not None, run.spent_s + cpu_s
        run.now_bytes = load.memory_bytes if load else 0
        run.peak_bytes = max(run.peak_bytes, run.now_bytes)
        self._estimates.ran(run.batch, run.spent_s, cpu_s=cpu_s, wall_s=wall_s)

    def _watch_memory(self, node: Node) -> None:
        """Stop the newest runs while over budget. The oldest is stopped only when alone."""
        runs = self._on(node)
        while sum(run.now_bytes for run in runs) > usable(node.budget).memory_bytes:
            newest = runs.pop()
            self._stop(newest)
            self._log.stopped(newest.batch, newest.now_bytes)
            if runs:
                self._estimates.needs_at_least(newest.batch, int(newest.peak_bytes * GROWTH))
                self._queue.insert(0, newest.batch)
            elif len(newest.batch.sources) > 1:
                self._split(newest.batch, "exceeded the memory budget")
                self._halve_similar(newest.batch)
            else:
                raise self._log.too_large(newest.batch, node)

    def _retry(self, run: _Run, outcome: CompileResult) -> None:
        batch = run.batch
        if outcome.end is CompileStatus.LOST:
            self._losses[batch.key] += 1
            if self._losses[batch.key] >= MOST_LOSSES:
                raise self._log.lost_too_often(batch, MOST_LOSSES)
            self._log.retrying(f"{run.node.name} was lost; {batch.title} will be sent again")
            self._queue.insert(0, batch)
        elif outcome.end is CompileStatus.FAILED and fails_alone(outcome.output, batch.names):
            raise self._log.does_not_compile(batch, outcome)
        elif len(batch.sources) > 1:
            out_of_memory = outcome.end is CompileStatus.OUT_OF_MEMORY
            self._split(batch, "ran out of memory" if out_of_memory else "did not compile")
        elif outcome.end is CompileStatus.FAILED:
            raise self._log.does_not_compile(batch, outcome)
        elif batch.key in self._retried_alone:
            raise self._log.too_large(batch, run.node)
        else:
            self._retried_alone.add(batch.key)
            self._estimates.needs_at_least(batch, run.node.budget.memory_bytes)
            self._log.retrying(f"{batch.title} ran out of memory; it will run alone")
            self._queue.insert(0, batch)

    def _split(self, batch: Batch, reason: str) -> None:
        """The halves go first, so that a real error is found before more time is spent."""
        self._log.retrying(f"a batch of {batch.title} {reason}; trying it in halves")
        self._queue[:0] = batch.halves()

    def _halve_similar(self, too_large: Batch) -> None:
        """Others of its group and size would only run until they met the same limit."""
        for batch in list(self._queue):
            alike = batch.command is too_large.command
            if alike and len(batch.sources) >= len(too_large.sources):
                index = self._queue.index(batch)
                self._queue[index : index + 1] = batch.halves()
