"""How far a recipe has been tried. `--help` imports this, so it does not import the schemas."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gfxsmith.catalog.recipe import Recipe, Variant


# level: its word, and what it claims
LEVELS = {
    "untried": ("untried", "nobody has installed or built it this way"),
    "planned": ("planned", "it plans, but its real packages were not installed"),
    "installed": ("installed", "really installed, and its checks passed without running gfx code"),
    "compiled": ("compiled", "really built, with its gfx code checked, but not run on a GPU"),
    "simulated": (
        "simulated",
        "its gfx code gave the right numbers on AMD's simulator, or a copy with known faults fixed",
    ),
    "gpu": ("ran on a GPU", "its checks passed on an AMD GPU"),
}


def levels_of(variants: Iterable["Variant"]) -> list[str]:
    """List the levels to which these variants have been tried, highest first."""
    found = {variant.tried for variant in variants}
    return [level for level in reversed(LEVELS) if level in found]


def is_profile(recipe: "Recipe") -> bool:
    """Tell whether a recipe only selects other components, with no files or checks of its own."""
    return all(
        not (v.has_files or v.checks.ops or v.checks.imports) and len(v.needs + v.wants) > 1
        for v in recipe.variants
    )
