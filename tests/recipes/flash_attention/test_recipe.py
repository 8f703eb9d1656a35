import tomllib

from ckbuild.options import Slice

from tests.support import ck

VARIANTS = tomllib.loads((ck.RECIPE / "recipe.toml").read_text())["variant"]
RELEASE, PINNED = (variant for variant in VARIANTS if variant["name"] == "ck")


def test_both_ck_variants_differ_only_in_their_source_and_what_its_patches_add():
    different = {key for key in RELEASE | PINNED if RELEASE.get(key) != PINNED.get(key)}
    source = {"version", "source", "releases"}
    patched = {"first-use", "options", "cost", "model", "validate"}
    assert different == {*source, *patched, "summary", "when", "tried", "evidence", "by-name"}
    assert PINNED["options"].items() < RELEASE["options"].items()


def test_the_default_options_leave_nothing_out():
    defaults = {name: option["default"] for name, option in RELEASE["options"].items()}
    assert set(defaults) == {
        "builder",
        "kernels",
        "called",
        *(name.replace("_", "-") for name in vars(Slice())),
    }
    assert list(Slice.from_options(defaults).refusals("bwd")) == []
    assert Slice.from_options(defaults) == Slice(softcap=True)


def test_the_release_is_offered_for_the_archs_that_its_setup_py_allows(release):
    allowed = (release / "setup.py").read_text().split("allowed_archs = ")[1].splitlines()[0]
    assert set(tomllib.loads(f"archs = {allowed}")["archs"]) == {"native", *RELEASE["when"]["arch"]}
