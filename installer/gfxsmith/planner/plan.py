"""The planner's input and output: a request, a plan, its steps and their time estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from math import prod
from pathlib import Path

from packaging.version import Version

from gfxsmith.base.toml import OptionValue
from gfxsmith.binaries.glibc import SymbolVersion
from gfxsmith.catalog.catalog import TORCH, ComponentSpec
from gfxsmith.catalog.recipe import Recipe, Rewrite, Variant
from gfxsmith.catalog.stack import ROCM, Stack, Tarball
from gfxsmith.environment.record import Installed
from gfxsmith.hardware.arch import GpuArch
from gfxsmith.hardware.drivers import DriverTable
from gfxsmith.hardware.host import Driver
from gfxsmith.modelconfig.needs import ModelNeeds
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.planner.variants import for_models
from gfxsmith.toolchain.toolchain import Compiler, RocmTree

_TYPICAL_MODEL = ModelNeeds("a typical model", frozenset({128}), frozenset({"bf16"}))


@dataclass(frozen=True, slots=True)
class Request:
    """What the user asked for, and the facts about the machine that bear on the plan.

    `kept` is what an earlier install left, and `existing` the environment of --into.

    `python` is a version that is fixed; without one, `pythons` are tried first, in order, within
    the project's `python_range`. `rocm` is
    auto, pip, system, tarball, embedded, or "path" if `trees` is the one that the user named;
    `tarball` is an archive that the user named. `cards` are the true archs of this machine's GPUs,
    if they are the ones built for. `recorded_override` is the arch of an earlier --gfx-override.
    With `holds_kernels`, no wheel may compile at first use.
    """

    wanted: tuple[ComponentSpec, ...]
    arch: GpuArch
    archs: tuple[str, ...]
    kept: Mapping[str, Installed] = field(default_factory=dict)
    options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    models: tuple[ModelNeeds, ...] = ()
    stack: str | None = None
    recorded_stack: str | None = None
    existing: Interpreter | None = None
    python: str | None = None
    pythons: tuple[str, ...] = ()
    python_range: str = ""
    rocm: str = "auto"
    trees: tuple[RocmTree, ...] = ()
    tarball: Tarball | None = None
    driver: Driver = field(default_factory=Driver)
    drivers: DriverTable = field(default_factory=DriverTable)
    cards: tuple[str, ...] = ()
    gfx_override: bool = False
    recorded_override: str | None = None
    recorded_python: str | None = None
    recorded_tree: Path | None = None
    glibc: str | None = None
    holds_kernels: bool = False


class Action(StrEnum):
    """What is done for a step.

    A plan has the first three. After an install, each of the first two is one of the rest.
    """

    BUILD = "build"
    INSTALL = "install"
    PRESENT = "present"
    BUILT = "built"
    CACHED = "cached"
    INSTALLED = "installed"


@dataclass(frozen=True, slots=True)
class Estimate:
    """CPU time of a cold build, and of the same for a typical model if --for-model would help."""

    cpu_s: float
    one_model_cpu_s: float | None = None


@dataclass(frozen=True, slots=True)
class PinnedWheel:
    """A built wheel: its place in the caches, its bytes, and the oldest glibc that it loads on.

    `glibc` follows from `needs`. In a lock of 0.1.0, which has no `needs`, it is the builder's.
    """

    name: str
    key: str
    sha256: str
    glibc: str | None = None
    needs: tuple[SymbolVersion, ...] = ()

    def is_newer_than(self, glibc: str | None) -> bool:
        return bool(self.glibc and glibc and Version(self.glibc) > Version(glibc))

    def describe_needs(self, unmet: Sequence[SymbolVersion]) -> str:
        if not unmet:
            return f"{self.name} was built on glibc {self.glibc}"
        return f"{self.name} needs {' and '.join(map(str, unmet))}"

    @property
    def remedy(self) -> str:
        """What to do for a system that it is too new for."""
        if not self.needs:
            return "run gfxsmith lock --build again, which records what its symbols need"
        return "run gfxsmith lock --build on a system as old as the oldest that installs it"


@dataclass(frozen=True, slots=True)
class Step:
    """One component of a plan, and how it is to be installed.

    `asked` is None for a step that is only needed by another. `named` says that this request, not
    an earlier one, decides how it is built. `requirement` is what to ask an index for.

    Three fields need the network or a lock: the whole `commit` of a git source, the run-time
    requirements that its files list, and the `wheel` that a lock pins.

    `is_auto` says that gfxsmith may choose whether its kernels are compiled at first use.
    """

    recipe: Recipe
    variant: Variant
    version: str | None
    action: Action
    why: str
    asked: ComponentSpec | None = None
    named: bool = True
    requirement: str | None = None
    options: Mapping[str, OptionValue] = field(default_factory=dict)
    rewrites: tuple[Rewrite, ...] = ()
    estimate: Estimate | None = None
    commit: str | None = None
    listed: tuple[str, ...] | None = None
    wheel: PinnedWheel | None = None
    is_auto: bool = False

    @property
    def defers(self) -> bool:
        """Whether its wheel compiles kernels at first use."""
        return self.variant.defers(self.options)

    @property
    def compiles_later(self) -> bool:
        """Whether it needs a compiler once it is installed."""
        return self.defers or self.variant.run.compiler == "hip"

    @property
    def requires(self) -> tuple[str, ...]:
        return (*self.variant.run.requires, *(self.listed or ()))

    @property
    def name(self) -> str:
        return self.recipe.name

    @property
    def title(self) -> str:
        return str(ComponentSpec(self.name, self.variant.name))


@dataclass(frozen=True, slots=True)
class Plan:
    """The stack, Python, compiler and ordered steps that meet a request."""

    arch: GpuArch
    build_for: tuple[str, ...]
    stack: Stack | None
    stack_why: str
    python: str
    steps: tuple[Step, ...]
    compiler: Compiler | None = None
    warnings: tuple[str, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    rocm_prefix: Path | None = None  # the machine's own, where that stands for the stack
    python_why: str = ""

    @property
    def to_link(self) -> list[Step]:
        """Steps that must be told anew where ROCm's libraries are. torch finds its own."""
        changing = {step.name for step in self.steps if step.action is not Action.PRESENT}
        linking = (
            step
            for step in self.steps
            if step.variant.has_files
            and (ROCM in step.variant.needs or step.variant.run.starts_hip_program)
        )
        return [step for step in linking if step.name != TORCH and changing & {ROCM, step.name}]


def estimate(variant: Variant, options: Mapping[str, OptionValue], archs: int) -> Estimate | None:
    """Estimate the CPU time of a cold build, from the recipe's own figures."""
    if not variant.cost:
        return None
    cpu_s = _cpu_s(variant, options, archs)
    sliced = _cpu_s(variant, {**options, **for_models(variant, [_TYPICAL_MODEL])}, archs)
    return Estimate(cpu_s, sliced if sliced < cpu_s else None)


def _cpu_s(variant: Variant, options: Mapping[str, OptionValue], archs: int) -> float:
    counts = {name: len(value) for name, value in options.items() if isinstance(value, tuple)}
    counts["arch"] = archs
    return sum(
        term.cpu_seconds * prod(counts.get(name, 1) for name in term.per)
        for term in variant.cost
        if all(options[name] == value for name, value in term.options.items())
    )
