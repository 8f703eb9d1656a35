"""Builds too long to finish. Each runs until a time limit, and must not fail before it."""

import os
import re

import pytest

from tests.support.building import add_more_libraries, real_user, timed, venv_with

pytestmark = pytest.mark.slow
ARCH = "gfx1100"
TIME_LIMIT = os.environ.get("BUILD_TIME_LIMIT", "12m")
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


def stopped(builder, name, target, *words):
    """The log and the directory of a build that the time limit ended."""
    limits = ["--time-limit", TIME_LIMIT, "--keep-failed"]
    request = ["install", name, "--arch", ARCH, "--into", target, *words]
    ran = timed(builder, *request, *limits, status=7)
    assert f"while {name} was building" in ran.json["error"]["message"]
    (log,) = builder.home.glob(f"cache/logs/{name}-*.log")
    (folder,) = builder.home.glob(f"cache/builds/{name}-*")
    return log.read_text(), folder


def targets_in(builder, files):
    return {arch for path in files for arch in builder.asks("inspect", path).json["targets"]}


def test_vllm_configures_and_compiles_until_the_time_limit(builder, rocm_torch_wheel, tmp_path):
    target = venv_with(tmp_path / "venv", rocm_torch_wheel)
    as_if_built_for_rocm(*target.glob("lib/*/site-packages/torch"))
    # Debian's libamd_smi is far newer than its HIP, so no bindings fit both. A build needs none.
    builder.writes_recipe("amd-smi", needs=["torch"])
    builder.writes_recipe("flash-attention", needs=["torch"])  # or it would be built first
    builder.environ["GFXSMITH_RECIPES"] = str(builder.folder / "recipes")

    log, folder = stopped(builder, "vllm", target, "--set", "vllm.triton-kernels=false")
    assert "Build files have been written" in log
    assert "FAILED:" not in log
    objects = list(folder.glob("source/build/**/*.hip.o"))
    print(f"{len(objects)} HIP objects, at step", re.findall(r"^\[\d+/\d+\]", log, re.M)[-1])
    assert targets_in(builder, objects) == {ARCH}
