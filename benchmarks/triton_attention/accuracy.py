"""Compares each case with float64, and again with each of its arguments left out of the call."""

import math
import os
import runpy
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.triton_attention import cases
from benchmarks.triton_attention.cases import CASES, Case, Inputs

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
# Of the error's norm over the reference's. NVIDIA rounds float32 operands as it does float16.
LIMITS = {"float16": 2e-3, "bfloat16": 1.5e-2, "float32": 5e-3}


def reference(case: Case, inputs: Inputs, kept: list[Tensor] | None) -> dict[str, list[Tensor]]:
    """Attention by its definition, one sequence at a time, and autograd's gradients of it."""
    results: dict[str, list[Tensor]] = {}
    for row, (queries, keys) in enumerate(zip(case.queries, case.keys, strict=True)):
        given = (inputs.q[row], inputs.k[row], inputs.v[row])
        q, k, v = leaves = [x.double().nan_to_num(0).requires_grad_() for x in given]
        positions = torch.arange(keys - queries, keys, device=q.device)
        if case.rotary:
            moving = case.causal or case.window != cases.NO_WINDOW
            q = _rotated(q, inputs, positions if moving else positions[:1])
            k = torch.cat([k[:-queries], _rotated(k[-queries:], inputs, positions)])
        each_k, each_v = (x.repeat_interleave(case.heads // case.kv_heads, 1) for x in (k, v))
        scores = torch.einsum("qhd,khd->hqk", q, each_k) * case.scale
        if case.softcap:
            scores = case.softcap * torch.tanh(scores / case.softcap)
        behind = positions[:, None] - torch.arange(keys, device=q.device)
        if case.alibi:
            scores = scores - inputs.slopes[row, :, None, None].double() * behind.abs()
        left, right = (math.inf if side < 0 else side for side in case.window)
        seen = (behind <= left) & (-behind <= (0 if case.causal else right))
        weights = scores.exp() * seen
        total = weights.sum(-1)
        weights = weights / total.where(total > 0, 1)[..., None]
        if case.dropout:
            weights = weights * kept[row][:, :queries, :keys] / (1 - case.dropout)
        out = torch.einsum("hqk,khd->qhd", weights, each_v)
        made = {"out": out, "lse": total.log().where(total > 0, math.inf)}
        if case.has_backward:
            gradients = torch.autograd.grad(out, leaves, inputs.dout[row].double())
            made |= dict(zip(("dq", "dk", "dv"), gradients, strict=True))
        if case.append:
            made |= {"k_cache": k[-queries:], "v_cache": v[-queries:]}
        if case.dropout:
            made["dropped"] = ~kept[row][:, :queries, :keys][:, seen]
        for name, tensor in made.items():
            results.setdefault(name, []).append(tensor.detach())
    return results


def _rotated(x: Tensor, inputs: Inputs, positions: Tensor) -> Tensor:
    """Turn neighbouring pairs of the first dimensions, as complex numbers."""
    turns = torch.complex(inputs.cos.double(), inputs.sin.double())[positions, None]
    width = 2 * turns.shape[-1]
    pairs = torch.complex(x[..., :width:2], x[..., 1:width:2]) * turns
    return torch.cat([torch.view_as_real(pairs).flatten(-2), x[..., width:]], -1)


def errors(made: dict[str, list[Tensor]], wanted: dict[str, list[Tensor]]) -> dict[str, float]:
    """The relative error of each result. A NaN or a wrong shape is an infinite one."""
    found = {}
    for name in made.keys() & wanted.keys():
        if [x.shape for x in made[name]] != [x.shape for x in wanted[name]]:
            found[name] = math.inf
            continue
        got, exact = (torch.cat([x.flatten() for x in each[name]]) for each in (made, wanted))
        error = (got - exact).where(got != exact, 0).norm()
        size = float(exact.nan_to_num(posinf=0).norm())
        if size < 1e-9 and name in ("dq", "dk"):  # each query sees one key, so they are 0
            size = float(torch.cat(wanted["dv"]).norm())
        found[name] = math.inf if error.isnan() else float(error) / max(size, 1e-9)
    return found


def measure(case: Case, dtype: str, controls: list[str]) -> tuple[float, dict[str, float]]:
    """The largest error, and for each control the smallest one in the output and the gradients."""
    inputs = cases.draw(case, getattr(torch, dtype), "cpu" if INTERPRETED else "cuda")
    made = cases.run(case, inputs)
    wanted = reference(case, inputs, made.get("kept"))
    error = max(errors(made, wanted).values())
    if case.dropout:
        dropped = torch.cat([each.flatten() for each in wanted["dropped"]]).double()
        if abs(dropped.mean() - case.dropout) > 2.5 / max(len(dropped), 1) ** 0.5:  # over 5 sigma
            error = math.inf
    missed = {}
    for name in controls:
        found = errors(cases.run(case, inputs, ignored=name), wanted)
        missed[name] = min(found[key] for key in found.keys() & {"out", "dq", "dk", "dv"})
    return error, missed


@cache
def prepare_interpreter() -> None:
    script = Path(__file__).parents[2] / "installer/gfxsmith/scripts/torch_ops.py"
    runpy.run_path(str(script))["stand_in_for_the_gpu"]("gfx1100")
    cases.call_ops_directly()


def check(name: str, dtype: str, draws: int, tiles: str) -> tuple[bool, str]:
    from flash_attn.triton_backend import launch

    launch.tiles_of = lambda device: launch.RADEON_TILES if tiles == "radeon" else launch.TILES
    if INTERPRETED:
        prepare_interpreter()
    case, limit = CASES[name], LIMITS[dtype]
    error, missed = measure(case, dtype, case.controls())
    error = max([error, *(measure(case.redrawn(seed), dtype, [])[0] for seed in range(draws))])
    passed = error < limit and all(each > 3 * limit for each in missed.values())
    controls = "".join(f"; without {key} {each:.1e}" for key, each in missed.items())
    return passed, f"{'passed' if passed else 'FAILED'} {name} {dtype}: {error:.1e}{controls}"


def main(names: list[str], dtypes: list[str], draws: int, tiles: str, jobs: int) -> int:
    # Upstream's rotary kernel selects a GPU first.
    names = names or [name for name, case in CASES.items() if not (INTERPRETED and case.rotary)]
    tasks = [(name, dtype, draws, tiles) for name in names for dtype in dtypes]
    failures = 0
    for passed, line in cases.in_parallel(check, tasks, jobs):
        print(line, flush=True)
        failures += not passed
    print(f"{len(tasks) - failures} of {len(tasks)} passed")
    return int(failures > 0)
