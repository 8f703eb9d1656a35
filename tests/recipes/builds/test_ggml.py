"""ggml's users, compiled in the rig. Each whole build is then spoilt, and must fail."""

import subprocess

import pytest

from tests.recipes.builds.test_compiled import ARCH, built, versions_in
from tests.recipes.builds.test_sources import files_of, rewritten, variants
from tests.recipes.components.test_real_installs import failure, spoil
from tests.support.building import real_user, undefined_in
from tests.support.code_objects import kernel_names
from tests.support.toolchains import CLANGS, with_clang
from tests.support.world import venv


@pytest.fixture
def user(tmp_path):
    return real_user(tmp_path)


@pytest.fixture
def target(tmp_path):
    return venv(tmp_path / "venv")


@pytest.mark.long
@pytest.mark.parametrize("name", ["whisper-cpp", "stable-diffusion-cpp"])
def test_every_rewrite_finds_its_text(name, tmp_path):
    rewritten(name, tmp_path)
    (header,) = tmp_path.rglob("common.cuh")
    assert "__host__ __device__ int ggml_cuda_get_physical_warp_size" in header.read_text()


def compiled(name, file, major, archs, folder):
    """The object of one of ggml's files, with the recipe's rewrites."""
    in_ggml = files_of(variants(name)[-1], lambda path: "/ggml/" in path)
    rewritten(name, folder, *(path for path, _ in in_ggml))
    (header,) = folder.rglob("ggml-cuda/mma.cuh")
    ggml = header.parents[2]
    argv = [*with_clang(major).clang, "-x", "hip", "-c", header.parent / file, "-O3", "-DNDEBUG"]
    argv += ["-DGGML_USE_HIP", "-DGGML_HIP_NO_VMM", f"-I{ggml}/src", f"-I{ggml}/include"]
    argv += [f"--offload-arch={arch}" for arch in archs]
    subprocess.run([*argv, "-o", folder / "a.o"], check=True)
    return folder / "a.o"


@pytest.mark.slow
@pytest.mark.parametrize("major", [CLANGS[0], CLANGS[-1]])
@pytest.mark.parametrize("name", ["llama-cpp", "whisper-cpp", "stable-diffusion-cpp"])
def test_the_matrix_instructions_compile_for_each_generation(name, major, tmp_path):
    archs = ["gfx908", "gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1201"]
    made = compiled(name, "template-instances/mmf-instance-ncols_1.cu", major, archs, tmp_path)
    assert all("mul_mat_f" in " ".join(kernel_names(made, arch)) for arch in archs)


@pytest.mark.slow
@pytest.mark.parametrize("major", CLANGS)
def test_llama_cpps_delta_net_compiles_for_cdna(major, tmp_path):
    made = compiled("llama-cpp", "gated-delta-net-mma.cu", major, ["gfx90a", "gfx942"], tmp_path)
    assert "gdn_single" in " ".join(kernel_names(made, "gfx942"))


@pytest.mark.slow
def test_whisper_cpp_transcribes_a_tone_on_the_cpu(user, target):
    ran, library, kernels = built(user, "whisper-cpp", target, "_pywhispercpp*.so")
    assert ran.checks["whisper-cpp", ARCH, "compiled"] == "passed"
    assert ran.checks["whisper_cpp_transcript", ARCH, "resolved"] == "passed"
    assert all(kind in kernels for kind in ("im2col", "mul_mat_q", "flash_attn_ext"))
    assert versions_in(target)["pywhispercpp"] == f"1.5.1+rocm6.4.{ARCH}"
    assert not list(library.parent.glob("lib*.so*"))
    symbols = subprocess.run(["nm", "-D", library], capture_output=True, text=True, check=True)
    assert " ggml_" not in symbols.stdout  # or it could meet llama.cpp's

    spoil(target, "pywhispercpp/model.py", "audio, audio.size)", "audio / 8, audio.size)")
    assert "whisper_cpp_transcript on gfx1100 (resolved)" in failure(user, "--into", target)


@pytest.mark.slow
def test_stable_diffusion_cpp_makes_an_image_on_the_cpu(user, target):
    pattern = "stable_diffusion_cpp/lib/libstable-diffusion.so"
    ran, library, kernels = built(user, "stable-diffusion-cpp", target, pattern)
    assert ran.checks["stable_diffusion_image", ARCH, "resolved"] == "passed"
    assert all(kind in kernels for kind in ("im2col", "mul_mat_q", "flash_attn_ext"))
    assert "ggml_cuda" not in undefined_in(library)
    assert not {"lib", "include"} & {path.name for path in library.parents[2].iterdir()}

    spoil(target, "stable_diffusion_cpp/stable_diffusion.py", "seed=seed", "seed=seed + 1")
    assert "stable_diffusion_image on gfx1100 (resolved)" in failure(user, "--into", target)
