"""A report as JUnit XML and as Markdown. Details quote tools and users, and stay plain text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from xml.etree import ElementTree

from gfxsmith.environment.report import Check, Level, Report, Status

# What XML 1.0 cannot hold, even escaped: most control characters, and halves of surrogate pairs.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# Whatever can start markup, an entity, a link, a mention, an emoji or a formula on GitHub.
_MARKUP = re.compile(r"[\\`*\[\]<>&|~$@#!]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|(?<=www)\.", re.I)


def junit(report: Report) -> str:
    """Format a report as JUnit XML.

    One suite for each arch. A case's class is its op, and its name is the arch and level.
    """
    root = ElementTree.Element("testsuites", _totals(report.checks), name="gfxsmith")
    for arch in sorted({check.arch for check in report.checks}):
        checks = [check for check in report.checks if check.arch == arch]
        suite = ElementTree.SubElement(root, "testsuite", _totals(checks), name=arch)
        for check in checks:
            name = f"{arch} {check.level}"
            case = ElementTree.SubElement(suite, "testcase", classname=check.name, name=name)
            detail = _detail(check)
            if check.status is Status.PASSED:
                ElementTree.SubElement(case, "system-out").text = detail
            else:
                tag = "failure" if check.status is Status.FAILED else "skipped"
                ElementTree.SubElement(case, tag, message=detail).text = detail
    ElementTree.indent(root)
    body = _UNPRINTABLE.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{body}\n'


def markdown(report: Report) -> str:
    """Format a report as a table with the failures first, and say what was shown on a GPU."""
    counts = ", ".join(f"{_count(report.checks, status)} {status}" for status in Status)
    lines = [f"### gfxsmith: {counts}", ""]
    lines += [_row(["check", "arch", "level", "status", "detail"]), _row(["---"] * 5)]
    for check in sorted(report.checks, key=lambda check: check.status is not Status.FAILED):
        status = "**failed**" if check.status is Status.FAILED else check.status
        name, arch, detail = map(_plain, (check.name, check.arch, _detail(check)))
        lines.append(_row([name, arch, check.level, status, detail]))
    if flags := [f"`{flag}`" for flag, shown in asdict(report.caps).items() if shown]:
        lines += ["", f"Shown on an AMD GPU: {', '.join(flags)}."]
    elif not _count([check for check in report.checks if check.level is Level.GPU], Status.PASSED):
        lines += ["", "Nothing passed on an AMD GPU."]
    return "\n".join(lines) + "\n"


def _count(checks: Iterable[Check], status: Status) -> int:
    return sum(check.status is status for check in checks)


def _totals(checks: Sequence[Check]) -> dict[str, str]:
    return {
        "tests": str(len(checks)),
        "failures": str(_count(checks, Status.FAILED)),
        "errors": "0",
        "skipped": str(_count(checks, Status.SKIPPED)),
    }


def _detail(check: Check) -> str:
    return f"(from an earlier run) {check.detail}" if check.stored else check.detail


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _plain(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _UNPRINTABLE.sub("\ufffd", " ".join(text.split())))
