"""flash-attention's public calls, as the functions that validation calls. See docs/checks.md."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from importlib import import_module
from typing import Any
from unittest.mock import patch

import flash_attn  # type: ignore[import-not-found]
import torch
from torch import Tensor

interface: Any = import_module("flash_attn.flash_attn_interface")
CUSTOM_OPS = ("forward", "varlen_forward", "backward", "varlen_backward")
ENTRY_POINTS = ("fwd", "varlen_fwd", "bwd", "varlen_bwd", "fwd_kvcache")
TRITON_SWITCH = "FLASH_ATTENTION_TRITON_AMD_ENABLE"
PER_HEAD = "_for_each_sequence"  # what our patches add to upstream's kernels for ALiBi


def prepare(interpreted: bool) -> str | None:
    """The reason why nothing can be checked, if there is one."""
    if not interpreted:
        return None
    if not getattr(interface, "USE_TRITON_ROCM", False):
        return "this flash-attention does not use its Triton backend, and no other is interpreted"
    for name in CUSTOM_OPS:
        # The ops are registered for the GPU alone. Calling what they wrap also spares the
        # seconds that their first call takes to import torch's compiler.
        op = getattr(interface, f"_flash_attn_{name}")
        setattr(interface, f"_wrapped_flash_attn_{name}", getattr(op, "_init_fn", op))
    return None


def observe(call: Callable[[], Any], backend: str | None) -> tuple[Any, str]:
    """Name the backend from what ran: the extension's entry points, or a Triton launch.

    Neither the build nor USE_TRITON_ROCM tells: newer commits fall from CK to Triton in silence,
    and FLASH_ATTENTION_TRITON_AMD_REF=1 swaps the kernels for plain torch.
    """
    if backend == "ck" and os.environ.get(TRITON_SWITCH) == "TRUE":
        raise LookupError(f"{TRITON_SWITCH}=TRUE turns the CK kernels off. To fix it, unset it")
    ran = set()

    def noting(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def noted(*args: Any, **kwargs: Any) -> Any:
            ran.add(label)
            return function(*args, **kwargs)

        return noted

    with ExitStack() as stack:
        for label, owner, name in _launchers():
            stack.enter_context(patch.object(owner, name, noting(label, getattr(owner, name))))
        outputs = call()
    if not ran:
        raise LookupError("a silent fallback: no kernel of flash-attention ran")
    return outputs, "+".join(sorted(ran))


def _launchers() -> Iterator[tuple[str, object, str]]:
    """The backend, owner and name of each function that starts a kernel."""
    if extension := sys.modules.get("flash_attn_2_cuda"):
        label = "ck" if torch.version.hip else "cuda"
        yield from ((label, extension, name) for name in ENTRY_POINTS)
    for module, kind in (("jit", "KernelInterface"), ("interpreter", "InterpretedFunction")):
        if loaded := sys.modules.get(f"triton.runtime.{module}"):
            yield "triton", getattr(loaded, kind), "__getitem__"


def _arguments(
    causal: bool,
    scale: float,
    window: int | None,
    softcap: float,
    slopes: Tensor | None = None,
    batch: int = 1,
    **own: Any,
) -> dict[str, Any]:
    backend = getattr(interface, "flash_attn_gpu", None)
    is_upstreams_triton = "flash_attn_triton_amd" in getattr(backend, "__name__", "")
    if slopes is not None and is_upstreams_triton and not hasattr(backend, PER_HEAD):
        # A lock may pin such a wheel. It wants slopes for each sequence, and on a GPU.
        if not slopes.is_cuda:
            raise NotImplementedError("this wheel lacks the patch for ALiBi in the interpreter")
        slopes = slopes.expand(batch, -1)
    window_size = (-1, -1) if window is None else (window, 0 if causal else -1)
    return {
        "causal": causal,
        "softmax_scale": scale,
        "window_size": window_size,
        "softcap": softcap,
        "alibi_slopes": slopes,
        **own,
    }


def attention(q: Tensor, k: Tensor, v: Tensor, **settings: Any) -> Tensor:
    return flash_attn.flash_attn_func(q, k, v, **_arguments(batch=len(q), **settings))


def attention_varlen(q: Tensor, k: Tensor, v: Tensor, starts: Tensor, **settings: Any) -> Tensor:
    longest = int(starts.diff().max())
    return flash_attn.flash_attn_varlen_func(
        q, k, v, starts, starts, longest, longest, **_arguments(**settings)
    )


def attention_kvcache(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    lengths: Tensor,
    table: Tensor | None = None,
    **settings: Any,
) -> dict[str, Tensor]:
    out = flash_attn.flash_attn_with_kvcache(
        q,
        k_cache,
        v_cache,
        k,
        v,
        cache_seqlens=lengths,
        block_table=table,
        **_arguments(**settings),
    )
    return {"out": out, "k_cache": k_cache, "v_cache": v_cache}


def attention_backward(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, **settings: Any
) -> dict[str, Tensor]:
    leaves = [tensor.requires_grad_() for tensor in (q, k, v)]
    dq, dk, dv = torch.autograd.grad(attention(*leaves, **settings), leaves, dout)
    return {"dq": dq, "dk": dk, "dv": dv}


def attention_dropout(
    q: Tensor, k: Tensor, v: Tensor, dout: Tensor, dropout: float, **settings: Any
) -> dict[str, Tensor]:
    """Under one seed every call drops the same weights, and a V of ones and zeros returns them."""

    def dropping(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        torch.manual_seed(0)
        return attention(q, k, v, dropout_p=dropout, **settings)

    batch, tokens, kv_heads, head_dim = v.shape
    units = torch.eye(tokens, tokens + -tokens % head_dim, dtype=v.dtype)[None, :, None]
    parts = units.repeat(batch, 1, kv_heads, 1).split(head_dim, -1)
    columns = [dropping(q, k, part.contiguous().to(v.device)).cpu() for part in parts]
    weights = torch.cat(columns, -1)[..., :tokens].transpose(1, 2).contiguous().to(v.device)
    leaves = [tensor.requires_grad_() for tensor in (q, k, v)]
    out = dropping(*leaves)
    dq, dk, dv = torch.autograd.grad(out, leaves, dout)
    return {"weights": weights, "out": out, "dq": dq, "dk": dk, "dv": dv}
