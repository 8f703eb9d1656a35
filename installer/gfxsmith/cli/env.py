"""gfxsmith env"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from gfxsmith.cli.options import ARCH, ENVIRONMENT, Call, command
from gfxsmith.cli.results import arch_json


@command(*ARCH, *ENVIRONMENT)
def main(
    call: Call,
    shell: Annotated[
        Literal["sh", "bash", "zsh", "fish"] | None,
        typer.Option(case_sensitive=False, help="Whose syntax to print. Default: that of $SHELL."),
    ] = None,
) -> None:
    """Print the lines that activate the environment.

    Use them with: eval "$(gfxsmith env)"
    """
    from gfxsmith.api.run import activate

    active = activate(call.settings, call.output.event)
    document = {"environment": active.target.path, "variables": active.variables}
    syntax = shell or Path(call.settings.environ.get("SHELL", "sh")).name
    call.output.result(arch_json(active.detection) | document, active.lines(syntax))
