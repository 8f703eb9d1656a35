"""The schema of gfxsmith.lock. docs/ci.md explains each key."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from packaging.version import Version
from pydantic import AfterValidator, Field

from gfxsmith.base.toml import Commit, Inside, Name, OptionValue, RequirementText, Sha256
from gfxsmith.catalog.extension import Stored
from gfxsmith.catalog.stack import Stack
from gfxsmith.modelconfig.needs import ModelNeeds
from gfxsmith.packages.pylock import Pin, validate_pin, versions_of
from gfxsmith.packages.translation import Translation
from gfxsmith.planner.plan import PinnedWheel


def _valid_wheel(wheel: PinnedWheel) -> PinnedWheel:
    if not all(re.fullmatch(r"[0-9a-f]{64}", text) for text in (wheel.key, wheel.sha256)):
        raise ValueError("expected a key and a sha256 of 64 hex digits each")
    if wheel.glibc:
        Version(wheel.glibc)
    for need in wheel.needs:
        Version(need.glibc)
        if not re.fullmatch(r"\w[\w.+-]*", need.library, re.ASCII):
            raise ValueError("expected a library's name, without a directory")
    return wheel


_Pins = tuple[Annotated[Pin, AfterValidator(validate_pin)], ...]


class LockedStep(Stored):
    """A locked component. `recipe` is a digest of all in its recipe that affects the install."""

    name: Name
    variant: str | None = None
    version: str | None = None
    requirement: str | None = None
    recipe: str
    source_sha256: Sha256 | None = None
    commit: Commit | None = None
    listed: tuple[RequirementText, ...] | None = None
    options: Mapping[str, OptionValue] = Field(default_factory=dict)
    wheel: Annotated[PinnedWheel, AfterValidator(_valid_wheel)] | None = None
    build_requires: _Pins = ()


class Flags(Stored):
    """The command-line flags given to `lock`, which apply until something overrides them."""

    options: Mapping[str, Mapping[str, str]] = Field(default_factory=dict)
    requirements: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    extra: tuple[str, ...] = ()
    group: tuple[str, ...] = ()
    relax: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    cpu_only: tuple[str, ...] = ()
    for_model: bool = False
    training: bool = False


class LockedToolchain(Stored):
    """The locked compiler. `rocm` is a choice other than auto, and `sha256` its archive's hash."""

    rocm: str | None = None
    sha256: Sha256 | None = None
    packages: _Pins = ()


class LockedRecipe(Stored):
    """A recipe's text files, by path. `own` says that it is the user's, and was not shipped."""

    own: bool = False
    files: Mapping[Inside, str]


class Lock(Stored):
    """The contents of gfxsmith.lock.

    `kept` has the torch and companions that an environment named by --into must already have.
    `build_tools` has what builds each package that has no wheel. `recipes` and `stack_definition`
    are what the lock was made with. `project` is what became of the user's requirements; without
    it, they all went to uv.
    """

    format: Literal[1] = Field(alias="schema")
    components: tuple[str, ...]
    packages: tuple[RequirementText, ...] = ()
    archs: tuple[Name, ...] = Field(min_length=1)
    arch_is_default: bool = False
    gfx_override: bool = False
    machine: str
    python: str = Field(pattern=r"^3\.\d+$")
    stack: str | None = None
    stack_digest: str | None = None
    index: str | None = None
    pylock: str = ""
    kept: Mapping[str, str] = Field(default_factory=dict)
    flags: Flags = Flags()
    models: tuple[ModelNeeds, ...] = Field(default=(), alias="model")
    steps: tuple[LockedStep, ...] = Field(default=(), alias="component")
    toolchain: LockedToolchain = LockedToolchain()
    build_tools: Mapping[str, _Pins] = Field(default_factory=dict)
    project: Translation | None = None
    stack_definition: Stack | None = None
    recipes: Mapping[Name, LockedRecipe] = Field(default_factory=dict, alias="recipe")

    def step(self, name: str) -> LockedStep | None:
        return next((step for step in self.steps if step.name == name), None)

    def built_with(self, name: str) -> dict[str, str]:
        """Return the versions of a component's build requirements."""
        step = self.step(name)
        return versions_of(step.build_requires if step else ())


@dataclass(frozen=True, slots=True)
class Locks:
    """Both files: `pins` has the packages of pylock.toml."""

    lock: Lock
    pins: tuple[Pin, ...]
