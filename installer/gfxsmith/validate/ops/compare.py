"""Whether outputs match their reference."""

import math
from dataclasses import dataclass

import numpy as np

from gfxsmith.validate.ops.base import Array, Tensors

# A mean can hide a few wrong values. So no value may be off by more than this many times the
# error that the limit allows on average.
OUTLIER = 10


@dataclass(frozen=True, slots=True)
class Comparison:
    """`nmse` is that of the worst output, and `fault` is empty for a match."""

    nmse: float
    fault: str = ""


def nmse(expected: Array, actual: Array) -> float:
    """Normalized mean squared error; the plain one where the reference is all but zero."""
    error, power = float(np.mean((expected - actual) ** 2)), float(np.mean(expected**2))
    return error if power < 1e-30 else error / power


def compare(expected: Tensors, actual: Tensors, limit: float) -> Comparison:
    if missing := expected.keys() - actual.keys():
        return Comparison(math.inf, f"{', '.join(sorted(missing))} was not returned")
    each = [_compare(name, right, actual[name], limit) for name, right in expected.items()]
    return max(each, key=lambda comparison: (bool(comparison.fault), comparison.nmse))


def _compare(name: str, expected: Array, actual: Array, limit: float) -> Comparison:
    if actual.shape != expected.shape:
        shapes = f"{list(actual.shape)}, not {list(expected.shape)}"
        return Comparison(math.inf, f"{name} has the shape {shapes}")
    expected, actual = expected.astype(np.float64), actual.astype(np.float64)
    if len(broken := np.argwhere(~np.isfinite(actual))):
        return Comparison(
            math.inf,
            f"{len(broken)} of the {actual.size} values of {name} are NaN, infinite or were never "
            f"written, the first at {broken[0].tolist()}",
        )
    error = nmse(expected, actual)
    allowed = OUTLIER * math.sqrt(limit) * (np.abs(expected) + np.sqrt(np.mean(expected**2)))
    excess = np.abs(actual - expected) - allowed
    if error <= limit and excess.max() <= 0:
        return Comparison(error)
    worst = np.unravel_index(excess.argmax(), excess.shape)
    return Comparison(
        error,
        f"{name}{list(map(int, worst))} is {actual[worst]:.4g}, not {expected[worst]:.4g} "
        f"(NMSE {error:.1e}, limit {limit:.0e})",
    )
