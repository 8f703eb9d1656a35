"""gfxsmith run"""

from typing import Annotated

import typer

from gfxsmith.base.errors import UsageError
from gfxsmith.cli.commands.env import FetchCompiler
from gfxsmith.cli.options import ARCH, ENVIRONMENT, Call, command

# From the command's first word on, every option is the command's own.
CONTEXT = {"allow_interspersed_args": False}


@command(*ARCH, *ENVIRONMENT)
def main(
    call: Call,
    argv: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="What to run.")],
    fetch_compiler: FetchCompiler = False,
) -> None:
    """Run a command in the environment, and exit with its status."""
    from gfxsmith.operations.activate import run

    if call.output.json:
        raise UsageError(
            "run has no JSON: the output is the command's own", hint="leave out --json"
        )
    run(call.settings, argv, call.output.event, fetching=fetch_compiler)
