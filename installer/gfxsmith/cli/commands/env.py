"""gfxsmith env"""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from gfxsmith.base.errors import UsageError
from gfxsmith.cli.options import ARCH, ENVIRONMENT, Call, command
from gfxsmith.cli.render import arch_json

FetchCompiler = Annotated[
    bool,
    typer.Option("--fetch-compiler", help="First download the stack's HIP compiler, if none fits."),
]


@command(*ARCH, *ENVIRONMENT)
def main(
    call: Call,
    shell: Annotated[
        Literal["sh", "bash", "zsh", "fish"] | None,
        typer.Option(case_sensitive=False, help="The shell syntax to print. Default: $SHELL."),
    ] = None,
    startup: Annotated[
        Literal["add", "remove"] | None,
        typer.Option(
            case_sensitive=False,
            help="Add a line to the shell's start-up file that activates it, or remove that line.",
        ),
    ] = None,
    jupyter: Annotated[
        Literal["add", "remove"] | None,
        typer.Option(
            case_sensitive=False, help="Register it as a Jupyter kernel, or remove that kernel."
        ),
    ] = None,
    fetch_compiler: FetchCompiler = False,
) -> None:
    """Print the lines that activate the environment.

    \b
    bash, zsh:  eval "$(gfxsmith env)"
    fish:       gfxsmith env | source
    """
    from gfxsmith.operations.activate import activate

    syntax = shell or Path(call.settings.environ.get("SHELL", "sh")).name
    if startup and jupyter:
        raise UsageError("--startup and --jupyter cannot be combined", hint="run env once for each")
    if jupyter:
        return _edit_kernel(call, adding=jupyter == "add")
    if startup:
        return _edit_startup(call, syntax, adding=startup == "add")
    active = activate(call.settings, call.output.event, fetching=fetch_compiler)
    document = {"environment": active.environment.path, "variables": active.variables}
    return call.output.result(
        arch_json(active.detection) | document | {"unset": active.unset},
        active.lines(syntax),
        verbatim=True,
    )


def _edit_kernel(call: Call, *, adding: bool) -> None:
    from gfxsmith.operations.activate import add_kernel, remove_kernel

    settings = call.settings
    directory = add_kernel(settings, call.output.event) if adding else remove_kernel(settings)
    if not directory:
        line = "The environment has no Jupyter kernel of gfxsmith's."
    else:
        done = "Registered" if adding else "Removed"
        line = f"{done} the Jupyter kernel {directory.name} in {directory.parent}"
    call.output.result({"kernel": directory and directory.name, "directory": directory}, [line])


def _edit_startup(call: Call, shell: str, *, adding: bool) -> None:
    from gfxsmith.operations.activate import add_to_startup, remove_from_startup

    if adding:
        edit = add_to_startup(call.settings, shell, call.output.event)
        lines = [
            f"{edit.file} {'now has' if edit.changed else 'already has'} this line:",
            f"  {edit.line}",
            f"It takes effect in new shells. Undo: gfxsmith env --shell {shell} --startup remove",
        ]
    else:
        edit = remove_from_startup(call.settings, shell)
        done = f"Removed gfxsmith's line from {edit.file}"
        lines = [done if edit.changed else f"{edit.file} has no line of gfxsmith's."]
    call.output.result(asdict(edit), lines)
