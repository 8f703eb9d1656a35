"""gfxsmith system"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gfxsmith.base.errors import InstallError, ResolveError
from gfxsmith.base.events import WarningEvent
from gfxsmith.cli.options import ARCH, ENVIRONMENT, Call, command
from gfxsmith.cli.text import paint, table, wrapped

if TYPE_CHECKING:
    from gfxsmith.system.needs import SystemFix


What = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[WHAT]...",
        help="driver, amdgpu-dkms, groups, rocm, rocm==7.2, a prerequisite such as c++ or mpi, or "
        "a component for all that it needs. Default: basics (driver, groups and build tools), and "
        "what the components in gfxsmith.toml need.",
    ),
]
Script = Annotated[bool, typer.Option("--script", help="Print a shell script, and run nothing.")]
_COLOURS = {"present": "green", "missing": "yellow", "blocked": "red"}


@command(*ARCH, *ENVIRONMENT, "python", "stack")
def main(call: Call, what: What = None, script: Script = False) -> None:
    """Install what needs root: driver, groups, build tools, ROCm.

    It shows the commands, and runs them only after a yes or with --yes.
    """
    from gfxsmith.operations.system import run_with_consent
    from gfxsmith.operations.system_request import as_script, as_text, plan_system
    from gfxsmith.system.needs import NeedStatus

    settings, output = call.settings, call.output
    fix = plan_system(settings, what or (), output.event, for_script=script)
    document = _fix_json(fix)
    if script:
        text = as_script(fix, settings)
        output.result(document | {"script": text + "\n"}, [text], verbatim=True)
    elif fix.machine.recorded and fix.commands:
        caveat = "Nothing is run under --sysroot, and what is not recorded counts as missing."
        lines = ["", caveat, "", *as_text(fix, settings)]
        output.result(document, [*_lines(fix), *lines, *_reminder_lines(fix)])
    elif fix.commands:
        output.result(document, [*_lines(fix), ""])
        run_with_consent(fix, settings, output.event, output.confirm)
        done, fix = fix, plan_system(settings, what or ())
        changed = {"ran": True, "needs": _fix_json(fix)["needs"]}
        output.result(changed, ["", *_lines(fix), *_reminder_lines(done)])
        if fix.lacking:
            raise InstallError(
                f"the commands ran, and this machine still lacks {fix.lacking}",
                hint="check that the PATH has /usr/bin, and see the messages above",
            )
    else:
        output.result(document, [*_lines(fix), "", "Nothing to run.", *_reminder_lines(fix)])
    for need in fix.having(NeedStatus.SKIPPED) if script else ():
        output.event(WarningEvent(str(need)))
    if blocked := fix.having(NeedStatus.BLOCKED):
        raise ResolveError(
            "\n".join(map(str, blocked)), hint="fix that by hand, and run gfxsmith system again"
        )


def _fix_json(fix: "SystemFix") -> dict[str, Any]:
    machine = fix.machine
    keys = ("name", "manager", "kernel", "container", "wsl", "user", "recorded")
    shown = ("name", "status", "detail", "packages", "needed_by")
    return {
        "machine": {key: getattr(machine, key) for key in keys},
        "needs": [{key: getattr(need, key) for key in shown} for need in fix.needs],
        "commands": [
            {"argv": each.argv, "input": each.text or None}
            | ({"key": {"name": k.name, "fingerprints": k.fingerprints}} if (k := each.key) else {})
            for each in fix.commands
        ],
        "ran": False,
        "due": fix.due or None,
        "notes": list(fix.reminders),
    }


def _lines(fix: "SystemFix") -> Iterator[str]:
    machine = fix.machine
    marks = [machine.manager, machine.container and f"{machine.container} container"]
    traits = ", ".join(filter(None, [*marks, "WSL" if machine.wsl else None]))
    yield paint(machine.name, bold=True) + (f" ({traits})" if traits else "")
    yield from table(
        [(n.name, paint(n.status, _COLOURS.get(n.status)), n.detail) for n in fix.needs]
    )


def _reminder_lines(fix: "SystemFix") -> Iterator[str]:
    if reminders := list(fix.reminders):
        yield ""
        yield from (wrapped(text, lead=paint("next:", "cyan") + " ") for text in reminders)
