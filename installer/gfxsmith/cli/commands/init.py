"""gfxsmith init"""

import os
import sys
from typing import Annotated

import typer

from gfxsmith.cli.options import ARCH, Call, command
from gfxsmith.cli.text import wrapped


@command(*ARCH, "recipes", "stack", "python")
def main(
    call: Call,
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[COMPONENT]...",
            help="Default: those that you tick in a checklist; without a terminal, torch.",
        ),
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Change the components in an existing file.")
    ] = False,
) -> None:
    """Write a gfxsmith.toml for this directory."""
    from gfxsmith.operations import init
    from gfxsmith.operations.init import ComponentOffers

    settings, output = call.settings, call.output
    path = init.manifest_path(settings)
    if os.path.lexists(path) and not force:
        force = not settings.yes and output.confirm(f"{path} exists. Change its components?")
        if not force:
            raise init.manifest_exists_error(path)
    offers = ComponentOffers(settings, output.event)
    if not names and _may_ask(call):
        from gfxsmith.cli.checklist import ask

        names = ask(offers, ticked=settings.components)
    names = names or init.usual_components(offers, settings)
    written = init.write_manifest(names, offers, settings, change=force)
    lines = [
        wrapped(f"Wrote {path}, with {', '.join(written)}."),
        "Preview the install with gfxsmith plan, and run it with gfxsmith install.",
    ]
    output.result({"file": path, "components": written}, lines)


def _may_ask(call: Call) -> bool:
    on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    is_dumb = call.settings.environ.get("TERM") == "dumb"
    return on_terminal and not (is_dumb or call.settings.yes or call.output.json)
