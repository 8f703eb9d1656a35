"""Our compiler flags against those of upstream's setup.py."""

import pytest
from ckbuild import flags

from gfxsmith.base.events import discard
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import describe
from tests.support import ck

INLINING = ["-mllvm", "-amdgpu-early-inline-all=true", "-mllvm", "-amdgpu-function-calls=false"]


def test_only_amds_compiler_gets_the_inlining_options():
    upstream = ["-O3", "-mllvm", "-enable-post-misched=0", *INLINING, "-DX"]
    assert flags.for_compiler(upstream, from_amd=True) == upstream
    assert flags.for_compiler(upstream, from_amd=False) == [*upstream[:3], "-DX"]


@pytest.mark.parametrize(
    ("torch", "standard"), [("2.8.0+rocm6.4", 17), ("2.13.1", 17), ("2.14.0a0+git1", 20)]
)
def test_newer_torch_gets_cxx20(torch, standard):
    assert flags.for_torch(["-O3", "-std=c++17"], torch) == ["-O3", f"-std=c++{standard}"]


def test_what_setup_py_adds_for_a_version_of_torch_does_not_reach_the_kernels():
    assert flags.for_kernels(["-O3", "-DHIPIFY_V2"]) == flags.for_kernels(["-O3"])


def options(argv):
    """The flags without paths, each with the value that follows it."""
    words = iter(argv)
    joined = (f"{w} {next(words)}" if w in ("-mllvm", "-Xarch_host", "-x") else w for w in words)
    return {w for w in joined if w.startswith("-") and not w.startswith(("-I", "-c", "-o"))}


@pytest.mark.rig
def test_our_flags_are_upstreams(rocm_torch_python, tmp_path):
    archs = ("gfx90a", "gfx942")
    job = ck.recipe_job(tmp_path, rocm_torch_python, archs=archs)
    groups = describe(job, limits=Limits(), emit=discard).groups
    commands = ck.upstream_commands(job.source, rocm_torch_python, archs, tiles="1")
    (upstream,) = {frozenset(options(argv)) for argv in commands.values()}
    assert {"-O3", "--offload-arch=gfx90a", "-mllvm -enable-post-misched=0"} < upstream

    host_side = {"-x hip", "-w", "-Xarch_host -O1"}
    for_torch = {"-DTORCH_API_INCLUDE_EXTENSION_H", "-DTORCH_EXTENSION_NAME=flash_attn_2_cuda"}
    assert options(groups["fwd-d128-bf16"].flags) == upstream - for_torch | host_side
    assert options(groups["dispatch"].flags) ^ upstream == {
        *for_torch,
        *host_side,
        "-Xarch_host -O0",
        *flags.HOST_ONLY,
    }
    assert options(groups["glue"].flags) ^ upstream == {
        *host_side,
        *flags.HOST_ONLY,
        "-D_GLIBCXX_USE_CXX11_ABI=1",
    }
    ours = [f"-I{job.source / f[2:]}" for f in groups["fwd-d128-bf16"].flags if f[:2] == "-I"]
    theirs = [flag for flag in commands["mha_fwd"] if flag.startswith(f"-I{job.source}")]
    assert ours == [flag for flag in theirs if not flag.endswith("/library/include")]
