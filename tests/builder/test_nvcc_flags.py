import shlex

import pytest

from gfxsmith.builder.cuda_source import knowledge
from gfxsmith.scripts.compiler import flags


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("-O3 -gencode arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90", "-O3"),
        ("'-gencode arch=compute_80,code=sm_80' -arch sm_70 -arch=native -DX", "-DX"),
        ("--expt-relaxed-constexpr -expt-extended-lambda --extended-lambda", ""),
        ("-ccbin /usr/bin/gcc -ccbin=cc --compiler-bindir cc a.cu", "a.cu"),
        ("-Xptxas -v -Xptxas=-O3 --ptxas-options=-v -Xfatbin -compress-all -g", "-g"),
        ("--use_fast_math -use_fast_math -maxrregcount 64 --maxrregcount=32 -lineinfo", ""),
        ("--threads 4 -t4 -t 0 '--threads 8' -diag-suppress 20012,186 -w", "-w"),
        ("-Werror all-warnings -Werror -Werror=vla", "-Werror -Werror=vla"),
        ("--fmad=false -fmad true", "-ffp-contract=off"),
        ("-U__CUDA_NO_HALF_OPERATORS__", "-U__HIP_NO_HALF_OPERATORS__"),
        ("-Xcompiler -fPIC,-mavx2 -Xcompiler=-fno-gnu-unique", "-fPIC -Xarch_host -mavx2"),
        ("--compiler-options \"'-fPIC -Wall'\" -Xcompiler -rdynamic", "-fPIC -Wall"),
        ("-rdc=true -fno-gpu-rdc", "-fgpu-rdc"),
        ("-rdc false -fno-gpu-rdc", "-fno-gpu-rdc"),
        ("--std c++17 -x cu --include-path a --offload-arch=gfx906", "-std=c++17 -x hip -Ia"),
        ("'-DNAME=\"a b\"' -mllvm -amdgpu-early-inline-all=true", None),
    ],
)
def test_nvccs_flags_are_translated(given, expected):
    words = shlex.split(given)
    translated = flags.for_hipcc(words, knowledge()["nvcc"])
    assert translated == (words if expected is None else expected.split())


def test_only_an_older_standard_is_raised():
    given = ["-std=c++14", "-std=gnu++11", "-std=c++1z", "-std=c++20", "-std=c11", "-std=c++98"]
    raised = ["-std=c++17", "-std=gnu++17", "-std=c++1z", "-std=c++20", "-std=c11", "-std=c++17"]
    assert flags.with_standard(given, 17) == raised


def test_cudas_libraries_become_rocms():
    given = ["a.o", "-lcudart", "-l", "cusparse", "-lcudadevrt", "-lm"]
    linked = flags.with_rocm_libraries(given, knowledge()["libraries"])
    assert [word for word in linked if word[:2] == "-l"] == ["-lamdhip64", "-lhipsparse", "-lm"]


@pytest.mark.parametrize(
    "words",
    ["a.o -o a.so", "-c a.cpp b.cpp", "-c a.cpp", "-E -c a.cpp -o a", "-c a.cpp -o a.o @more"],
)
def test_other_commands_than_one_compile_are_not_cached(words):
    assert flags.compile_command(["c++"], words.split(), is_hip=False) is None
