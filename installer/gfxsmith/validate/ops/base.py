"""The base class of arithmetic ops, and the comparison of their outputs with a reference."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from pydantic import field_validator

from gfxsmith.base.toml import Table

Array = NDArray[Any]
Tensors = dict[str, Array]
Shapes = Mapping[str, tuple[int, ...]]
# Cuts fused rows into Q, K and V, given the widths of Q and of K.
Split = Callable[[Array, int, int], tuple[Array, ...]]
DTYPES: Mapping[str, np.dtype[Any]] = {
    "f64": np.dtype(np.float64),
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "i32": np.dtype(np.int32),
}
_SPELLINGS = {"fp32": "f32", "float32": "f32", "fp16": "f16", "float16": "f16", "bfloat16": "bf16"}
# A mean can hide a few wrong values. So no value may be off by more than this many times the
# error that the limit allows on average.
OUTLIER = 10


def split_on_cpu(fused: Array, q_dim: int, kv_dim: int) -> tuple[Array, Array, Array]:
    q, k, v = np.split(fused, [q_dim, q_dim + kv_dim], axis=1)
    return q, k, v


class Op(Table):
    """One op at one size and type. `limits` has the largest NMSE that passes, for each type."""

    name: ClassVar[str]
    limits: ClassVar[Mapping[str, float]]
    dtype: str = "f16"

    @field_validator("dtype")
    @classmethod
    def _short_name(cls, dtype: str) -> str:
        return _SPELLINGS.get(dtype.lower(), dtype.lower())

    @property
    def tolerance(self) -> float:
        return self.limits[self.dtype]

    @property
    def label(self) -> str:
        """What tells this case from the others of its check."""
        return self.dtype

    @abstractmethod
    def shapes(self) -> Shapes:
        """Return the shapes of the inputs that are drawn at random."""

    @abstractmethod
    def reference(self, inputs: Tensors) -> Tensors | None:
        """Compute the right outputs for float64 inputs. None if the recipe's script does that."""

    def settings(self) -> Mapping[str, object]:
        """Return the arguments that are not tensors."""
        return {}

    def small(self) -> Self:
        """Shrink to a size that an interpreter gets through in a fraction of a second."""
        return self

    def for_simulator(self) -> Self:
        """Shrink to a size that AMD's simulator gets through in a few seconds."""
        return self

    def implausible(self, made: Tensors) -> str | None:
        """Name what is wrong with outputs that the reference is built on, and so cannot judge."""
        return None

    def inputs(self, seed: int, split: Split = split_on_cpu) -> Tensors:
        """Draw the inputs, uniform in [-2, 2) and then rounded to the type."""
        rng = np.random.default_rng(seed)
        return {name: self.draw(rng, shape) for name, shape in self.shapes().items()}

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        return rng.uniform(-2, 2, shape).astype(DTYPES[self.dtype])

    def expected(self, seed: int, made: Tensors | None = None) -> Tensors | None:
        """Compute the right outputs. An op that draws at random reads its draw from `made`."""
        return self.reference(self.exact_inputs(seed))

    def exact_inputs(self, seed: int) -> Tensors:
        return {
            name: array if array.dtype.kind == "i" else array.astype(np.float64)
            for name, array in self.inputs(seed).items()
        }

    def run_cpu(self, seed: int) -> NDArray[np.float32]:
        outputs = self.expected(seed)
        if outputs is None:
            raise NotImplementedError("the reference of this op is in its recipe's script")
        return np.concatenate(list(outputs.values()), axis=None).astype(np.float32)


@dataclass(frozen=True, slots=True)
class Comparison:
    """How outputs compare. `nmse` is that of the worst, and `fault` is empty for a match."""

    nmse: float
    fault: str = ""


def nmse(expected: Array, actual: Array) -> float:
    """Compute the normalized mean squared error; the plain one if the reference is nearly zero."""
    error, power = float(np.mean((expected - actual) ** 2)), float(np.mean(expected**2))
    return error if power < 1e-30 else error / power


def compare(expected: Tensors, actual: Tensors, limit: float) -> Comparison:
    """Compare each output with its reference, and return the worst comparison."""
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
