"""ROCm from a tarball, packages or the machine, for a component that links it without torch."""

import shutil
import subprocess

import pytest

from tests.support.index import index, sha256, wheel
from tests.support.rocms import over_the_real_hipcc, packed, rocm_folder
from tests.support.toolchains import system
from tests.support.user import python_says
from tests.support.world import fill_like_amd, gadget

pytestmark = pytest.mark.rig

TARBALLS = "https://stable.repo.amd.com/rocm/core/tarball"
NAME = "therock-dist-linux-gfx110X-all-10.1.0.tar.gz"
KERNEL = """#include <hip/hip_runtime.h>
extern "C" int which();
extern "C" int answer() { return which(); }
__global__ void twice(float* x) { *x *= 2; }
"""
COMPILE = """
import subprocess
root = os.environ["ROCM_HOME"]
argv = [root + "/bin/hipcc", "--offload-arch=gfx1100", "-fPIC", "-c", "k.hip", "-o", "k.o"]
subprocess.run(argv, check=True)
argv = ["c++", "-shared", "k.o", "-L" + root + "/lib", "-l:libwhich.so.1", "-lamdhip64"]
subprocess.run([*argv, "-o", "payload/k.so"], check=True)
"""
LOADS = "import ctypes\nANSWER = ctypes.CDLL(__path__[0] + '/k.so').answer()\n"


def library(path, number):
    """One that only this ROCm has."""
    path.parent.mkdir(parents=True, exist_ok=True)
    argv = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path]
    subprocess.run(argv, input=f"int which() {{ return {number}; }}", text=True, check=True)
    return path


def a_rocm(folder, hip, number):
    library(folder / "lib/libwhich.so.1", number)
    return over_the_real_hipcc(rocm_folder(folder, hip))


def linked_recipe(user):
    checks = {"imports": ["gadget"], "code": ["gadget/k.so"]}
    files, build = {"src/k.hip": KERNEL}, {"compiler": "hip"}
    gadget(user, "gadget", LOADS, COMPILE, files=files, build=build, needs="rocm", validate=checks)


def answer(env):
    return python_says(env, "import gadget; print(gadget.ANSWER)")


def test_tarballs_lie_side_by_side_and_the_first_hash_is_kept(user, amd, tmp_path):
    linked_recipe(user)
    words = ["install", "gadget", "--arch", "gfx1100"]
    with index(tmp_path / "tarballs") as served:
        tarball = packed(a_rocm(tmp_path / "new", "7.16.26385", 10), served.folder / NAME)
        user.configure(mirrors=user.settings["mirrors"] | {TARBALLS: served.url})
        ran = user.asks(*words, "--rocm", "tarball")
        assert ran.json["compiler"]["provider"] == "tarball"
        assert sha256(tarball) in ran.err.replace("\n", "")
        assert ran.checks["gadget", "gfx1100", "compiled"] == "passed"
        for again in ([], ["--rocm", "tarball"]):
            assert set(user.asks(*words, *again).actions.values()) == {"present"}
        assert served.asked == [f"/{NAME}"]

        old = packed(a_rocm(tmp_path / "old", "7.0.51831", 7), tmp_path / "old.tar.gz")
        user.asks(*words, "--rocm", old, "--env", "old")
        assert (answer(user.env), answer(user.folder / "old")) == ("10", "7")

        shutil.rmtree(user.home / "cache/downloads")
        for tree in user.home.glob("cache/toolchains/tarball-*"):
            shutil.rmtree(tree)
        shutil.copy(old, tarball)
        changed = user.asks(*words, "--rocm", "tarball", "--env", "third", status=4)
        assert "changed since its first download" in changed.json["error"]["hint"]
    assert not amd.asked


def test_a_tarball_of_another_hip_than_torchs_is_refused_before_the_build(user, amd, tmp_path):
    fill_like_amd(amd)
    gadget(user, needs=["torch"], build={"compiler": "hip"})
    with index(tmp_path / "tarballs") as served:
        packed(a_rocm(tmp_path / "old", "6.4.43484", 6), served.folder / "rocm.tar.gz")
        words = ["gadget", "--arch", "gfx942", "--rocm", f"{served.url}/rocm.tar.gz"]
        assert "built for HIP 7.16.26385" in user.asks("install", *words, status=3).err
    assert not any(user.home.glob("cache/logs/gadget*"))
    assert user.asks("plan", *words).json["stack"] == "rocm-6.4"


def test_the_machines_rocm_needs_no_index_and_a_move_to_another_is_followed(user, amd):
    linked_recipe(user)
    a_rocm(user.sysroot / "opt/rocm-7.0.2", "7.0.51831", 7)
    ran = user.asks("install", "gadget", "--arch", "gfx1100")
    assert (ran.json["stack"], ran.actions["rocm"]) == ("local-hip-7.0", "present")
    assert answer(user.env) == "7"

    other = a_rocm(user.sysroot / "opt/rocm-7.1.1", "7.1.52802", 71)
    assert set(user.asks("install", "gadget").actions.values()) == {"present"}
    assert user.asks("install", "gadget", "--rocm", other).actions["gadget"] == "built"
    assert answer(user.env) == "71"
    assert not amd.asked


def test_beside_torch_the_libraries_are_those_of_amds_packages(user, amd, tmp_path):
    fill_like_amd(amd, hip=system().hip_version)
    shutil.rmtree(amd.folder / "rocm-sdk-libraries")
    files = {
        "_rocm_sdk_libraries/lib/libwhich.so.1": library(
            tmp_path / "libwhich.so.1", 101
        ).read_bytes()
    }
    amd.publish("rocm-sdk-libraries", wheel(tmp_path, "rocm-sdk-libraries", "10.1.0", files))
    theirs = library(tmp_path / "k/libwhich.so.1", 0)
    source = "int which(); int answer() { return which(); }"
    argv = ["cc", "-shared", "-fPIC", "-xc", "-", "-xnone", theirs, "-o", tmp_path / "k.so"]
    subprocess.run(argv, input=source, text=True, check=True)
    files = {"gadget/__init__.py": LOADS, "gadget/k.so": (tmp_path / "k.so").read_bytes()}
    amd.add("gadget", "1.0", files)
    keys = {"package": "gadget", "indexes": {"gadget": "stack"}, "needs": ["rocm"]}
    folder = user.writes_recipe("gadget", validate={"imports": ["gadget"]}, **keys)
    user.asks("install", "gadget", "--recipes", folder, "--arch", "gfx942")
    user.asks("install", "torch")  # the next generation
    assert answer(user.env) == "101"
