"""gfxsmith update"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.base.events import Note
from gfxsmith.cli import options
from gfxsmith.cli.options import Call, DryRun
from gfxsmith.cli.render import env_flag, plan_json, report_json, report_lines, show_even_on_failure
from gfxsmith.cli.text import paint, table

if TYPE_CHECKING:
    from gfxsmith.operations.install import InstallResult
    from gfxsmith.operations.plan import InstallPlan
    from gfxsmith.operations.update import VersionChange


@options.command(*options.ARCH, *options.ENVIRONMENT, *options.STACK, *options.BUILD)
def main(
    call: Call,
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[COMPONENT]...", help="Components or packages. Default: all."),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Show the available updates, ask, and install them."""
    from gfxsmith.operations.update import update

    output = call.output

    def agree(planned: "InstallPlan", changes: "Sequence[VersionChange]") -> bool:
        listed = [{"name": c.name, "from": c.old, "to": c.new, "why": c.why} for c in changes]
        document = plan_json(planned) | {"changes": listed, "dry_run": dry_run, "updated": False}
        if not changes:
            output.result(document, [f"{planned.environment.path} is up to date."])
            return False
        output.result(
            document, [f"Changes to {planned.environment.path}", *table(list(map(_row, changes)))]
        )
        if not dry_run:
            options.require_consent(call, "Update?")
        return not dry_run

    def show(outcome: "InstallResult | None", passed: bool) -> None:
        if not outcome:
            return
        target = outcome.planned.environment
        undo = f" Undo this with: gfxsmith rollback{env_flag(call.settings, target.path)}"
        end = f"Updated.{undo * target.managed}" if passed else f"{target.path} is left as it was."
        document = plan_json(outcome.planned) | report_json(outcome.report) | {"updated": passed}
        output.result(document, ["", *report_lines(outcome.report), "", end])
        if passed and (call.settings.project / "gfxsmith.lock").exists():
            output.event(Note("The locks are unchanged: gfxsmith lock --upgrade-all updates them."))

    show_even_on_failure(
        lambda: update(names or (), call.settings, agree, output.event, output.confirm), show
    )


def _row(change: "VersionChange") -> tuple[str, str]:
    versions = f"{change.old or '(none)'} -> {change.new or '(none)'}"
    text = change.new if change.old == change.new else versions
    return paint(change.name, bold=True), f"{text} ({change.why})" if change.why else f"{text}"
