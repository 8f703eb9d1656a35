"""gfxsmith build"""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.cli import render
from gfxsmith.cli.options import BUILD, REQUEST, Call, command
from gfxsmith.cli.render import Junit, Markdown

if TYPE_CHECKING:
    from gfxsmith.operations.build import BuildResult
    from gfxsmith.operations.install import InstallResult


@command("components", *REQUEST, *BUILD, "locked", "bundle")
def main(
    call: Call,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The directory for the wheels and their index.")
    ],
    called: Annotated[
        bool,
        typer.Option(
            "--called", help="Hold the kernels that the environment compiled at first use."
        ),
    ] = False,
    junit: Junit = None,
    markdown: Markdown = None,
) -> None:
    """Build and check wheels, and install nothing."""
    from gfxsmith.operations.build import BuildResult, build
    from gfxsmith.operations.first_use import with_called_kernels

    settings = with_called_kernels(call.settings, call.output.event) if called else call.settings

    def show(result: "BuildResult | InstallResult", passed: bool) -> None:
        built = result if isinstance(result, BuildResult) else BuildResult(result, None)
        outcome = built.outcome
        wheels = list(outcome.wheels.values())
        document = render.plan_json(outcome.planned) | render.report_json(outcome.report)
        lines = [
            "",
            *render.plan_lines(outcome.planned, place=None),
            "",
            *render.report_lines(outcome.report),
            "",
        ]
        lines += [f"Wrote {wheel}" for wheel in wheels] if passed else ["No wheel was written."]
        lines += _for_pip(built)
        document |= {"environment": None, "wheels": wheels, "index": built.index}
        call.output.result(document, lines)
        render.save_reports(call, outcome.report, junit, markdown)

    render.show_even_on_failure(
        lambda: build(settings, out.absolute(), call.output.event, call.output.confirm), show
    )


def _for_pip(built: "BuildResult") -> list[str]:
    """Suggest a pip command. It pins full versions, or pip would pick an arch by name order."""
    from gfxsmith.catalog.catalog import SMOKE

    if not (built.index and built.outcome.wheels):
        return []
    wheels = built.outcome.wheels
    names = [name for name in wheels if name != SMOKE] or list(wheels)
    pins = ("==".join(wheels[name].name.split("-")[:2]) for name in names)
    words = ["pip", "install", "--extra-index-url", built.index.as_uri(), *pins]
    return ["", "Where the same torch and ROCm are installed:", f"  {shlex.join(words)}"]
