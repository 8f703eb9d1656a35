"""Shipped scripts whose real packages or devices cannot be had here, against stand-ins for them."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from gfxsmith.validate.judge import summary
from gfxsmith.validate.runner import Place, Runner
from tests.support.components import results_of, shipped

GPU, CPU = Place("cuda:0"), Place("cpu")
AMDSMI = """
import types
AmdSmiMemoryType = types.SimpleNamespace(VRAM=0)
def amdsmi_init(): pass
def amdsmi_get_processor_handles(): return {}
def amdsmi_get_gpu_memory_total(handle, kind): return handle
"""
MIGRAPHX = """
import numpy as np
op = {{"dot": lambda a, b: a @ {}, "relu": lambda x: x.clip(0)}}.get
shape = get_target = lambda *given, **named: None
class program:
    get_main_module = compile = lambda self, *target: self
    def add_parameter(self, name, shape): return lambda given: given[name]
    def add_instruction(self, op, ins): return lambda given: op(*(each(given) for each in ins))
    def add_return(self, outs): self.run = lambda given: [outs[0](given).ravel()]
"""
XFORMERS = """
import types, torch.nn.functional as F
def attend(q, k, v, attn_bias, scale):
    heads_first = (each.transpose(1, 2) for each in (q, k, v))
    out = F.scaled_dot_product_attention(*heads_first, is_causal=bool(attn_bias), scale=scale * {})
    return out.transpose(1, 2)
ops = types.SimpleNamespace(memory_efficient_attention=attend, LowerTriangularMask=object)
"""
# Two "GPUs" that are the CPU, and Gloo for RCCL.
TWO_RANKS = """
import types
torch.cuda.device_count = lambda: 2
torch.cuda.get_device_properties = lambda n: types.SimpleNamespace(gcnArchName="gfx942")
torch.cuda.set_device = torch.cuda.synchronize = lambda *gpu: None
Tensor.is_cuda = True
PATIENCE = """


@pytest.fixture
def outcome(tmp_path):
    def run(component, place, modules=None, python=sys.executable):
        for name, text in (modules or {}).items():
            (tmp_path / f"{name}.py").write_text(text)
        env = {**os.environ, "PYTHONPATH": str(tmp_path), "OPENBLAS_NUM_THREADS": "1"}
        checks = results_of(Runner(Path(python), env, tmp_path), component, place).values()
        return summary([result for results in checks for result in results])

    return run


@pytest.mark.parametrize(
    ("sizes", "status"), [([2**34, 2**29], "passed"), ([2**34, 0], "failed"), ([], "failed")]
)
def test_amd_smi_must_see_gpus_and_their_memory(outcome, sizes, status):
    assert outcome(shipped("amd-smi"), GPU, {"amdsmi": AMDSMI.format(sizes)}).status == status


@pytest.mark.parametrize(("b", "status"), [("b", "passed"), ("b.T", "failed")])
def test_migraphx_must_multiply_rightly(outcome, b, status):
    assert outcome(shipped("migraphx"), GPU, {"migraphx": MIGRAPHX.format(b)}).status == status


@pytest.mark.torch
@pytest.mark.parametrize(("factor", "status"), [(1, "passed"), (1.05, "failed")])
def test_xformers_must_attend_rightly(outcome, cpu_torch_python, factor, status):
    modules = {"xformers": XFORMERS.format(factor)}
    assert outcome(shipped("xformers"), CPU, modules, cpu_torch_python).status == status


@pytest.mark.torch
@pytest.mark.parametrize(
    ("call", "detail"),
    [("dist.all_reduce(values)", "as expected"), ("dist.barrier()", "[0] is 0.25, not 1")],
)
def test_rccl_needs_both_ranks_for_its_sum(outcome, cpu_torch_python, tmp_path, call, detail):
    rccl = shipped("rccl")
    script = (rccl.folder / "checks.py").read_text()
    edits = {"\nPATIENCE = ": TWO_RANKS, '"nccl"': '"gloo"', 'f"cuda:{gpu}"': '"cpu"'}
    for old, new in (edits | {"dist.all_reduce(values)": call}).items():
        assert old in script
        script = script.replace(old, new)
    params = {"all": {**rccl.checks.params["all"], "torch": False}}
    checks = rccl.checks.model_copy(update={"params": params, "ops": ("rccl_all_reduce",)})
    rccl = replace(rccl, folder=tmp_path, checks=checks)
    assert detail in outcome(rccl, GPU, {"checks": script}, cpu_torch_python).detail
