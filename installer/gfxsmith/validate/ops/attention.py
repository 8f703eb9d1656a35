"""Attention in its several forms. Q, K and V are cut from fused rows, as a model's are."""

from collections.abc import Mapping
from itertools import pairwise
from typing import ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from gfxsmith.validate.ops.base import Array, Op, Shapes, Split, Tensors, split_on_cpu


class Attention(Op):
    """Scaled dot-product attention.

    Tensors are `[batch, tokens, heads, head_dim]`. A query sees `window` keys before its own.

    The scale is not the usual one, so that a kernel that ignores the argument fails.
    """

    name = "attention"
    limits: ClassVar = {"f16": 2e-5, "bf16": 2e-4}
    batch: PositiveInt = 2
    tokens: int = Field(default=275, ge=8)
    heads: PositiveInt = 4
    kv_heads: PositiveInt = 2
    head_dim: PositiveInt = 128
    causal: bool = True
    window: NonNegativeInt | None = None
    softcap: NonNegativeFloat = 0.0
    alibi: bool = False

    @model_validator(mode="after")
    def _heads_form_groups(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError("heads must be a multiple of kv-heads")
        return self

    @property
    def label(self) -> str:
        return f"{self.dtype} d{self.head_dim}"

    @property
    def scale(self) -> float:
        return 1.25 / float(np.sqrt(self.head_dim))

    def small(self) -> Self:
        return self.model_copy(update={"batch": 1, "tokens": 70, "head_dim": 16})

    def for_simulator(self) -> Self:
        """Shrink to a size for the simulator.

        A tile of 128 takes about a second. One head gets two tiles; grouped heads, one each.
        """
        if self.heads == self.kv_heads:
            return self.model_copy(update={"batch": 1, "tokens": 140, "heads": 1, "kv_heads": 1})
        return self.model_copy(update={"batch": 1, "tokens": 45, "heads": 4, "kv_heads": 2})

    @property
    def slopes(self) -> Array:
        return 0.5 ** np.arange(2, 2 + self.heads, dtype=np.float32)

    def shapes(self) -> Shapes:
        kv = (self.batch, self.tokens, self.kv_heads, self.head_dim)
        return {"q": (self.batch, self.tokens, self.heads, self.head_dim), "k": kv, "v": kv}

    def settings(self) -> Mapping[str, object]:
        return self.model_dump(include={"causal", "window", "softcap"}) | {"scale": self.scale}

    def inputs(self, seed: int, split: Split = split_on_cpu) -> Tensors:
        q_dim, kv_dim = self.heads * self.head_dim, self.kv_heads * self.head_dim
        rng = np.random.default_rng(seed)
        fused = self.draw(rng, (self.batch * self.tokens, q_dim + 2 * kv_dim))
        parts = zip(self.shapes().items(), split(fused, q_dim, kv_dim), strict=True)
        inputs = self.arrange(rng, *(part.reshape(shape) for (_, shape), part in parts))
        return inputs | ({"slopes": self.slopes} if self.alibi else {})

    def arrange(self, rng: np.random.Generator, q: Array, k: Array, v: Array) -> Tensors:
        """Lay out Q, K and V as this form of attention takes them."""
        return {"q": q, "k": k, "v": v}

    def reference(self, inputs: Tensors) -> Tensors:
        sequences = map(self.attend, inputs["q"], inputs["k"], inputs["v"])
        return {"out": np.stack(list(sequences))}

    def attend(self, q: Array, k: Array, v: Array) -> Array:
        """Attend over one sequence. With fewer queries than keys, they are the last tokens."""
        out: Array = self.weights(self.scores(q, k)) @ self.by_head(v)
        return out.swapaxes(0, 1)

    def by_head(self, tensor: Array) -> Array:
        """Reshape to `[heads, tokens, head_dim]`. Neighbouring query heads share a K or V head."""
        return np.repeat(tensor, self.heads // tensor.shape[1], axis=1).swapaxes(0, 1)

    def scores(self, q: Array, k: Array) -> Array:
        scores: Array = self.by_head(q) @ self.by_head(k).mT * self.scale
        return self.softcap * np.tanh(scores / self.softcap) if self.softcap else scores

    def weights(self, scores: Array) -> Array:
        _, queries, keys = scores.shape
        behind = np.arange(keys - queries, keys)[:, None] - np.arange(keys)
        hidden = (behind < 0) & self.causal
        if self.window is not None:
            hidden |= behind > self.window
        if self.alibi:
            scores = scores - self.slopes[:, None, None] * np.abs(behind)
        weights: Array = np.exp(np.where(hidden, -np.inf, scores - scores.max(-1, keepdims=True)))
        weights /= weights.sum(-1, keepdims=True)
        return weights


class AttentionVarlen(Attention):
    """Three packed sequences: one token, a short one and a long one."""

    name = "attention_varlen"

    def arrange(self, rng: np.random.Generator, q: Array, k: Array, v: Array) -> Tensors:
        total = self.batch * self.tokens
        q, k, v = (tensor.reshape(total, -1, self.head_dim) for tensor in (q, k, v))
        return {"q": q, "k": k, "v": v, "starts": np.array([0, 1, total // 3, total], np.int32)}

    def reference(self, inputs: Tensors) -> Tensors:
        spans = [slice(*ends) for ends in pairwise(inputs["starts"])]
        sequences = [self.attend(*(inputs[name][span] for name in "qkv")) for span in spans]
        return {"out": np.concatenate(sequences)}


class AttentionKvCache(Attention):
    """Append `new` tokens to caches of unequal length, and attend from them.

    With `page`, a cache is shuffled pages of that many tokens. Its unused part holds noise.
    """

    name = "attention_kvcache"
    new: int = Field(default=3, ge=1, le=4)
    page: PositiveInt | None = None

    def small(self) -> Self:
        return super().small().model_copy(update={"batch": 2})

    def for_simulator(self) -> Self:
        tokens = max(140, (self.page or 0) + 2)  # the new tokens cross into a second page
        return super().for_simulator().model_copy(update={"batch": 2, "tokens": tokens})

    def arrange(self, rng: np.random.Generator, q: Array, k: Array, v: Array) -> Tensors:
        page = self.page or self.tokens + 5
        per_sequence = -(-self.tokens // page)
        pages = self.batch * per_sequence
        lengths = np.linspace(self.tokens - self.new, self.tokens // 3, self.batch).astype(np.int32)
        inputs = {"q": q[:, -self.new :], "k": k[:, -self.new :], "v": v[:, -self.new :]}
        inputs["lengths"] = lengths
        if self.page:
            inputs["table"] = np.arange(pages, dtype=np.int32)[::-1].reshape(self.batch, -1)
        for name, tensor in (("k_cache", k), ("v_cache", v)):
            inputs[name] = self.draw(rng, (pages, page, self.kv_heads, self.head_dim))
            for row, length in enumerate(lengths):
                inputs[name][_places(inputs, row, 0, length)] = tensor[row, :length]
        return inputs

    def reference(self, inputs: Tensors) -> Tensors:
        k_cache, v_cache = inputs["k_cache"].copy(), inputs["v_cache"].copy()
        rows = []
        for row, length in enumerate(inputs["lengths"]):
            added = _places(inputs, row, length, length + self.new)
            k_cache[added], v_cache[added] = inputs["k"][row], inputs["v"][row]
            used = _places(inputs, row, 0, length + self.new)
            rows.append(self.attend(inputs["q"][row], k_cache[used], v_cache[used]))
        return {"out": np.stack(rows), "k_cache": k_cache, "v_cache": v_cache}


def _places(inputs: Tensors, row: int, start: int, stop: int) -> tuple[Array, Array]:
    """Where these tokens of one sequence lie in a cache: their pages, and their slots in them."""
    page, slot = np.divmod(np.arange(start, stop), inputs["k_cache"].shape[1])
    return inputs["table"][row, page] if "table" in inputs else page + row, slot


class AttentionBackward(Attention):
    """The gradients of Q, K and V, given that of the output."""

    name = "attention_backward"
    limits: ClassVar = {"f16": 5e-5, "bf16": 1e-3}
    deterministic: bool = False

    def settings(self) -> Mapping[str, object]:
        return {**super().settings(), **({"deterministic": True} if self.deterministic else {})}

    def arrange(self, rng: np.random.Generator, q: Array, k: Array, v: Array) -> Tensors:
        return {"q": q, "k": k, "v": v, "dout": self.draw(rng, q.shape)}

    def reference(self, inputs: Tensors) -> Tensors:
        rows = map(self._gradients, inputs["q"], inputs["k"], inputs["v"], inputs["dout"])
        return dict(zip(("dq", "dk", "dv"), map(np.stack, zip(*rows, strict=True)), strict=True))

    def _gradients(
        self, q: Array, k: Array, v: Array, dout: Array, gain: Array | float = 1.0
    ) -> tuple[Array, ...]:
        """`gain` is what dropout multiplies each weight by."""
        scores = self.scores(q, k)
        weights = self.weights(scores)
        q, k, v, dout = map(self.by_head, (q, k, v, dout))
        dweights = dout @ v.mT * gain
        dscores = weights * (dweights - (weights * dweights).sum(-1, keepdims=True)) * self.scale
        if self.softcap:
            dscores *= 1 - (scores / self.softcap) ** 2
        groups = (self.kv_heads, -1, self.tokens, self.head_dim)
        by_head = (dscores.mT @ q, (weights * gain).mT @ dout)
        dk, dv = (each.reshape(groups).sum(1) for each in by_head)
        return tuple(each.swapaxes(0, 1) for each in (dscores @ k, dk, dv))


class AttentionDropout(AttentionBackward):
    """The output and the gradients, with some weights dropped at random.

    The call also returns the `weights` that it applied, as `[batch, heads, queries, keys]`. Their
    zeros show what it dropped, and everything else must follow from that.
    """

    name = "attention_dropout"
    dropout: float = Field(default=0.25, gt=0, lt=1)

    def for_simulator(self) -> Self:
        return super().for_simulator().model_copy(update={"tokens": 32})

    def small(self) -> Self:
        return super().small().model_copy(update={"tokens": 32, "head_dim": 32})

    def settings(self) -> Mapping[str, object]:
        return {**super().settings(), "dropout": self.dropout}

    def implausible(self, made: Tensors) -> str | None:
        shape = (self.batch, self.heads, self.tokens, self.tokens)
        if "weights" not in made or made["weights"].shape != shape:
            return f"weights of the shape {list(shape)} were not returned"
        seen = self.weights(np.zeros(shape[1:])) > 1e-4
        dropped = (made["weights"] == 0)[:, seen]
        spread = np.sqrt(self.dropout * (1 - self.dropout) / dropped.size)
        if abs(dropped.mean() - self.dropout) > 5 * spread + 0.01:  # kernels round the share
            return f"{dropped.mean():.0%} of the weights were dropped, not {self.dropout:.0%}"
        return None

    def expected(self, seed: int, made: Tensors | None = None) -> Tensors:
        inputs, rows = self.exact_inputs(seed), []
        for row in range(self.batch):
            q, k, v, dout = (inputs[name][row] for name in ("q", "k", "v", "dout"))
            gain = (made["weights"][row] != 0) / (1 - self.dropout) if made else 1.0
            weights = self.weights(self.scores(q, k)) * gain
            out = (weights @ self.by_head(v)).swapaxes(0, 1)
            rows.append((weights, out, *self._gradients(q, k, v, dout, gain)))
        names = ("weights", "out", "dq", "dk", "dv")
        return dict(zip(names, map(np.stack, zip(*rows, strict=True)), strict=True))
