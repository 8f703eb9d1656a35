"""gfxsmith verify"""

from dataclasses import asdict
from typing import TYPE_CHECKING

from gfxsmith.cli.options import ARCH, CHECKS, ENVIRONMENT, Call, command
from gfxsmith.cli.render import (
    Junit,
    Markdown,
    arch_json,
    arch_text,
    report_json,
    report_lines,
    save_reports,
    show_even_on_failure,
)
from gfxsmith.cli.text import paint, table

if TYPE_CHECKING:
    from gfxsmith.operations.verify import VerifyResult


@command(*ARCH, *ENVIRONMENT, "rocm", *CHECKS, "time_limit")
def main(call: Call, junit: Junit = None, markdown: Markdown = None) -> None:
    """Check an environment again, whoever made it."""
    from gfxsmith.operations.verify import verify

    def show(verified: "VerifyResult", passed: bool) -> None:
        report, path = verified.report, verified.target.path
        proven = [name for name, shown in asdict(report.caps).items() if shown]
        facts = [
            ("Arch", arch_text(verified.detection)),
            ("Environment", str(path)),
            ("Fused ops", ", ".join(proven) or "none has been shown to work on an AMD GPU"),
        ]
        head = table([(paint(name, bold=True), text) for name, text in facts], indent="")
        document = arch_json(verified.detection) | {"environment": path} | report_json(report)
        call.output.result(document, ["", *head, "", *report_lines(report)])
        save_reports(call, report, junit, markdown)

    show_even_on_failure(lambda: verify(call.settings, call.output.event), show)
