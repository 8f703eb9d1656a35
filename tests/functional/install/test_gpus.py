"""How an environment's archs meet the machine's GPUs. No HIP library is here, so none is used."""

import shutil

import pytest

from tests.support.world import gadget


def plug_in(user, *versions):
    """GPUs by their gfx_target_version."""
    shutil.rmtree(user.sysroot)
    for number, version in enumerate(versions, 1):
        node = user.sysroot / f"sys/class/kfd/kfd/topology/nodes/{number}"
        node.mkdir(parents=True)
        (node / "properties").write_text(f"simd_count 96\ngfx_target_version {version}\n")


def test_a_recorded_default_gives_way_to_a_gpu_and_a_known_arch_does_not(user):
    user.asks("install", "split-qkv")
    plug_in(user, 90402)
    assert "nothing was built for gfx942" in user.asks("verify", status=6).err
    assert user.asks("install", "split-qkv").json["build_for"] == ["gfx942"]

    plug_in(user, 120001)
    ran = user.asks("install", "split-qkv")
    assert ran.json["build_for"] == ["gfx942"]
    assert "this machine has gfx1201" in ran.err
    user.asks("verify", status=6)


def test_a_machine_with_one_gpu_builds_for_another(user):
    plug_in(user, 110000)
    ran = user.asks("build", "split-qkv", "--arch", "gfx942", "--out", "wheels")
    assert ran.checks["split_qkv", "gfx942", "gpu"] == "skipped"


def test_the_integrated_gpu_is_hidden_unless_the_user_has_a_mask(user):
    plug_in(user, 110003, 110002)
    assert user.asks("install", "split-qkv").json["build_for"] == ["gfx1102"]
    assert user.asks("env").json["variables"]["HIP_VISIBLE_DEVICES"] == "1"
    assert user.waits_for("run", "--", "printenv", "HIP_VISIBLE_DEVICES").out == "1\n"
    overridden = user.asks("env", "--arch", "gfx1100", HSA_OVERRIDE_GFX_VERSION="11.0.0")
    assert overridden.json["variables"]["HIP_VISIBLE_DEVICES"] == "1"
    masked = user.asks("env", ROCR_VISIBLE_DEVICES="0,1")
    assert "HIP_VISIBLE_DEVICES" not in masked.json["variables"]


@pytest.mark.parametrize("words", [["--", "sh", "-c", "exit 9"], ["sh", "-c", "exit 9", "--json"]])
def test_run_passes_on_the_commands_status(user, words):
    user.asks("install", "split-qkv")
    user.waits_for("run", *words, status=9)
    assert "no command 'nonesuch'" in user.types("run", "--", "nonesuch", status=2).err


def test_a_component_whose_recipe_is_gone_has_a_skipped_check(user):
    folder = gadget(user)
    user.types("install", "gadget")
    del user.environ["GFXSMITH_RECIPES"]
    folder.parent.rename(user.folder / "moved")
    ran = user.asks("verify")
    assert ran.checks["gadget", "gfx1100", "gpu"] == "skipped"
    assert "its recipe is gone" in ran.json["checks"][-1]["detail"]
