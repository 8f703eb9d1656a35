"""The server generates tokens from a tiny model; and two compiled ops. See docs/checks.md."""

import sysconfig
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor


def vllm_tokens(gpu: int | None) -> tuple[object, bool]:
    """It takes little of the GPU's memory, which another program may be using."""
    from gfxsmith_checks.hub_model import PROMPT, HubModel  # type: ignore[import-not-found]
    from gfxsmith_checks.server import HOST, serving  # type: ignore[import-not-found]
    from gfxsmith_checks.tokens import COUNT  # type: ignore[import-not-found]

    model = HubModel()
    argv = [Path(sysconfig.get_path("scripts"), "vllm"), "serve", model.path]
    argv += ["--skip-tokenizer-init", "--dtype", "float16", "--max-num-seqs", "1"]
    argv += ["--gpu-memory-utilization", "0.02", "--kv-cache-memory-bytes", str(2**26)]
    argv += ["--enforce-eager"] * (gpu is None)
    variables = {"VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": HOST, "VLLM_API_KEY": ""}
    request = {"prompt": PROMPT, "max_tokens": COUNT, "temperature": 0, "ignore_eos": True}
    with serving(argv, variables | {"VLLM_CACHE_ROOT": str(Path.cwd())}) as server:
        answer = server.ask("/v1/completions", request | {"return_token_ids": True})
    return model.judge(answer["choices"][0]["token_ids"]), "device_config=cuda" in server.output


def _ops() -> Any:
    import_module("vllm._C_stable_libtorch")  # which registers them
    return torch.ops._C


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    out = torch.full_like(x, torch.nan)
    _ops().rms_norm(out, x, weight, eps)
    return out


def silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    out = torch.full_like(gate, torch.nan)
    _ops().silu_and_mul(out, torch.cat([gate, up], -1))
    return out
