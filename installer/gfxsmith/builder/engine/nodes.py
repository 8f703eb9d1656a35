"""What the scheduler needs of the machines that compile for it."""

from collections.abc import Sequence
from typing import Protocol

from gfxsmith.builder.engine.budget import Budget
from gfxsmith.builder.engine.compiler import Load, Outcome
from gfxsmith.builder.engine.work import Batch


class Task(Protocol):
    """A batch that is being compiled."""

    def load(self) -> Load | None:
        """None where the node keeps that watch itself."""

    def poll(self) -> Outcome | None: ...

    def close(self) -> None:
        """End it, if it still runs."""


class Node(Protocol):
    """One machine."""

    @property
    def name(self) -> str: ...

    @property
    def budget(self) -> Budget: ...

    def start(self, batch: Batch) -> Task: ...


class Pool(Protocol):
    def nodes(self) -> Sequence[Node]:
        """The machines that took work at the last refresh."""

    def refresh(self) -> None:
        """See who came and who left. Raises BuildError when no machine can be hoped for."""
