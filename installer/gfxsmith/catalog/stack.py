"""Stacks (ROCm, torch and companions that work together), their tarballs and publishers."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import Field, field_validator

from gfxsmith.base.text import key_name, release_of
from gfxsmith.base.toml import Many, Name, Sha256, Specifier, Table, Value, Variable, VersionText
from gfxsmith.hardware.arch import ArchInfo

DEVICES, FAMILY = "{devices}", "{family}"
ROCM = "rocm"
LOCAL = "local-hip-"


@dataclass(frozen=True, slots=True)
class Tarball:
    """A ROCm in an archive, at a URL or a path, with what is known of it before it is unpacked."""

    location: str
    sha256: str | None = None
    rocm: str | None = None
    hip: str | None = None

    @property
    def name(self) -> str:
        return PurePosixPath(self.location.partition("?")[0]).name


class Stack(Table):
    """A set of ROCm, torch and their companions that is known to work together.

    `packages` has a requirement for each recipe that is `from-stack`, by the recipe's name.

    `owns` has patterns for further names that may come from `index` alone, and `pins` fixes the
    versions of such packages should something need them. `bundled` names the recipes that come
    inside torch's wheel. `toolchain` is the requirement that brings a compiler, if the index has
    one. In any of them, {devices} stands for one extra an arch. No `archs` or `python` means any.

    `tarball` is the URL of the same ROCm as an archive, and `tarball_sha256` has hashes by
    {family}. `driver` and `kernel` are ranges, in place of those in data/drivers.toml.
    `download_mb` is that of torch and ROCm for one arch. A `flat` index is one page of files, and
    `toolchain_index` has the toolchain where `index` does not. With `companions_of`, the version of
    an installed torch, `pins` are ranges in which the builds with that torch's ROCm tag are meant.

    A stack that is `by_version` is tried only if the request limits the version of one of its
    packages. `family_index` takes the place of `index` where each {family} has its own. `env_why`
    has the reason for each variable in `env`.
    """

    name: str = ""
    rocm: VersionText
    hip: VersionText | None = None
    index: str | None = None
    packages: Mapping[Name, str] = Field(default_factory=dict)
    bundled: Many[Name] = ()
    pins: Many[str] = ()
    owns: Many[str] = ()
    toolchain: str | None = None
    tarball: str | None = Field(default=None, pattern=r"^\w+://")
    tarball_sha256: Mapping[str, Sha256] = Field(default_factory=dict)
    driver: Specifier = ""
    kernel: Specifier = ""
    env: Mapping[Variable, Value] = Field(default_factory=dict)
    env_why: Mapping[Variable, str] = Field(default_factory=dict)
    archs: Many[Name] = ()
    python: Many[VersionText] = ()
    download_mb: float | None = Field(default=None, gt=0)
    flat: bool = False
    toolchain_index: str | None = None
    companions_of: VersionText | None = None
    by_version: bool = False
    family_index: str | None = None

    @field_validator("packages", "pins", "toolchain")
    @classmethod
    def _are_requirements(cls, value: Mapping[str, str] | Sequence[str] | str | None) -> object:
        texts = value.values() if isinstance(value, Mapping) else value or ()
        for text in [texts] if isinstance(texts, str) else texts:
            for_archs(text, ["gfx1100"])
        return value

    @property
    def hip_release(self) -> tuple[int, ...]:
        """HIP's major and minor number, which a compiler must share. Up to 7.14 they are ROCm's."""
        return release_of(self.hip or self.rocm)

    @property
    def local(self) -> bool:
        """Whether it stands for a ROCm on this machine or in a tarball, and is in no catalog."""
        return self.name.startswith(LOCAL)

    @property
    def torch_release(self) -> str | None:
        """The version of its torch without the local tag, such as 2.5.1."""
        version = self.version_of("torch")
        return version and version.partition("+")[0]

    @property
    def series(self) -> str:
        """Its name with VERSION for the torch release, which related stacks have in common."""
        stem = self.name.removesuffix(self.torch_release or "")
        return self.name if stem == self.name else f"{stem}VERSION"

    def with_index_for(self, archs: Iterable[ArchInfo]) -> "Stack":
        """Fill in `index` from `family_index`, if these archs are of one family."""
        if not (self.family_index and (family := _shared_family(archs))):
            return self
        return self.model_copy(update={"index": self.family_index.replace(FAMILY, family)})

    def tarball_for(self, archs: Iterable[ArchInfo]) -> Tarball | None:
        """Return the tarball for these archs: their family's if they share one, else multiarch."""
        if not self.tarball:
            return None
        family = _shared_family(archs) or "multiarch"
        return Tarball(
            self.tarball.replace(FAMILY, family), self.tarball_sha256.get(family), self.rocm
        )

    def takes(self, tarball: Tarball) -> bool:
        """Tell whether a tarball may fit: false only if it is known to be another release."""
        if tarball.hip:
            return release_of(tarball.hip) == self.hip_release
        return not tarball.rocm or release_of(tarball.rocm) == release_of(self.rocm)

    def requirement_of(self, recipe: str) -> str | None:
        """Return the stack's requirement for a recipe. Those in `pins` and `owns` match by name."""
        others = (text for text in (*self.pins, *self._owned_outright) if _name(text) == recipe)
        return self.packages.get(recipe) or next(others, None)

    @property
    def for_toolchain(self) -> "Stack":
        """The stack from which the toolchain is installed."""
        if not self.toolchain_index:
            return self
        return Stack(rocm=self.rocm, index=self.toolchain_index, owns=("rocm*",))

    def version_of(self, recipe: str) -> str | None:
        """Return the exact version that the stack pins for a recipe, if it pins one."""
        text = self.requirement_of(recipe)
        return _exact_version(text) if text else None

    def allows(self, recipe: str, version: str) -> bool:
        pinned = for_archs(self.packages[recipe], ["any"]) if recipe in self.packages else None
        return pinned is not None and pinned.specifier.contains(version, prereleases=True)

    def distribution_of(self, recipe: str) -> str:
        return _name(self.requirement_of(recipe) or recipe)

    @property
    def listed(self) -> list[str]:
        """The distributions that it names outright, not by a pattern."""
        return [_name(t) for t in (*self.packages.values(), *self.pins, *self._owned_outright)]

    @property
    def _owned_outright(self) -> list[str]:
        return [name for name in self.owns if name.replace("-", "").isalnum()]

    def is_owner_of(self, distribution: str) -> bool:
        """Tell whether a distribution must come from the stack's index."""
        name = canonicalize_name(distribution)
        return name in self.listed or any(fnmatchcase(name, key_name(p)) for p in self.owns)


class Publisher(Table):
    """Where the ROCm torches whose version matches `version` come from.

    The pattern's groups, and {family}, fill `index` and `toolchain`.
    """

    version: str
    index: str
    flat: bool = False
    owns: Many[str] = ()
    toolchain: str | None = None


def rocm_tag(version: Version) -> str | None:
    """Return rocm7.2.0 for 2.9.1+rocm7.2.0.lw.git7e1940d4."""
    tag = re.search(r"rocm\d+(\.\d+)*((a|rc)\d+)?", version.local or "")
    return tag[0] if tag else None


def for_archs(text: str, archs: Sequence[str]) -> Requirement:
    """Parse a requirement, with {devices} expanded to one extra for each arch."""
    return Requirement(text.replace(DEVICES, ",".join(f"device-{arch}" for arch in archs)))


def _shared_family(archs: Iterable[ArchInfo]) -> str | None:
    families = {arch.tarball for arch in archs}
    return families.pop() if len(families) == 1 else None


@cache
def _exact_version(text: str) -> str | None:
    clauses = for_archs(text, ["any"]).specifier
    return next((c.version for c in clauses if c.operator == "==" and "*" not in c.version), None)


@cache
def _name(text: str) -> str:
    return canonicalize_name(for_archs(text, ["any"]).name)
