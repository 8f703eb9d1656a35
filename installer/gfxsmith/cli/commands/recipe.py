"""Write and check recipes."""

import json
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from gfxsmith.base.errors import UsageError
from gfxsmith.cli.options import Call, command
from gfxsmith.cli.text import paint, table, wrapped


@command()
def new(
    call: Call,
    name: Annotated[str, typer.Argument(metavar="NAME", help="NAME, or NAME==VERSION.")],
    pypi: Annotated[
        bool, typer.Option("--pypi", help="Fill it in from that project's sdist on PyPI.")
    ] = False,
    git: Annotated[str | None, typer.Option(metavar="URL", help="Its repository.")] = None,
    ref: Annotated[str | None, typer.Option(metavar="TAG", help="The tag or branch.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where its directory goes.")] = Path(
        "recipes"
    ),
) -> None:
    """Start a recipe for a torch extension."""
    from gfxsmith.operations.recipe import new_recipe

    made = new_recipe(name, out, call.settings, call.output.event, pypi=pypi, git=git, ref=ref)
    project, directory = made.project, shlex.quote(str(made.file.parent))
    about = ", ".join(filter(None, (project.summary, project.homepage)))
    lines = [f"Wrote {made.file}"]
    if pypi:
        lines.append(
            wrapped(f"It is for {project.name} {project.version}: {about or 'no summary'}")
        )
    if made.guessed:
        lines.append(wrapped(f"These are guesses, for you to fix: {', '.join(made.guessed)}"))
    steps = [
        ("Check it:", f"gfxsmith recipe check {directory}"),
        ("Try it:", f"gfxsmith install {project.name} --recipes {directory}"),
    ]
    document = {"file": made.file, "name": project.name, "version": project.version}
    call.output.result(document | {"guessed": made.guessed}, [*lines, *table(steps, indent="")])


@command("recipes")
def check(
    call: Call,
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[PATH]...",
            help="A recipe, or a directory of them. Default: those of the settings, else recipes/, "
            "else this directory.",
        ),
    ] = None,
) -> None:
    """List all that is wrong with recipes, by file, line and key."""
    from gfxsmith.operations.recipe import check_recipes

    checked = check_recipes(paths or (), call.settings, call.output.event)
    lines = []
    for fault in checked.faults:
        lines += [str(fault), *([wrapped(fault.hint, lead="    ")] if fault.hint else [])]
    count = len(checked.files)
    valid = f"{count} files are valid" if count != 1 else f"{checked.files[0]} is valid"
    document = {"files": checked.files, "errors": list(map(asdict, checked.faults))}
    call.output.result(document, lines or [paint(valid, "green")])
    if errors := len(checked.faults):
        raise UsageError(
            f"{errors} error{'s' * (errors > 1)} found", hint="docs/recipes.md explains every key"
        )


@command()
def schema(call: Call) -> None:
    """Print the JSON Schema of recipe.toml, for editors."""
    from gfxsmith.catalog.draft import recipe_schema

    document = recipe_schema()
    call.output.result({"json_schema": document}, [json.dumps(document, indent=2)])


SUBCOMMANDS = {"new": new, "check": check, "schema": schema}
