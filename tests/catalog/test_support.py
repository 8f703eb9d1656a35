import ast
import re
import tomllib
from itertools import product
from pathlib import Path

import pytest

from gfxsmith.base.errors import ResolveError
from gfxsmith.hardware.arch import Known
from gfxsmith.planner.plan import Request
from gfxsmith.planner.solver import resolve
from tests.catalog.support import ARCHS, CATALOG, USUAL_STACKS, obstacles, spellings
from tests.catalog.support_page import page
from tests.support.paths import CHECKOUT

SIGNS = {"compiled": '"compiled"', "simulated": "simulat", "gpu": '"gpu"'}
PROOFS = tomllib.loads(Path(__file__).with_name("tried.toml").read_text())


def refusal(spelling, arch, stack=None):
    """The reasons, or nothing if there is a plan that has the component."""
    wanted = CATALOG.wanted(spelling)
    try:
        plan = resolve(Request((wanted,), Known(arch), (arch,), stack=stack), CATALOG)
    except ResolveError as error:
        return error.message.split("\n", 1)[1]
    step = next(step for step in plan.steps if step.name == wanted.name)
    assert wanted.variant in (None, step.variant.name)
    assert plan.build_for == (arch,)
    assert not (stack and plan.stack) or plan.stack.name == stack
    return ""


@pytest.mark.long
@pytest.mark.parametrize("spelling", list(spellings()))
def test_it_plans_where_its_data_says_and_is_refused_with_the_reason_elsewhere(spelling):
    archs, fitting = [*ARCHS, "gfx9999"], set()
    others = [name for name in CATALOG.stacks if name not in USUAL_STACKS]
    for arch, stack in (*product(archs, USUAL_STACKS), *product(["gfx942", "gfx1100"], others)):
        expected, said = obstacles(spelling, arch, stack), refusal(spelling, arch, stack)
        assert any(words in said for words in expected) if expected else not said, (
            f"{arch} with {stack}: expected {expected or 'a plan'}, got {said or 'a plan'}"
        )
        fitting |= set() if expected or stack in others else {arch}
    assert fitting or "[" in spelling, "it fits nowhere"
    assert {arch for arch in archs if not refusal(spelling, arch)} == fitting


@pytest.mark.parametrize(
    ("spelling", "arch", "stack", "reason"),
    [
        ("torch", "gfx950", "rocm-6.4", "no build for gfx950"),
        ("torch", "gfx906", "rocm-6.4", ""),
        ("torch", "gfx906", "rocm-10.1", "no build for gfx906"),
        ("torch", "gfx1151", "rocm-10.1", ""),
        ("torch", "gfx803", "rocm-6.4", "no build for gfx803"),
        ("rocm", "gfx942", "rocm-6.4", "only inside torch's wheel"),
        ("flash-attention[ck]", "gfx90a", "rocm-6.4", ""),
        ("flash-attention[ck]", "gfx908", "rocm-10.1", "not gfx908"),
        ("flash-attention[triton]", "gfx1100", "rocm-10.1", ""),
        ("flash-attention", "gfx1030", "rocm-10.1", "gfx1030 is rdna2"),
        ("aiter", "gfx942", "rocm-10.1", ""),
        ("aiter", "gfx1030", "rocm-10.1", "gfx1030"),
        ("vllm", "gfx900", "rocm-7.2", "gfx900"),
        ("transformer-engine", "gfx1100", "rocm-7.2", "gfx1100"),
        ("llama-cpp", "gfx1030", "rocm-10.1", ""),
        ("llama-cpp", "gfx1250", "rocm-10.1", "gfx1250 is gfx125x"),
        ("whisper-cpp", "gfx1250", "rocm-10.1", "gfx1250 is gfx125x"),
        ("stable-diffusion-cpp", "gfx1250", "rocm-10.1", "gfx1250 is gfx125x"),
        ("triton", "gfx906", "rocm-7.2", "gfx906 is gcn5"),
        ("wandb", "gfx803", "rocm-10.1", ""),
        ("split-qkv", "gfx9999", "rocm-10.1", ""),
    ],
)
def test_known_facts(spelling, arch, stack, reason):
    said, expected = refusal(spelling, arch, stack), obstacles(spelling, arch, stack)
    assert reason in said
    assert bool(said) == bool(expected) == bool(reason)


@pytest.mark.long
def test_the_support_page_is_current():
    assert page() == (CHECKOUT / "docs/components.md").read_text(), "run make generated"


def test_each_claim_of_having_been_tried_names_a_test_that_exists():
    claims = {}
    for name, recipe in CATALOG.recipes.items():
        for variant in (v for v in recipe.variants if v.tried not in ("untried", "planned")):
            claim = f"{name}[{variant.name}]" if variant.name else name
            claims.setdefault(claim, set()).add(variant.tried)
    assert claims.keys() == PROOFS.keys(), "list each claim, and no other, in tried.toml"
    for claim, test in PROOFS.items():
        file, _, function = test.partition("::")
        text = (CHECKOUT / file).read_text()
        defined = {n.name: n for n in ast.parse(text).body if isinstance(n, ast.FunctionDef)}
        assert (proof := defined.get(function.partition("[")[0])), claim
        assert not re.search("skip|xfail", " ".join(map(ast.unparse, proof.decorator_list))), claim
        for level in claims[claim] - {"installed"}:
            assert SIGNS[level] in text, f"{file} never looks at the level {level}"
        assert claim.partition("[")[0] in text.replace("_", "-"), f"{file} never names {claim}"


def test_list_and_show_tell_each_variants_own_claim(user):
    user.writes_recipe(
        "thing",
        package="thing",
        conflicts={"pytorch": "they quarrel"},
        run={"system": ["mpi"]},
        variant=[{"name": "a", "tried": "installed", "size-mb": 2048}, {"name": "b"}],
    )
    user.environ["GFXSMITH_RECIPES"] = "recipes"
    assert "thing installed* For a test [a, b]" in " ".join(user.types("list").out.split())
    a, b = " ".join(user.types("show", "thing").out.split()).split("thing[b]")
    assert "system to run: mpi thing[a] size 2.0 GB tried installed:" in a
    assert b.startswith(" tried untried:")
    assert user.asks("show", "torch").json["conflicts"]["thing"] == "they quarrel"
