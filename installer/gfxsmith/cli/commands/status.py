"""gfxsmith status"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gfxsmith.cli.options import ENVIRONMENT, Call, command
from gfxsmith.cli.text import paint, table, wrapped
from gfxsmith.environment import report

if TYPE_CHECKING:
    from gfxsmith.environment.record import Record
    from gfxsmith.operations.status import ComponentStatus, EnvironmentStatus, SettingStatus


_PACKAGES_SHOWN = 12


@command("sysroot", *ENVIRONMENT)
def main(call: Call) -> None:
    """Show what is installed, and how it was last checked."""
    from gfxsmith.operations.status import status

    found = status(call.settings, call.output.event)
    call.output.result(_document(found), _lines(found))


def _document(found: "EnvironmentStatus") -> dict[str, Any]:
    target, record = found.environment, found.environment.record
    kind = "default" if record and record.arch_is_default else "known"
    return {
        "environment": target.path,
        "exists": target.interpreter is not None,
        "managed": target.managed,
        "generation": found.generation,
        "python": target.interpreter and target.interpreter.full_version,
        "arch": record and {"kind": kind, "name": record.arch.as_str()},
        "build_for": record.archs if record else [],
        "stack": record and record.stack,
        "components": [
            {"name": each.component.name, "version": each.version, "state": each.state}
            | each.component.installed.model_dump(
                mode="json", include={"variant", "asked", "options"}
            )
            | {"needed_by": each.needed_by}
            for each in found.components
        ],
        "packages": [{"name": each.name, "version": each.version} for each in found.packages],
        "lacking": found.lacking,
        "settings": list(map(asdict, found.settings)),
        "checks": [asdict(check) | {"stored": True} for check in record.checks] if record else [],
    }


def _lines(found: "EnvironmentStatus") -> Iterator[str]:
    target, record = found.environment, found.environment.record
    if not target.interpreter:
        yield wrapped(f"Nothing is installed: there is no environment at {target.path} yet.")
        yield f"Make it with gfxsmith install{'' if found.lacking else ' COMPONENT'}."
        return
    kind = f"generation {found.generation}" if target.managed else "not made by gfxsmith"
    facts = [("Environment", f"{target.path} (Python {target.python.full_version}, {kind})")]
    if record:
        facts.append(
            ("Arch", ", ".join(record.archs) + " (Default, a guess)" * record.arch_is_default)
        )
        facts += [("Stack", record.stack or ""), ("Last checks", _checks(record))]
    names = [each.name for each in found.packages]
    more = f" and {len(names) - _PACKAGES_SHOWN} more" * (len(names) > _PACKAGES_SHOWN)
    facts.append(("Your own", ", ".join(names[:_PACKAGES_SHOWN]) + more))
    yield from table([(paint(name, bold=True), text) for name, text in facts if text], indent="")
    yield ""
    yield from table(list(map(_row, found.components))) if record else ["It has no components."]
    if found.settings:
        yield from ["", paint("Run-time settings", bold=True), *_setting_lines(found.settings)]
    if found.lacking:
        listed = ", ".join(found.lacking)
        yield from ["", wrapped(f"gfxsmith.toml also lists {listed}: run gfxsmith install.")]


def _setting_lines(settings: Sequence["SettingStatus"]) -> Iterator[str]:
    """Variables with the same reason share its line."""
    for (by, why), group in groupby(settings, lambda each: (each.by, each.why)):
        for each in group:
            yield f"  {each.name}={each.value}"
            if each.yours is not None:
                yield paint(f"    not used: you have set it to {each.yours!r}", "yellow")
        yield wrapped(why if why.startswith(f"{by} ") else f"{by}: {why}", lead="    ")


def _row(each: "ComponentStatus") -> tuple[str, str]:
    from gfxsmith.catalog.catalog import SMOKE

    kept = each.component.installed
    alone = "in every environment" if each.component.name == SMOKE else "nothing needs it any more"
    why = f"for {', '.join(each.needed_by)}" if each.needed_by else alone
    text = f"{each.version or ''} ({'asked for' if kept.asked else why})".strip()
    if kept.extension and (directory := kept.extension.directory):
        text += f"\n{'editable, ' if kept.extension.is_live else ''}from {directory}"
        if kept.extension.is_live and not Path(directory).is_dir():
            text += paint("\nthat directory is gone: install it again from its new place", "yellow")
    if each.state != "installed":
        text += paint(f"\n{each.state} since gfxsmith installed {kept.version}", "yellow")
    return paint(each.component.title, bold=True), text


def _checks(record: "Record") -> str:
    passed = Counter(c.level for c in record.checks if c.status is report.Status.PASSED)
    parts = [f"{passed[level]} {level}" for level in report.Level if passed[level]]
    lines = [f"passed: {', '.join(parts) or 'none'}"]
    if not passed[report.Level.GPU]:
        lines.append("nothing ran on a GPU; gfxsmith verify checks again")
    if failed := dict.fromkeys(check.name for check in report.Report(record.checks).failures):
        lines.append(paint(f"failed: {', '.join(failed)}", "red"))
    return "\n".join(lines)
