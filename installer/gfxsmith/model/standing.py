"""What the catalog tells users of a recipe as a whole."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gfxsmith.model.recipe import Recipe, Variant

# level: its word, and what it claims
LEVELS = {
    "untried": ("untried", "nobody has installed or built it this way"),
    "planned": ("planned", "it plans, but its real packages were not installed"),
    "installed": ("installed", "really installed, and its checks passed without running gfx code"),
    "compiled": ("compiled", "really built, with its gfx code checked, but not run on a GPU"),
    "simulated": ("simulated", "its gfx code gave the right numbers on AMD's simulator"),
    "gpu": ("ran on a GPU", "its checks passed on an AMD GPU"),
}


def levels_of(variants: Iterable["Variant"]) -> list[str]:
    """The furthest first."""
    found = {variant.tried for variant in variants}
    return [level for level in reversed(LEVELS) if level in found]


def is_profile(recipe: "Recipe") -> bool:
    """It is only a choice of other components, with no files or checks of its own."""
    return all(
        not (v.has_files or v.checks.ops or v.checks.imports) and len(v.needs + v.wants) > 1
        for v in recipe.variants
    )
