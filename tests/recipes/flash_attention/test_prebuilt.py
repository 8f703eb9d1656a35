"""The guards for AMD's wheel, around upstream's own Python package."""

import json
import re
import subprocess

import pytest

from tests.support import ck
from tests.support.components import flash_attention_package

CALLS = """
import json, prebuilt_guards, torch, flash_attn as fa
x, cu = torch.zeros(1, 8, 2, 32).half(), torch.tensor([0, 8], dtype=torch.int32)
table, one = cu[None, :1], cu[1:] // 8
dense = lambda **more: fa.flash_attn_func(x, x, x, **more)
cached = lambda **more: fa.flash_attn_with_kvcache(x, x, x, **{"cache_seqlens": 8} | more)
interface = fa.flash_attn_interface
interface._wrapped_flash_attn_forward = interface._flash_attn_forward._init_fn
varlen = lambda **more: interface._flash_attn_varlen_forward._init_fn(
    x[0], x[0], x[0], cu, cu, 8, 8, 0.0, 1.0, False, **more)

def refusal(call):
    try:
        eval(call)
    except Exception as error:
        return str(error).partition("wheel does not support ")[2].partition(",")[0]
    return ""

print(json.dumps([refusal(call) for call in json.loads(input())]))
"""
EXTENSION = "fwd = varlen_fwd = bwd = varlen_bwd = fwd_kvcache = lambda *arguments: 1 / 0\n"
# What Triton's and CK's backends refuse.
REFUSALS = {
    "dense(causal=True)": ("", ""),
    "dense(window_size=(7, 7))": ("", ""),
    "dense(window_size=(3, 0))": ("window_size", ""),
    "dense(softcap=30.0)": ("softcap", "softcap"),
    "varlen(window_size_left=2)": ("window_size", ""),
    "varlen(softcap=1.0)": ("softcap", "softcap"),
    "varlen(seqused_k=one)": ("seqused_k", "seqused_k"),
    "varlen(seqused_k=cu[1:], leftpad_k=cu[:1])": ("", ""),
    "varlen(block_table=table)": ("block_table", ""),
    "cached(cache_leftpad=one)": ("leftpad_k", "leftpad_k"),
    "cached(block_table=table)": ("block_table", ""),
    "cached(softcap=2.0)": ("softcap", "softcap"),
    "cached(cache_seqlens=None)": ("", "a KV cache without cache_seqlens"),
}


@pytest.mark.torch
@pytest.mark.parametrize(("column", "triton"), [(0, "TRUE"), (1, "FALSE")])
def test_what_a_backend_ignores_raises(column, triton, cpu_torch_python, tmp_path):
    package = flash_attention_package(tmp_path, patched=False)
    (package / "flash_attn_2_cuda.py").write_text(EXTENSION)
    env = {"PYTHONPATH": f"{package}:{ck.RECIPE}", "FLASH_ATTENTION_TRITON_AMD_ENABLE": triton}
    output = subprocess.check_output(
        [cpu_torch_python, "-B", "-c", CALLS],
        input=json.dumps(list(REFUSALS)).encode(),
        env=env | {"TRITON_INTERPRET": "1", "HOME": str(tmp_path)},
    )
    assert json.loads(output) == [each[column] for each in REFUSALS.values()]


def test_the_guards_know_where_the_extension_takes_the_cap(release):
    declared = (release / "csrc/flash_attn_ck/flash_api.cpp").read_text()
    takes = re.findall(r"^mha_(\w+)\((.*?)softcap", re.sub("//.*", "", declared), re.M | re.S)
    guards = (ck.RECIPE / "prebuilt_guards.py").read_text().partition("\n\n\ndef ")[0]
    exec(guards, known := {})
    places = {name: text.split().index("softcap") for name, text in known["PARAMETERS"].items()}
    assert places == {name: before.count(",") for name, before in takes}
