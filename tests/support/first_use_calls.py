"""Programs for flash-attention on the simulator: `first_use_calls.py FUNCTION` prints its JSON."""

import ctypes
import json
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import flash_attn
import torch

CAP, HEADS, DIM = 4.0, 2, 64
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tensors(queries, keys, dim=DIM):
    """The logits are large enough for the cap to matter."""
    shapes = ((queries, HEADS), (keys, 1), (keys, 1))
    return [(2 * torch.randn(1, tokens, heads, dim)).bfloat16() for tokens, heads in shapes]


def reference(q, k, v, cap=0.0, causal=True, slopes=None):
    q, k, v = (x.double().transpose(1, 2) for x in (q, k, v))
    scores = q @ k.mT * q.shape[-1] ** -0.5
    scores = cap * torch.tanh(scores / cap) if cap else scores
    keys = torch.arange(k.shape[2])
    behind = torch.arange(q.shape[2])[:, None] + k.shape[2] - q.shape[2] - keys
    if slopes is not None:
        scores = scores - slopes[:, None, None] * behind.abs()
    weights = scores.exp() * (behind >= 0 if causal else 1)
    return (weights / weights.sum(-1, keepdim=True).clamp_min(1e-300) @ v).transpose(1, 2)


def nmse(found, expected):
    return float((found.cpu().double() - expected).square().sum() / expected.square().sum())


def ints(*values):
    return torch.tensor(values, dtype=torch.int32).cuda()


def soft_caps():
    """For each case, its error against the reference with the cap, and against the one without."""
    errors = {}

    def compare(name, found, inputs, **settings):
        errors[name] = [nmse(found, reference(*inputs, cap, **settings)) for cap in (CAP, 0)]

    capped = {"softcap": CAP, "causal": True}
    _, k, v = inputs = tensors(40, 150)
    on_gpu = [x.cuda() for x in inputs]
    compare("dense", flash_attn.flash_attn_func(*on_gpu, **capped), inputs)
    lengths = (ints(0, 40), ints(0, 150), 40, 150)
    packed = (x[0] for x in on_gpu)
    compare("varlen", flash_attn.flash_attn_varlen_func(*packed, *lengths, **capped)[None], inputs)
    pages = [torch.nn.functional.pad(x, (0, 0, 0, 0, 0, 106)).cuda() for x in (k, v)]
    table = ints(0)[None]
    paged = flash_attn.flash_attn_varlen_func(
        on_gpu[0][0], *pages, *lengths, block_table=table, **capped
    )
    compare("paged varlen", paged[None], inputs)
    for splits in (1, 2):
        cached = flash_attn.flash_attn_with_kvcache(
            on_gpu[0], *pages, cache_seqlens=ints(150), num_splits=splits, **capped
        )
        compare(f"KV cache in {splits}", cached, inputs)
    slopes = torch.tensor([0.25, 0.03])
    with_alibi = flash_attn.flash_attn_func(*on_gpu, alibi_slopes=slopes.cuda(), **capped)
    compare("ALiBi", with_alibi, inputs, slopes=slopes)

    inputs = tensors(30, 20)  # the first ten queries see no key
    dout = torch.randn_like(inputs[0])
    exact = [x.double().requires_grad_() for x in inputs]
    wanted = [torch.autograd.grad(reference(*exact, cap), exact, dout.double()) for cap in (CAP, 0)]
    for name in ("dense", "varlen"):
        leaves = [x.cuda().requires_grad_() for x in inputs]
        if name == "dense":
            out = flash_attn.flash_attn_func(*leaves, **capped)
        else:
            lengths = (ints(0, 30), ints(0, 20), 30, 20)
            out = flash_attn.flash_attn_varlen_func(*(x[0] for x in leaves), *lengths, **capped)
        found = torch.autograd.grad(out, leaves, dout.cuda().view_as(out))
        for place, letter in enumerate("qkv"):
            errors[f"{name} d{letter}"] = [nmse(found[place], each[place]) for each in wanted]
    return errors


def generate():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer("The capital of France is", return_tensors="pt")
    tokens, calls = {}, []
    extension = sys.modules["flash_attn_2_cuda"]
    forward = extension.fwd
    extension.fwd = lambda *arguments: calls.append(1) or forward(*arguments)
    for attention, device in (("eager", "cpu"), ("flash_attention_2", "cuda")):
        model = AutoModelForCausalLM.from_pretrained(
            MODEL, dtype=torch.bfloat16, attn_implementation=attention
        ).to(device)
        inputs = {name: tensor.to(device) for name, tensor in prompt.items()}
        out = model.generate(**inputs, max_new_tokens=4, do_sample=False)
        tokens[attention] = tokenizer.batch_decode(out[0, -4:, None].cpu())
    return tokens | {"calls": len(calls)}


def causal(keys=20, dim=DIM):
    inputs = tensors(20, keys, dim)
    found = flash_attn.flash_attn_func(*(x.cuda() for x in inputs), causal=True)
    return nmse(found, reference(*inputs))


def in_threads():
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(causal, [20] * 4))


def after_a_fork():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return [pool.apply(causal)]


def under_capture():
    """The error after the capture, which runs nothing, and after the graph's launch."""
    hip = ctypes.CDLL(None)
    backend = ctypes.CDLL(
        str(Path(sys.modules["rig_host_tensors"].__file__).with_suffix(".backend"))
    )
    inputs = tensors(20, 20)
    on_gpu = [x.cuda() for x in inputs]
    out = torch.zeros_like(inputs[0]).cuda()
    del [torch.zeros(1).cuda() for _ in range(8)][:]  # the rig's allocator then has spare blocks
    stream, graph, runnable = (ctypes.c_void_p() for _ in range(3))
    assert not hip.hipStreamCreate(ctypes.byref(stream))
    backend.host_tensors_use_stream(stream)
    assert not hip.hipStreamBeginCapture(stream, 0)
    settings = (None, 0.0, DIM**-0.5, True, -1, -1, 0.0, False, None)
    kept = sys.modules["flash_attn_2_cuda"].fwd(*on_gpu, out, *settings)
    assert not hip.hipStreamEndCapture(stream, ctypes.byref(graph))
    before = nmse(out, reference(*inputs))
    assert not hip.hipGraphInstantiate(
        ctypes.byref(runnable), graph, None, None, ctypes.c_size_t(0)
    )
    assert not hip.hipGraphLaunch(runnable, stream)
    return [before, nmse(kept[0], reference(*inputs))]


def other_calls():
    """A length that fills the tiles, which has a kernel of its own, and another head size."""
    try:
        refusal = causal(dim=128)
    except RuntimeError as error:
        refusal = str(error)
    return [causal(), causal(keys=128), refusal]


if __name__ == "__main__":
    torch.manual_seed(7)
    print(json.dumps(globals()[sys.argv[1]]()))
