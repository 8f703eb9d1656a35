"""The outcome of validation."""

from dataclasses import dataclass
from enum import StrEnum


class Level(StrEnum):
    """What a check can claim. A lower level never stands in for a higher one."""

    RESOLVED = "resolved"
    COMPILED = "compiled"
    INTERPRETED = "interpreted"
    EMULATED = "emulated"
    GPU = "gpu"


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class Check:
    """One op on one arch at one level. `stored` marks a result kept from an earlier run."""

    name: str
    arch: str
    level: Level
    status: Status
    detail: str
    stored: bool = False


@dataclass(frozen=True, slots=True)
class FusedOpCaps:
    """The fused ops that were seen to work on an AMD GPU. False means "not shown".

    The first four keep the record compatible with ferrox-models, and are never true here.
    """

    metal_flash_attn: bool = False
    metal_swiglu: bool = False
    metal_matvec: bool = False
    cuda_gqa: bool = False
    rocm_split_qkv: bool = False
    rocm_rms_norm: bool = False
    rocm_swiglu: bool = False
    rocm_gemm: bool = False
    rocm_flash_attn: bool = False
    rocm_gqa: bool = False


@dataclass(frozen=True, slots=True)
class Report:
    checks: tuple[Check, ...] = ()
    caps: FusedOpCaps = FusedOpCaps()

    @property
    def failures(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.status is Status.FAILED)
