"""The smallest slice, built whole by the newest clang: kernels, dispatchers and the glue."""

import dataclasses
import json
import subprocess
import zipfile
from types import SimpleNamespace

import pytest
from ckbuild import symbols
from ckbuild.errors import CannotBuild

from gfxsmith.base.events import discard
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import build_with_hook, describe
from gfxsmith.engine.units import Description, key_units
from tests.support import ck
from tests.support.code_objects import kernel_names
from tests.support.toolchains import CLANGS, with_clang

pytestmark = pytest.mark.rig

ARCHS = ("gfx942", "gfx950")
SMALLEST = ck.ONE_MODEL | {"head-dims": (32,), "kv-cache": False}
# With tensors on the CPU, a call that passes our guards fails upstream's check of the device.
CALLS = """
import json, torch, flash_attn, flash_attn_2_cuda as ck
x = torch.zeros(1, 4, 2, 32, dtype=torch.bfloat16)
v, lse = x[0], torch.zeros(1, 2, 4)
ints = lambda *values: torch.tensor(values, dtype=torch.int32)
cu = ints(0, 4)

def varlen(seqused_k=None, leftpad_k=None, softcap=0.0):
    ck.varlen_fwd(v, v, v, None, cu, cu, seqused_k, leftpad_k, None, None, 4, 4, 0.0, 1.0,
                  False, True, -1, -1, softcap, False, None)

def kvcache(cache_seqlens=4, **keywords):
    flash_attn.flash_attn_with_kvcache(x, x, x, cache_seqlens=cache_seqlens, **keywords)

def fwd(softcap):
    ck.fwd(x, x, x, None, None, 0.0, 1.0, True, -1, -1, softcap, False, None)

def bwd(softcap):
    ck.bwd(x, x, x, x, x, lse, None, None, None, None, 0.0, 1.0, True, -1, -1, softcap, False,
           None, None)

def varlen_bwd(softcap):
    ck.varlen_bwd(v, v, v, v, v, lse, None, None, None, cu, cu, None, 4, 4, 0.0, 1.0, False, True,
                  -1, -1, softcap, False, None, None)

def error_of(call):
    try:
        eval(call)
    except RuntimeError as error:
        return str(error)

print(json.dumps({call: error_of(call) for call in json.loads(input())}))
"""
ERRORS = {
    "fwd(softcap=30.0)": "must be on CUDA",
    "bwd(softcap=30.0)": "does not support softcap",
    "varlen_bwd(softcap=30.0)": "does not support softcap",
    "varlen(seqused_k=ints(3))": "does not support seqused_k",
    "varlen(leftpad_k=ints(1))": "does not support leftpad_k",
    "kvcache(cache_leftpad=ints(1))": "does not support leftpad_k",
    "kvcache(cache_seqlens=None)": "without cache_seqlens",
    "fwd(softcap=0.0)": "must be on CUDA",
    "varlen(seqused_k=ints(4), leftpad_k=ints(0))": "must be on CUDA",
    "kvcache(cache_leftpad=ints(0))": "must be on CUDA",
}


@pytest.fixture(scope="module")
def built(rocm_torch_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ck") / "a directory"
    newest = with_clang(CLANGS[-1])
    job = ck.recipe_job(folder, rocm_torch_python, archs=ARCHS, options=SMALLEST, toolchain=newest)
    wheel = build_with_hook(job, limits=Limits(jobs=1), objects_dir=folder / "cache", emit=discard)
    site = folder / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    (site / "torch").symlink_to(
        next(rocm_torch_python.parents[1].glob("lib/*/site-packages/torch"))
    )
    (library,) = site.glob("flash_attn_2_cuda*.so")
    objects = json.loads((job.work / "assemble-request.json").read_text())["objects"]
    return SimpleNamespace(job=job, wheel=wheel, site=site, library=library, objects=objects)


@pytest.mark.parametrize("arch", ARCHS)
def test_one_batch_gives_every_kernel_for_each_arch(built, arch):
    (batch,) = (made for made in built.objects if made["group"] == "fwd-d32-bf16")
    names = kernel_names(built.library, arch)
    assert sum("FmhaFwdKernel" in name for name in names) == len(batch["sources"]) == 6
    assert sum("ParsePhiloxCudaState" in name for name in names) == 1


def test_the_link_check_notices_missing_kernels(built, tmp_path):
    symbols.require_complete(built.library)
    dispatchers = [made["path"] for made in built.objects if made["group"] == "dispatch"]
    subprocess.run(["c++", "-shared", "-o", tmp_path / "partial.so", *dispatchers], check=True)
    with pytest.raises(CannotBuild, match="leaves 6 of CK's symbols undefined"):
        symbols.require_complete(tmp_path / "partial.so")


def test_the_wheel_has_upstreams_files_and_a_record_of_the_slice(built, release):
    assert built.wheel.name.startswith("flash_attn-2.8.3.post2+test-cp3")
    metadata = next(built.site.glob("*.dist-info/METADATA")).read_text()
    assert "Requires-Dist: einops" in metadata and "Author: Tri Dao" in metadata
    interface = "flash_attn/flash_attn_interface.py"
    assert (built.site / interface).read_bytes() == (release / interface).read_bytes()
    record = json.loads((built.site / "flash_attn/gfxsmith_build.json").read_text())
    assert record.items() >= json.loads(json.dumps(SMALLEST | {"archs": ARCHS})).items()


def test_ignored_arguments_raise_only_where_they_would_change_the_result(built):
    output = subprocess.check_output(
        [built.job.python, "-B", "-c", CALLS],
        input=json.dumps(list(ERRORS)).encode(),
        cwd=built.site,
    )
    for call, error in json.loads(output).items():
        assert ERRORS[call] in str(error), call


def unit_keys(description, job):
    return {g.command.name: {s.key for s in g.sources} for g in key_units(description, job)}


def changed_groups(before, after):
    return {name for name, keys in after.items() if keys != before.get(name)}


def test_a_change_of_torch_or_slice_leaves_the_other_objects_valid(built, tmp_path):
    description = Description.model_validate_json(
        (built.job.work / "describe-reply.json").read_bytes()
    )
    before = unit_keys(description, built.job)
    upgraded = unit_keys(description, dataclasses.replace(built.job, torch_identity="newer"))
    assert changed_groups(before, upgraded) == {"glue", "philox"}

    wider = SMALLEST | {"head-dims": (32, 64), "dtypes": ("fp16", "bf16")}
    job = ck.recipe_job(
        tmp_path, built.job.python, archs=ARCHS, options=wider, toolchain=built.job.toolchain
    )
    after = unit_keys(describe(job, limits=Limits(), emit=discard), job)
    new_kernels = {"fwd-d32-fp16", "fwd-d64-bf16", "fwd-d64-fp16"}
    assert changed_groups(before, after) == {"dispatch", *new_kernels}
