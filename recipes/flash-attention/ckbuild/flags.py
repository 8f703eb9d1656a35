"""Compiler flags: upstream's own, and the few ways in which ours differ."""

from collections.abc import Sequence

# What torch's BuildExtension adds for hipcc. A copy, so that kernels outlive a torch upgrade.
TORCH_HIP_FLAGS = (
    "-D__HIP_PLATFORM_AMD__=1",
    "-DUSE_ROCM=1",
    "-DHIPBLAS_V2",
    "-fPIC",
    "-DCUDA_HAS_FP16=1",
    "-D__HIP_NO_HALF_OPERATORS__=1",
    "-D__HIP_NO_HALF_CONVERSIONS__=1",
    "-DHIP_ENABLE_WARP_SYNC_BUILTINS=1",
    "-fno-gpu-rdc",
)
# setup.py sets these from the version of torch, and only the glue reads them.
GLUE_ONLY = ("-DOLD_GENERATOR_PATH", "-DHIPIFY_V2")
# With these, LLVM that is not AMD's does not finish one kernel in nine minutes.
AMD_ONLY = ("-amdgpu-early-inline-all=true", "-amdgpu-function-calls=false")
# Neither changes device code. The host only fills in arguments and launches.
CHEAPER = ("-w", "-Xarch_host", "-O1")
# The optimizer spends over five minutes on the backward dispatcher, to speed up some comparisons.
FOR_DISPATCH = ("-Xarch_host", "-O0")
HOST_ONLY = ("--cuda-host-only", "-DCK_TILE_NO_KERNELS")  # see ck-host-only.patch


def for_compiler(upstream: Sequence[str], *, from_amd: bool) -> list[str]:
    flags = list(upstream)
    for option in () if from_amd else AMD_ONLY:
        if option in flags:
            position = flags.index(option)
            del flags[position - 1 : position + 1]  # and its -mllvm
    return flags


def for_torch(upstream: Sequence[str], torch_version: str) -> list[str]:
    """From 2.14, torch's headers need C++20. The release's setup.py asks for C++17."""
    needs_20 = tuple(map(int, torch_version.split(".")[:2])) >= (2, 14)
    return ["-std=c++20" if needs_20 and flag == "-std=c++17" else flag for flag in upstream]


def for_kernels(upstream: Sequence[str], *, cxx11_abi: bool = True) -> list[str]:
    """`cxx11_abi` is torch's: a std::string goes from the glue to the dispatchers."""
    own = [flag for flag in upstream if flag not in GLUE_ONLY]
    abi = [] if cxx11_abi else ["-D_GLIBCXX_USE_CXX11_ABI=0"]
    return ["-x", "hip", *TORCH_HIP_FLAGS, *own, *abi, *CHEAPER]
