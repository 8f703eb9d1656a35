"""What validation is asked to check, and the outcomes that its checks are made from."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from gfxsmith.base.toml import OptionValue
from gfxsmith.catalog.recipe import Validate
from gfxsmith.environment.report import Check, Level, Status
from gfxsmith.hardware.host import Detection
from gfxsmith.hardware.simulator import Simulating

_WORST_FIRST = (Status.FAILED, Status.SKIPPED, Status.PASSED)


@dataclass(frozen=True, slots=True)
class Component:
    """An installed component, with the checks that its recipe (in `folder`) names.

    `options` is empty where the environment does not record how the component was built.
    `built` says that gfxsmith compiled it, so that missing device code is certainly a fault.
    `seen_simulated` says that its recipe is known to pass on AMD's simulator. `misfit` says why it
    does not belong with this torch, and `fix` is the command that installs it again.

    A `first_use` build compiles kernels when they are called, and only if it `is_thorough` for
    every check. A `partial` one lacks kernels that its options do not name.
    """

    name: str
    variant: str | None
    distribution: str | None
    options: Mapping[str, OptionValue]
    checks: Validate
    folder: Path
    built: bool = False
    seen_simulated: bool = False
    misfit: str = ""
    fix: str = ""
    first_use: bool = False
    partial: bool = False
    is_thorough: bool = False


@dataclass(frozen=True, slots=True)
class Subject:
    """An environment to validate. Checks write their files into `scratch`, not into it.

    `env` is the whole environment of a child, with the components' run-time variables and the
    user's own masks. `site` lists the directories that packages are found in, nearest first.
    `kernel` is the unpacked package of the split-qkv wheel, in the environment or outside it.
    `rocm_prefixes` are ROCm trees outside `site` in which HIP's library may lie, best first.
    `expects_own_gpu` is false where the archs may have been chosen for another machine.
    With `may_write_bytecode` the imports leave byte code, which speeds up all that follows.
    `unchecked` has the reason for each recorded component that cannot be checked at all.
    """

    python: Path
    env: Mapping[str, str]
    site: tuple[Path, ...]
    archs: tuple[str, ...]
    detection: Detection
    kernel: Path
    components: tuple[Component, ...]
    scratch: Path
    rocm_prefixes: tuple[Path, ...] = ()
    expects_own_gpu: bool = True
    may_write_bytecode: bool = False
    simulating: Simulating = field(default_factory=Simulating)
    unchecked: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Outcome:
    """A check's status and detail, before it has a name, an arch and a level."""

    status: Status
    detail: str

    def as_check(self, name: str, arch: str, level: Level) -> Check:
        return Check(name, arch, level, self.status, self.detail)


def passed(detail: str) -> Outcome:
    return Outcome(Status.PASSED, detail)


def failed(detail: str) -> Outcome:
    return Outcome(Status.FAILED, detail)


def skipped(detail: str) -> Outcome:
    return Outcome(Status.SKIPPED, detail)


def fold(outcomes: Iterable[Outcome]) -> Outcome:
    """Combine outcomes. The worst decides the status, and its detail comes first."""
    parts = sorted(outcomes, key=lambda part: _WORST_FIRST.index(part.status))
    return Outcome(parts[0].status, "; ".join(dict.fromkeys(part.detail for part in parts)))
