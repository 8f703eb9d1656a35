"""gfxsmith verify"""

from dataclasses import asdict
from typing import TYPE_CHECKING

from gfxsmith.cli import render
from gfxsmith.cli.options import ARCH, CHECKS, ENVIRONMENT, Call, command
from gfxsmith.cli.render import Junit, Markdown
from gfxsmith.cli.text import paint, table

if TYPE_CHECKING:
    from gfxsmith.operations.verify import VerifyResult


@command(*ARCH, *ENVIRONMENT, "rocm", *CHECKS, "time_limit")
def main(call: Call, junit: Junit = None, markdown: Markdown = None) -> None:
    """Check an environment again, whoever made it."""
    from gfxsmith.operations.verify import verify

    def show(verified: "VerifyResult", passed: bool) -> None:
        report, path = verified.report, verified.environment.path
        proven = [name for name, shown in asdict(report.caps).items() if shown]
        facts = [
            ("Arch", render.arch_text(verified.detection)),
            ("Environment", str(path)),
            ("Fused ops", ", ".join(proven) or "none has been shown to work on an AMD GPU"),
        ]
        head = table([(paint(name, bold=True), text) for name, text in facts], indent="")
        document = (
            render.arch_json(verified.detection)
            | {"environment": path}
            | render.report_json(report)
        )
        call.output.result(document, ["", *head, "", *render.report_lines(report)])
        render.save_reports(call, report, junit, markdown)

    render.show_even_on_failure(lambda: verify(call.settings, call.output.event), show)
