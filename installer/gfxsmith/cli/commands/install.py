"""gfxsmith install"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gfxsmith.cli.options import BUILD, REQUEST, Call, command
from gfxsmith.cli.render import (
    Junit,
    Markdown,
    env_flag,
    plan_json,
    plan_lines,
    report_json,
    report_lines,
    save_reports,
    show_even_on_failure,
)

if TYPE_CHECKING:
    from gfxsmith.operations.install import InstallResult


@command("components", *REQUEST, *BUILD, "locked", "bundle")
def main(call: Call, junit: Junit = None, markdown: Markdown = None) -> None:
    """Build what is needed, install it, and prove that it works."""
    from gfxsmith.operations.install import install

    def show(outcome: "InstallResult", passed: bool) -> None:
        document = plan_json(outcome.planned) | report_json(outcome.report)
        call.output.result(document, _lines(call, outcome, passed))
        save_reports(call, outcome.report, junit, markdown)

    show_even_on_failure(
        lambda: install(call.settings, call.output.event, call.output.confirm), show
    )


def _lines(call: Call, outcome: "InstallResult", passed: bool) -> Iterator[str]:
    yield from ["", *plan_lines(outcome.planned), "", *report_lines(outcome.report), ""]
    target = outcome.planned.target
    if not passed:
        yield f"{target.path} is left as it was."
    elif not target.managed:
        yield f"Ready: {target.python.executable}"
    else:
        flag = env_flag(call.settings, target.path)
        yield f"Ready. Use it with: gfxsmith run{flag} -- python"
        yield f'Or activate it:     eval "$(gfxsmith env{flag})"'
