"""Compiles the kernels of each case for AMD archs, and launches nothing."""

import re
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from benchmarks.triton_attention import cases
from benchmarks.triton_attention.cases import CASES

SHARED_BYTES = 65536  # Triton compiles a kernel that needs more, and refuses to launch it


def compile_case(name: str, arch: str, upstream: bool) -> tuple[bool, str]:
    target = GPUTarget("hip", arch, 64 if arch.startswith("gfx9") else 32)
    driver = SimpleNamespace(
        get_current_target=lambda: target,
        get_current_device=lambda: arch,  # Triton keeps compiled kernels by device
        get_current_stream=lambda device: 0,
        get_benchmarker=lambda: None,
    )
    triton.runtime.driver.set_active(driver)
    from flash_attn import flash_attn_interface
    from flash_attn.triton_backend import launch

    launch.tiles_of.cache_clear()
    cases.call_ops_directly()
    if upstream:
        from flash_attn.flash_attn_triton_amd import interface_fa

        flash_attn_interface.flash_attn_gpu = interface_fa
    kernels, run = [], triton.JITFunction.run

    def compile_only(kernel: triton.JITFunction, *args: object, **kwargs: object) -> None:
        kernels.append(run(kernel, *args, **kwargs | {"warmup": True}))

    with patch.object(triton.JITFunction, "run", compile_only):
        cases.run(CASES[name], cases.draw(CASES[name], torch.bfloat16, "cpu"))
    fits = bool(kernels) and all(each.metadata.shared <= SHARED_BYTES for each in kernels)
    sizes = "; ".join(
        f"{each.name} {each.metadata.shared // 1024} KiB, {_spills(each)} spills"
        for each in kernels
    )
    return fits, f"{'fits' if fits else 'TOO LARGE'} {name} {arch}: {sizes}"


def _spills(kernel: triton.compiler.CompiledKernel) -> int:
    return int(re.findall(r"\.vgpr_spill_count:\s*(\d+)", kernel.asm["amdgcn"])[0])


def main(names: list[str], archs: list[str], upstream: bool, jobs: int) -> int:
    names = names or [name for name, case in CASES.items() if not case.rotary]
    tasks = [(name, arch, upstream) for name in names for arch in archs]
    failures = 0
    for fits, line in cases.in_parallel(compile_case, tasks, jobs):
        print(line, flush=True)
        failures += not fits
    print(f"{len(tasks) - failures} of {len(tasks)} compile and fit, with {triton.__version__}")
    return int(failures > 0)
