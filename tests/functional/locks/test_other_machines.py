"""A lock means the same on every machine, and is stale only when the project has changed."""

import json
import shutil

import pytest

from tests.support.index import torch_files
from tests.support.locks import describe, edit, locked, texts
from tests.support.machines import gpu_node, machine
from tests.support.rocms import rocm_folder
from tests.support.world import TORCH, fill_like_amd, gadget

pytestmark = pytest.mark.long


def stale(user, *flags):
    return user.asks("lock", "--check", *flags, status=3).json["error"]["message"]


def options(user, *flags):
    return user.asks("plan", "--locked", *flags).json["steps"][0]["options"]


def model(path, head_size):
    path.parent.mkdir(parents=True)
    sizes = {"hidden_size": 4 * head_size, "num_attention_heads": 4}
    path.write_text(json.dumps({"model_type": "llama", **sizes}))
    return path


@pytest.fixture
def for_models(plain):
    rules = {"options": {"head-dims": "head-dims", "backward": "training"}}
    gadget(plain, options={"head-dims": {"default": [32]}, "backward": True}, model=rules)
    return plain


def test_this_machines_rocm_counts_only_if_it_is_named(plain, amd):
    fill_like_amd(amd)
    gadget(plain, needs=["rocm"], build={"compiler": "hip"})
    plain.asks("lock")
    on_a_bare_runner = texts(plain)
    (plain.folder / "gfxsmith.lock").unlink()
    rocm = rocm_folder(plain.sysroot / "opt/rocm", "6.4.43484", rocm="6.4.1")
    plain.asks("lock")
    assert texts(plain) == on_a_bare_runner

    assert plain.asks("lock", "--rocm", "system").json["stack"] == "local-hip-6.4"
    shutil.rmtree(rocm)
    plain.asks("lock", "--check")
    assert plain.asks("lock").json["written"] == []


def test_a_node_with_another_gpu_is_told_so(plain):
    describe(plain, arch=[])
    plain.asks("lock")
    machine(plain.sysroot, [gpu_node(90402)])
    planned = plain.asks("plan", "--locked").json
    assert planned["build_for"] == ["gfx1100"]
    assert any("this machine has gfx942" in text for text in planned["warnings"])
    assert plain.asks("lock").json["written"] == []


def test_a_changed_stack_or_compiler_makes_it_stale(plain, amd):
    fill_like_amd(amd)
    stack = {"rocm": "10.1", "index": amd.url, "toolchain": "rocm[devel]"}
    packages = {"rocm": "rocm==10.1.0", "torch": f"torch=={TORCH}"}
    stack |= {"owns": ["rocm*", "triton"], "packages": packages}
    project = {"components": ["torch"], "stack": "own"}
    describe(plain, **project, stacks={"own": stack})
    plain.asks("lock")
    for change in ({"pins": ["torchvision==0.28.0"]}, {"env": {"A": "1"}}):
        describe(plain, **project, stacks={"own": stack | change})
        assert "of stack own have changed" in stale(plain)
    for rocm in ("pip", "https://rocm.example.invalid/therock-10.1.0.tar.gz"):
        describe(plain, **project, stacks={"own": stack}, rocm=rocm)
        assert "which it does not pin" in stale(plain)


def test_the_project_file_wins_over_a_remembered_flag(plain):
    plain.asks("lock", "--set", "Gadget.fast=true")
    assert options(plain) == {"fast": True}
    describe(plain, options={"gadget": {"fast": False}})
    assert "gadget.fast: true -> false" in stale(plain)
    plain.asks("lock")
    assert "flags" not in locked(plain)


def test_a_remembered_flag_goes_with_what_it_named(plain):
    (plain.folder / "more.txt").write_text("Mine\n")
    plain.asks("lock", "--set", "gadget.fast=true", "--requirements", "more.txt")
    edit(plain.folder / "more.txt", "Mine", "mine")
    plain.asks("lock", "--check")
    (plain.folder / "more.txt").unlink()
    shutil.rmtree(plain.folder / "recipes/gadget")
    gadget(plain, "other")
    describe(plain, components=["other"])
    assert "package mine was removed" in plain.asks("lock").json["changes"]
    assert "flags" not in locked(plain)


def test_models_of_one_file_name_stay_apart(for_models, tmp_path):
    user = for_models
    one, other = model(tmp_path / "a/config.json", 64), model(tmp_path / "b/config.json", 128)
    user.asks("lock", "--for-model", one, "--for-model", other, "--training")
    (user.folder / "config.json").write_text("Something else")
    assert options(user) == {"head-dims": [64, 128], "backward": True}
    assert user.asks("lock").json["written"] == []
    user.asks("lock", "--for-model", one)
    assert options(user) == {"head-dims": [64], "backward": False}


@pytest.mark.parametrize("name", ["./models/small", "../elsewhere/small"])
def test_a_model_of_the_project_file_may_be_absent(for_models, name):
    config = model(for_models.folder / name / "config.json", 64)
    describe(for_models, **{"for-model": name})
    for_models.asks("lock")
    edit(config, "256", "512")
    assert "head-dims: 64 -> 128" in stale(for_models)
    shutil.rmtree(config.parent)
    assert options(for_models, "--offline")["head-dims"] == [64]


def test_an_override_is_locked_without_its_card(plain, amd):
    amd.add("torch", "2.9.0+rocm6.4", torch_files("2.9.0+rocm6.4"))
    stack = {"rocm": "6.4", "index": amd.url, "bundled": "rocm", "archs": ["gfx1030"]}
    stacks = {"own": stack | {"packages": {"torch": "torch"}}}
    describe(plain, components=["torch"], arch="gfx1032", stack="own", stacks=stacks)
    plain.asks("lock", "--gfx-override")
    machine(plain.sysroot, [gpu_node(100302)])
    planned = plain.asks("plan", "--locked").json
    assert planned["build_for"] == ["gfx1030"]
    assert not any("this machine has" in text for text in planned["warnings"])
    assert plain.asks("lock").json["written"] == []
