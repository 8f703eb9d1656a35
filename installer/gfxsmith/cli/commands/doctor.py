"""gfxsmith doctor"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.base.errors import UsageError, ValidationError
from gfxsmith.base.events import Note, discard
from gfxsmith.cli.findings import findings_json, findings_lines
from gfxsmith.cli.options import ENVIRONMENT, Call, command, require_consent
from gfxsmith.cli.text import table, wrapped
from gfxsmith.diagnose.findings import Severity

if TYPE_CHECKING:
    from gfxsmith.doctor.run import Examination


File = Annotated[
    Path | None, typer.Argument(metavar="[FILE]", help="Where --report writes. Default: print it.")
]
Fix = Annotated[bool, typer.Option("--fix", help="Show the safe repairs, ask, and apply them.")]
Undo = Annotated[bool, typer.Option("--undo", help="Undo the last --fix in a venv or conda env.")]
Report = Annotated[
    bool, typer.Option("--report", help="Write a bug report, without names or tokens.")
]


@command("arch", "sysroot", *ENVIRONMENT)
def main(
    call: Call, file: File = None, fix: Fix = False, undo: Undo = False, report: Report = False
) -> None:
    """Find what is wrong here, and how to fix it."""
    from gfxsmith.doctor.run import doctor

    if file and not report:
        hint = "name an environment with --into, or a report's file after --report"
        raise UsageError(f"unexpected argument {file}", hint=hint)
    if fix + undo + report > 1:
        raise UsageError("--fix, --undo and --report cannot be combined", hint="give one of them")
    if undo:
        _undo(call)
        return
    # Warnings name directories, and under --json they are part of what is posted.
    found = doctor(call.settings, discard if report and call.output.json else call.output.event)
    if report:
        _report(call, found, file)
    elif fix:
        found = _fix(call, found)
    else:
        _show(call, found)
    if errors := sum(each.severity is Severity.ERROR for each in found.findings):
        can_fix = not fix and any(each.repair for each in found.findings)
        raise ValidationError(
            f"doctor found {errors} {'errors' if errors > 1 else 'error'}",
            hint="add --fix for the repairs that are safe" if can_fix else "",
        )


def _show(call: Call, found: "Examination") -> None:
    document = {
        "environment": found.environment and found.environment.path,
        "examined": {title.lower(): text for title, text in found.facts.items()},
        "findings": findings_json(found.findings),
        "repairs": [
            {"cause": each.cause, "summary": each.repair.summary}
            for each in found.findings
            if each.repair
        ],
    }
    call.output.result(document, _lines(found))


def _lines(found: "Examination") -> Iterator[str]:
    yield from table(list(found.facts.items()), indent="")
    yield ""
    yield from findings_lines(found.findings)
    if not found.findings:
        what = "" if found.environment else " with the machine. Name an environment with --into"
        yield wrapped(f"Nothing wrong was found{what}.")


def _fix(call: Call, found: "Examination") -> "Examination":
    from gfxsmith.doctor.run import doctor, fix

    _show(call, found)
    repairs = [each.repair for each in found.findings if each.repair]
    if not (found.environment and repairs):
        if found.findings:
            call.output.event(Note("--fix has no safe repair for this, and changed nothing."))
        call.output.result({"fixed": [], "undo": None}, [])
        return found
    steps = "".join(f"\n  {repair.summary}" for repair in repairs)
    call.output.event(Note(f"\nIn {found.environment.path}, --fix will:{steps}"))
    require_consent(call, "Go ahead?")
    undo = fix(found.environment, repairs, call.settings, call.output.event)
    fixed = [each.cause for each in found.findings if each.repair]
    call.output.result({"fixed": fixed, "undo": undo}, [f"Done. Undo this with: {undo}", ""])
    _show(call, found := doctor(call.settings))
    return found


def _undo(call: Call) -> None:
    from gfxsmith.doctor.run import undo

    path = undo(call.settings, call.output.event)
    call.output.result({"environment": path}, [f"{path} is as it was before the fix."])


def _report(call: Call, found: "Examination", file: Path | None) -> None:
    text, findings = found.anonymous()
    if file:
        try:
            file.write_text(text, encoding="utf-8", errors="replace")
        except OSError as error:
            raise UsageError(
                f"cannot write {file}: {error.strerror}", hint="check the path"
            ) from error
    lines = [f"Wrote {file}. Read it before you post it." if file else text.rstrip()]
    call.output.result({"findings": findings_json(findings), "report": text}, lines)
