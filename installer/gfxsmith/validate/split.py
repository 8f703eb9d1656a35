"""The smoke kernel as a function, for checks that feed on its Q, K and V."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gfxsmith.errors import ValidationError
from gfxsmith.model.host import Gpu
from gfxsmith.model.split_qkv import SplitQkvOp
from gfxsmith.model.subject import Subject
from gfxsmith.validate.emulated import run_emulated
from gfxsmith.validate.emulator.stops import Fault, Unsupported
from gfxsmith.validate.kernel import Kernel, load_kernel
from gfxsmith.validate.launch import Launch
from gfxsmith.validate.launcher import GpuRun, Stopped
from gfxsmith.validate.trials import Trial

Splitter = Callable[[NDArray[Any], int, int, Gpu | None, str], tuple[NDArray[Any], ...]]


def split_qkv(
    subject: Subject, qkv: NDArray[Any], q_dim: int, kv_dim: int, gpu: Gpu | None, arch: str
) -> tuple[NDArray[Any], ...]:
    """What the kernel for `arch` makes of `qkv`, whose elements have 2 or 4 bytes.

    It runs on `gpu`, or with None in the emulator. The result is not compared with anything.
    Bound to a subject, this is a `Splitter`.
    """
    kernel = load_kernel(subject.kernel, arch)
    trial = Trial(SplitQkvOp(len(qkv), q_dim, kv_dim), np.ascontiguousarray(qkv))
    launch = trial.launch()
    return trial.outputs(_on(gpu, subject, kernel, launch) if gpu else _emulated(kernel, launch))


def _on(gpu: Gpu, subject: Subject, kernel: Kernel, launch: Launch) -> Mapping[str, bytes]:
    with GpuRun(subject, gpu, kernel.code, [launch]) as run:
        result = run.result()
    if isinstance(result, Stopped):
        raise ValidationError(result.trouble.outcome(result.evidence).detail)
    return result.buffers[0]


def _emulated(kernel: Kernel, launch: Launch) -> Mapping[str, bytes]:
    try:
        return run_emulated(kernel, launch)
    except (Fault, Unsupported) as stop:
        raise ValidationError(f"the smoke kernel stopped in the emulator: {stop}") from stop
