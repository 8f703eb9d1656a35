"""whisper.cpp and stable-diffusion.cpp, compiled in the rig. Each is then spoilt, and must fail."""

import subprocess

import pytest

from tests.recipes.builds.test_compiled import ARCH, built, versions_in
from tests.recipes.builds.test_sources import rewritten
from tests.recipes.components.test_real_installs import failure, spoil
from tests.support.building import real_user, undefined_in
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
