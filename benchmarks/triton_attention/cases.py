"""The calls to check, and how each is made through flash_attn's public functions."""

import random
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import accumulate
from multiprocessing import get_context

import torch
from torch import Tensor

NO_WINDOW = (-1, -1)
LARGEST_BLOCK = 128


@dataclass(frozen=True)
class Case:
    """`queries` and `keys` hold each sequence's length. A cache's keys include the new ones."""

    call: str = "dense"  # or varlen, or cache
    queries: tuple[int, ...] = (150,)
    keys: tuple[int, ...] = (150,)
    heads: int = 2
    kv_heads: int = 1
    dim: int = 64
    causal: bool = True
    window: tuple[int, int] = NO_WINDOW
    softcap: float = 0.0
    alibi: bool = False
    dropout: float = 0.0
    page: int = 0
    splits: int = 0
    append: bool = False
    rotary: bool = False
    padding: int = 0
    shuffled: bool = False  # the pages, or the rows of the cache
    poisoned: bool = False  # the keys well before the window are NaN, and must not be read

    @property
    def scale(self) -> float:
        return 1.25 / self.dim**0.5

    @property
    def has_backward(self) -> bool:
        return self.call != "cache" and not self.page

    def controls(self) -> list[str]:
        """The arguments that the case sets. Without any one of them, the check must fail."""
        names = ("window", "softcap", "alibi", "dropout", "rotary", "padding", "shuffled")
        return [name for name in names if getattr(self, name) != getattr(Case, name)]

    def without(self, name: str) -> "Case":
        return replace(self, **{name: getattr(Case, name)})

    def redrawn(self, seed: int) -> "Case":
        """Other lengths and another mask, which need no other kernel."""
        rng = random.Random(seed)

        def lengths(most: int, same: bool) -> tuple[int, ...]:
            drawn = [rng.choice([1, 64, 128, *rng.sample(range(1, most), 5)]) for _ in self.keys]
            return tuple(drawn[:1] * len(drawn) if same else drawn)

        queries = lengths(700, self.call != "varlen")
        keys = lengths(3000, self.call == "dense")
        if self.call == "cache":
            queries = self.queries
            keys = tuple(length + queries[0] for length in keys)
        left, right = (rng.choice([-1, 0, 63, 64, rng.randrange(400)]) for _ in range(2))
        causal = self.causal if self.rotary else rng.random() < 0.5
        window = self.window if self.rotary else (left, right)
        return replace(self, queries=queries, keys=keys, window=window, causal=causal)


VARLEN = Case("varlen", queries=(1, 90, 0, 40, 5), keys=(70, 90, 3, 20, 0))
CACHE = Case("cache", queries=(3, 3), keys=(600, 41), heads=6, kv_heads=2, append=True)
PAGED = replace(CACHE, page=256, shuffled=True)
EVERYTHING = {"window": (37, 11), "softcap": 2.0, "alibi": True, "dropout": 0.25}
CAPPED_WINDOW = {"window": (37, -1), "softcap": 2.0}
CASES = {
    "plain": Case(causal=False, kv_heads=2),
    "causal": Case(),
    "window": Case(window=(37, -1)),
    "wide-window": Case(queries=(330,), keys=(330,), heads=1, window=(200, 70), causal=False),
    "right-window": Case(queries=(150,), keys=(70,), window=(-1, 9), causal=False),
    "hidden-blocks": Case(queries=(40,), keys=(400,), window=(37, -1), poisoned=True),
    "softcap": Case(softcap=2.0, causal=False),
    "everything": Case(queries=(70, 70), keys=(90, 90), causal=False, **EVERYTHING),
    "everything-causal": Case(heads=4, kv_heads=2, **EVERYTHING),
    "one-query": Case(queries=(1,), keys=(4000,), window=(2100, -1), softcap=2.0),
    "varlen": VARLEN,
    "varlen-window": replace(VARLEN, window=(20, 20), causal=False),
    "varlen-softcap": replace(VARLEN, softcap=2.0),
    "varlen-everything": replace(VARLEN, causal=False, **EVERYTHING),
    "varlen-paged": replace(VARLEN, page=16, shuffled=True, **CAPPED_WINDOW),
    "varlen-paged-decode": Case("varlen", (1, 2), (2100, 90), page=256, shuffled=True),
    "cache": CACHE,
    "cache-window": replace(CACHE, splits=3, alibi=True, **CAPPED_WINDOW),
    "cache-rows": replace(CACHE, shuffled=True, padding=5, causal=False),
    "cache-prefill": replace(CACHE, queries=(40, 40), splits=2, window=(37, -1)),
    "cache-rotary": replace(CACHE, rotary=True, causal=False),
    "cache-rotary-window": replace(PAGED, rotary=True, causal=False, window=(37, 1)),
    "paged": replace(PAGED, keys=(514, 41)),
    "paged-everything": replace(PAGED, page=24, alibi=True, **CAPPED_WINDOW),
    "paged-hidden-blocks": replace(PAGED, window=(37, -1), poisoned=True),
}
for _dim in (8, 32, 72, 128, 192, 256, 320, 512):
    CASES[f"plain-{_dim}"] = Case(queries=(400,), keys=(400,), dim=_dim)
    CASES[f"everything-{_dim}"] = replace(VARLEN, dim=_dim, **EVERYTHING)
    CASES[f"paged-{_dim}"] = replace(PAGED, dim=_dim, **CAPPED_WINDOW)


@dataclass(frozen=True)
class Inputs:
    """Each list has one `[tokens, heads, dim]` tensor for each sequence."""

    q: list[Tensor]
    k: list[Tensor]
    v: list[Tensor]
    dout: list[Tensor]
    slopes: Tensor
    cos: Tensor
    sin: Tensor


def draw(case: Case, dtype: torch.dtype, device: str) -> Inputs:
    torch.manual_seed(0)

    def normal(lengths: tuple[int, ...], heads: int) -> list[Tensor]:
        return [torch.randn(length, heads, case.dim).to(device, dtype) for length in lengths]

    q, dout = (normal(case.queries, case.heads) for _ in range(2))
    k, v = (normal(case.keys, case.kv_heads) for _ in range(2))
    if case.poisoned and case.window[0] >= 0:
        for tensor, queries in zip(k + v, case.queries * 2, strict=True):
            tensor[: max(len(tensor) - queries - case.window[0] - LARGEST_BLOCK, 0)] = torch.nan
    slopes = 0.01 + 0.04 * torch.rand(len(q), case.heads).to(device)
    angles = 6 * torch.rand(max(case.keys) + 1, 16).to(device)
    return Inputs(q, k, v, dout, slopes, angles.cos().to(dtype), angles.sin().to(dtype))


def run(case: Case, inputs: Inputs, ignored: str | None = None) -> dict[str, list[Tensor]]:
    """Call flash_attn, and cut each result into sequences. `ignored` is left out of the call."""
    import flash_attn

    told = case.without(ignored) if ignored else case
    device = inputs.slopes.device
    settings = {
        "softmax_scale": case.scale,
        "causal": case.causal,
        "window_size": told.window,
        "softcap": told.softcap,
        "alibi_slopes": inputs.slopes if told.alibi else None,
    }
    if case.call == "cache":
        return _run_cached(case, told, inputs, settings)
    join = torch.stack if case.call == "dense" else torch.cat
    q, k, v = (join(each).requires_grad_() for each in (inputs.q, inputs.k, inputs.v))
    settings |= {"dropout_p": told.dropout, "return_attn_probs": True}
    if case.call == "dense":
        out, lse, weights = flash_attn.flash_attn_func(q, k, v, **settings)
    else:
        if case.page:
            k, v = (_fill_cache(case, each) for each in (inputs.k, inputs.v))
            settings["block_table"] = _table(case, told.shuffled, device)
        starts = (_ints([0, *accumulate(each)], device) for each in (case.queries, case.keys))
        longest = max(case.queries), max(case.keys)
        out, lse, weights = flash_attn.flash_attn_varlen_func(
            q, k, v, *starts, *longest, **settings
        )

    def cut(tensor: Tensor, lengths: tuple[int, ...], dim: int = 0) -> list[Tensor]:
        return list(tensor if case.call == "dense" else tensor.split(lengths, dim))

    made = {"out": cut(out.detach(), case.queries), "lse": cut(lse.detach(), case.queries, 1)}
    if case.has_backward:
        dq, dk, dv = torch.autograd.grad(out, (q, k, v), join(inputs.dout))
        made |= {"dq": cut(dq, case.queries), "dk": cut(dk, case.keys), "dv": cut(dv, case.keys)}
    if told.dropout:
        made["kept"] = list(~weights.signbit())
    return made


def _run_cached(case: Case, told: Case, inputs: Inputs, settings: dict) -> dict[str, list[Tensor]]:
    import flash_attn

    device, new = inputs.slopes.device, case.queries[0] if case.append else 0
    old = [length - new for length in case.keys]
    caches = []
    for name, each in (("k", inputs.k), ("v", inputs.v)):
        caches.append(_fill_cache(case, [x[:length] for x, length in zip(each, old, strict=True)]))
        settings[name] = torch.stack([x[-new:] for x in each]) if new else None
    if case.page:
        settings["block_table"] = _table(case, told.shuffled, device)
    elif told.shuffled:
        settings["cache_batch_idx"] = _table(case, True, device)[:, 0]
    if told.padding:
        settings["cache_leftpad"] = _ints([told.padding] * len(old), device)
    if told.rotary:
        settings |= {"rotary_cos": inputs.cos, "rotary_sin": inputs.sin}
    out, lse = flash_attn.flash_attn_with_kvcache(
        torch.stack(inputs.q),
        *caches,
        cache_seqlens=_ints(old, device) + case.padding,
        num_splits=case.splits,
        return_softmax_lse=True,
        **settings,
    )
    made = {"out": list(out), "lse": list(lse)}
    for name, cache in zip(("k_cache", "v_cache"), caches, strict=True):
        rows = cache[_table(case, case.shuffled, device).long()].flatten(1, 2)
        made[name] = [
            row[case.padding :][n - new : n] for row, n in zip(rows, case.keys, strict=True)
        ]
    return made


def _table(case: Case, shuffled: bool, device: torch.device) -> Tensor:
    """Each sequence's pages. A cache that is not paged has one long page for each."""
    each = -(-max(case.keys) // case.page) if case.page else 1
    pages = range(each * len(case.keys))
    return _ints(pages[::-1] if shuffled else pages, device).reshape(-1, each)


def _fill_cache(case: Case, sequences: list[Tensor]) -> Tensor:
    """The unused slots hold noise, or NaN if the case is poisoned."""
    like = sequences[0]
    table = _table(case, case.shuffled, like.device).long()
    page = case.page or max(case.keys) + case.padding + 7
    cache = torch.randn(table.numel(), page, *like.shape[1:]).to(like)
    if case.poisoned:
        cache.fill_(torch.nan)
    for pages, tensor in zip(table, sequences, strict=True):
        places = case.padding + torch.arange(len(tensor), device=like.device)
        cache[pages[places // page], places % page] = tensor
    return cache


def _ints(values: Iterable[int], device: torch.device) -> Tensor:
    return torch.tensor(list(values), dtype=torch.int32, device=device)


def call_ops_directly() -> None:
    """flash_attn registers its ops for the GPU alone."""
    from flash_attn import flash_attn_interface as interface

    for name in ("forward", "varlen_forward", "backward", "varlen_backward"):
        op = getattr(interface, f"_flash_attn_{name}")
        setattr(interface, f"_wrapped_flash_attn_{name}", op._init_fn)


def in_parallel(function: Callable, tasks: list[tuple], jobs: int) -> Iterator:
    """Most of the time goes to Triton's compiler, so processes help even with one GPU."""
    if jobs == 1:
        yield from (function(*task) for task in tasks)
        return
    with ProcessPoolExecutor(jobs, get_context("spawn")) as pool:
        yield from pool.map(function, *zip(*tasks, strict=True))
