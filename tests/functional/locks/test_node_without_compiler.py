"""Build once with the real hipcc, and install where there is only ROCm's runtime."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.index import torch_files
from tests.support.toolchains import system
from tests.support.world import gadget

pytestmark = pytest.mark.rig

KERNEL = """
#include <hip/hip_runtime.h>
__global__ void twice(float* x) { *x *= 2; }
extern "C" int runtime() { int version = 0; (void)hipRuntimeGetVersion(&version); return version; }
"""
COMPILE = """
import subprocess
argv = ["hipcc", "--offload-arch=gfx942", "-fPIC", "-shared", "k.hip", "-o", "payload/k.so"]
subprocess.run(argv, check=True)
"""
LOADER = "import ctypes, os\nHIP = ctypes.CDLL(os.path.dirname(__file__) + '/k.so').runtime()\n"
# Arguments up to -- are hidden from the command after it.
HIDING = """
while [ "$1" != -- ]; do
    if [ -d "$1" ]; then mount -t tmpfs none "$1"; else mount --bind /dev/null "$1"; fi || exit
    shift
done
shift; exec "$@"
"""


def with_no_compiler(user, *argv):
    programs = (Path("/usr/bin", name).resolve() for name in ("hipcc", "hipconfig", "cc", "c++"))
    hidden = [*programs, Path(system().clang[0]).resolve().parent, "/usr/include"]
    words = ["unshare", "--mount", "--propagation", "unchanged", "sh", "-c", HIDING, "sh"]
    argv = list(map(os.fspath, [*words, *hidden, "--", *argv]))
    return subprocess.run(argv, env=user.environ, cwd=user.folder, capture_output=True, text=True)


@pytest.mark.parametrize("base", ["torch", "rocm"])
def test_pinned_wheels_install_with_only_the_runtime(team, amd, colleague, tmp_path, base):
    gadget(
        team,
        code=LOADER,
        before=COMPILE,
        files={"src/k.hip": KERNEL},
        needs=[base],
        build={"compiler": "hip"},
        validate={"imports": ["gadget"], "code": ["gadget/k.so"]},
    )
    amd.add("torch", "2.9.1+rocm6.4", torch_files("2.9.1+rocm6.4"))
    stack = {"rocm": "6.4", "index": amd.url, "bundled": "rocm"}
    team.configure(stacks={"own": stack | {"packages": {"torch": "torch==2.9.1+rocm6.4"}}})
    shared = tmp_path / "shared"
    (team.folder / "gfxsmith.toml").write_text('components = "gadget"\nrecipes = "recipes"\n')
    where = ["--arch", "gfx942", "--rocm", "/usr", *["--stack", "own"] * (base == "torch")]
    locked = team.asks("lock", "--build", *where, "--cache", shared).json
    assert locked["stack"] == {"torch": "own", "rocm": "local-hip-6.4"}[base]

    node = colleague()
    del node.environ["GFXSMITH_SYSROOT"]
    install = [sys.executable, "-m", "gfxsmith", "install", "--locked", "--json"]
    refused = with_no_compiler(node, *install)
    assert refused.returncode == 3
    assert {"torch": "needs a compiler", "rocm": "no ROCm for stack"}[base] in refused.stderr
    done = with_no_compiler(node, *install, "--cache", shared, "--require", "emulated")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    actions = {step["name"]: step["action"] for step in report["steps"]}
    assert actions["gadget"] == actions["split-qkv"] == "cached"
    checks = {(check["name"], check["level"]): check["status"] for check in report["checks"]}
    assert checks["gadget", "compiled"] == "passed"
    used = with_no_compiler(node, node.env / "bin/python", "-c", "import gadget; print(gadget.HIP)")
    assert used.stdout.startswith("604")
