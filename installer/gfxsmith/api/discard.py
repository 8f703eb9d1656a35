"""Removes a whole environment."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.api.startup import remove_from_startup, shells_activating
from gfxsmith.config.settings import Settings
from gfxsmith.errors import UsageError
from gfxsmith.events import Sink, discard
from gfxsmith.install import discarding, generation


@dataclass(frozen=True, slots=True)
class Doomed:
    """`kept` is what gfxsmith did not make there, and `startup` the files that activate it."""

    path: Path
    kept: tuple[Path, ...]
    startup: Mapping[str, Path]


def doomed(settings: Settings) -> Doomed:
    """It runs nothing in the environment, so a broken one can be removed too."""
    root = settings.into or settings.env
    if not root.exists():
        raise UsageError(f"there is no environment at {root}", hint="name one with --env")
    if not generation.is_managed(root):
        raise UsageError(
            f"{root} is not an environment that gfxsmith made, so it is left alone",
            hint="to take components out of your own, name them: remove COMPONENT --into PATH",
        )
    return Doomed(root, tuple(discarding.others_in(root)), shells_activating(root, settings))


def remove_environment(environment: Doomed, settings: Settings, emit: Sink = discard) -> None:
    """The caller has the user's consent. The caches stay."""
    discarding.discard_environment(environment.path, emit, settings.limits.deadline)
    for shell in environment.startup:
        remove_from_startup(settings, shell)
