"""gfx architectures."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Known:
    """An arch that was detected, or named by the user."""

    name: str

    def as_str(self) -> str:
        return self.name


@dataclass(frozen=True, slots=True)
class Default:
    """The guess when no arch is known. It builds what gfx1100 builds, yet is not equal to it."""

    def as_str(self) -> str:
        return "gfx1100"


GpuArch = Known | Default
