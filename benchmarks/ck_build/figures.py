"""Totals from samples, with their spread."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Stratum:
    """A part of a build. Its total is `weight` times the mean of `values`, drawn from `size`."""

    name: str
    size: int
    weight: float
    values: Sequence[float]

    @property
    def total(self) -> float:
        return self.weight * statistics.fmean(self.values)

    @property
    def variance(self) -> float:
        """Of the total: zero when all were measured, and unknown from one of several."""
        drawn = len(self.values)
        if drawn == self.size:
            return 0
        if drawn == 1:
            return math.nan
        return self.weight**2 * statistics.variance(self.values) / drawn * (1 - drawn / self.size)


@dataclass(frozen=True)
class Estimate:
    value: float
    standard_error: float

    @classmethod
    def of(cls, strata: Iterable[Stratum]) -> "Estimate":
        totals, variances = zip(*((each.total, each.variance) for each in strata), strict=True)
        return cls(sum(totals), math.sqrt(sum(variances)))

    def over(self, other: "Estimate") -> "Estimate":
        ratio = self.value / other.value
        spread = math.hypot(self.standard_error / self.value, other.standard_error / other.value)
        return Estimate(ratio, ratio * spread)

    def __format__(self, spec: str) -> str:
        spread = "?" if math.isnan(self.standard_error) else format(self.standard_error, spec)
        return f"{self.value:{spec}} ± {spread}"
