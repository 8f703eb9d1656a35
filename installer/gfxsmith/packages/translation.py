"""What became of a project's requirements. An environment's record and a lock both hold it."""

import os
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Self

from pydantic import Field

from gfxsmith.base.toml import Name, RequirementText, Specifier
from gfxsmith.catalog.extension import Extension, Stored


class Treatment(StrEnum):
    """What is done with a requirement."""

    KEPT = "kept"
    COMPONENT = "component"
    CHANGED = "changed"
    BUILT = "built"
    DROPPED = "dropped"
    REFUSED = "refused"


class Verdict(Stored):
    """One requirement's outcome. It is not `known` while only an index or a download can tell.

    `own` is false for one that a package from an index pulls in.
    """

    text: str
    name: str
    outcome: Treatment
    why: str = ""
    needed_by: str = ""
    own: bool = True
    known: bool = True


class Translation(Stored):
    """The components, packages and extensions that stand for a project's requirements.

    `inputs` is a digest of what it was made from. `sources` has the lines that PEP 508 cannot
    write, and the user's choices, such as `--relax torch`. `relaxed` names what was allowed to
    move, and did. `dropped` and `ignored` are as in `Requirements`. It holds no login.
    """

    inputs: str = ""
    sources: tuple[str, ...] = ()
    components: tuple[str, ...] = ()
    packages: tuple[RequirementText, ...] = ()
    python: Specifier = ""
    relaxed: tuple[Name, ...] = ()
    dropped: tuple[Name, ...] = ()
    ignored: Mapping[Name, tuple[Name, ...]] = Field(default_factory=dict)
    extensions: tuple[Extension, ...] = ()
    verdicts: tuple[Verdict, ...] = ()

    @property
    def for_uv(self) -> list[str]:
        """Every requirement that uv resolves: the user's own, and the extensions'."""
        return [*self.packages, *(text for each in self.extensions for text in each.requires)]

    def relative_to(self, project: Path) -> Self:
        """Write its directories as a lock does."""
        return self._with_directories(lambda path: os.path.relpath(path, project))

    def starting_from(self, project: Path) -> Self:
        """Find a lock's directories on this machine."""
        return self._with_directories(lambda path: os.path.normpath(project / path))

    def _with_directories(self, move: Callable[[str], str]) -> Self:
        moved = (
            each.model_copy(update={"directory": each.directory and move(each.directory)})
            for each in self.extensions
        )
        return self.model_copy(update={"extensions": tuple(moved)})


def verdicts_json(verdicts: tuple[Verdict, ...]) -> dict[str, object]:
    """Return the JSON keys for the user's own requirements, and for those that they pull in."""
    rows = [(each.own, each.model_dump(mode="json", exclude={"own"})) for each in verdicts]
    return {
        "requirements": [row for own, row in rows if own],
        "dependencies": [row for own, row in rows if not own],
    }
