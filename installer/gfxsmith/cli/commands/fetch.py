"""gfxsmith fetch"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from gfxsmith.cli.options import CACHE, REQUEST, Call, command
from gfxsmith.cli.render import plan_json, plan_lines


@command("components", *REQUEST, *CACHE, "locked")
def main(
    call: Call,
    bundle: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Put it all in this directory, to carry to another machine."
        ),
    ] = None,
) -> None:
    """Download all that a later --offline build or install needs."""
    from gfxsmith.operations.fetch import fetch

    fetched = fetch(call.settings, call.output.event, bundle=bundle and bundle.absolute())
    then = "add --offline to the same install or build"
    if bundle:
        then = f"gfxsmith install --bundle {shlex.quote(str(bundle))}"
    lines = ["", *plan_lines(fetched.planned, place=None), "", f"Fetched into {fetched.folder}"]
    document = plan_json(fetched.planned) | {"environment": None, "folder": fetched.folder}
    call.output.result(document, [*lines, f"With no network: {then}"])
