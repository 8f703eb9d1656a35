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
    remedy = plan_system(settings, what or (), output.event, for_script=script)
    document = remedy_json(remedy)
    if script:
        text = as_script(remedy, settings)
        output.result(document | {"script": text + "\n"}, [text], verbatim=True)
    elif remedy.machine.recorded and remedy.commands:
        caveat = "Nothing is run under --sysroot, and what is not recorded counts as missing."
        lines = ["", caveat, "", *as_text(remedy, settings)]
        output.result(document, [*_lines(remedy), *lines, *_closing(remedy)])
    elif remedy.commands:
        output.result(document, [*_lines(remedy), ""])
        run_with_consent(remedy, settings, output.event, output.confirm)
        done, remedy = remedy, plan_system(settings, what or ())
        changed = {"ran": True, "needs": remedy_json(remedy)["needs"]}
        output.result(changed, ["", *_lines(remedy), *_closing(done)])
        if remedy.lacking:
            raise InstallError(
                f"the commands ran, and this machine still lacks {remedy.lacking}",
                hint="check that the PATH has /usr/bin, and see the messages above",
            )
    else:
        output.result(document, [*_lines(remedy), "", "Nothing to run.", *_closing(remedy)])
    for need in remedy.having(NeedStatus.SKIPPED) if script else ():
        output.event(WarningEvent(str(need)))
    if blocked := remedy.having(NeedStatus.BLOCKED):
        raise ResolveError(
            "\n".join(map(str, blocked)), hint="fix that by hand, and run gfxsmith system again"
        )


def remedy_json(remedy: "SystemFix") -> dict[str, Any]:
    machine = remedy.machine
    keys = ("name", "manager", "kernel", "container", "wsl", "user", "recorded")
    shown = ("name", "status", "detail", "packages", "needed_by")
    return {
        "machine": {key: getattr(machine, key) for key in keys},
        "needs": [{key: getattr(need, key) for key in shown} for need in remedy.needs],
        "commands": [
            {"argv": each.argv, "input": each.text or None}
            | ({"key": {"name": k.name, "fingerprints": k.fingerprints}} if (k := each.key) else {})
            for each in remedy.commands
        ],
        "ran": False,
        "due": remedy.due or None,
        "notes": list(remedy.reminders),
    }


def _lines(remedy: "SystemFix") -> Iterator[str]:
    machine = remedy.machine
    marks = [machine.manager, machine.container and f"{machine.container} container"]
    traits = ", ".join(filter(None, [*marks, "WSL" if machine.wsl else None]))
    yield paint(machine.name, bold=True) + (f" ({traits})" if traits else "")
    yield from table(
        [(n.name, paint(n.status, _COLOURS.get(n.status)), n.detail) for n in remedy.needs]
    )


def _closing(remedy: "SystemFix") -> Iterator[str]:
    if reminders := list(remedy.reminders):
        yield ""
        yield from (wrapped(text, lead=paint("next:", "cyan") + " ") for text in reminders)
