"""How a run differs from a saved one."""

from collections.abc import Iterator
from dataclasses import dataclass

from gfxsmith.validate.bench.record import Run


@dataclass(frozen=True, slots=True)
class Change:
    """`ratio` is the new median over the saved one, or None if there is no new one."""

    name: str
    case: str
    ratio: float | None
    regressed: bool


def changes(saved: Run, run: Run, *, threshold: float) -> Iterator[Change]:
    """One for each saved figure.

    A regression is a figure that is gone, or one that fell by more than the fraction `threshold`
    and by more than noise: the middle halves of the two runs' samples do not meet.
    """
    rates = {(row.name, row.case): row.rate for row in run.results}
    for row in saved.results:
        if row.rate is None:
            continue
        if now := rates.get((row.name, row.case)):
            ratio = now.median / row.rate.median
            slower = ratio < 1 - threshold and now.high < row.rate.low
            yield Change(row.name, row.case, ratio, slower)
        else:
            yield Change(row.name, row.case, None, regressed=True)
