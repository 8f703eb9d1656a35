"""The outcome of validation."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Self

SMOKE_CHECK = "split_qkv"


class Level(StrEnum):
    """What a check can claim. A lower level never stands in for a higher one."""

    RESOLVED = "resolved"
    COMPILED = "compiled"
    INTERPRETED = "interpreted"
    EMULATED = "emulated"
    SIMULATED = "simulated"
    GPU = "gpu"


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class Check:
    """One op on one arch at one level. `stored` marks a result kept from an earlier run.

    `waived` marks a skip with nothing to check, such as a pass that was left out of the build.
    """

    name: str
    arch: str
    level: Level
    status: Status
    detail: str
    stored: bool = False
    waived: bool = False


_FLAG_OF_CHECK = {
    SMOKE_CHECK: "rocm_split_qkv",
    "rms_norm": "rocm_rms_norm",
    "silu_mul": "rocm_swiglu",
    "gemm": "rocm_gemm",
    "flash_attention": "rocm_flash_attn",
    "flash_attention_gqa": "rocm_gqa",
}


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

    @classmethod
    def shown_by(cls, checks: Iterable[Check]) -> Self:
        """Set the flag of each op that passed on a GPU, and failed on none."""
        seen = {(check.name, check.status) for check in checks if check.level is Level.GPU}
        flags = {
            flag: (name, Status.PASSED) in seen and (name, Status.FAILED) not in seen
            for name, flag in _FLAG_OF_CHECK.items()
        }
        return cls(**flags)


@dataclass(frozen=True, slots=True)
class Report:
    """The results of a validation. `gpu_archs` are the archs that the visible GPUs run as."""

    checks: tuple[Check, ...] = ()
    caps: FusedOpCaps = FusedOpCaps()
    gpu_archs: tuple[str, ...] = ()

    @property
    def failures(self) -> tuple[Check, ...]:
        return tuple(check for check in self.checks if check.status is Status.FAILED)
