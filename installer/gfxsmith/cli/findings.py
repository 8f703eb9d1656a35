"""Findings as JSON and as text, for `diagnose`, `doctor` and a failed build."""

from collections.abc import Iterable, Iterator
from typing import Any

from gfxsmith.cli.text import paint, wrapped
from gfxsmith.diagnose.findings import Finding, Severity

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow"}


def findings_json(findings: Iterable[Finding]) -> list[dict[str, Any]]:
    """Convert findings to JSON. `fix` is self-contained: it ends with the commands, one a line."""
    return [
        {
            "cause": finding.cause,
            "severity": finding.severity,
            "summary": finding.summary,
            "evidence": finding.evidence,
            "line": finding.line,
            "fix": "\n".join([finding.fix, *finding.commands]),
            "commands": finding.commands,
        }
        for finding in findings
    ]


def findings_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """Format findings as text. Commands are never wrapped, so that they can be copied."""
    for number, finding in enumerate(findings):
        if number:
            yield ""
        yield paint(finding.cause, _COLOURS[finding.severity], bold=True)
        yield wrapped(finding.summary, lead="  ")
        yield wrapped(
            finding.evidence, lead=f"  line {finding.line}: " if finding.line else "  seen: "
        )
        yield wrapped(finding.fix, lead=f"  {paint('fix:', 'cyan')} ")
        yield from (f"    {paint(command, bold=True)}" for command in finding.commands)
