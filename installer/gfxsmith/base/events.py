"""What the library tells its caller while it works. The caller chooses the words and the place."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Note:
    """A fact that the user should know, such as a choice that was made for them."""

    text: str


@dataclass(frozen=True, slots=True)
class WarningEvent:
    """A warning: something is not as the user probably expects, but the work continues."""

    text: str


@dataclass(frozen=True, slots=True)
class Started:
    """A stage began: `activity` is a word such as "building", and `subject` what it works on."""

    activity: str
    subject: str


@dataclass(frozen=True, slots=True)
class Downloading:
    """The progress of a download."""

    name: str
    done_bytes: int
    total_bytes: int | None
    finished: bool = False


@dataclass(frozen=True, slots=True)
class Compiling:
    """The state of a batched build. Counts include the kernels that came from the cache.

    `share_done` estimates how much of the compiling is done, inside the running batches too.
    """

    recipe: str
    kernels_done: int
    kernels_total: int
    running: int
    memory_bytes: int
    seconds_left: float | None
    finished: bool = False
    kernels_running: int = 0
    share_done: float = 0.0


Event = Note | WarningEvent | Started | Downloading | Compiling
Sink = Callable[[Event], None]
# Puts a question to the user, and returns their consent.
Confirm = Callable[[str], bool]


def discard(event: Event) -> None:
    """Ignore an event. This is the sink for callers who want no events."""


def decline(question: str) -> bool:
    """Answer no. This is the `Confirm` for callers who cannot ask."""
    return False
