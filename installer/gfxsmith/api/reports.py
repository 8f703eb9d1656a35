"""Saves checks for a CI system."""

from pathlib import Path

from gfxsmith.errors import UsageError
from gfxsmith.model.report import Report
from gfxsmith.validate import reports


def save(
    report: Report,
    *,
    junit: Path | None = None,
    markdown: Path | None = None,
    add_to: Path | None = None,
) -> None:
    """`add_to` is a Markdown file that others write to as well."""
    wanted = ((junit, "w", reports.junit), (markdown, "w", reports.markdown))
    for path, mode, render in (*wanted, (add_to, "a", reports.markdown)):
        if path is None:
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode, encoding="utf-8") as stream:
                stream.write(render(report))
        except OSError as error:
            raise UsageError(
                f"cannot write {path}: {error.strerror}", hint="check the path"
            ) from error
