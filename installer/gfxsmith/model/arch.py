"""gfx architectures, and their names."""

import re
from dataclasses import dataclass

_NAME = re.compile(r"(gfx[1-9][0-9]?[0-9][0-9a-f])(?::(?:sramecc|xnack)[+-]?)*")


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


def arch_name(text: str) -> str | None:
    """gfx90a for `GFX90A:xnack-`. None for gfx000, a generic target, or any other text."""
    match = _NAME.fullmatch(text.strip().lower())
    return match[1] if match else None


def arch_of_version(major: int, minor: int, stepping: int) -> str | None:
    """9.0.10 is gfx90a. None if the numbers spell no arch."""
    if not (0 < major < 100 and 0 <= minor < 10 and 0 <= stepping < 16):
        return None
    return f"gfx{major}{minor}{stepping:x}"


def arch_of_target_version(number: int) -> str | None:
    """The driver's `gfx_target_version`: 90010 is gfx90a, and a CPU has 0."""
    return arch_of_version(number // 10_000, number // 100 % 100, number % 100)


def version_of_arch(name: str) -> str:
    """The spelling that HSA_OVERRIDE_GFX_VERSION takes: gfx90a is 9.0.10."""
    return f"{name[3:-2]}.{name[-2]}.{int(name[-1], 16)}"
