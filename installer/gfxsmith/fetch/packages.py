"""Orders Python packages so that those which a stack owns come from its index, and only those.

PyPI has placeholders and CUDA builds under the same names, and a stack's index has stale copies
of ordinary packages. So neither index may simply be searched before the other.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.model.stack import Stack, for_archs
from gfxsmith.uv import Changes, Order, Uv


def name_of(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def tie_to_stack(
    uv: Uv, python: Path, order: Order, stack: Stack | None, archs: Sequence[str]
) -> tuple[Order, Changes]:
    """The order with every owned package that it leads to tied to the stack's index."""
    if not (stack and stack.index):
        return order, uv.changes(python, order)
    pinned = (for_archs(text, archs) for text in (*stack.packages.values(), *stack.pins))
    pins: dict[str, str] = {canonicalize_name(pin.name): str(pin) for pin in pinned}
    order = replace(order, index=stack.index)
    owned = _owned(stack, map(name_of, order.requirements)) - order.excluded
    pins |= {name_of(text): text for text in order.requirements if "==" in text}
    requirements = list(order.requirements)
    while True:
        if owned:
            roots = [pins.get(name, name) for name in sorted(owned)]
            found = uv.closure(python, Order(roots, stack.index, owned, (), order.excluded))
            owned |= _owned(stack, found)
            requirements = [*order.requirements, *roots, *sorted(owned)]
        tied = replace(order, requirements=list(dict.fromkeys(requirements)), owned=owned)
        changes = uv.changes(python, tied, wheels_only=sorted(pins.keys() - owned))
        if not (strays := _owned(stack, changes.added) - owned):
            return tied, changes
        owned |= strays


def _owned(stack: Stack, names: Iterable[str]) -> frozenset[str]:
    return frozenset(filter(stack.is_owner_of, names))
