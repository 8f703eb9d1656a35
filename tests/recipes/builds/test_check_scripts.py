"""Each recipe's check passes a right stand-in for its kernels, and fails a wrong one.

The stand-ins run on the CPU. They show that a script and its reference agree, and nothing of
whether upstream has these functions.
"""

import os
import sys

import pytest

from gfxsmith.validate.judge import summary
from gfxsmith.validate.runner import Place, Runner
from tests.support.components import results_of, shipped

HEAD = "import torch, torch.nn.functional as F\nWRONG = {}\n"
SILU = """
def silu_and_mul(x, out):
    gate, up = x.float().chunk(2, -1)
    return out.copy_(F.silu(gate) * up)
"""
NORM = """
def rms_norm(x, weight, eps):
    return F.rms_norm(x.float(), weight.shape, weight.float(), eps).to(x)
"""
# The wrong one forgets the state at every 256th token, as a wrong wave size would.
SCAN = """
def selective_scan_fn(u, delta, a, b, c, delta_softplus):
    steps, state, out = F.softplus(delta.float()), 0, []
    for t, (x, step) in enumerate(zip(u.float().unbind(-1), steps.unbind(-1))):
        kept = torch.einsum("bd,dn->bdn", step, a).exp() * (not WRONG or t % 256 > 0)
        state = kept * state + torch.einsum("bd,bn->bdn", step * x, b[..., t].float())
        out.append(torch.einsum("bdn,bn->bd", state, c[..., t].float()))
    return torch.stack(out, -1).to(u)
"""
ADAM = """
def FusedAdam(params, **settings):
    return torch.optim.Adam(params, decoupled_weight_decay=not WRONG, fused=True, **settings)
"""
VLLM = """
ops = torch.library.Library("_C", "DEF")
ops.define("rms_norm(Tensor! result, Tensor input, Tensor? weight, float epsilon) -> ()")
ops.define("silu_and_mul(Tensor! result, Tensor input) -> ()")
ops.impl("rms_norm", lambda out, *rest: (out.copy_(rms_norm(*rest)), None)[1], "CPU")
ops.impl("silu_and_mul", lambda out, x: (silu_and_mul(x, out), None)[1], "CPU")
"""
TE = """
import contextlib, sys, types
sys.modules["transformer_engine.common"] = types.SimpleNamespace(
    recipe=types.SimpleNamespace(DelayedScaling=object)
)
narrow = [lambda x: x]
@contextlib.contextmanager
def autocast(enabled, recipe):
    narrow.append(narrow[0] if WRONG else lambda x: x.to(torch.float8_e4m3fnuz))
    yield
    narrow.pop()
def DotProductAttention(heads, size, num_gqa_groups, qkv_format, attn_mask_type, softmax_scale):
    return lambda *qkv: F.scaled_dot_product_attention(
        *(each.float().transpose(1, 2) for each in qkv),
        is_causal=attn_mask_type == "causal", scale=softmax_scale, enable_gqa=True,
    ).transpose(1, 2).flatten(2).to(qkv[0])
def Linear(ins, outs, bias, params_dtype, device):
    layer = torch.nn.Linear(ins, outs, bias, device, params_dtype)
    layer.forward = lambda x: (narrow[-1](x).float() @ layer.weight.float().T).to(x)
    return layer
def RMSNorm(size, eps, dtype, device):
    layer = torch.nn.RMSNorm(size, eps, device=device, dtype=dtype)
    layer.forward = lambda x: rms_norm(x, layer.weight, eps)
    return layer
"""
STAND_INS = {
    "mamba-ssm": ("mamba_ssm", SCAN),
    "deepspeed": ("deepspeed/ops/adam", ADAM),
    "vllm": ("vllm/_C_stable_libtorch", NORM + SILU + VLLM),
    "aiter": ("aiter", NORM),
    "sglang-kernel": ("sgl_kernel", SILU),
    "transformer-engine": ("transformer_engine/pytorch", NORM + TE),
}
CUPY = """
import contextlib, types, numpy
from numpy import asarray, tanh
def sort(a): return a if {} else numpy.sort(a)
runtime = types.SimpleNamespace(is_hip={})
cuda = types.SimpleNamespace(Device=contextlib.nullcontext, runtime=runtime)
"""


def outcomes(python, folder, component, place):
    runner = Runner(python, {**os.environ, "PYTHONPATH": str(folder)}, folder)
    return {name: summary(each) for name, each in results_of(runner, component, place).items()}


@pytest.mark.torch
@pytest.mark.parametrize(
    ("name", "wrong"),
    [*((name, 0) for name in STAND_INS), ("mamba-ssm", 1), ("deepspeed", 1)],
)
def test_a_check_with_tensors(name, wrong, cpu_torch_python, tmp_path):
    """The others use gfxsmith's own ops, whose planted faults are in tests/recipes/components."""
    module, code = STAND_INS[name]
    (tmp_path / module).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / f"{module}.py").write_text(HEAD.format(wrong) + code)
    checks = outcomes(cpu_torch_python, tmp_path, shipped(name), Place("cpu"))
    checks.pop("vllm_tokens", None)  # tests/recipes/servers runs it against the real server
    if fp8 := checks.pop("te_fp8_linear", None):
        assert fp8.status == "passed"
    assert {check.status for check in checks.values()} == {"failed" if wrong else "passed"}
    assert all("NMSE" in check.detail for check in checks.values())


@pytest.mark.torch
def test_transformer_engine_must_really_compute_in_fp8(cpu_torch_python, tmp_path):
    (tmp_path / "transformer_engine").mkdir()
    (tmp_path / "transformer_engine/pytorch.py").write_text(HEAD.format(1) + NORM + TE)
    checks = outcomes(cpu_torch_python, tmp_path, shipped("transformer-engine"), Place("cpu"))
    assert checks["te_fp8_linear"].status == "failed"
    assert "2112" in checks["te_fp8_linear"].detail


@pytest.mark.torch
def test_aiters_triton_variant_checks_its_triton_kernel(cpu_torch_python, tmp_path, monkeypatch):
    monkeypatch.setenv("AITER_TRITON_ONLY", "1")
    (directory := tmp_path / "aiter/ops/triton/normalization").mkdir(parents=True)
    (directory / "rmsnorm.py").write_text(HEAD.format(0) + NORM)
    checks = outcomes(cpu_torch_python, tmp_path, shipped("aiter", "triton"), Place("cpu"))
    assert checks["aiter_rms_norm"].status == "passed"


@pytest.mark.long
@pytest.mark.parametrize(
    ("unsorted", "hip", "status"),
    [(False, True, "passed"), (True, True, "failed"), (False, False, "failed")],
)
def test_cupys_check(unsorted, hip, status, tmp_path):
    (tmp_path / "cupy.py").write_text(CUPY.format(unsorted, hip))
    place = Place("cuda:0", "gfx1100", torch=False)
    (check,) = outcomes(sys.executable, tmp_path, shipped("cupy"), place).values()
    assert check.status == status
    assert ("sort[" in check.detail) == unsorted
