"""Sources that were written for NVIDIA, built with the real hipcc."""

import json
import shutil

import pytest

from gfxsmith.base.errors import BuildError
from gfxsmith.builder.from_cuda import explained
from tests.support.building import real_user, venv_with
from tests.support.code_objects import code_objects, kernel_names

pytestmark = pytest.mark.rig
SETUP = """
import os, subprocess, torch
from setuptools import setup
from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CUDAExtension

modules = []
if torch.cuda.is_available() and CUDA_HOME and os.getenv("TINY_OPS", "1") == "1":
    version = subprocess.check_output([CUDA_HOME + "/bin/nvcc", "-V"], text=True)
    assert "release " + torch.version.cuda in version
    arch = "%d%d" % torch.cuda.get_device_capability()
    flags = ["-gencode", f"arch=compute_{arch},code=sm_{arch}", "--use_fast_math", "-std=c++14"]
    flags += ["-Xcompiler", "-fno-gnu-unique,-O2", "-DWITH_CUDA", "-rdc=true"]
    modules.append(CUDAExtension(
        "tiny_ops", ["cuda/sum.cu", "cuda/twice.cu"], libraries=["cudart"], dlink=NINJA,
        extra_compile_args={"nvcc": flags},
    ))
command = BuildExtension.with_options(use_ninja=NINJA)
setup(name="tiny", version="1", ext_modules=modules, cmdclass={"build_ext": command})
"""
SUM = """#include "device_launch_parameters.h"
#include <cuda_runtime.h>
#include <c10/util/Half.h>
__device__ float twice(float);
#ifdef WITH_CUDA
__global__ void sum_kernel(float* x) {
  if (!__any_sync(0xffffffff, *x > 0)) __trap();
  x[threadIdx.x] = __shfl_up(c10::Half(*x), 1);
  x[threadIdx.x] += twice(__shfl_down_sync(0xffffffff, x[threadIdx.x], 16));
}
void sum(float* x) { sum_kernel << <1, 32 >> > (x); cudaDeviceSynchronize(); }
#endif
"""


@pytest.mark.extended
def test_a_source_for_nvidia_builds_or_says_why_not(tmp_path, rocm_torch_wheel):
    user, target = real_user(tmp_path), venv_with(tmp_path / "venv", rocm_torch_wheel)

    def install(factor, status=0, ninja=True, **env):
        files = {"setup.py": SETUP.replace("NINJA", str(ninja)), "cuda/sum.cu": SUM}
        files["cuda/twice.cu"] = f"__device__ float twice(float x) {{ return {factor} * x; }}\n"
        build = {"compiler": "hip", "from-cuda": True, "requires": ["setuptools"], "env": env}
        recipe = user.writes_recipe(
            "tiny",
            {f"source/{name}": text for name, text in files.items()},
            version="1",
            needs=["torch"],
            source={"path": "source"},
            build=build,
        )
        words = ["tiny", "--recipes", recipe.parent, "--arch", "gfx942", "--into", target]
        return user.types("install", *words, status=status).err

    install(2)
    (library,) = target.glob("lib/*/site-packages/tiny_ops*.so")
    assert "sum_kernel" in " ".join(kernel_names(library, "gfx942"))

    said = install('({ asm("ex2.approx.f32 %0, %0;" : "+f"(x)); x; })', status=5, ninja=False)
    assert "cuda/twice.cu:1 uses inline PTX" in said
    said = install(2, status=5, TINY_OPS="0")
    assert "without GPU code" in said
    assert "reads TINY_OPS" in said


def test_each_arch_gets_the_same_code_with_precompiled_headers(prepared):
    torch = """#pragma once
#ifdef __gfx942__
template <class T> __attribute__((device)) T step(T x) { return x + 942; }
#else
template <class T> __attribute__((device)) T step(T x) { return x * x; }
#endif
inline __attribute__((device)) int first() { return step(0); }
"""
    text = "#include <ATen/ATen.h>\n__attribute__((global)) void k(int* x) { *x = step(*x) + N; }\n"
    archs, found = ("gfx1100", "gfx942"), []
    for how, names in (("compiled with precompiled headers", "ab"), ("compiled", "c")):
        files = {f"{name}.cu": text for name in names}
        library = {"torch/include/ATen/ATen.h": torch}
        build = prepared(files, library, archs=archs, hipcc=shutil.which("hipcc"))
        assert build.compile(f"{names[0]}.cu", "-DN=3", "-includehip/hip_runtime.h") == how
        path = build.source / f"{names[0]}.cu.o"
        found.append([each.kernels() for arch in archs for each in code_objects(path, arch)])
    assert len(found[0]) == len(archs)
    assert found[0] == found[1]


def test_code_for_a_cuda_version_or_arch_keeps_its_meaning_on_64_lanes(prepared):
    bodies = {
        "old": "#if __CUDA_ARCH__ >= 600\n*x = __shfl_down(*x, 1) + __any(*x);\n#endif",
        "new": "*x = __shfl_down_sync(~0u, *x, 1) + __any_sync(~0u, *x);",
    }
    start = "#include <hip/hip_runtime.h>\n__global__ void k(int* x) {\nx += threadIdx.x;\n"
    files = {f"{name}.cu": f"{start}{body}\n}}\n" for name, body in bodies.items()}
    build, found = prepared(files, hipcc=shutil.which("hipcc")), []
    for name in files:
        build.compile(name, "-O2")
        found.append(
            [each.kernels() for each in code_objects(build.source / f"{name}.o", "gfx942")]
        )
    assert found[0] == found[1] != []


@pytest.mark.parametrize(
    ("code", "line", "cause"),
    [
        ('__device__ void f(int x) {\n asm volatile(\n"bar.sync 0;"); }', 3, "inline PTX"),
        ('__device__ void f() { asm volatile("v_nothing v0"); }', 1, None),
        ("#include <mma.h>", 1, "wmma"),
        ("\n#include <cutlass/cutlass.h>", 2, "CUTLASS"),
        ('\n\n#include "include/cute/tensor.hpp"', 3, "CUTLASS"),
        ("__device__ int f() {\n return __shfl_sync(~0u, 1, warpSize - 1); }", 2, "a mask of 32"),
        ('#if 0\nasm("mov.u32 %0, %laneid;");\n#endif\nint x = y;', 4, None),
    ],
)
def test_what_cannot_be_ported_is_named_at_its_original_line(prepared, code, line, cause):
    added = '// hipify was here\n#include "hip/hip_runtime.h"\n'
    files = {"cuda/k.cu": code, "hip/k.hip": added + code, "hip/include/cute/tensor.hpp": "bad;"}
    build = prepared(files, hipcc=shutil.which("hipcc"))
    renamed = {str(build.source / "hip/k.hip"): str(build.source / "cuda/k.cu")}
    (build.root / "work/hipified").write_text(json.dumps(renamed))
    build.compile("hip/k.hip", "-O0", "-DHIP_ENABLE_WARP_SYNC_BUILTINS", status=1)
    message = explained(build.job, BuildError(f"at hip/k.hip:{line + 2}:9: error")).message
    if cause:
        assert f"cuda/k.cu:{line} uses {cause}" in message
    else:
        assert message == f"at cuda/k.cu:{line}: error"
