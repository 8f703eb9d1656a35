"""Times our kernels and upstream's, which the same package still holds, in one process."""

from collections.abc import Callable
from functools import partial
from statistics import median
from types import ModuleType

import torch
import triton
from triton.testing import do_bench

HEADS, KV_HEADS, ROUNDS = 32, 8, 5
# Each has its batch, tokens, head size, and whether it is causal.
PLAIN = [
    (16, 512, 64, False),
    (2, 4096, 64, False),
    (2, 4096, 64, True),
    (2, 4096, 128, False),
    (2, 4096, 128, True),
    (1, 16384, 128, True),
    (2, 4096, 256, True),
]
Calls = list[Callable[[], object]]


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda")


def training(
    backend: ModuleType,
    batch: int,
    tokens: int,
    dim: int,
    causal: bool,
    left: int = -1,
    softcap: float = 0.0,
    packed: bool = False,
) -> Calls:
    """The forward call and the backward call."""
    rows = (batch * tokens,) if packed else (batch, tokens)
    q, k, v, dout = (normal(*rows, heads, dim) for heads in (HEADS, KV_HEADS, KV_HEADS, HEADS))
    mask = (causal, left, -1, softcap)
    if packed:
        starts = (torch.arange(batch + 1, dtype=torch.int32, device="cuda") * tokens,) * 2
        shared = (None, tokens, tokens, 0.0, dim**-0.5, False, *mask, False)
        forward = partial(backend.varlen_fwd, q, k, v, None, *starts, None, None, None, *shared)
        backward, shared = backend.varlen_bwd, (*starts, *shared)
    else:
        shared = (None, 0.0, dim**-0.5, *mask, False)
        forward, backward = partial(backend.fwd, q, k, v, None, *shared), backend.bwd
    out, lse, *_ = forward()
    return [forward, partial(backward, dout, q, k, v, out, lse, None, None, None, *shared)]


def decoding(backend: ModuleType, batch: int, tokens: int, left: int = -1, page: int = 0) -> Calls:
    """One new token against a cache."""
    rows = (batch * tokens // page, page) if page else (batch, tokens)
    caches = [normal(*rows, KV_HEADS, 128) for _ in "kv"]
    q, k, v = (normal(batch, 1, heads, 128) for heads in (HEADS, KV_HEADS, KV_HEADS))
    lengths = torch.full((batch,), tokens - 1, dtype=torch.int32, device="cuda")
    table = torch.randperm(rows[0], device="cuda").int().reshape(batch, -1) if page else None
    places = (lengths, None, None, None, None, table)
    settings = (None, None, 128**-0.5, True, left, -1, 0.0, False, 0)
    return and_replayed(partial(backend.fwd_kvcache, q, *caches, k, v, *places, *settings))


def report(label: str, ours: Calls, upstream: Calls | None = None) -> None:
    """Print a table row. The two sides take turns, so that a drift of the clock hits both."""
    cells = []
    for index, call in enumerate(ours):
        sides = [upstream[index], call] if upstream else [call]
        rounds = [[do_bench(side, return_mode="median") for side in sides] for _ in range(ROUNDS)]
        cells += [f"{median(times):.3f}" for times in zip(*rounds, strict=True)]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def and_replayed(call: Callable[[], object]) -> Calls:
    """The call, and the replay of its graph, which leaves out the host's time as servers do."""
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return [call, graph.replay]


def drop_amd_launch_option() -> None:
    """Upstream passes waves_per_eu, which Triton refuses on any other GPU."""
    run = triton.JITFunction.run

    def portable(*args: object, waves_per_eu: int = 0, **kwargs: object) -> object:
        return run(*args, **kwargs)

    triton.JITFunction.run = portable


def main() -> int:
    if not torch.version.hip:
        drop_amd_launch_option()
    from flash_attn.flash_attn_triton_amd import interface_fa as upstream
    from flash_attn.triton_backend import interface as ours

    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, Triton {triton.__version__}")
    print("\n| ms | forward, upstream | ours | backward, upstream | ours |")
    for shape in PLAIN:
        label = "{} x {}, head size {}".format(*shape) + ", causal" * shape[-1]
        report(label, training(ours, *shape), training(upstream, *shape))
    packed = (training(each, 8, 1000, 128, True, packed=True) for each in (ours, upstream))
    report("8 x 1000 packed, head size 128, causal", *packed)

    print("\n| ms, 1 x 16384, head size 128, causal | forward | backward |")
    for left in (-1, 4096, 1024, 128):
        report(
            f"window {left}" if left > 0 else "no window", training(ours, 1, 16384, 128, True, left)
        )
    report("no window, soft cap", training(ours, 1, 16384, 128, True, softcap=50.0))

    print("\n| ms, decoding | upstream | ours | in a graph, upstream | ours |")
    for shape in ((1, 1024), (1, 4096), (1, 16384), (32, 16384)):
        report("{} x {}".format(*shape), decoding(ours, *shape), decoding(upstream, *shape))
    report("32 x 16384, pages of 256", decoding(ours, 32, 16384, page=256))
    report("32 x 16384, window 1024", decoding(ours, 32, 16384, left=1024))
    return 0
