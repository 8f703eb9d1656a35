"""Using an environment."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn

from gfxsmith import proc
from gfxsmith.api.detect import archs_for
from gfxsmith.api.target import Target, open_target
from gfxsmith.config.settings import Settings
from gfxsmith.errors import UsageError
from gfxsmith.events import Sink, discard
from gfxsmith.install.activation import shell_lines
from gfxsmith.model.host import Detection


@dataclass(frozen=True, slots=True)
class Activation:
    target: Target
    detection: Detection
    variables: dict[str, str]

    def lines(self, shell: str) -> list[str]:
        return list(shell_lines(self.variables, shell))


def activate(settings: Settings, emit: Sink = discard, *, pinned: bool = False) -> Activation:
    """The variables to set. They follow later installs, unless `pinned`."""
    target = open_target(settings, emit)
    detection = archs_for(settings, target.record, emit, installing=False)
    return Activation(target, detection, target.variables(detection, pinned=pinned))


def run(settings: Settings, argv: Sequence[str], emit: Sink = discard) -> NoReturn:
    """Replace this process with a command that runs in the environment."""
    active = activate(settings, emit, pinned=True)
    env = {**settings.environ, **active.variables}
    env.pop("PYTHONHOME", None)
    if not shutil.which(argv[0], path=env["PATH"]):
        raise UsageError(
            f"there is no command {argv[0]!r} in {active.target.path}, or on the PATH",
            hint="install it with gfxsmith run -- pip install PACKAGE",
        )
    proc.become(argv, env=env)
