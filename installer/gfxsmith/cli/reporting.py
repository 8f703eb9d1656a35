"""What the commands that validate share: the result is shown, and saved, also when it fails."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, TypeVar, cast

import typer

from gfxsmith.cli.options import Call
from gfxsmith.errors import ValidationError
from gfxsmith.model.report import Report

Result = TypeVar("Result")
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write the checks as JUnit XML.")
]
Markdown = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write the checks as Markdown.")
]


def shown_either_way(work: Callable[[], Result], show: Callable[[Result, bool], None]) -> None:
    """`show` gets the result, and whether all went well."""
    try:
        result = work()
    except ValidationError as error:
        if error.result is not None:
            show(cast(Result, error.result), False)
        raise
    show(result, True)


def save_reports(call: Call, report: Report, junit: Path | None, markdown: Path | None) -> None:
    summary = call.settings.environ.get("GITHUB_STEP_SUMMARY")
    if junit or markdown or summary:
        from gfxsmith.api.reports import save

        save(report, junit=junit, markdown=markdown, add_to=Path(summary) if summary else None)
