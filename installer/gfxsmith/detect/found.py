"""What one source of evidence saw, before the user's variables are applied."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Found:
    """One GPU. `reachable` is false if its render node is missing, so the runtime passes it over.

    `node` is the runtime's number for it, CPUs included. `shown_as` is the arch that a tool printed
    for it under an override.
    """

    arch: str
    name: str
    uuid: str | None = None
    node: int | None = None
    reachable: bool = True
    shown_as: str | None = None
    reported: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Survey:
    """The GPUs in the runtime's order. `why_none` explains an empty list.

    `runnable` is false where the driver does not offer these GPUs, so HIP has no numbers for them.
    """

    source: str
    gpus: tuple[Found, ...] = ()
    warnings: tuple[str, ...] = ()
    why_none: str = ""
    runnable: bool = True


def uuid_of(unique_id: int) -> str | None:
    """The driver gives 0 for a GPU that has none."""
    return f"GPU-{unique_id:016x}" if unique_id else None
