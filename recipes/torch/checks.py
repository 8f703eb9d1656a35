"""torch's own ops, as the functions that validation calls. See docs/checks.md."""

import json
import subprocess
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode

BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cudnn": SDPBackend.CUDNN_ATTENTION,
    "math": SDPBackend.MATH,
}
EXIT_S = 60
# Until the GPU is started torch counts through amdsmi, and believes it if that sees none.
PROGRAM = """
import json, sys, torch
counted = torch.cuda.device_count() > 0
x = torch.tensor(3.0, device=sys.argv[1], requires_grad=True)
(x * x).backward()
hip = {line.split()[4] for line in open("/proc/self/maps") if "/libamdhip64.so" in line}
print("=", json.dumps({"counted": counted, "gradient": x.grad.item(), "hip_copies": len(hip)}))
"""


class Recorder(TorchDispatchMode):  # type: ignore[misc]
    """Notes each attention kernel that is dispatched. The math one shows as its softmax."""

    def __init__(self) -> None:
        super().__init__()
        self.ran: set[str] = set()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first op would spend seconds importing torch's compiler

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.ran.update(name for name in BACKENDS if f"dot_product_{name}" in str(op))
        if "softmax" in str(op):
            self.ran.add("math")
        return op(*args, **(kwargs or {}))


def observe(call: Callable[[], Any], backend: str | None) -> tuple[Any, str | None]:
    """Allow only `backend`, if one is named, and see which SDPA kernel the dispatcher calls."""
    only = sdpa_kernel(BACKENDS[backend]) if backend else nullcontext()
    try:
        with only, Recorder() as recorder:
            outputs = call()
    except RuntimeError as error:
        if not any(words in str(error) for words in ("No available kernel", "No viable backend")):
            raise
        raise NotImplementedError(
            f"torch has no {backend} attention kernel for this GPU. With no fused kernel it falls "
            "to the math one in silence, whose memory grows with the square of the context; on "
            "some Radeons TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL=1 turns the fused ones on"
        ) from error
    return outputs, "+".join(sorted(recorder.ran)) or None


def torch_program(gpu: int | None) -> tuple[object, bool]:
    """A whole program: it counts the GPUs first, trains a step, and ends in the ordinary way."""
    argv = [sys.executable, "-Bu", "-c", PROGRAM, "cpu" if gpu is None else f"cuda:{gpu}"]
    with (log := Path("program.log")).open("wb") as errors:
        program = subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=errors, text=True)
    said = next((line[1:] for line in program.stdout or () if line.startswith("= ")), "")
    try:
        status = program.wait(EXIT_S)
    except subprocess.TimeoutExpired:
        program.kill()
        raise RuntimeError(
            "a program that has used the GPU hangs at exit; try ROCPROFILER_QUEUE_INTERPOSITION=0"
        ) from None
    if status:
        last = " ".join(log.read_text(errors="replace").strip().splitlines()[-3:])
        raise ChildProcessError(f"a program ended with status {status}: {last}")
    return json.loads(said), gpu is not None and bool(torch.version.hip)


def conv2d(x: Tensor, weight: Tensor) -> Tensor:
    """MIOpen compiles its kernel, and writes to its databases."""
    return F.conv2d(x, weight, padding=1)


conv2d_reference = conv2d


def copy(x: Tensor) -> Tensor:
    return x.clone()


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    if not hasattr(F, "rms_norm"):  # before torch 2.4, models spelt it out
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)).to(x.dtype) * weight
    return F.rms_norm(x, weight.shape, weight, eps)


def silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


@cache
def _one(device: torch.device) -> Tensor:
    return torch.ones((), device=device)


def gemm(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype == torch.int8:
        return torch._int_mm(a, b.T)
    if a.element_size() == 1:
        one = _one(a.device)
        return torch._scaled_mm(a, b.T, scale_a=one, scale_b=one, out_dtype=torch.bfloat16)
    return F.linear(a, b)


def attention(
    q: Tensor, k: Tensor, v: Tensor, causal: bool, scale: float, window: int | None, softcap: float
) -> Tensor:
    if window is not None or softcap:
        raise NotImplementedError("SDPA has no argument for a window or a soft cap")
    group = q.shape[2] // k.shape[2]
    if group > 1:  # not every backend takes enable_gqa
        k, v = k.repeat_interleave(group, dim=2), v.repeat_interleave(group, dim=2)
    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, scale=scale).transpose(1, 2)
