"""gfxsmith rollback"""

import shlex
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.cli.options import Call, command

if TYPE_CHECKING:
    from gfxsmith.operations.status import RollbackResult


@command("env", "into", "time_limit")
def main(
    call: Call,
    to: Annotated[
        int | None, typer.Option(metavar="N", help="Switch to this generation, older or newer.")
    ] = None,
) -> None:
    """Go back to the environment as it was before the last install."""
    from gfxsmith.operations.status import rollback

    done = rollback(call.settings, call.output.event, to=to)
    changes = [{"name": name, "from": old, "to": new} for name, (old, new) in done.changes.items()]
    document = {"environment": done.environment, "generation": done.now, "from": done.before}
    call.output.result(document | {"changes": changes}, _lines(call, done))


def _lines(call: Call, done: "RollbackResult") -> Iterator[str]:
    yield f"{done.environment} is at generation {done.now}."
    for name, (old, new) in done.changes.items():
        if old and new:
            yield f"  {name} {old} -> {new}"
        else:
            yield f"  {name} {old} is gone" if old else f"  {name} {new} is back"
    if done.before != done.now:
        named = call.settings.env_was_named or call.settings.into
        flag = f" --env {shlex.quote(str(done.environment))}" if named else ""
        yield f"Undo this with: gfxsmith rollback{flag} --to {done.before}"
