"""gfxsmith install"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from gfxsmith.cli import render
from gfxsmith.cli.options import BUILD, REQUEST, Call, command, relaxing
from gfxsmith.cli.render import Junit, Markdown

if TYPE_CHECKING:
    from gfxsmith.operations.install import InstallResult


@command("components", *REQUEST, *BUILD, "locked", "bundle")
def main(call: Call, junit: Junit = None, markdown: Markdown = None) -> None:
    """Build what is needed, install it, and prove that it works."""
    from gfxsmith.export.uv_project import mention_export
    from gfxsmith.operations.install import install

    def show(outcome: "InstallResult", passed: bool) -> None:
        document = render.plan_json(outcome.planned) | render.report_json(outcome.report)
        call.output.result(document, _lines(call, outcome, passed))
        render.save_reports(call, outcome.report, junit, markdown)
        if passed:
            mention_export(call.settings, outcome.planned.environment, call.output.event)

    settings = replace(call.settings, at_terminal=call.output.is_attended)
    render.show_even_on_failure(
        lambda: relaxing(
            call, settings, lambda s: install(s, call.output.event, call.output.confirm)
        ),
        show,
    )


def _lines(call: Call, outcome: "InstallResult", passed: bool) -> Iterator[str]:
    yield from [
        "",
        *render.plan_lines(outcome.planned),
        "",
        *render.report_lines(outcome.report),
        "",
    ]
    target = outcome.planned.environment
    if not passed:
        yield f"{target.path} is left as it was."
    elif not target.managed:
        yield f"Ready: {target.python.executable}"
    else:
        flag = render.env_flag(call.settings, target.path)
        yield f"Ready. Use it with: gfxsmith run{flag} -- python"
        yield f'Or activate it:     eval "$(gfxsmith env{flag})"'
