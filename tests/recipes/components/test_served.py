"""Which component, and which of its releases, a name on PyPI leads to."""

import pytest

from gfxsmith.catalog.catalog import ComponentSpec
from gfxsmith.catalog.packages import load_rules
from gfxsmith.hardware.arch import Known
from gfxsmith.planner.plan import Request
from gfxsmith.planner.solver import resolve
from gfxsmith.project.findings import serving_recipe
from tests.catalog.support import CATALOG
from tests.support.paths import RECIPES


def steps(name, versions="", stack=None):
    wanted = ComponentSpec(name, None, versions)
    plan = resolve(Request((wanted,), Known("gfx1100"), ("gfx1100",), stack=stack), CATALOG)
    return {step.name: step for step in plan.steps}


def test_a_projects_requirement_leads_to_its_component():
    served = {name: name for name in ("flash-linear-attention", "torchao", "sageattention")}
    served |= {"liger_kernel": "liger-kernel", "unsloth": "unsloth", "pywhispercpp": "whisper-cpp"}
    served["stable_diffusion_cpp_python"] = "stable-diffusion-cpp"
    served |= dict.fromkeys(("fla", "whispercpp", "fla-core"))  # an alias is no name on PyPI
    rules = load_rules((RECIPES,))
    found = {name: serving_recipe(name, CATALOG, rules) for name in served}
    assert {name: recipe and recipe.name for name, recipe in found.items()} == served


@pytest.mark.parametrize("name", ["liger-kernel", "flash-linear-attention", "torchao", "unsloth"])
def test_a_pin_on_another_release_is_kept_and_gets_no_checks_of_ours(name):
    own, pinned = steps(name)[name], steps(name, "==0.5.0")[name]
    assert own.requirement == f"{name}=={own.variant.version}"
    assert own.variant.checks.script
    assert pinned.requirement == f"{name}==0.5.0"
    assert not pinned.variant.checks.script


@pytest.mark.parametrize(
    ("stack", "triton", "torchao"),
    [
        ("rocm-7.2", "triton-rocm==3.7.1", "0.18.0"),
        ("rocm-7.1", "triton-rocm==3.6.0", "0.16.0"),
        ("rocm-6.4", "pytorch-triton-rocm==3.5.1", "0.15.0"),
    ],
)
def test_unsloth_gets_the_stacks_triton_and_the_torchao_for_its_torch(stack, triton, torchao):
    found = steps("unsloth", stack=stack)
    assert found["triton"].requirement == triton
    assert found["torchao"].requirement == f"torchao=={torchao}"
