"""The shipped scripts of torch, Triton and causal-conv1d, under a real torch on the CPU."""

import os
import subprocess
from dataclasses import replace

import pytest

from gfxsmith.validate.judge import summary
from gfxsmith.validate.runner import Place, Runner
from tests.catalog.support import obstacles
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
COMPILES = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
@triton.jit
def kernel(x): tl.store(x, 1.0)
target = GPUTarget("hip", sys.argv[1], 64 if "gfx9" in sys.argv[1] else 32)
triton.compile(triton.compiler.ASTSource(kernel, {"x": "*fp32"}), target=target)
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
    # A torch for the CPU counts no GPU.
    assert "counted is false, not true" in checks.pop("torch_program").detail
    efficient = checks.pop("sdpa_efficient")  # there is none for the CPU
    assert (efficient.status, efficient.waived) == ("skipped", True)
    assert "no efficient attention kernel" in efficient.detail
    assert {check.status for check in checks.values()} == {"passed"}
    assert checks["sdpa"].detail.endswith("backend flash")
    assert checks["sdpa_math"].detail.endswith("backend math")


@pytest.mark.parametrize(
    ("more", "status", "words"),
    [
        ("import os; os._exit(3)", "failed", "a program ended with status 3"),
        ("import atexit, signal; atexit.register(signal.pause)", "skipped", "hangs at exit"),
    ],
)
def test_a_program_must_end_well(outcome, more, status, words):
    limit = 1 if status == "skipped" else 600
    edit = ("\n\nclass Recorder", f"PROGRAM += {more!r}\nEXIT_S = {limit}\nclass Recorder")
    check = outcome("torch", edit=edit, only=["torch_program"])["torch_program"]
    assert (check.status, words in check.detail) == (status, True)


@pytest.mark.parametrize(("arch", "compiles"), [("gfx906", False), ("gfx1010", True)])
def test_triton_compiles_for_the_archs_that_its_recipe_admits(
    cpu_torch_python, tmp_path, arch, compiles
):
    (script := tmp_path / "compiles.py").write_text(COMPILES)
    env = {**os.environ, "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([cpu_torch_python, script, arch], env=env, capture_output=True, text=True)
    assert (done.returncode == 0) == compiles == ("unsupported target" not in done.stderr)
    assert compiles == (not obstacles("triton", arch, "rocm-10.1" if compiles else "rocm-7.2"))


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
