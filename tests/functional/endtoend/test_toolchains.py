"""Each way to a real hipcc, with a recipe that compiles one small kernel."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.toolchains import system
from tests.support.world import fill_like_amd, gadget

pytestmark = pytest.mark.rig

KERNEL = "#include <hip/hip_runtime.h>\n__global__ void twice(float* x) { *x *= 2; }\n"
COMPILE = """
import shlex, subprocess
hipcc = shlex.split(os.environ["PYTORCH_NVCC"])
subprocess.run([*hipcc, os.environ["TARGET"], "-fPIC", "-c", "k.hip", "-o", "k.o"], check=True)
subprocess.run([os.environ.get("CXX", "c++"), "-shared", "k.o", "-o", "payload/k.so"], check=True)
"""
# What `rocm-sdk` does, over the compiler that is here.
SDK = """
import pathlib, shutil, sys
site = pathlib.Path(__file__).parents[1]
devel, core = site / "_rocm_sdk_devel", site / "_rocm_sdk_core"
if sys.argv[1] == "init":
    shutil.copytree("/usr/include/hip", devel / "include/hip")
    with (devel / "include/hip/hip_version.h").open("a") as header:
        header.write("\\n#define FROM_THE_PACKAGES 1\\n")
    (devel / "bin").mkdir()
    # Debian's hipcc works only from its own prefix.
    (devel / "bin/hipcc").write_text(
        '#!/bin/sh\\ntest -d "$ROCM_PATH" -a -d "$HIP_CLANG_PATH" || exit\\n'
        'test -d "$HIP_DEVICE_LIB_PATH" || exit\\n'
        'exec env -u ROCM_PATH -u HIP_PATH /usr/bin/hipcc "$@"'
    )
    (devel / "bin/hipcc").chmod(0o755)
    for link, real in {{
        devel / "lib/llvm/bin": {tools!r},
        core / "lib/llvm/amdgcn/bitcode": {bitcode!r},
    }}.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(real)
else:
    print(devel)
"""


def kernel_recipe(user, target="{archs_comma}", **keys):
    return gadget(
        user,
        before=COMPILE,
        env={"TARGET": f"--offload-arch={target}"},
        files={"src/k.hip": KERNEL},
        build={"compiler": "hip"},
        validate={"imports": ["gadget"], "code": ["gadget/k.so"]},
        **keys,
    )


def test_a_distributions_rocm_builds_for_two_archs_with_the_users_cxx(user, tmp_path):
    kernel_recipe(user)
    used = tmp_path / "used"
    wrapper = tmp_path / "my-c++"
    wrapper.write_text(f'#!/bin/sh\necho "$@" >> {used}\nexec c++ "$@"\n')
    wrapper.chmod(0o755)
    words = ["install", "gadget", "--arch", "gfx942,gfx1100", "--rocm", "/usr"]
    ran = user.asks(*words, CXX=str(wrapper), ROCM_PATH="/usr")
    for arch in ("gfx942", "gfx1100"):
        assert ran.checks["gadget", arch, "compiled"] == "passed"
        assert ran.checks["split_qkv", arch, "emulated"] == "passed"
    assert system().clang_version in ran.json["checks"][0]["detail"]
    assert "k.o" in used.read_text()

    shutil.rmtree(user.home / "cache/wheels")
    user.asks(*words, "--env", "second")
    stats = subprocess.check_output(["ccache", "-d", user.home / "cache/ccache", "--print-stats"])
    assert b"direct_cache_hit\t1" in stats


def test_a_wheel_built_for_another_arch_fails_validation(user):
    kernel_recipe(user, target="gfx90a")
    ran = user.asks("install", "gadget", "--arch", "gfx942", "--rocm", "/usr", status=6)
    assert ran.checks["gadget", "gfx942", "compiled"] == "failed"
    assert "gfx90a" in ran.json["error"]["message"]
    assert not (user.env / "bin").exists()


@pytest.mark.parametrize(
    ("arch", "variables", "told"),
    [
        ("gfx942", {"CXX": "no-such-c++"}, "no-such-c++ does not run"),
        ("gfx942", {"CC": "false"}, "false fails on a tiny test program"),
        ("gfx1399", {}, "older than that arch"),
    ],
)
def test_a_broken_toolchain_stops_before_the_build_starts(user, arch, variables, told):
    kernel_recipe(user)
    ran = user.asks("install", "gadget", "--arch", arch, "--rocm", "/usr", status=5, **variables)
    assert told in ran.err
    assert not any("uv build" in log.read_text() for log in user.home.glob("cache/logs/*"))


def test_amds_packages_bring_the_compiler_once(user, amd):
    tools = Path(system().clang[0]).parent
    (bitcode,) = tools.parent.glob("lib/clang/*/amdgcn/bitcode")
    fill_like_amd(amd, SDK.format(tools=str(tools), bitcode=str(bitcode)), hip=system().hip_version)
    folder = kernel_recipe(user, needs=["torch"])
    (folder / "src/k.hip").write_text(f"{KERNEL}static_assert(FROM_THE_PACKAGES);")
    ran = user.asks("install", "gadget", "--arch", "gfx942")
    assert ran.json["compiler"]["provider"] == "pip"
    assert ran.checks["gadget", "gfx942", "compiled"] == "passed"
    assert not any(user.env.glob("lib/*/site-packages/*devel*"))

    shutil.rmtree(user.home / "cache/wheels")
    assert "several GB" not in user.asks("build", "gadget", "--arch", "gfx942", "--out", "w").err


def test_a_compiler_of_another_hip_than_torchs_is_refused(user, amd):
    tools = Path(system().clang[0]).parent
    fill_like_amd(amd, SDK.format(tools=str(tools), bitcode=str(tools)))
    kernel_recipe(user, needs=["torch"])
    assert "7.16.26385" in user.asks("install", "gadget", "--arch", "gfx942", status=3).err
