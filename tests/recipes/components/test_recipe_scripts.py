"""The shipped scripts of torch, Triton and causal-conv1d, under a real torch on the CPU."""

import os
from dataclasses import replace

import pytest

from gfxsmith.validate.judge import summary
from gfxsmith.validate.runner import Place, Runner
from tests.support.components import results_of, shipped

pytestmark = pytest.mark.torch
CPU = Place("cpu")
# What torch does when a backend is switched off for a GPU, with nothing to forbid the others.
FALLS_TO_MATH = (
    "sdpa_kernel(BACKENDS[backend]) if backend",
    "sdpa_kernel(SDPBackend.MATH) if backend",
)
# Stands for the extension, which cannot run here. The second layout looks one step ahead.
CONVOLUTION = """
import torch.nn.functional as F
def causal_conv1d_fn(x, weight, bias, activation):
    ahead = int({planted} and x.stride(1) == 1)
    padded = F.pad(x.float(), (weight.shape[1] - 1 - ahead, ahead))
    return F.silu(F.conv1d(padded, weight[:, None].float(), bias.float(), groups=len(bias))).to(x)
"""


@pytest.fixture
def outcome(cpu_torch_python, tmp_path):
    def run(name, place=CPU, *, edit=None, only=None, common=None):
        component = shipped(name)
        if edit:
            script = (component.folder / "checks.py").read_text()
            assert edit[0] in script
            (tmp_path / "checks.py").write_text(script.replace(*edit))
            component = replace(component, folder=tmp_path)
        ops = only or component.checks.ops
        params = {op: component.checks.params.get(op, {}) | (common or {}) for op in ops}
        checks = component.checks.model_copy(update={"ops": ops, "params": params})
        runner = Runner(cpu_torch_python, {**os.environ, "PYTHONPATH": str(tmp_path)}, tmp_path)
        results = results_of(runner, replace(component, checks=checks), place)
        return {check: summary(each) for check, each in results.items()}

    return run


def test_torchs_ops_pass_and_each_sdpa_backend_is_named(outcome):
    checks = outcome("torch", common={"alone": False})
    efficient = checks.pop("sdpa_efficient")  # there is none for the CPU
    assert (efficient.status, efficient.waived) == ("skipped", True)
    assert "no efficient attention kernel" in efficient.detail
    assert {check.status for check in checks.values()} == {"passed"}
    assert checks["sdpa"].detail.endswith("backend flash")
    assert checks["sdpa_math"].detail.endswith("backend math")


def test_a_fall_to_the_math_kernel_fails(outcome):
    check = outcome("torch", edit=FALLS_TO_MATH, only=["sdpa_flash"])["sdpa_flash"]
    assert check.status == "failed"
    assert "the backend that ran is math, not flash" in check.detail


@pytest.mark.parametrize(
    ("edit", "status"), [(None, "passed"), (("offsets < size", "offsets < size - 1"), "failed")]
)
def test_the_triton_kernel(outcome, edit, status):
    place = Place("cpu", "gfx1100", interpreted=True)
    check = outcome("triton", place, edit=edit, common={"set": {"dtype": "f16"}})["vector_add"]
    assert check.status == status
    assert ("never written, the first at [4098]" in check.detail) == bool(edit)


@pytest.mark.parametrize("planted", [False, True])
def test_the_convolutions_reference(outcome, tmp_path, planted):
    (tmp_path / "causal_conv1d.py").write_text(CONVOLUTION.format(planted=planted))
    check = outcome("causal-conv1d")["causal_conv1d"]
    assert check.status == ("failed" if planted else "passed")
    assert ("channels_last[" in check.detail) == planted
