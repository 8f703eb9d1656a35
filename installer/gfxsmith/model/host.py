"""What detection found on a machine."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gfxsmith.model.arch import GpuArch, Known, arch_of_version

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
ROCR_MASK, HIP_MASK = "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
HIP_MASKS = (HIP_MASK, "CUDA_VISIBLE_DEVICES")
MASKS = (ROCR_MASK, *HIP_MASKS)


def posed_arch(variables: Mapping[str, str]) -> str | None:
    """The arch that an environment's variables make every GPU pose as."""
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
    def in_use(self) -> list[Gpu]:
        """The visible GPUs, less an integrated one that a card's override renames too."""
        visible = [gpu for gpu in self.gpus if gpu.visible]
        cards = {gpu.runs_as for gpu in visible if not gpu.integrated}
        return [
            gpu for gpu in visible if not (gpu.integrated and gpu.runs_as in cards - {gpu.arch})
        ]

    def under(self, variables: Mapping[str, str]) -> "Detection":
        """With the archs to build for posing as an environment's variables say, if they do."""
        posed = posed_arch(variables)
        if not posed or self.build_for == (posed,):
            return self
        gpus = tuple(
            replace(gpu, runs_as=posed) if gpu.runs_as in self.build_for else gpu
            for gpu in self.gpus
        )
        own = ", ".join(arch for arch in self.build_for if arch != posed)
        why = f"{own} poses as it, by this environment's {OVERRIDE}"
        return replace(self, gpus=gpus, build_for=(posed,), arch=Known(posed), why=why)
