"""Calls the patched Triton backend at each edge. Prints, for each call, what it did and should."""

import json
import random
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import torch

ROOT = Path(__file__).parents[3]
runpy.run_path(f"{ROOT}/installer/gfxsmith/scripts/torch_ops.py")["stand_in_for_the_gpu"]("gfx1100")
state = random.getstate()
script = runpy.run_path(f"{ROOT}/recipes/flash-attention/checks.py")
script["prepare"](True)
fa, interface = script["flash_attn"], script["interface"]

torch.manual_seed(0)
q, k, v = (torch.randn(1, tokens, 1, 16).half() for tokens in (4, 8, 8))
lse = torch.zeros(1, 1, 4)
angles = torch.ones(8, 8).half()


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def dense(left=-1, right=-1, **more):
    return fa.flash_attn_func(q, k, v, window_size=(left, right), **more)


def varlen(causal=False, **more):
    arguments = (q[0], k[0], v[0], ints(0, 4), ints(0, 8), 4, 8, 0.0, 1.0, causal)
    return interface._wrapped_flash_attn_varlen_forward(*arguments, **more)


def cached(left=-1, **more):
    return fa.flash_attn_with_kvcache(q, k.clone(), v.clone(), window_size=(left, -1), **more)


def backward(left=-1, softcap=0.0, deterministic=False):
    tensors = (q, q, k, v, q, lse, None, None, None, None)
    return interface.flash_attn_gpu.bwd(*tensors, 0.0, 1.0, False, left, -1, softcap, deterministic)


def varlen_backward(left=-1, softcap=0.0):
    tensors = (q[0], q[0], k[0], v[0], q[0], lse[0].T, None, None, None, ints(0, 4), ints(0, 8))
    settings = (None, 4, 8, 0.0, 1.0, False, False, left, -1, softcap, False)
    return interface.flash_attn_gpu.varlen_bwd(*tensors, *settings)


def fused_backward():
    interface.flash_attn_gpu.BWD_MODE = "fused"
    return backward(deterministic=True)


def outcome(call):
    try:
        call()
    except NotImplementedError:
        return "refused"
    return "computed"


def dropped(seed):
    torch.manual_seed(seed)
    return dense(dropout_p=0.5).tolist(), dense(dropout_p=0.5).tolist()


def beside_nans():
    cache = torch.randn(1, 128, 1, 16).half()
    cache[:, 70:] = torch.nan
    return fa.flash_attn_with_kvcache(q, cache, cache, cache_seqlens=70)


def backend_beside_an_extension(used):
    """Newer commits import the extension, and may still call Triton."""
    torch.version.hip = "7.0"
    entry_points = dict.fromkeys(script["ENTRY_POINTS"], lambda *arguments: (q, lse))
    extension = sys.modules["flash_attn_2_cuda"] = SimpleNamespace(**entry_points)
    if used:
        interface.flash_attn_gpu = extension
    return script["observe"](cached, "ck")[1]


# There are 4 queries and 8 keys, so a window hides nothing from 7 keys back and 3 ahead.
COMPUTED = {
    "whole window": lambda: dense(7, 3),
    "causal, which overrides the right side": lambda: dense(7, 0, causal=True),
    "varlen, whole window": lambda: varlen(window_size_left=7, window_size_right=3),
    "varlen, no padding": lambda: varlen(leftpad_k=ints(0)),
    "varlen, every key used": lambda: varlen(seqused_k=ints(8)),
    "cache, window over the part in use": lambda: cached(4, cache_seqlens=5),
    "cache, no padding": lambda: cached(cache_leftpad=ints(0), cache_seqlens=5),
    "backward, whole window": lambda: backward(7, deterministic=True),
}
REFUSED = {
    "left window": lambda: dense(6, -1),
    "right window": lambda: dense(-1, 2),
    "causal window": lambda: dense(6, 0, causal=True),
    "soft cap": lambda: dense(softcap=50.0),
    "packed window": lambda: fa.flash_attn_kvpacked_func(
        q, torch.stack([k, v], 2), window_size=(1, 1)
    ),
    "varlen window": lambda: varlen(window_size_left=6),
    "varlen soft cap": lambda: varlen(softcap=50.0),
    "varlen pages": lambda: varlen(block_table=ints(0)[None]),
    "varlen padding": lambda: varlen(leftpad_k=ints(1)),
    "varlen unused keys": lambda: varlen(seqused_k=ints(7)),
    "cache window": lambda: cached(3, cache_seqlens=5),
    "cache window, with new keys": lambda: cached(4, cache_seqlens=4, k=k[:, :2], v=v[:, :2]),
    "cache window, rotated": lambda: cached(7, rotary_cos=angles, rotary_sin=angles, k=q, v=q),
    "cache soft cap": lambda: cached(softcap=50.0),
    "cache pages": lambda: cached(block_table=ints(0)[None]),
    "cache padding": lambda: cached(cache_leftpad=ints(1), cache_seqlens=5),
    "backward window": lambda: backward(6),
    "backward soft cap": lambda: backward(softcap=50.0),
    "varlen backward window": lambda: varlen_backward(6),
    "varlen backward soft cap": lambda: varlen_backward(softcap=50.0),
    "atomics, when determinism is asked for": fused_backward,
}
seen = {name: (outcome(call), "computed") for name, call in COMPUTED.items()}
seen |= {name: (outcome(call), "refused") for name, call in REFUSED.items()}
first, second = dropped(1)
seen["each call drops other weights"] = (first != second, True)
seen["torch's seed decides which"] = (dropped(1) == (first, second), True)
seen["the import leaves Python's generator alone"] = (random.getstate() == state, True)
seen["the cache's unused part is not read"] = (bool(beside_nans().isfinite().all()), True)
seen["an idle extension is not the backend"] = (backend_beside_an_extension(False), "triton")
seen["one that is called is"] = (backend_beside_an_extension(True), "ck")
print(json.dumps(seen))
