"""The backend as programs use it, on a GPU. Each function returns whether it passed, and why."""

from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor

from benchmarks.triton_attention.timing import normal

SMALL = {
    "vocab_size": 512,
    "hidden_size": 256,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "initializer_range": 0.08,
}
DECODER = {"num_key_value_heads": 2, "sliding_window": 32}
MODELS = {
    "gemma2": DECODER | {"head_dim": 256, "attn_logit_softcapping": 2.0},
    "mistral": DECODER | {"head_dim": 128},
    "modernbert": {"local_attention": 32},
}
SETTINGS = {"causal": True, "window_size": (37, -1), "softcap": 2.0}
Verdict = tuple[bool, str]


def error(got: Tensor, wanted: Tensor) -> float:
    return float((got.double() - wanted).norm() / wanted.double().norm())


def model(family: str) -> Verdict:
    """Two layers of random weights and a padded batch, against eager attention in float32."""
    import transformers
    from flash_attn.triton_backend import interface

    tokens = torch.randint(1, 512, (2, 200), device="cuda")
    used = torch.arange(200, device="cuda") < torch.tensor([[200], [130]], device="cuda")

    def results(attention: str, dtype: torch.dtype) -> list[Tensor]:
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **SMALL, **MODELS[family])
        net = transformers.AutoModel.from_config(config, attn_implementation=attention)
        net = net.half().to("cuda", dtype)
        hidden = net(tokens, attention_mask=used.long()).last_hidden_state[used]
        hidden.float().sin().sum().backward()
        return [hidden.detach(), net.get_input_embeddings().weight.grad]

    def errors() -> list[float]:
        return list(map(error, results("flash_attention_2", torch.float16), wanted))

    def plain(q, sequences, scale, causal, left, right, softcap, *rest):
        return scoring(q, sequences, scale, causal, -1, -1, 0.0, *rest)

    wanted, scoring = results("eager", torch.float32), interface._scoring
    found = max(errors())
    with patch.object(interface, "_scoring", plain):
        control = min(errors())
    return found < 0.01 < control / 3, f"{found:.1e}; without window and cap {control:.1e}"


def captured() -> Verdict:
    from flash_attn import flash_attn_func, flash_attn_with_kvcache

    q, k, v = (normal(2, 3000, 4, 64) for _ in "qkv")
    lengths = torch.tensor([100, 2500], dtype=torch.int32, device="cuda")
    decode = partial(flash_attn_with_kvcache, q[:, :1], k, v, cache_seqlens=lengths)
    drop = partial(flash_attn_func, q, k, v, 0.5)
    decode(), drop()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        decoded, dropped = decode(), drop()
    graph.replay()
    first = dropped.clone()
    lengths += 300
    graph.replay()
    passed = decoded.equal(decode()) and not dropped.equal(first)
    return passed, "a replay follows cache_seqlens, and drops other weights"


def compiled() -> Verdict:
    from flash_attn import flash_attn_func

    leaves = [normal(2, 200, 4, 64).requires_grad_() for _ in "qkv"]
    eager = partial(flash_attn_func, **SETTINGS)
    outs = [call(*leaves) for call in (eager, torch.compile(eager, fullgraph=True))]
    results = [torch.stack([out, *torch.autograd.grad(out.sum(), leaves)]) for out in outs]
    return torch.equal(*results), "the same bits as without torch.compile"


def huge() -> Verdict:
    """It takes about 9 GB."""
    from flash_attn import flash_attn_func

    def ending(tokens: Tensor) -> Tensor:
        out = flash_attn_func(tokens, tokens[:, :, :1], tokens[:, :, 1:2], **SETTINGS)
        return out[:, -100:]

    x = normal(1, 2**31 // (64 * 64) + 1000, 64, 64)
    found = error(ending(x), ending(x[:, -200:].clone()))
    return found < 0.01, f"{found:.1e} beyond element 2**31"


def tuned() -> Verdict:
    from flash_attn import flash_attn_func
    from flash_attn.triton_backend import launch

    call = partial(flash_attn_func, *(normal(2, 2000, 8, 64) for _ in "qkv"), **SETTINGS)
    untuned = call()
    with patch.object(launch, "AUTOTUNE", True):
        found = error(call(), untuned)
    return found < 0.01 and len(launch._fastest) == 1, f"{found:.1e} with {launch._fastest}"


def main() -> int:
    uses = {family: partial(model, family) for family in MODELS}
    uses |= {each.__name__: each for each in (captured, compiled, huge, tuned)}
    failures = 0
    for name, use in uses.items():
        try:
            passed, detail = use()
        except (ImportError, RuntimeError, ValueError) as problem:
            passed, detail = False, repr(problem)
        print(f"{'passed' if passed else 'FAILED'} {name}: {detail}", flush=True)
        failures += not passed
    return int(failures > 0)
