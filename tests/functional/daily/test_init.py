import re
import tomllib

import pytest

from gfxsmith.base.events import discard
from gfxsmith.config.load import load_settings
from gfxsmith.operations.init import ComponentOffers, InstallCost
from tests.functional.daily.terminal import exit_status, terminal
from tests.support.world import gadget

DOWN = "\x1b[B"


def manifest(user):
    return tomllib.loads((user.folder / "gfxsmith.toml").read_text())


@pytest.fixture
def recipes(user):
    gadget(user, "aaa", cost=[{"cpu-seconds": 600}], **{"size-mb": 300})
    gadget(user, "aab", needs=["aaa"])
    gadget(user, "aac", conflicts={"aaa": "they quarrel"})
    gadget(user, "aad", when={"family": "rdna4"})
    user.environ["GFXSMITH_JOBS"] = "1"


def offers_for(user, arch):
    settings = load_settings({"arch": arch}, environ=user.environ, cwd=user.folder)
    return ComponentOffers(settings, discard).fitting()


def test_it_writes_what_was_named_and_plan_reads_it(user):
    user.types("init", "Flash_Attn[ck]", "--arch", "MI300X")
    assert manifest(user) == {
        "schema": 1,
        "components": ["flash-attention[ck]"],
        "arch": ["gfx942"],
    }
    assert user.asks("plan").actions["flash-attention"] == "build"


def test_a_guessed_arch_is_not_written_and_each_example_is_valid(user):
    user.types("init")
    assert manifest(user) == {"schema": 1, "components": ["torch"]}
    file = user.folder / "gfxsmith.toml"
    file.write_text(re.sub("(?m)^# ", "", file.read_text()))
    assert user.asks("plan").json["arch"]["kind"] == "known"


def test_a_file_is_replaced_only_with_force(user):
    (user.folder / "gfxsmith.toml").write_text("components = ['triton']")
    assert "--force" in user.types("init", "torch", "--yes", status=2).err
    assert manifest(user)["components"] == ["triton"]
    user.types("init", "torch", "--force")
    assert manifest(user)["components"] == ["torch"]


@pytest.mark.parametrize(("name", "status"), [("troch", 2), ("flash-attention", 3)])
def test_what_cannot_be_had_is_not_written(user, name, status):
    user.types("init", name, "--arch", "gfx906", status=status)
    assert not any(user.folder.iterdir())


def test_an_offer_sums_what_it_needs_and_owns_up_to_what_is_unknown(user, recipes):
    fitting, refused = offers_for(user, "gfx942")
    amounts = {offer.recipe.name: (offer.build_s, offer.disk_mb) for offer in fitting}
    assert amounts["aaa"] == (InstallCost(600, True), InstallCost(300, True))
    assert amounts["aab"] == (InstallCost(600, False), InstallCost(300, False))
    assert "aad" in refused
    assert not amounts.keys() & {"aad", "split-qkv", "amdgpu-driver"}


@pytest.mark.long
def test_the_checklist_on_a_terminal(user, recipes):
    names = [offer.recipe.name for offer in offers_for(user, "gfx942")[0]]
    with terminal(user, "gfxsmith", "init", "--arch", "gfx942") as child:
        child.expect("Not available for this GPU: aad")
        child.expect(r"about\s+1\.1\s+GB")
        child.expect(r"aaa +10 min +300 MB")
        child.expect(r"aab +>10 min +>300 MB")
        child.expect(r"aac +unknown +unknown")
        child.expect(r"torch +none +stack")
        child.send(f"{DOWN * names.index('aab')} {DOWN} \r")
        child.expect("quarrel")
        assert not (user.folder / "gfxsmith.toml").exists()
        child.expect("space ticks")
        child.send(f"{DOWN * names.index('aac')} \r")
        assert exit_status(child) == 0
    del user.environ["GFXSMITH_RECIPES"]
    assert manifest(user)["components"] == ["aab"]
    assert list(user.asks("plan").actions) == ["aaa", "aab", "split-qkv"]


@pytest.mark.long
def test_saying_no_or_pressing_ctrl_c_keeps_the_file(user):
    (user.folder / "gfxsmith.toml").write_text("components = ['triton']")
    with terminal(user, "gfxsmith", "init") as child:
        child.expect("Change its components")
        child.sendline("")
        assert exit_status(child) == 2
    with terminal(user, "gfxsmith", "init", "--force") as child:
        child.expect("space ticks")
        child.send("\x03")
        assert exit_status(child) == 130
    assert manifest(user) == {"components": ["triton"]}


def test_force_changes_the_components_and_keeps_all_else(user, recipes):
    file = user.folder / "gfxsmith.toml"
    rest = (
        '# mine\nstack = "mine"\npackages = ["timm"]\n\n[stacks.mine]\nrocm = "7.2"\n'
        'bundled = ["rocm"]\npackages.torch = "torch==2.13.0+rocm7.2"  # pinned\n'
    )
    file.write_text(f"\ufeffComponents = 'triton'\n{rest}", newline="\r\n")
    file.chmod(0o600)
    user.types("init", "torch", "--force")
    assert file.read_text() == f'Components = ["torch"]\n{rest}'
    assert file.stat().st_mode & 0o777 == 0o600
    for names in (["aaa"], ["aab", "torch"], []):
        user.types("init", *names, "--force", "--arch", "MI300X")
    assert manifest(user)["recipes"] == ["recipes/aaa", "recipes/aab"]
    assert manifest(user)["Components"] == ["aab", "torch"]
    plan = user.asks("plan").json
    assert (plan["stack"], plan["build_for"]) == ("mine", ["gfx942"])


def test_the_users_own_settings_stay_out_of_the_projects_file(user):
    user.configure(arch="gfx942", stack="rocm-7.2")
    user.types("init", "torch")
    assert manifest(user) == {"schema": 1, "components": ["torch"]}
