"""Output that commands share: plans and checks as JSON, as text and as files for CI."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar, cast

import typer

from gfxsmith.base.errors import ValidationError
from gfxsmith.cli.options import Call
from gfxsmith.cli.text import paint, table
from gfxsmith.config.settings import Settings
from gfxsmith.environment.report import Check, Report, Status

if TYPE_CHECKING:
    from gfxsmith.base.toml import OptionValue
    from gfxsmith.hardware.host import Detection
    from gfxsmith.operations.plan import InstallPlan
    from gfxsmith.packages.translation import Verdict
    from gfxsmith.planner.plan import Step


_COLOURS = {Status.PASSED: "green", Status.FAILED: "red", Status.SKIPPED: "yellow"}
_SKIPPED_BY_NAME = 2
_REQUIREMENTS_BY_NAME = 6
_ORDER = ("refused", "changed", "dropped", "built", "component", "kept")
Result = TypeVar("Result")
Junit = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write the checks as JUnit XML.")
]
Markdown = Annotated[
    Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write the checks as Markdown.")
]


def arch_json(detection: "Detection") -> dict[str, Any]:
    kind = "default" if detection.is_a_guess else "known"
    arch = {"kind": kind, "name": detection.arch.as_str(), "why": detection.why}
    return {"arch": arch, "build_for": list(detection.build_for)}


def arch_text(detection: "Detection") -> str:
    archs = ", ".join(detection.build_for)
    if detection.is_a_guess:
        return f"{archs} (Default, a guess)"
    return f"{archs} ({detection.why})"


def plan_json(planned: "InstallPlan") -> dict[str, Any]:
    from gfxsmith.packages.translation import verdicts_json

    plan = planned.plan
    compiler = plan.compiler
    return arch_json(planned.detection) | {
        **verdicts_json(planned.translation.verdicts),
        "stack": plan.stack.name if plan.stack else None,
        "stack_why": plan.stack_why,
        "python": plan.python,
        "python_why": plan.python_why,
        "compiler": compiler and {"provider": compiler.provider, "why": compiler.why},
        "environment": planned.environment.path,
        "steps": [_step_json(step) for step in plan.steps],
    }


def plan_lines(planned: "InstallPlan", *, place: str | None = "Environment") -> Iterator[str]:
    """Format a plan. `place` labels the environment's row; None leaves that row out."""
    from gfxsmith.planner.plan import Action

    plan = planned.plan
    facts = [("Arch", arch_text(planned.detection))]
    if plan.stack:
        facts.append(("Stack", f"{plan.stack.name} ({plan.stack_why})"))
    if plan.compiler:
        facts.append(("Compiler", plan.compiler.why))
    if place:
        python = "; ".join(filter(None, (plan.python, plan.python_why)))
        facts.append((place, f"{planned.environment.path} (Python {python})"))
    yield from table([(paint(name, bold=True), text) for name, text in facts], indent="")
    yield ""
    rows = []
    for step in plan.steps:
        notes = [f"{step.version or ''} ({step.why})".strip()]
        changed = {k: v for k, v in step.options.items() if v != step.variant.defaults[k]}
        if changed:
            notes.append(" ".join(f"{k}={_shortened(v)}" for k, v in changed.items()))
        if step.action is Action.BUILD and step.name in planned.times:
            notes.append(planned.times[step.name])
        rows.append((str(step.action), paint(step.title, bold=True), "\n".join(notes)))
    yield from table(rows)
    yield from requirements_lines(planned.translation.verdicts)


def _shortened(value: "OptionValue") -> str:
    from gfxsmith.catalog.recipe import is_long_list, option_text

    return f"({len(value)} names)" if is_long_list(value) else option_text(value)


def requirements_lines(verdicts: Sequence["Verdict"]) -> Iterator[str]:
    """Format what became of the requirements. Those with the same plain reason share a line."""
    groups: dict[tuple[str, str], list[Verdict]] = {}
    for each in verdicts:
        groups.setdefault((str(each.outcome), each.why), []).append(each)
    rows = []
    for (outcome, why), group in sorted(groups.items(), key=lambda item: _ORDER.index(item[0][0])):
        texts = list(dict.fromkeys(map(_short_text, group)))
        if len(texts) > _REQUIREMENTS_BY_NAME:
            texts[_REQUIREMENTS_BY_NAME - 1 :] = [
                f"and {len(texts) - _REQUIREMENTS_BY_NAME + 1} more"
            ]
        rows.append((outcome, ": ".join(filter(None, (paint(", ".join(texts), bold=True), why)))))
    yield from ["", paint("Requirements", bold=True), *table(rows)] if rows else []


def _short_text(verdict: "Verdict") -> str:
    """Leave out the marker, and of a URL all but its last part."""
    text = re.sub(r"\S+://\S*/(?=[^/\s]+)", ".../", verdict.text.partition(";")[0].strip())
    return f"{text} (for {verdict.needed_by})" if verdict.needed_by and not verdict.own else text


def report_json(report: Report) -> dict[str, Any]:
    return {"checks": [asdict(check) for check in report.checks], "caps": asdict(report.caps)}


def report_lines(report: Report) -> Iterator[str]:
    """Format the checks as a table. Those skipped for the same reason share a line."""
    groups: dict[object, list[Check]] = {}
    for number, check in enumerate(report.checks):
        shared = (check.arch, check.level, check.detail)
        groups.setdefault(shared if check.status is Status.SKIPPED else number, []).append(check)
    stored = any(check.stored for check in report.checks)
    yield paint("Checks", bold=True) + (" (stored; gfxsmith verify runs them again)" * stored)
    yield from table([_row(group) for group in groups.values()])


def _row(group: Sequence[Check]) -> tuple[str, str, str, str]:
    first = group[0]
    names = ", ".join(check.name for check in group[:_SKIPPED_BY_NAME])
    if len(group) > _SKIPPED_BY_NAME:
        names += f" and {len(group) - _SKIPPED_BY_NAME} more"
    status = paint(str(first.status), _COLOURS[first.status])
    return status, first.arch, str(first.level), f"{paint(names, bold=True)}: {first.detail}"


def _step_json(step: "Step") -> dict[str, Any]:
    return {
        "name": step.name,
        "version": step.version,
        "variant": step.variant.name,
        "action": step.action,
        "why": step.why,
        "options": dict(step.options),
        "tried": step.variant.tried,
        "estimate": step.estimate and asdict(step.estimate),
    }


def show_even_on_failure(work: Callable[[], Result], show: Callable[[Result, bool], None]) -> None:
    """Run `work`, and call `show(result, passed)` even if validation fails."""
    try:
        result = work()
    except ValidationError as error:
        if error.result is not None:
            show(cast(Result, error.result), False)
        raise
    show(result, True)


def save_reports(call: Call, report: Report, junit: Path | None, markdown: Path | None) -> None:
    """Write the JUnit and Markdown reports that were asked for, and GitHub's step summary."""
    summary = call.settings.environ.get("GITHUB_STEP_SUMMARY")
    if junit or markdown or summary:
        from gfxsmith.operations.verify import save

        save(report, junit=junit, markdown=markdown, add_to=Path(summary) if summary else None)


def env_flag(settings: Settings, environment: Path) -> str:
    """Return the --env flag that a suggested command needs for this managed environment, if any."""
    is_named = settings.env_was_named or settings.into
    return f" --env {shlex.quote(str(environment))}" if is_named else ""
