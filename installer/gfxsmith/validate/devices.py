"""How a child process reaches one GPU."""

from collections.abc import Mapping

from gfxsmith.model.host import Detection, Gpu

GPUS_AT_ONCE = 8


def reach(gpu: Gpu, detection: Detection) -> tuple[int, Mapping[str, str]]:
    """The GPU's device number in a child, and the variables to start that child with.

    An integrated GPU with no code of its own can make HIP fail on the others too. The environment
    hides it unless the user has set a mask, so the checks do the same.
    """
    index = gpu.hip_index or 0
    others = (other for other in detection.gpus if other.visible and other.arch != gpu.arch)
    if detection.masked or not any(other.integrated for other in others):
        return index, {}
    return 0, {"HIP_VISIBLE_DEVICES": str(index)}
