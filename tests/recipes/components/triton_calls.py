"""Calls the patched Triton backend at each edge. Prints, for each call, what it did and should."""

import json
import random
import runpy
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import torch

ROOT = Path(__file__).parents[3]
runpy.run_path(f"{ROOT}/installer/gfxsmith/scripts/torch_ops.py")["stand_in_for_the_gpu"]("gfx1100")
state = random.getstate()
script = runpy.run_path(f"{ROOT}/recipes/flash-attention/checks.py")
script["prepare"](True)
fa, interface = script["flash_attn"], script["interface"]
fp8 = import_module("flash_attn.flash_attn_triton_amd.interface_fa")

torch.manual_seed(0)
q, k, v = (torch.randn(1, tokens, 1, 16).half() for tokens in (4, 8, 8))
lse = torch.zeros(1, 1, 4)


def ints(*values):
    return torch.tensor(values, dtype=torch.int32)


def dense(**more):
    return fa.flash_attn_func(q, k, v, **more)


def varlen(k=k[0], v=v[0], **more):
    arguments = (q[0], k, v, ints(0, 4), ints(0, len(k)), 4, 8, 0.0, 1.0, False)
    return interface._wrapped_flash_attn_varlen_forward(*arguments, **more)[0]


def cached(**more):
    return fa.flash_attn_with_kvcache(q, k.clone(), v.clone(), **more)


def paged_backward():
    lengths = (ints(0, 4), ints(0, 8), 4, 8)
    leaf = q[0].clone().requires_grad_()
    fa.flash_attn_varlen_func(leaf, k, v, *lengths, block_table=ints(0)[None]).sum().backward()


def beyond_the_cache():
    """What follows the cache in memory, after an append that does not fit."""
    memory = torch.zeros(1, 12, 1, 16).half()
    fa.flash_attn_with_kvcache(q, memory[:, :8], memory[:, :8], q, q, cache_seqlens=6)
    return memory[:, 8:]


def fp8_dense(left=-1, right=-1, causal=False, softcap=0.0, slopes=None, dropout=0.0):
    """What flash_attn_fp8_func calls. The interpreter has no fp8, so the type stays."""
    return fp8.fwd(q, k, v, None, slopes, dropout, 1.0, causal, left, right, softcap, False)


def fp8_varlen(left=-1, softcap=0.0, table=None):
    tensors = (q[0], k[0], v[0], None, ints(0, 4), ints(0, 8), None, None, table, None)
    return fp8.varlen_fwd(*tensors, 4, 8, 0.0, 1.0, False, False, left, -1, softcap, False)


def fp8_fused_backward():
    fp8.BWD_MODE = "fused"
    return fp8.bwd(q, q, k, v, q, lse, None, None, None, None, 0.0, 1.0, False, -1, -1, 0.0, True)


def outcome(call):
    try:
        call()
    except NotImplementedError:
        return "refused"
    except RuntimeError as error:
        return "invalid" if str(error).startswith("flash-attn: ") else str(error)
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
    "fp8, whole window": lambda: fp8_dense(7, 3),
    "fp8, causal, which overrides the right side": lambda: fp8_dense(7, 0, causal=True),
    "fp8, one slope for each head": lambda: fp8_dense(slopes=torch.ones(1)),
    "fp8 varlen, whole window": lambda: fp8_varlen(7),
    "one slope for each head": lambda: dense(alibi_slopes=torch.ones(1)),
    "no queries": lambda: fa.flash_attn_func(q[:, :0], k, v),
    "float32": lambda: fa.flash_attn_func(q.float(), k.float(), v.float()),
}
REFUSED = {
    "fp8 left window": lambda: fp8_dense(6, -1),
    "fp8 right window": lambda: fp8_dense(-1, 2),
    "fp8 causal window": lambda: fp8_dense(6, 0, causal=True),
    "fp8 soft cap": lambda: fp8_dense(softcap=50.0),
    "fp8 varlen window": lambda: fp8_varlen(6),
    "fp8 varlen soft cap": lambda: fp8_varlen(softcap=50.0),
    "fp8 varlen pages": lambda: fp8_varlen(table=ints(0)[None]),
    "fp8 atomics, when determinism is asked for": fp8_fused_backward,
}
INVALID = {
    "a head of 520": lambda: fa.flash_attn_func(*[torch.ones(1, 1, 1, 520).half()] * 3),
    "two types": lambda: fa.flash_attn_func(q, k.float(), v.float()),
    "a shorter v": lambda: fa.flash_attn_func(q, k, v[:, :4]),
    "too many slopes": lambda: dense(alibi_slopes=torch.ones(3)),
    "dropping everything": lambda: dense(dropout_p=1.0),
    "new keys with no lengths": lambda: cached(k=q, v=q),
    "pages with cache rows": lambda: cached(block_table=ints(0)[None], cache_batch_idx=ints(0)),
    "a flat block table": lambda: cached(block_table=ints(0)),
    "the gradient of pages": paged_backward,
}
seen = {}
for wanted, calls in {"computed": COMPUTED, "refused": REFUSED, "invalid": INVALID}.items():
    seen |= {name: (outcome(call), wanted) for name, call in calls.items()}
trimmed = varlen(seqused_k=ints(7), leftpad_k=ints(2))
seen["seqused_k and leftpad_k"] = (trimmed.equal(varlen(k[0, 2:7], v[0, 2:7])), True)
seen["a cache with no lengths is full"] = (cached().equal(dense()), True)
seen["an append stays inside the cache"] = (bool(beyond_the_cache().any()), False)
seeds = {int(fp8_dense(dropout=0.5)[3][0]) for _ in range(2)}
seen["each fp8 call has its own seed"] = (len(seeds), 2)
first, second = dropped(1)
seen["each call drops other weights"] = (first != second, True)
seen["torch's seed decides which"] = (dropped(1) == (first, second), True)
seen["the import leaves Python's generator alone"] = (random.getstate() == state, True)
seen["the cache's unused part is not read"] = (bool(beside_nans().isfinite().all()), True)
seen["an idle extension is not the backend"] = (backend_beside_an_extension(False), "triton")
seen["one that is called is"] = (backend_beside_an_extension(True), "ck")
print(json.dumps(seen))
