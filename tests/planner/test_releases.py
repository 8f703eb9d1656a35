"""A pin on a component takes another of the releases that its recipe lists."""

import pytest
from pydantic import ValidationError

from gfxsmith.base.errors import ResolveError
from gfxsmith.catalog.load import build_inputs
from gfxsmith.catalog.recipe import Variant
from gfxsmith.hardware.arch import Known
from gfxsmith.planner.plan import Request
from gfxsmith.planner.solver import resolve
from tests.catalog.support import CATALOG


def step_for(word, arch="gfx942", **facts):
    wanted = CATALOG.wanted(word)
    plan = resolve(Request((wanted,), Known(arch), (arch,), **facts), CATALOG)
    return next(step for step in plan.steps if step.name == wanted.name)


@pytest.mark.parametrize(
    ("word", "version", "variant"),
    [
        ("deepspeed>=0.15", "0.20.4", None),
        ("deepspeed<0.17", "0.16.9", None),
        ("deepspeed==0.16.4", "0.16.4", None),
        ("deepspeed<0.20.4", "0.20.3", None),
        ("mamba-ssm==2.2.*", "2.2.6.post3", None),
        ("causal-conv1d~=1.5.0", "1.5.3.post1", None),
        ("flash-attn==2.8.3", "2.8.3", "ck"),
        ("flash-attn[triton]==2.8.3.post1", "2.8.3.post1", "triton"),
    ],
)
def test_the_recipes_own_version_or_else_the_newest_allowed(word, version, variant):
    step = step_for(word)
    assert (step.version, step.variant.name) == (version, variant)
    assert step.recipe.variants[step.recipe.index_of(step.variant)].name == variant


def test_an_older_flash_attention_does_not_cost_an_instinct_gpu_its_ck(user):
    assert step_for("flash-attn==2.8.1", "gfx1100").version == "2.8.1"
    ran = user.asks("plan", "flash-attn==2.8.1", "--arch", "gfx942", status=3)
    assert "the nearest that fits is flash-attention 2.8.3," in ran.json["error"]["hint"]


def test_a_release_gets_its_own_rewrites_first_and_no_others():
    def rewrites(word, stack):
        return [rewrite.new for rewrite in step_for(word, stack=stack).rewrites]

    (own,) = rewrites("deepspeed", "rocm-10.2")
    assert rewrites("deepspeed==0.20.3", "rocm-10.2") == [own]
    older = rewrites("deepspeed==0.16.4", "rocm-10.2")
    assert older[-1] == own
    assert "-std=c++20" in older
    assert set(older) - set(rewrites("deepspeed==0.16.4", "rocm-10.1")) == {"-std=c++20"}


def test_a_releases_rewrites_are_in_its_cache_key_alone():
    recipe = CATALOG.recipe("deepspeed")
    (variant,) = recipe.variants
    bare = variant.model_copy(update={"release_rewrite": ()})
    assert build_inputs(recipe, variant) == build_inputs(recipe, bare)
    oldest = variant.releases[-1]
    assert build_inputs(recipe, variant.at(oldest)) != build_inputs(recipe, bare.at(oldest))


def test_a_rewrite_for_no_listed_release_is_an_error():
    table = {"version": "2", "source": {"sdist": "a", "sha256": "0" * 64}}
    table["releases"] = {"version": "1", "sha256": "1" * 64}
    rewrite = {"file": "setup.py", "old": "a", "new": "b"}
    Variant.model_validate(table | {"release-rewrite": rewrite | {"versions": "<2"}})
    with pytest.raises(ValidationError, match="no release of an sdist is <1"):
        Variant.model_validate(table | {"release-rewrite": rewrite | {"versions": "<1"}})


def test_a_listed_release_is_refused_with_its_own_condition():
    with pytest.raises(ResolveError, match=r"at 0\.14\.4 it needs torch <2\.14, not 2\.14"):
        step_for("deepspeed==0.14.4", stack="rocm-10.2")


@pytest.mark.parametrize("word", ["deepspeed==0.9.5", "bitsandbytes==0.49.2"])
def test_the_refusal_of_an_unlisted_release_is_short(word):
    with pytest.raises(ResolveError) as caught:
        step_for(word)
    assert len(caught.value.message.splitlines()) <= 7


def test_bitsandbytes_with_the_faulty_library_for_rocm_6_4_is_never_taken():
    assert step_for("bitsandbytes", stack="rocm-6.4").requirement == "bitsandbytes==0.51.0"
    assert step_for("bitsandbytes<0.50.2", stack="rocm-7.2").version == "0.50.1"
    with pytest.raises(ResolveError):
        step_for("bitsandbytes<0.51", stack="rocm-6.4")


def test_show_gives_the_releases_one_line(user):
    def row(name):
        lines = [" ".join(line.split()) for line in user.types("show", name).out.splitlines()]
        (line,) = (line for line in lines if line.startswith("releases "))
        return line

    assert row("mamba-ssm") == "releases 2.2.5, 2.2.6.post3, 2.3.0, 2.3.1"
    (variant,) = user.asks("show", "deepspeed").json["variants"]
    count = len(variant["releases"])
    assert row("deepspeed").startswith(f"releases {count} others, from 0.14.4 to 0.20.3")
