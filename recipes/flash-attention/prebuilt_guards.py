"""Makes AMD's wheel raise on the arguments that its kernels ignore, as gfxsmith's builds do.

Python imports this as it starts, so it imports little, and waits until a backend is loaded.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

CK, TRITON = "flash_attn_2_cuda", "flash_attn.flash_attn_triton_amd.interface_fa"
_MASK = "causal left right softcap"
PARAMETERS = {
    "fwd": f"q k v out slopes dropout scale {_MASK}",
    "varlen_fwd": "q k v out q_starts k_starts seqused_k leftpad_k block_table slopes "
    f"queries keys dropout scale zero {_MASK}",
    "bwd": f"dout q k v out lse dq dk dv slopes dropout scale {_MASK}",
    "varlen_bwd": "dout q k v out lse dq dk dv q_starts k_starts slopes "
    f"queries keys dropout scale zero {_MASK}",
    "fwd_kvcache": "q k v new_k new_v cache_seqlens cos sin rows leftpad_k block_table slopes "
    f"out scale {_MASK}",
}


def ignored(backend: str, given: "dict[str, Any]") -> str | None:
    """Name an argument that the backend would ignore, where that changes the result."""
    if given["softcap"] > 0:
        return "softcap"
    if (used := given.get("seqused_k")) is not None and not used.equal(given["k_starts"].diff()):
        return "seqused_k"
    if (padding := given.get("leftpad_k")) is not None and padding.any():
        return "leftpad_k"
    if backend == CK:
        return "a KV cache without cache_seqlens" if given.get("cache_seqlens", 0) is None else None
    if given.get("block_table") is not None:
        return "block_table"
    queries, keys = (
        given.get("queries", given["q"].shape[1]),
        given.get("keys", given["k"].shape[1]),
    )
    hides = 0 <= given["left"] < keys - 1 or (
        not given["causal"] and 0 <= given["right"] < queries - 1
    )
    return "window_size" if hides else None


def _guarded(backend: str, name: str, function: "Callable[..., Any]") -> "Callable[..., Any]":
    parameters = PARAMETERS[name].split()

    def call(*arguments: "Any", **keywords: "Any") -> "Any":
        if len(arguments) < len(parameters):
            raise TypeError(f"{backend}.{name} takes its arguments by position")
        if what := ignored(backend, dict(zip(parameters, arguments, strict=False))):
            raise NotImplementedError(
                f"AMD's flash-attn wheel does not support {what}, and would ignore it. "
                "Run gfxsmith install 'flash-attention[triton]', which computes it"
            )
        return function(*arguments, **keywords)

    return call


class _Finder:
    """Finds a backend as Python would, and guards its functions once it has loaded."""

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in (CK, TRITON):
            return None
        others = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, others), None)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_guard(module: "ModuleType") -> None:
                load(module)
                for each in PARAMETERS:
                    setattr(module, each, _guarded(name, each, getattr(module, each)))

            spec.loader.exec_module = load_and_guard  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, _Finder())
