"""vLLM from its sdist, with a torch that is made to look like a ROCm build to CMake."""

import re

import pytest

from tests.recipes.builds.test_compiled import ARCH, built
from tests.support.building import add_more_libraries, real_user, venv_with
from tests.support.index import wheel

pytestmark = pytest.mark.slow
# The rig's torch is a CPU build, whose CMake files look for no HIP. The real LoadHIP.cmake cannot
# stand in: it requires MIOpen and hipBLASLt, which the rig lacks.
FINDS_HIP = """
find_package(hip REQUIRED CONFIG)
set(PYTORCH_FOUND_HIP TRUE)
add_compile_definitions(USE_ROCM __HIP_PLATFORM_AMD__=1 TORCH_HIP_VERSION=604)
set(CMAKE_HIP_ARCHITECTURES $ENV{PYTORCH_ROCM_ARCH})
"""


@pytest.fixture
def builder(tmp_path):
    add_more_libraries()
    return real_user(tmp_path)


def hipified(text):
    return re.sub(r"\bcuda(?=[A-Z])", "hip", text.replace("USE_CUDA", "USE_ROCM"))


def as_if_built_for_rocm(torch):
    def change(name, how):
        text = (path := torch / name).read_text()
        path.unlink()  # it is a link into uv's cache
        path.write_text(how(text))

    change("share/cmake/Caffe2/Caffe2Config.cmake", lambda text: text + FINDS_HIP)
    for header in ("inductor/aoti_torch/c/shim.h", "stable/c/shim.h", "stable/macros.h"):
        change(f"include/torch/csrc/{header}", hipified)


def test_vllm_builds_to_its_end_and_imports(builder, rocm_torch_wheel, tmp_path):
    companions = [
        wheel(tmp_path, name, f"{version}+rocm6.4", files={f"no-{name}.txt": ""})
        for name, version in (("torchvision", "0.28.0"), ("torchaudio", "2.11.0"))
    ]
    target = venv_with(tmp_path / "venv", rocm_torch_wheel, *companions)
    as_if_built_for_rocm(*target.glob("lib/*/site-packages/torch"))
    # Debian's libamd_smi is far newer than its HIP, so no bindings fit both. A build needs none.
    builder.writes_recipe("amd-smi", needs=["torch"])
    builder.writes_recipe("flash-attention", needs=["torch"])  # or it would be built first
    builder.environ["GFXSMITH_RECIPES"] = str(builder.folder / "recipes")

    words = ["--set", "vllm.triton-kernels=false"]
    ran, _, kernels = built(builder, "vllm", target, "vllm/_rocm_C*.so", *words)
    assert ran.checks["vllm", ARCH, "compiled"] == "passed"
    (detail,) = (each["detail"] for each in ran.json["checks"] if each["name"] == "vllm")
    assert "vllm._rocm_C imports" in detail
    assert "paged_attention" in kernels
