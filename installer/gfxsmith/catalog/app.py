"""The schema of a recipe's `[app]` table, and the placeholders in it."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, Field

from gfxsmith.base.toml import PLACEHOLDER, Inside, Many, Table, Value, Variable

_PLACEHOLDERS = ("python", "source", "data")


def _template(text: str) -> str:
    for name in PLACEHOLDER.findall(text):
        if name not in _PLACEHOLDERS:
            known = ", ".join(f"{{{known}}}" for known in _PLACEHOLDERS)
            raise ValueError(f"{{{name}}} is not a placeholder of an app; there are {known}")
    return text


AppText = Annotated[Value, AfterValidator(_template)]
Command = Annotated[tuple[AppText, ...], Field(min_length=1)]


class BuildStep(Table):
    """A command that is run in one directory of the source, before that is packed."""

    folder: Inside = "."
    command: Annotated[tuple[Value, ...], Field(min_length=1)]


class App(Table):
    """The `[app]` table: a program that is started, not imported.

    `command` gets the user's arguments, and the commands `beside` it run for as long as it does.

    They start in `cwd`, or else where the user is. `data` names the directories of {data}; each
    starts as a copy of the source's directory of that name. `leave_out` has paths that are not
    installed.
    """

    command: Command
    beside: tuple[Command, ...] = ()
    cwd: AppText | None = None
    env: Mapping[Variable, AppText] = Field(default_factory=dict)
    data: Many[Inside] = ()
    build: Many[BuildStep] = ()
    leave_out: Many[Inside] = ()
