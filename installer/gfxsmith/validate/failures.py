"""What can stop work on a GPU: whether each is a failure, how it reads, and its fix."""

import os
import signal
from enum import Enum
from pathlib import Path

from gfxsmith.environment.report import Status
from gfxsmith.hardware.host import Gpu
from gfxsmith.validate.subject import Outcome

DEV = Path("/dev")


class GpuFailure(Enum):
    """Why work on a GPU stopped. A GPU that is not available skips a check; a faulty one fails."""

    CRASH = (
        Status.FAILED,
        "the process crashed",
        "look for amdgpu faults in `dmesg`, and unset HSA_OVERRIDE_GFX_VERSION if it is set",
    )
    HANG = (
        Status.FAILED,
        "the GPU did not answer",
        "look for a ring timeout or a GPU reset in `dmesg`, end other jobs on the GPU, "
        "and reboot if it stays stuck",
    )
    NO_CODE = (
        Status.FAILED,
        "the runtime found no code for this GPU",
        "run `gfxsmith doctor`, or install again with the --arch that `rocminfo` shows and a ROCm "
        "release that supports it",
    )
    BAD_LIBRARY = (
        Status.FAILED,
        "the HIP library does not load",
        "run `gfxsmith doctor`, or install what it lacks and keep other ROCm releases off "
        "LD_LIBRARY_PATH",
    )
    ERROR = (Status.FAILED, "HIP gave an error", "run again with AMD_LOG_LEVEL=3, and see `dmesg`")
    NO_COMPILER = (
        Status.FAILED,
        "Triton cannot compile its launcher",
        "install a C compiler and Python's headers (gcc, and python3-dev or python3-devel)",
    )
    UNSEEN = (
        Status.FAILED,
        "it does not see this GPU, so programs would fall back to the CPU",
        "run `gfxsmith doctor`, or keep other ROCm releases off LD_LIBRARY_PATH and set only one "
        "device mask",
    )
    FORBIDDEN = (
        Status.SKIPPED,
        "no permission to use the GPU",
        "run `sudo usermod -a -G render,video $USER` and log in again; give a container those "
        "groups with --group-add",
    )
    NO_DEVICE = (
        Status.SKIPPED,
        "the runtime sees no such device",
        "run `gfxsmith doctor`, or check that the amdgpu driver is loaded and start a container "
        "with `--device /dev/kfd --device /dev/dri`",
    )
    OUT_OF_MEMORY = (
        Status.SKIPPED,
        "the GPU is out of memory",
        "end other programs that use it, and run `gfxsmith verify`",
    )
    NO_LIBRARY = (
        Status.SKIPPED,
        "there is no HIP library (libamdhip64.so) to launch the kernel with",
        "run `gfxsmith install rocm`",
    )

    SIMULATOR = (
        Status.SKIPPED,
        "AMD's simulator is preloaded, and answered in place of the GPU",
        "take it out of LD_PRELOAD",
    )

    def __init__(self, status: Status, summary: str, fix: str) -> None:
        self.status, self.summary, self.fix = status, summary, fix

    def outcome(self, evidence: str = "") -> Outcome:
        seen = f" ({evidence})" if evidence else ""
        return Outcome(self.status, f"{self.summary}{seen}. To fix it, {self.fix}")


BY_HIP_ERROR = {
    "hipErrorNoDevice": GpuFailure.NO_DEVICE,
    "hipErrorInvalidDevice": GpuFailure.NO_DEVICE,
    "hipErrorInsufficientDriver": GpuFailure.NO_DEVICE,
    "hipErrorOutOfMemory": GpuFailure.OUT_OF_MEMORY,
    "hipErrorNoBinaryForGpu": GpuFailure.NO_CODE,
    "hipErrorInvalidImage": GpuFailure.NO_CODE,
    "hipErrorInvalidKernelFile": GpuFailure.NO_CODE,
    "hipErrorInvalidDeviceFunction": GpuFailure.NO_CODE,
    "hipErrorSharedObjectInitFailed": GpuFailure.NO_CODE,
    "hipErrorIllegalAddress": GpuFailure.CRASH,
    "hipErrorLaunchFailure": GpuFailure.CRASH,
    "hipErrorLaunchTimeOut": GpuFailure.HANG,
}


def forbidden_node(gpu: Gpu) -> Path | None:
    """Find a device file that this user may not open. HIP reports that as a missing GPU."""
    nodes = [DEV / "kfd"]
    if minor := gpu.reported.get("drm_render_minor"):
        nodes.append(DEV / "dri" / f"renderD{minor}")
    for node in nodes:
        if os.access(node, os.F_OK) and not os.access(node, os.R_OK | os.W_OK):
            return node
    return None


def describe_exit(status: int) -> str:
    """Say how a child ended, from its status."""
    if -status in list(signal.Signals):
        return f"killed by {signal.Signals(-status).name}"
    return f"exit status {status}"
