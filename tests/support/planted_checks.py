"""A recipe's check script that computes every op with torch's own, rightly or with a fault.

The `backend` that a check asks for names the fault, so that one child can try them all.
"""

import runpy
from itertools import pairwise
from pathlib import Path

import torch
import torch.nn.functional as F

SHIPPED = runpy.run_path(str(Path(__file__).parents[2] / "recipes/torch/checks.py"))
fault = None


def observe(call, backend):
    global fault
    fault = backend
    outputs = call()
    outputs = outputs if isinstance(outputs, dict) else {"out": outputs}
    name, right = next(iter(outputs.items()))
    outputs[name] = spoiled(right.detach().contiguous())
    return outputs, "math" if fault == "fallback" else backend


def spoiled(right):
    middle = right.numel() // 2
    if fault == "nan":
        right.view(-1)[middle] = torch.nan
    if fault == "one-wrong-value":
        right.view(-1)[middle] += 2 * right.abs().max()
    if fault == "unwritten":
        return torch.empty_like(right)
    return right.cpu() if fault == "on-the-cpu" else right


def scaled(value):
    return value * 1.05 if fault == "wrong-scale" else value


def copy(x):
    return scaled(SHIPPED["copy"](x))


def vector_add(x, y):
    return scaled(x + y)


def rms_norm(x, weight, eps):
    return scaled(SHIPPED["rms_norm"](x, weight, 1e-6 if fault == "eps-ignored" else eps))


def silu_mul(gate, up):
    return scaled(SHIPPED["silu_mul"](*((up, gate) if fault == "swapped" else (gate, up))))


def gemm(a, b):
    tail = slice(None, -8 if fault == "last-tile-lost" else None)
    return scaled(SHIPPED["gemm"](a[:, tail], b[:, tail]))


def attention(q, k, v, causal, scale, window, softcap, slopes=None):
    group = q.shape[2] // k.shape[2]
    if fault == "wrong-groups":
        k, v = k.repeat(1, 1, group, 1), v.repeat(1, 1, group, 1)
    else:
        k, v = k.repeat_interleave(group, 2), v.repeat_interleave(group, 2)
    causal = causal and fault != "mask-ignored"
    if fault == "argument-ignored":
        window, softcap, slopes = None, 0.0, None
    if q.shape[1] == k.shape[1] and window is None and not softcap and slopes is None:
        return SHIPPED["attention"](q, k, v, causal, scaled(scale), None, 0.0)

    q, k, v = (tensor.transpose(1, 2) for tensor in (q, k, v))
    seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device)
    last = k.shape[2] - q.shape[2]
    seen = seen.tril(last) if causal else seen
    seen = seen if window is None else seen.triu(last - window)
    if slopes is not None:
        positions = torch.arange(k.shape[2], device=q.device)
        bias = -slopes[:, None, None] * (positions[last:, None] - positions).abs()
        scores = (q @ k.mT).float() * scaled(scale) + bias
        return (scores.masked_fill(~seen, -torch.inf).softmax(-1).to(v.dtype) @ v).transpose(1, 2)
    if not softcap:
        return F.scaled_dot_product_attention(q, k, v, seen, scale=scaled(scale)).transpose(1, 2)
    scores = softcap * torch.tanh((q @ k.mT).float() * scaled(scale) / softcap)
    return (scores.masked_fill(~seen, -torch.inf).softmax(-1).to(v.dtype) @ v).transpose(1, 2)


def attention_varlen(q, k, v, starts, **settings):
    ends = [0, len(q)] if fault == "argument-ignored" else starts.tolist()
    parts = [attention(*(x[None, a:b] for x in (q, k, v)), **settings) for a, b in pairwise(ends)]
    return torch.cat(parts, 1)[0]


def attention_kvcache(q, k, v, k_cache, v_cache, lengths, table=None, **settings):
    if table is None or fault == "argument-ignored":
        table = torch.arange(len(k_cache), device=q.device).view(len(q), -1)
    caches = (k_cache.clone(), v_cache.clone()) if fault == "not-appended" else (k_cache, v_cache)
    rows, page = [], k_cache.shape[1]
    for row, length in enumerate(lengths.tolist()):
        tokens = torch.arange(length + k.shape[1], device=q.device)
        pages, slots = table[row, tokens // page], tokens % page
        for cache, new in zip(caches, (k, v), strict=True):
            cache[pages[length:], slots[length:]] = new[row]
        rows.append(attention(q[None, row], *(c[pages, slots][None] for c in caches), **settings))
    return {"out": torch.cat(rows), "k_cache": k_cache, "v_cache": v_cache}


def attention_backward(q, k, v, dout, **settings):
    leaves = [tensor.requires_grad_() for tensor in (q, k, v)]
    gradients = torch.autograd.grad(attention(*leaves, **settings), leaves, dout)
    return dict(zip(("dq", "dk", "dv"), gradients, strict=True))


def attention_dropout(q, k, v, dout, dropout, scale, **settings):
    leaves = [tensor.requires_grad_() for tensor in (q, k, v)]
    group = q.shape[2] // k.shape[2]
    q, k, v = (
        x.float().transpose(1, 2) for x in (q, *(x.repeat_interleave(group, 2) for x in (k, v)))
    )
    seen = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()
    whole = (q @ k.mT * scaled(scale)).masked_fill(~seen, -torch.inf).softmax(-1)

    def dropped():
        kept = F.dropout(whole, 0 if fault == "not-dropped" else dropout)
        return kept * (1 - dropout) if fault == "not-scaled" else kept

    weights = dropped()
    out = (weights @ v).transpose(1, 2)
    again = (dropped() @ v).transpose(1, 2) if fault == "new-mask" else out
    dq, dk, dv = torch.autograd.grad(again, leaves, dout.float())
    return {"weights": weights, "out": out, "dq": dq, "dk": dk, "dv": dv}
