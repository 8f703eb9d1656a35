"""How long a cold build takes, from the recipe's own figures."""

from collections.abc import Mapping
from math import prod

from gfxsmith.model.needs import ModelNeeds
from gfxsmith.model.plan import Estimate
from gfxsmith.model.recipe import Variant
from gfxsmith.model.schema import OptionValue
from gfxsmith.resolve.options import for_models

_TYPICAL_MODEL = ModelNeeds("a typical model", frozenset({128}), frozenset({"bf16"}))


def estimate(variant: Variant, options: Mapping[str, OptionValue], archs: int) -> Estimate | None:
    if not variant.cost:
        return None
    cpu_s = _cpu_s(variant, options, archs)
    sliced = _cpu_s(variant, {**options, **for_models(variant, [_TYPICAL_MODEL])}, archs)
    return Estimate(cpu_s, sliced if sliced < cpu_s else None)


def _cpu_s(variant: Variant, options: Mapping[str, OptionValue], archs: int) -> float:
    counts = {name: len(value) for name, value in options.items() if isinstance(value, tuple)}
    counts["arch"] = archs
    return sum(
        term.cpu_seconds * prod(counts.get(name, 1) for name in term.per)
        for term in variant.cost
        if all(options[name] == value for name, value in term.options.items())
    )
