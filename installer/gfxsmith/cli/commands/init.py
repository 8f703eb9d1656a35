"""gfxsmith init"""

import os
import sys
from typing import Annotated

import typer

from gfxsmith.cli.options import ARCH, PROJECT, Call, command
from gfxsmith.cli.text import wrapped


@command(*ARCH, "recipes", "stack", "python", *PROJECT)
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
    from gfxsmith.project.files import offered_files

    settings, output = init.for_this_directory(call.settings), call.output
    path = init.manifest_path(settings)
    if os.path.lexists(path) and not force:
        force = not settings.yes and output.confirm(f"{path} exists. Change its components?")
        if not force:
            raise init.manifest_exists_error(path)
    has_files = settings.requirements or settings.editable
    found = [] if has_files or names else offered_files(settings.project)
    for offer in found:
        if settings.yes or output.confirm(f"Install this directory's project with {offer}?"):
            settings, found = init.with_file(settings, offer), []
            break
    offers = ComponentOffers(settings, output.event)
    files = [*map(str, settings.typed.get("requirements", ())), *settings.typed.get("editable", ())]
    if not (names or files) and _may_ask(call):
        from gfxsmith.cli.checklist import ask

        names = ask(offers, ticked=settings.components)
    names = names or init.usual_components(offers, settings)
    written = init.write_manifest(names, offers, settings, change=force)
    lines = [
        wrapped(f"Wrote {path}, with {', '.join([*written, *files])}."),
        *(f"To install this directory's project: gfxsmith init --force {each}" for each in found),
        "Preview the install with gfxsmith plan, and run it with gfxsmith install.",
    ]
    output.result({"file": path, "components": written, "offered": found}, lines)


def _may_ask(call: Call) -> bool:
    on_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    is_dumb = call.settings.environ.get("TERM") == "dumb"
    return on_terminal and not (is_dumb or call.settings.yes or call.output.json)
