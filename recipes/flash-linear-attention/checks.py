"""The gated delta rule, as transformers calls it for Qwen3-Next. See docs/checks.md."""

import math
import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from triton.runtime.autotuner import Autotuner

Rule = Callable[..., tuple[Tensor, Tensor]]


class _Index(int):
    def to(self, dtype: object) -> int:
        return self


def prepare(interpreted: bool) -> None:
    _skip_tuning()
    if interpreted:  # where a loop counts in plain integers, which have no `to`
        kernels = vars(import_module("fla.ops.common.chunk_delta_h"))
        kernels["range"] = lambda *bounds: [*map(_Index, range(*bounds))]


def _skip_tuning() -> None:
    """Each kernel takes its first configuration that fits, so that the others are not compiled."""
    os.environ["FLA_CACHE_RESULTS"] = "0"  # or the user's programs would inherit that choice
    bench, settled = Autotuner._bench, dict[object, object]()

    def launch_once(launch: Callable[[], object], **_: object) -> list[float]:
        launch()
        return [0.0] * 3

    def until_one_fits(tuner: Any, *args: Any, **kwargs: Any) -> Any:
        if settled.get(tuner) is tuner.nargs:  # which is a new dict for each launch
            return [math.inf] * 3
        tuner.do_bench = launch_once
        times = bench(tuner, *args, **kwargs)
        if times[0] < math.inf:
            settled[tuner] = tuner.nargs
        return times

    Autotuner._bench = until_one_fits


def _kernel(name: str) -> Rule:
    function = getattr(import_module("fla.ops.gated_delta_rule"), f"{name}_gated_delta_rule")

    def rule(q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor) -> Any:
        flags = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
        return function(q, k, v, g=g, beta=beta, initial_state=state, **flags)

    return rule


def _token_by_token(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """The state decays, and then what it holds for the key is moved towards the value."""
    q, k = (x / x.norm(dim=-1, keepdim=True) for x in (q, k))
    outputs = []
    for t in range(q.shape[1]):
        state = state * g[:, t, :, None, None].exp()
        error = v[:, t] - torch.einsum("bhk,bhkv->bhv", k[:, t], state)
        state = state + torch.einsum("bh,bhk,bhv->bhkv", beta[:, t], k[:, t], error)
        outputs.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state))
    return torch.stack(outputs, 1) / math.sqrt(q.shape[-1]), state


def _run(
    rule: Rule, qkv: Tensor, gates: Tensor, state: Tensor, dout: Tensor | None = None
) -> dict[str, Tensor]:
    """The decay is slow, so that the first chunk still counts in the second."""
    wide = torch.promote_types(qkv.dtype, torch.float32)
    inputs = dict(zip("qkv", qkv, strict=True))
    inputs |= {"g": -gates[0].to(wide).abs() / 32, "beta": gates[1].abs() / 2}
    inputs["initial"] = state.to(wide)
    leaves = [each.clone().requires_grad_(dout is not None) for each in inputs.values()]
    out, final = rule(*leaves)
    results = {"out": out, "state": final}
    if dout is not None:
        gradients = torch.autograd.grad(out, leaves, dout)
        results |= {f"d{name}": each for name, each in zip(inputs, gradients, strict=True)}
    return results


def fla_delta_rule(**inputs: Tensor) -> dict[str, Tensor]:
    return _run(_kernel("chunk"), **inputs)


def fla_delta_rule_reference(**inputs: Tensor) -> dict[str, Tensor]:
    return _run(_token_by_token, **inputs)


def fla_delta_rule_decode(**inputs: Tensor) -> dict[str, Tensor]:
    return _run(_kernel("fused_recurrent"), **inputs)


def fla_delta_rule_decode_reference(**inputs: Tensor) -> dict[str, Tensor]:
    return _run(_token_by_token, **inputs)
