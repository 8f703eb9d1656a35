"""`--fix`: shown first, made with consent, and undone to the byte."""

import shlex
import subprocess

import pytest
from uv import find_uv_bin

from gfxsmith.config.load import load_settings
from gfxsmith.operations.catalog import catalog
from tests.support.binaries import elf, write_tree
from tests.support.doctoring import (
    RAPHAEL,
    RX7900,
    findings,
    is_healthy,
    plant,
    plant_torch,
    site_of,
    triton_files,
    with_gpus,
)
from tests.support.index import torch_files
from tests.support.user import contents, python_says
from tests.support.world import fill_like_amd, gadget

pytestmark = pytest.mark.long
OURS = "pytorch-triton-rocm"
WSL = {"dev/dxg": b"", "opt/rocm/.info/version": b"6.4.3"}


def two_tritons(prefix, *, ours_last):
    plant_torch(prefix, requires=[f"{OURS}==3.5.1"])
    tritons = [(OURS, "3.5.1", "amd"), ("triton", "3.6.0", "nvidia")]
    for name, version, backend in tritons[:: -1 if ours_last else 1]:
        plant(prefix, name, version, triton_files(name, backend))


def fixed_and_undone(user, prefix, cause, then=lambda: True, **variables):
    before = contents(prefix)
    refused = user.types("doctor", "--fix", "--into", prefix, status=2, **variables)
    assert "--fix will" in refused.err
    assert contents(prefix) == before
    done = user.asks("doctor", "--fix", "--yes", "--into", prefix, **variables).json
    assert (done["fixed"], done["findings"]) == ([cause], [])
    assert done["undo"] == f"gfxsmith doctor --undo --into '{prefix}'"
    assert then()
    user.types("doctor", "--undo", "--into", prefix)
    assert contents(prefix) == before
    assert "no fix to undo" in user.types("doctor", "--undo", "--into", prefix, status=2).err


def has_our_triton(prefix):
    backends = [path.name for path in site_of(prefix).glob("triton/backends/*")]
    return (python_says(prefix, "import triton; print(triton.MARK)"), backends) == (OURS, ["amd"])


def test_a_whole_triton_is_kept_without_a_network(owner, prefix):
    two_tritons(prefix, ours_last=True)
    fixed_and_undone(owner, prefix, "triton-clash", lambda: has_our_triton(prefix))


def test_an_overwritten_triton_comes_from_its_stacks_index(user, prefix, amd):
    two_tritons(prefix, ours_last=False)
    stacks = catalog(load_settings({})).stacks.values()
    index = next(stack.index for stack in stacks if stack.rocm.startswith("6.4"))
    user.configure(mirrors=user.settings["mirrors"] | {index: amd.url})
    before = contents(prefix)
    with pytest.raises(AssertionError, match=OURS):
        user.types("doctor", "--fix", "--yes", "--into", prefix)
    assert contents(prefix) == before
    amd.add(OURS, "3.5.1", triton_files(OURS, "amd"))
    fixed_and_undone(user, prefix, "triton-clash", lambda: has_our_triton(prefix))


def test_the_integrated_gpu_is_hidden(owner, prefix):
    def is_hidden():
        return python_says(prefix, "import os; print(os.environ['HIP_VISIBLE_DEVICES'])") == "1"

    fixed_and_undone(with_gpus(owner, RAPHAEL, RX7900), prefix, "igpu-selected", is_hidden)


def test_torchs_runtime_gives_way_to_that_of_wsl(owner, prefix):
    write_tree(owner.sysroot, WSL)
    plant_torch(prefix, {"torch/lib/libhsa-runtime64.so": "/dev/kfd"})
    assert owner.asks("doctor", "--fix", "--yes", "--into", prefix, status=6).json["fixed"] == []
    write_tree(owner.sysroot, {"opt/rocm/lib/libhsa-runtime64.so.1": b"libdxcore.so"})
    fixed_and_undone(owner, prefix, "wsl-runtime-library")


def test_a_later_runtime_is_told_of_wsl(owner, prefix):
    write_tree(owner.sysroot, WSL)
    plant_torch(prefix, {"torch/lib/libhsa-runtime64.so": "HSA_ENABLE_DXG_DETECTION"})
    assert is_healthy(owner, "--into", prefix, HSA_ENABLE_DXG_DETECTION="1")
    fixed_and_undone(owner, prefix, "wsl-runtime-library")


def test_condas_libstdcxx_gives_way_to_the_systems(owner, prefix):
    def up_to(number):
        return elf([(".dynstr", b"\0GLIBCXX_3.4.9\0GLIBCXX_3.4.%d\0" % number)])

    rocm = {"opt/rocm/.info/version": b"6.4.3", "opt/rocm/lib/libamdhip64.so.6": up_to(30)}
    write_tree(owner.sysroot, rocm | {"usr/lib64/libstdc++.so.6": up_to(33)})
    write_tree(prefix, {"conda-meta/history": b"", "lib/libstdc++.so.6": up_to(30)})
    path = {"LD_LIBRARY_PATH": str(prefix / "lib")}
    assert is_healthy(owner, **path)
    write_tree(prefix, {"lib/libstdc++.so.6": up_to(29)})
    assert "needs GLIBCXX_3.4.30" in findings(owner, **path)["conda-glibcxx"]["evidence"]
    fixed_and_undone(owner, prefix, "conda-glibcxx", **path)


def test_no_undo_over_a_later_install(owner, prefix):
    two_tritons(prefix, ours_last=True)
    owner.types("doctor", "--fix", "--yes", "--into", prefix)
    plant(prefix, "later", "1", {})
    assert "have changed" in owner.types("doctor", "--undo", "--into", prefix, status=2).err
    assert has_our_triton(prefix)


def test_a_managed_environment_is_healthy_when_made_and_rolls_a_fix_back(user):
    gadget(user)
    user.types("install", "gadget", "--arch", "gfx1100")
    assert is_healthy(with_gpus(user, RAPHAEL, RX7900))
    two_tritons(user.env, ours_last=True)
    undo = user.asks("doctor", "--fix", "--yes").json["undo"]
    assert has_our_triton(user.env)
    user.types(*undo.split()[1:])
    assert list(findings(user)) == ["triton-clash"]


@pytest.mark.parametrize(
    ("version", "hip", "cause"),
    [("2.13.0+cpu", None, "non-rocm-torch"), ("2.9.1+rocm6.4", "6.4.1", "no-code-object")],
)
def test_the_commands_for_a_wrong_torch_mend_it(user, prefix, amd, version, hip, cause):
    fill_like_amd(amd)
    plant(prefix, "torch", version, torch_files(version, hip, archs=["gfx90a"]))
    *first, install = findings(user, "--into", prefix, "--arch", "gfx942")[cause]["commands"]
    for command in first:
        subprocess.run([find_uv_bin(), *shlex.split(command)[1:]], check=True)
    user.types(*shlex.split(install)[1:])
    assert is_healthy(user, "--into", prefix)
