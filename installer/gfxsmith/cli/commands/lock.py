"""gfxsmith lock"""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.base.errors import UsageError
from gfxsmith.cli.options import BUILD, REQUEST, Call, command, relaxing
from gfxsmith.cli.render import requirements_lines
from gfxsmith.cli.text import paint, table

if TYPE_CHECKING:
    from gfxsmith.operations.lock import LockResult


@command("components", *REQUEST, *BUILD)
def main(
    call: Call,
    build: Annotated[
        bool, typer.Option("--build", help="Build the wheels too, and pin their hashes.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; fail (3) if the locks are stale.")
    ] = False,
    upgrade: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Upgrade this package or component.")
    ] = None,
    upgrade_all: Annotated[
        bool, typer.Option("--upgrade-all", help="Upgrade everything, including the stack.")
    ] = False,
) -> None:
    """Pin every version, file and commit, for install --locked."""
    from gfxsmith.operations.lock import check_locks, lock
    from gfxsmith.packages.translation import verdicts_json

    if check and (build or upgrade or upgrade_all):
        raise UsageError("--check changes nothing", hint="give it without --build and --upgrade")
    names = () if upgrade_all else tuple(upgrade) if upgrade else None
    settings, emit = replace(call.settings, upgrade=names), call.output.event
    done = (
        check_locks(settings, emit)
        if check
        else relaxing(
            call, settings, lambda s: lock(s, emit, build=build, confirm=call.output.confirm)
        )
    )
    made = done.locks.lock
    steps = [
        step.model_dump(include={"name", "version", "variant", "commit"})
        | {"wheel": step.wheel and asdict(step.wheel)}
        for step in made.steps
    ]
    document = {
        "build_for": made.archs,
        "stack": made.stack,
        "python": made.python,
        "components": steps,
        "packages": {pin["name"]: pin.get("version") for pin in done.locks.pins},
        "changes": done.changes,
        "written": done.written,
    }
    verdicts = made.project.verdicts if made.project else ()
    call.output.result(document | verdicts_json(verdicts), _lines(done))


def _lines(done: "LockResult") -> Iterator[str]:
    lock = done.locks.lock
    archs = ", ".join(lock.archs) + " (Default, a guess)" * lock.arch_is_default
    built = [step.name for step in lock.steps if step.wheel]
    facts = [
        ("Arch", archs),
        ("Stack", lock.stack or "none"),
        ("Python", lock.python),
        ("Components", ", ".join(step.name for step in lock.steps)),
        ("Packages", str(len(done.locks.pins))),
        ("Wheels", ", ".join(built) or "none pinned; lock --build pins them"),
    ]
    yield from table([(paint(name, bold=True), text) for name, text in facts], indent="")
    yield from requirements_lines(lock.project.verdicts if lock.project else ())
    if done.changes:
        yield from ["", paint("Changes", bold=True), *(f"  {text}" for text in done.changes)]
    yield ""
    if done.written:
        yield f"Wrote {' and '.join(path.name for path in done.written)}."
        yield "Commit both locks, and install with: gfxsmith install --locked"
    else:
        yield "The locks are current."
