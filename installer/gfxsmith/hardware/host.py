"""The results of detection: a machine's GPUs, its driver and its kernel."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum

from gfxsmith.hardware.arch import ArchInfo, Default, GpuArch, Known, arch_of_version

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
ROCR_MASK, HIP_MASK = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
HIP_MASKS = (HIP_MASK, "CUDA_VISIBLE_DEVICES")
MASKS = (ROCR_MASK, *HIP_MASKS)


def overridden_arch(variables: Mapping[str, str]) -> str | None:
    """Return the arch that HSA_OVERRIDE_GFX_VERSION selects in these variables, if any."""
    numbers = re.fullmatch(r"(\d\d?)\.(\d)\.(\d\d?)", variables.get(OVERRIDE, ""))
    return arch_of_version(*map(int, numbers.groups())) if numbers else None


@dataclass(frozen=True, slots=True)
class Gpu:
    """One AMD GPU, die or partition.

    `arch` is the true arch, and `runs_as` the one that the runtime presents under an override.
    `hip_index` is the device number that a HIP program sees under the user's masks; a GPU that is
    hidden, or known only from the PCI bus, has none.
    `reported` holds the numbers of the driver's topology node, such as `wave_front_size`.
    """

    arch: str
    name: str
    integrated: bool
    visible: bool
    runs_as: str
    hip_index: int | None = None
    reported: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Detection:
    """The GPUs, the archs to build for, and the reason in one sentence.

    `masked` says that the user has set a device mask, which gfxsmith then leaves alone.
    """

    gpus: tuple[Gpu, ...]
    build_for: tuple[str, ...]
    arch: GpuArch
    why: str
    warnings: tuple[str, ...] = ()
    masked: bool = False

    @property
    def is_a_guess(self) -> bool:
        return isinstance(self.arch, Default)

    @property
    def in_use(self) -> list[Gpu]:
        """The visible GPUs, except an integrated one that a card's override also affects."""
        visible = [gpu for gpu in self.gpus if gpu.visible]
        cards = {gpu.runs_as for gpu in visible if not gpu.integrated}
        return [
            gpu for gpu in visible if not (gpu.integrated and gpu.runs_as in cards - {gpu.arch})
        ]

    def under(self, variables: Mapping[str, str]) -> "Detection":
        """Apply the override in an environment's variables, if any, to the archs to build for."""
        override = overridden_arch(variables)
        if not override or self.build_for == (override,):
            return self
        gpus = tuple(
            replace(gpu, runs_as=override) if gpu.runs_as in self.build_for else gpu
            for gpu in self.gpus
        )
        own = ", ".join(arch for arch in self.build_for if arch != override)
        why = f"this environment's {OVERRIDE} overrides {own} to {override}"
        return replace(self, gpus=gpus, build_for=(override,), arch=Known(override), why=why)


@dataclass(frozen=True, slots=True)
class Driver:
    """A machine's amdgpu driver, kernel and firmware.

    `version` is that of AMD's DKMS module, or the release that a user stated. The amdgpu that comes
    with a kernel has none. `firmware` has the versions of each GPU's blocks, such as mes.
    """

    version: str | None = None
    kernel: str | None = None
    loaded: bool = False
    firmware: tuple[Mapping[str, int], ...] = ()

    def __str__(self) -> str:
        module = f"amdgpu {self.version}" if self.version else "the kernel's amdgpu" * self.loaded
        return " on ".join(filter(None, (module, self.kernel and f"Linux {self.kernel}")))


class DriverFit(StrEnum):
    """How serious a driver mismatch is. `UNKNOWN` is what AMD's documents do not cover."""

    UNSUPPORTED = "unsupported"
    DOUBTFUL = "doubtful"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class DriverMismatch:
    """One reason why a driver may not run a ROCm release, and its fix."""

    fit: DriverFit
    why: str
    fix: str = ""


@dataclass(frozen=True, slots=True)
class Found:
    """One GPU, before masks and overrides are applied.

    `reachable` is false if its render node is missing, so the runtime ignores it. `node` is the
    runtime's number for it, CPUs included. `shown_as` is the arch that a tool printed for it under
    an override.
    """

    arch: str
    name: str
    uuid: str | None = None
    node: int | None = None
    reachable: bool = True
    shown_as: str | None = None
    reported: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Survey:
    """The GPUs in the runtime's order. `why_none` explains an empty list.

    `runnable` is false where the driver does not offer these GPUs, so HIP has no numbers for them.
    """

    source: str
    gpus: tuple[Found, ...] = ()
    warnings: tuple[str, ...] = ()
    why_none: str = ""
    runnable: bool = True


def uuid_of(unique_id: int) -> str | None:
    """Format the driver's unique id as a UUID. The driver gives 0 for a GPU that has none."""
    return f"GPU-{unique_id:016x}" if unique_id else None


def compare_with_device(info: ArchInfo, gpu: Gpu) -> list[str]:
    """List each number that the driver reports for `gpu` and that contradicts the table.

    Pass the row of the GPU's true arch. What either side leaves unsaid is not compared.
    """
    expected = {
        "wave_front_size": info.wave_sizes[0] if info.wave_sizes else None,
        "lds_size_in_kb": info.lds_kib,
    }
    return [
        f"the driver reports {key} {gpu.reported[key]}, but the table has {value} for {info.name}"
        for key, value in expected.items()
        if value and gpu.reported.get(key) and gpu.reported[key] != value
    ]
