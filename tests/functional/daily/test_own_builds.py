"""`run` and `env` give the user's own tools the environment's archs and a matching compiler."""

import subprocess

import pytest

from gfxsmith.base.activated import ADDED
from tests.support.index import torch_files, wheel
from tests.support.rocms import rocm_folder
from tests.support.toolchains import system
from tests.support.world import fill_like_amd, venv

pytestmark = pytest.mark.long
HIP = "7.16.26385"
HIPCC = '#!/bin/sh\necho ran >> "$0.log"\necho "AMD clang version 23\nInstalledDir: ${0%/*}"\n'
# Stands in for AMD's `python -m rocm_sdk`, which unpacks the development files.
SDK = f"""
import pathlib, sys
root = pathlib.Path(__file__).parents[1] / "_rocm_sdk_devel"
parts = zip(("MAJOR", "MINOR", "PATCH"), {HIP!r}.split("."))
header = "".join(f"#define HIP_VERSION_{{part}} {{number}}\\n" for part, number in parts)
files = {{"bin/hipcc": {HIPCC!r}, "bin/clang++": "", "include/hip/hip_version.h": header}}
for name, text in (files | {{"lib/libamdhip64.so": ""}}).items():
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(text)
    (root / name).chmod(0o755)
print(root)
"""
KERNEL = "#include <hip/hip_runtime.h>\n__global__ void twice(float* x) { *x *= 2; }\n"
CMAKE = """\
cmake_minimum_required(VERSION 3.21)
list(APPEND CMAKE_PREFIX_PATH /usr)
project(mine LANGUAGES CXX HIP)
find_package(hip REQUIRED)
add_library(language SHARED kernel.hip)
add_library(package SHARED kernel.cpp)
target_link_libraries(package hip::device)
"""


def working_rocm(prefix, hip):
    rocm_folder(prefix, hip)
    (prefix / "bin/clang++").touch()
    (prefix / "bin/hipcc").write_text(HIPCC)
    (prefix / "bin/hipcc").chmod(0o755)
    return prefix


@pytest.fixture
def with_torch(user, amd):
    fill_like_amd(amd, SDK, HIP)
    user.asks("install", "torch", "--arch", "gfx942,gfx1100")
    return user


def test_a_matching_rocm_is_used_and_the_users_values_stay(with_torch):
    user = with_torch
    other = working_rocm(user.sysroot / "opt/rocm-9.0", "9.0.0")
    rocm = working_rocm(user.sysroot / "opt/rocm-7.16", HIP)
    found = user.asks("env", CMAKE_PREFIX_PATH="/mine").json["variables"]
    assert found["PYTORCH_ROCM_ARCH"] == "gfx1100;gfx942"
    assert found["HCC_AMDGPU_TARGET"] == "gfx1100,gfx942"
    assert found["ROCM_HOME"] == found["ROCM_PATH"] == found["HIP_PATH"] == str(rocm)
    assert found["HIPCXX"] == f"{rocm}/bin/clang++"
    assert f":{user.env}/bin:{rocm}/bin:" in f":{found['PATH']}"
    assert found["CMAKE_PREFIX_PATH"].split(":")[::2] == ["/mine", str(rocm)]
    assert user.asks("env", **found).json["variables"].items() <= found.items()
    assert (rocm / "bin/hipcc.log").read_text() == "ran\n"

    found = user.asks("env", PYTORCH_ROCM_ARCH="gfx90a", ROCM_PATH=str(other)).json["variables"]
    assert not found.keys() & {"PYTORCH_ROCM_ARCH", "ROCM_PATH", "ROCM_HOME", "HIP_PATH", "HIPCXX"}


def test_activation_decides_nothing_for_gfxsmith_or_another_environment(with_torch, tmp_path):
    user = with_torch
    active = user.asks("env").json["variables"]
    assert user.asks("detect", **active).json == user.asks("detect").json
    changed = active | {"PYTORCH_ROCM_ARCH": "gfx90a"}
    assert user.asks("detect", **changed).json["build_for"] == ["gfx90a"]
    assert user.asks("detect", **{ADDED: "junk"}).json == user.asks("detect").json

    user.asks("install", "split-qkv", "--arch", "gfx90a", "--env", tmp_path / "other")
    lines = user.types("env", "--env", tmp_path / "other", **active).out
    script = f"{lines} echo $HCC_AMDGPU_TARGET ${{ROCM_HOME-none}} ${{UV_NO_BUILD_PACKAGE-none}}"
    said = subprocess.check_output(["sh", "-c", script], env=active, text=True)
    assert said == "gfx90a none none\n"


def test_the_compiler_is_downloaded_only_when_that_is_asked_for(with_torch, amd):
    user = with_torch
    amd.asked.clear()
    assert not user.waits_for("run", "--", "true").err.count("compiler")
    assert "--fetch-compiler" in user.waits_for("run", "--", "hipcc", "a.hip", status=127).err
    assert not amd.asked and "ROCM_PATH" not in user.asks("env").json["variables"]
    assert "clang version" in user.waits_for("run", "--fetch-compiler", "--", "hipcc").out
    amd.asked.clear()
    found = user.asks("env", "--fetch-compiler").json["variables"]
    assert found["ROCM_PATH"].startswith(f"{user.home}/cache/toolchains/")
    assert not amd.asked and "LD_LIBRARY_PATH" not in found


def test_a_stack_without_a_compiler_names_the_rocm_to_install(user, tmp_path):
    torch = wheel(tmp_path, "torch", "2.9.1+rocm6.4", torch_files("2.9.1+rocm6.4"))
    own = venv(tmp_path / "own", torch)
    ran = user.asks("env", "--into", own, "--fetch-compiler", status=3)
    assert "gfxsmith system rocm==6.4" in ran.json["error"]["hint"]
    assert "PYTORCH_ROCM_ARCH" not in user.asks("env", "--into", own).json["variables"]


@pytest.mark.rig
def test_hipcc_and_cmake_compile_for_the_recorded_archs(user, tmp_path):
    def archs_in(name):
        return set(user.asks("inspect", name).json["targets"])

    def run(own, script, status=0):
        ran = user.waits_for("run", "--into", own, "--", "sh", "-ec", script, status=status)
        return " ".join((ran.out + ran.err).split())

    def with_hip(hip):
        torch = wheel(tmp_path / hip, "torch", "2.8.0+rocm", torch_files("2.8.0+rocm", hip))
        own = venv(tmp_path / hip / "own", torch)
        user.asks("install", "split-qkv", "--into", own, "--arch", "gfx942,gfx1100")
        return own

    (user.sysroot / "opt").mkdir()
    (user.sysroot / "opt/rocm").symlink_to(system().prefix)
    files = {"kernel.hip": KERNEL, "kernel.cpp": KERNEL, "CMakeLists.txt": CMAKE}
    for name, text in files.items():
        (user.folder / name).write_text(text)
    own = with_hip(system().hip_version)
    run(own, "hipcc -shared -fPIC kernel.hip -o plain.so")
    run(own, 'CXX="$HIPCXX" cmake -B ours; cmake --build ours')
    for name in ("plain.so", "ours/liblanguage.so", "ours/libpackage.so"):
        assert archs_in(name) == {"gfx942", "gfx1100"}, name
    run(own, 'CXX="$HIPCXX" cmake -B theirs -DCMAKE_HIP_ARCHITECTURES=gfx90a -DGPU_TARGETS=gfx908')
    flags = "".join(path.read_text() for path in user.folder.glob("theirs/*/*/flags.make"))
    assert "gfx90a" in flags and "gfx908" in flags and "gfx942" not in flags

    without = with_hip("1.0.0")
    assert "gfxsmith env --fetch-compiler" in run(without, "cmake -B none", status=1)
    (user.folder / "CMakeLists.txt").write_text("project(mine NONE)\nfind_package(hip REQUIRED)\n")
    assert "--fetch-compiler" in run(without, "cmake -B none-either", status=1)
