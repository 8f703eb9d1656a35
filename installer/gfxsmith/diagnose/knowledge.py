"""What a diagnosis asks of the catalog and of the table of system packages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class SystemFile:
    """The prerequisite that has a file. `packages` names it for each package manager."""

    name: str
    summary: str
    packages: str


@dataclass(frozen=True, slots=True)
class Knowledge:
    """Lookups, which read their tables only if a log gives them reason to.

    `component_of` takes a package or a module. `switches_of` gives the variables that turn on a
    component's backend, and `cuda_advice` what takes the place of a package for CUDA. `torch_archs`
    and `companion_range` take a version of torch, and are empty if it is not known.
    """

    component_of: Callable[[str], str | None]
    switches_of: Callable[[str], Mapping[str, str]]
    cuda_advice: Callable[[str], str]
    system_file: Callable[[str], SystemFile | None]
    torch_archs: Callable[[str], Sequence[str]]
    companion_range: Callable[[str, str], str]
