"""gfxsmith bench"""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.cli.options import ENVIRONMENT, Call, command
from gfxsmith.cli.render import show_even_on_failure
from gfxsmith.cli.text import paint, table, wrapped

if TYPE_CHECKING:
    from gfxsmith.operations.bench import BenchResult
    from gfxsmith.validate.bench import BenchChange


@command("sysroot", *ENVIRONMENT)
def main(
    call: Call,
    device: Annotated[
        str | None,
        typer.Option(metavar="N", help="An AMD GPU's number, cpu, or a torch device (cuda:0)."),
    ] = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Tiny sizes, to see that it runs.")
    ] = False,
    warmup: Annotated[
        int, typer.Option(min=0, max=1000, metavar="N", help="Warm-up samples to discard.")
    ] = 5,
    repeats: Annotated[
        int, typer.Option(min=2, max=1000, metavar="N", help="Samples to keep.")
    ] = 20,
    save: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Save this run.")
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fail if slower than this saved run.")
    ] = None,
    threshold: Annotated[
        int, typer.Option(min=0, max=99, metavar="PERCENT", help="The slowdown that fails.")
    ] = 10,
) -> None:
    """Time memory bandwidth, GEMM and attention on a GPU."""
    from gfxsmith.operations.bench import bench
    from gfxsmith.validate.bench import Effort

    def work() -> "BenchResult":
        return bench(
            call.settings,
            call.output.event,
            device=device,
            effort=Effort(quick, warmup, repeats),
            save=save,
            compare=compare,
            threshold_percent=threshold,
        )

    def show(benched: "BenchResult", passed: bool) -> None:
        changes = [asdict(change) for change in benched.changes]
        document = benched.run.model_dump(mode="json") | {"changes": changes}
        call.output.result(document, _lines(benched))

    show_even_on_failure(work, show)


def _lines(benched: "BenchResult") -> Iterator[str]:
    run, device = benched.run, benched.run.device
    stack = f"torch {device.torch}" + (f", HIP {device.hip}" if device.hip else "")
    yield wrapped(f"{device.name} ({device.arch or 'not an AMD GPU'}), {stack}")
    yield f"The median of {run.repeats} samples after {run.warmup} to warm up"
    yield ""
    changes = {(change.name, change.case): change for change in benched.changes}
    heads = ["op", "case", "rate", "spread", *(["vs saved"] if changes else []), ""]
    rows = [[paint(head, bold=True) if head else "" for head in heads]]
    first_of_case: dict[str, tuple[str, float]] = {}
    for row in run.results:
        figures, notes = [paint(row.status, "yellow"), ""], [row.detail]
        if row.rate:
            figures = [f"{_format_rate(row.rate.median)} {row.unit}", f"{row.rate.spread:.1%}"]
            name, median = first_of_case.setdefault(row.case, (row.name, row.rate.median))
            notes = [f"backend {row.backend}"] if row.backend else []
            notes += [f"{row.rate.median / median:.2f}x {name}"] if name != row.name else []
        against = [_format_change(changes.get((row.name, row.case)))] if changes else []
        rows.append([row.name, row.case, *figures, *against, ", ".join(notes)])
    yield from table(rows, indent="")


def _format_rate(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _format_change(change: "BenchChange | None") -> str:
    if change is None:
        return ""
    text = "lost" if change.ratio is None else f"{change.ratio - 1:+.1%}"
    return paint(text, "red") if change.regressed else text
