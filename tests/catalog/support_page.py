"""Prints docs/support.md."""

from gfxsmith.model.standing import LEVELS, levels_of
from tests.catalog.support import ARCHS, CATALOG, obstacles, spellings, uses_a_stack

HEAD = """\
# What runs where

A row says where `gfxsmith plan` accepts a component, and how far its recipe has been tried. Being
accepted is no proof that it works on that arch; an install checks that on your machine. A component
does not fit every pairing of its archs and stacks: `gfxsmith plan NAME --arch ARCH` gives the
answer for one card, with the reason. A card that no stack covers may
[pose as a related one](stacks.md).

This page is generated from the recipes and stacks, by `make generated`. A test plans every
component on every arch under every stack, and holds the outcome against the same data.
"""


def page():
    covered = [a for a in ARCHS if any(a in stack.archs for stack in CATALOG.stacks.values())]
    stacks = [
        (f"`{name}`", stack.version_of("torch"), _archs(stack.archs, covered))
        for name, stack in CATALOG.stacks.items()
    ]
    families = {}
    for arch in covered:
        families.setdefault(CATALOG.archs.info(arch).family or "none", []).append(arch)
    conflicts = {
        (f"`{name}`", f"`{other}`", reason): None
        for name, recipe in CATALOG.recipes.items()
        for variant in recipe.variants
        for other, reason in variant.conflicts.items()
    }
    evidence = [
        (f"`{name}[{variant.name}]`" if variant.name else f"`{name}`", variant.evidence)
        for name, recipe in CATALOG.recipes.items()
        for variant in recipe.variants
        if variant.evidence
    ]
    rows = [_row(spelling, covered) for spelling in spellings() if _has_a_row(spelling)]
    sections = [
        ("Components", ("component", "tried", "archs", "stacks"), rows),
        ("How far each was tried", ("word", "claim"), LEVELS.values()),
        ("What the simulator showed", ("component", "result"), evidence),
        ("Stacks", ("stack", "torch", "archs"), stacks),
        (
            "Families",
            ("family", "archs that a stack covers"),
            [(k, " ".join(v)) for k, v in families.items()],
        ),
        ("What cannot share an environment", ("one", "other", "reason"), conflicts),
    ]
    return "\n".join(
        [HEAD, *(f"## {title}\n\n{_table(head, body)}" for title, head, body in sections)]
    )


def _has_a_row(spelling):
    return (
        "[" in spelling
        or not CATALOG.recipes[spelling].variant_names
        or any(not variant.name for variant in CATALOG.recipes[spelling].variants)
    )


def _row(spelling, covered):
    name, _, asked = spelling.removesuffix("]").partition("[")
    variants = [v for v in CATALOG.recipes[name].variants if v.name == (asked or None)]
    tried = "; ".join(dict.fromkeys(_tried(variant, variants) for variant in variants))
    fits = [(a, s) for a in ARCHS for s in CATALOG.stacks if not obstacles(spelling, a, s)]
    if not fits:
        return f"`{spelling}`", tried, "", f"none; it needs ROCm `{variants[0].when.rocm}`"
    archs, stacks = (set(each) for each in zip(*fits, strict=True))
    if not uses_a_stack(name):
        return (
            f"`{spelling}`",
            tried,
            "any" if archs == set(ARCHS) else _archs(archs, ARCHS),
            "needs none",
        )
    named = ", ".join(stack.removeprefix("rocm-") for stack in CATALOG.stacks if stack in stacks)
    return (
        f"`{spelling}`",
        tried,
        _archs(archs, covered),
        "all" if stacks == set(CATALOG.stacks) else named,
    )


def _tried(variant, siblings):
    word = LEVELS[variant.tried][0]
    if len({each.tried for each in siblings}) == 1:
        return word
    if any(each.from_stack for each in siblings):
        origin = "the stack's" if variant.from_stack else "PyPI's"
        return f"{word} ({origin})"
    if len({each.version for each in siblings}) > 1:
        return f"{word} ({variant.version})"
    is_least = variant.tried == levels_of(siblings)[-1]
    return word if is_least else f"{word} (on ROCm `{variant.when.rocm}`)"


def _archs(archs, among):
    """A family stands for all of its members."""
    if set(archs) >= set(among):
        return "all"
    words = {}
    for arch in (arch for arch in among if arch in archs):
        family = CATALOG.archs.info(arch).family
        kin = [other for other in among if CATALOG.archs.info(other).family == family]
        words[family if family and len(kin) > 1 and set(kin) <= set(archs) else arch] = None
    return " ".join(words)


def _table(head, rows):
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:], ""])


if __name__ == "__main__":
    print(page(), end="")
