"""gfxsmith diagnose"""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.cli.findings import findings_json, findings_lines
from gfxsmith.cli.options import Call, command
from gfxsmith.cli.text import paint, wrapped

if TYPE_CHECKING:
    from gfxsmith.diagnose.diagnosis import Diagnosis


@command()
def main(
    call: Call,
    log: Annotated[
        Path,
        typer.Argument(
            metavar="LOG", help="A build or run log, compressed or not; - is standard input."
        ),
    ],
) -> None:
    """Find the cause of a failure in a ROCm build or run log."""
    from gfxsmith.operations.diagnose import diagnose

    found = diagnose(log)
    document = {
        "findings": findings_json(found.findings),
        "first_error": asdict(found.first_error) if found.first_error else None,
    }
    call.output.result(document, _lines(found))


def _lines(found: "Diagnosis") -> Iterator[str]:
    if error := found.first_error:
        yield wrapped(f"The first error, on line {error.line}, has no known cause:")
        for line in error.context:
            yield wrapped(line, lead=paint("> ", "red") if line == error.text else "  ")
        if error.hint:
            yield wrapped(error.hint, lead=f"  {paint('hint:', 'cyan')} ")
        if found.findings:
            yield "\nLater in the log:"
    elif not found.findings:
        yield "No known failure is in this log."
        yield wrapped(
            "A hang or a fallback to the CPU can leave no trace. For a hang, py-spy dump --pid PID "
            "shows where the program waits. For the rest, run gfxsmith doctor."
        )
    yield from findings_lines(found.findings)
