"""What doctor is told about a machine and an environment, and how a check reports a fault."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gfxsmith.catalog.archs import load_archs
from gfxsmith.doctor.libraries import Package, packages_in
from gfxsmith.doctor.rocms import Rocms, rocm_of
from gfxsmith.logs.causes import load_causes
from gfxsmith.model.driver import Driver
from gfxsmith.model.finding import Finding, Repair, Severity
from gfxsmith.model.host import OVERRIDE, Detection, Gpu, posed_arch
from gfxsmith.model.interpreter import Interpreter, Torch
from gfxsmith.model.machine import Machine, Prerequisite
from gfxsmith.model.stack import Stack
from gfxsmith.redact import redact

_PIP_ROCM = "rocm-sdk-core"


@dataclass(frozen=True, slots=True)
class Idle:
    """The AMD GPUs that the compute driver does not offer, each with the driver that has it.

    `obstacle` is what no package would mend, and `install` a line that installs the driver.
    """

    cards: Mapping[str, str | None]
    obstacle: str = ""
    install: str = ""


@dataclass(frozen=True)
class Environment:
    """`archs` and `ours` are from gfxsmith's record there. `flag` names it in a command.

    `component_of` gives the component that installs a distribution, if one does, and `stack_for`
    the stack that a new environment with this Python would get for some archs.
    """

    path: Path
    python: Interpreter
    flag: str
    archs: Sequence[str]
    ours: Mapping[str, str]
    stacks: Sequence[Stack]
    prerequisites: Sequence[Prerequisite]
    component_of: Callable[[str], str | None]
    stack_for: Callable[[Sequence[str]], str | None]
    harmful: Sequence[Path] = ()

    @cached_property
    def packages(self) -> Mapping[str, Package]:
        return packages_in(self.python.site)

    @property
    def rocm_torch(self) -> Torch | None:
        return torch if (torch := self.python.torch) and torch.hip else None

    @property
    def has_pip_rocm(self) -> bool:
        return self.python.find([_PIP_ROCM]) is not None

    @property
    def rocm(self) -> str | None:
        """The release that its programs get, if the environment decides that."""
        if torch := self.rocm_torch:
            return rocm_of(torch)
        return core.version if (core := self.python.find([_PIP_ROCM])) else None

    def is_ours(self, name: str) -> bool:
        found = self.python.find([name])
        return found is not None and self.ours.get(found.name) == found.version

    def inside(self, paths: Sequence[Path]) -> tuple[Path, ...] | None:
        """As a repair names them. None if one belongs to another environment."""
        prefix = self.python.prefix.resolve()
        real = [path.parent.resolve() / path.name for path in paths]
        if all(path.is_relative_to(prefix) for path in real):
            return tuple(path.relative_to(prefix) for path in real)
        return None

    def pip(self, *words: str) -> str:
        python = str(self.python.executable)
        if self.python.find(["pip"]):
            return shlex.join([python, "-m", "pip", *words])
        kept = (word for word in words[1:] if word != "--yes")
        return shlex.join(["uv", "pip", words[0], "--python", python, *kept])


@dataclass(frozen=True)
class Case:
    """`root` holds the machine's sys/ and dev/. `environ` is what a program would run under.

    `unmasked` is the detection without device masks. `withheld` says that there are GPUs which
    this container was not given. `named` has the archs of --arch. `installer` starts a line that
    installs system packages, and `scratch` lists the folders that builds write to.
    """

    machine: Machine
    root: Path
    environ: Mapping[str, str]
    driver: Driver
    detection: Detection
    unmasked: Detection
    idle: Idle
    withheld: bool
    has_nvidia: bool
    named: Sequence[str]
    installer: str
    scratch: Sequence[Path]
    environment: Environment | None

    @property
    def sudo(self) -> str:
        return "" if self.machine.is_root else "sudo "

    @cached_property
    def rocms(self) -> Rocms:
        return Rocms(self.root, self.environ)

    @cached_property
    def rocm(self) -> str | None:
        """The release that a program gets."""
        if self.environment and self.environment.rocm:
            return self.environment.rocm
        return system.version if (system := self.rocms.in_use) else None

    @property
    def is_for_nvidia(self) -> bool:
        """Most Ryzens have a GPU, which tells nothing of what their owner wants."""
        environment = self.environment
        wants_rocm = self.named or (environment and (environment.archs or environment.rocm))
        has_card = not all(gpu.integrated for gpu in self.detection.gpus)
        return self.has_nvidia and not (wants_rocm or has_card)

    @cached_property
    def gpus(self) -> Sequence[Gpu]:
        """Those that programs are meant to run on, whatever a wrong mask makes of it."""
        built_for = self.environment.archs if self.environment else ()

        def is_meant(gpu: Gpu) -> bool:
            own = gpu.arch in (*self.named, *built_for)
            return not gpu.integrated or own

        everything = self.detection.gpus
        visible = [gpu for gpu in everything if gpu.visible and is_meant(gpu)]
        return visible or [gpu for gpu in everything if is_meant(gpu)] or everything

    @cached_property
    def archs(self) -> Sequence[str]:
        """What there must be code for. Empty if nothing tells."""
        found = {gpu.runs_as if can_pose(gpu) else gpu.arch for gpu in self.gpus}
        return self.named or sorted(found) or (self.environment.archs if self.environment else ())

    def install(self, *components: str) -> str:
        arch = f" --arch {','.join(self.archs)}" if self.archs else ""
        flag = self.environment.flag if self.environment else ""
        return f"gfxsmith install {' '.join(components)}{flag}{arch}"


def can_pose(gpu: Gpu) -> bool:
    """Whether it runs the code that it is presented as: of its family, or of a customary one."""
    table = load_archs()
    own, posed = table.info(gpu.arch), table.info(gpu.runs_as)
    customary = table.info(posed_arch({OVERRIDE: own.override or ""}) or gpu.arch)
    return own.family is None or posed.family in (own.family, customary.family)


def finding(
    cause: str,
    evidence: str,
    fix: str,
    *commands: str,
    severe: bool = True,
    repair: Repair | None = None,
) -> Finding:
    """Empty commands are left out."""
    severity = Severity.ERROR if severe else Severity.WARNING
    lines = tuple(map(redact, filter(None, commands)))
    summary = load_causes()[cause].summary
    return Finding(cause, summary, evidence, fix, lines, severity, repair=repair)
