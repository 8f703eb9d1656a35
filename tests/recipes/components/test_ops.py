"""The references, against their definitions written out, and the comparison."""

import numpy as np
import pytest

from gfxsmith.validate.ops.attention import Attention, AttentionBackward, AttentionKvCache
from gfxsmith.validate.ops.base import compare, nmse
from gfxsmith.validate.ops.table import OPS

TINY = {"tokens": 9, "head_dim": 4}


def exact(op, seed=1):
    return {name: array.astype(np.float64) for name, array in op.inputs(seed).items()}


@pytest.mark.parametrize("name", OPS)
def test_run_cpu_is_flat_and_follows_the_seed(name):
    op = OPS[name]().small()
    first = op.run_cpu(1)
    assert (first.ndim, first.dtype) == (1, np.float32)
    assert np.isfinite(first).all()
    assert np.array_equal(first, op.run_cpu(1))
    assert not np.array_equal(first, op.run_cpu(2))


@pytest.mark.parametrize("settings", [{}, {"causal": False}, {"window": 2}, {"softcap": 1.5}])
def test_attention_is_its_definition(settings):
    op = Attention(**TINY, **settings)
    q, k, v = exact(op).values()
    out = op.expected(1)["out"]
    for row, token, head in np.ndindex(out.shape[:3]):
        first = 0 if op.window is None else max(token - op.window, 0)
        seen = slice(first, token + 1 if op.causal else None)
        scores = k[row, seen, head // 2] @ q[row, token, head] * op.scale
        weights = np.exp(op.softcap * np.tanh(scores / op.softcap) if op.softcap else scores)
        assert np.allclose(out[row, token, head], weights @ v[row, seen, head // 2] / weights.sum())


@pytest.mark.parametrize("softcap", [0.0, 1.5])
def test_the_gradients_are_those_of_the_forward_pass(softcap):
    op, forward = AttentionBackward(**TINY, softcap=softcap), Attention(**TINY, softcap=softcap)
    inputs, gradients = exact(op), op.expected(1)
    for name in "qkv":
        step = np.random.default_rng(2).normal(size=inputs[name].shape) * 1e-6
        up, down = (forward.reference(inputs | {name: inputs[name] + s}) for s in (step, -step))
        change = ((up["out"] - down["out"]) * inputs["dout"]).sum() / 2
        assert change == pytest.approx((gradients[f"d{name}"] * step).sum(), rel=1e-5)


@pytest.mark.parametrize("page", [None, 4])
def test_a_full_cache_gives_the_last_tokens_of_plain_attention(page):
    cached = AttentionKvCache(**TINY, page=page).expected(1)["out"]
    assert np.allclose(cached[0], Attention(**TINY).expected(1)["out"][0, -3:])


def test_bf16_that_is_cut_instead_of_rounded_passes():
    """As Composable Kernel can be built to do, for the weights and for the output."""

    def cut(array):
        return (array.astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)

    op = Attention(dtype="bf16", batch=1)
    q, k, v = (tensor[0] for tensor in exact(op).values())
    out = cut(cut(op.weights(op.scores(q, k))) @ op.by_head(v)).swapaxes(0, 1)[None]
    comparison = compare(op.expected(1), {"out": out}, op.tolerance)
    assert not comparison.fault
    assert 1e-5 < comparison.nmse < op.tolerance / 4


def test_nmse_of_a_zero_reference_is_the_plain_error():
    assert nmse(np.zeros(4), np.full(4, 0.5)) == 0.25
    assert nmse(np.full(4, 2.0), np.full(4, 3.0)) == 0.25


@pytest.mark.parametrize(
    ("actual", "words"),
    [
        ({}, "out was not returned"),
        ({"out": np.ones((10_000, 1))}, "out has the shape [10000, 1], not [10000]"),
        ({"out": np.full(10_000, np.inf)}, "10000 of the 10000 values"),
        ({"out": np.full(10_000, 1.02)}, "is 1.02, not 1 (NMSE 4.0e-04, limit 1e-04)"),
        ({"out": np.r_[np.ones(9999), 1.5]}, "out[9999] is 1.5, not 1 (NMSE 2.5e-05"),
    ],
)
def test_a_mismatch_says_where(actual, words):
    assert words in compare({"out": np.ones(10_000)}, actual, 1e-4).fault
