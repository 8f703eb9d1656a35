"""A Python, and what is installed for it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name


@dataclass(frozen=True, slots=True)
class Torch:
    """From torch/version.py. `hip` is None in a CPU or CUDA build."""

    version: str
    hip: str | None
    rocm: str | None
    git_version: str | None
    cxx11_abi: bool


@dataclass(frozen=True, slots=True)
class Distribution:
    """`own` is false for one that is seen from another environment, as a container's torch is."""

    name: str
    version: str
    metadata: Path
    own: bool


@dataclass(frozen=True, slots=True)
class Interpreter:
    """`site` lists the folders that packages are found in, nearest first."""

    executable: Path
    base_executable: Path
    prefix: Path
    full_version: str
    abi: str
    purelib: Path
    scripts: Path
    include: Path
    site: tuple[Path, ...]
    distributions: Mapping[str, Distribution]
    torch: Torch | None

    @property
    def version(self) -> str:
        return ".".join(self.full_version.split(".")[:2])

    def find(self, names: Iterable[str | None]) -> Distribution | None:
        """The first of these distributions that is installed."""
        found = (self.distributions.get(canonicalize_name(name)) for name in names if name)
        return next(filter(None, found), None)
