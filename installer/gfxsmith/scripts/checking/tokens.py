"""Judges the tokens that a server has generated greedily."""

from collections.abc import Sequence

COUNT = 8


def verdict(tokens: Sequence[int], logits: Sequence[Sequence[float]], margin: float) -> object:
    """`logits` are the reference's before each token. Rounding may decide a tie within `margin`."""
    wrong = sum(row[token] < max(row) - margin for token, row in zip(tokens, logits))  # noqa: B905
    return {"tokens": len(tokens), "wrong": wrong}
