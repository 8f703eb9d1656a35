"""What the scheduler says: lines in the build log, cautions, and the errors that end a build."""

from dataclasses import dataclass
from pathlib import Path

from gfxsmith.builder.engine.compiler import Outcome
from gfxsmith.builder.engine.nodes import Node
from gfxsmith.builder.engine.work import Batch
from gfxsmith.errors import BuildError
from gfxsmith.events import Caution, Sink
from gfxsmith.logs.errors import first_error

KEPT = "finished objects are kept"


def mebibytes(size_bytes: int) -> str:
    return f"{size_bytes / 2**20:,.0f} MiB"


@dataclass(frozen=True, slots=True)
class Journal:
    log: Path
    emit: Sink

    def write(self, line: str, details: str = "") -> None:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("a", encoding="utf-8", errors="replace") as stream:
            stream.write(f"{details}[engine] {line}\n")

    def ended(self, batch: Batch, place: str, outcome: Outcome) -> None:
        usage = outcome.usage
        self.write(
            f"{outcome.end.name.lower().replace('_', ' ')}: {batch.title} on {place}, "
            f"{usage.cpu_s:.1f} s of CPU (estimate {batch.cpu_s:.1f}), {usage.wall_s:.1f} s, "
            f"{mebibytes(usage.peak_bytes)} (estimate {mebibytes(batch.memory_bytes)})",
            outcome.transcript,
        )

    def stopped(self, batch: Batch, memory_bytes: int) -> None:
        self.write(f"stopped to keep the budget: {batch.title}, at {mebibytes(memory_bytes)}")

    def retrying(self, text: str) -> None:
        self.write(text)
        self.emit(Caution(text))

    def does_not_compile(self, batch: Batch, outcome: Outcome) -> BuildError:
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
