"""What a translation goes by: the user's choices, and what has been learnt so far."""

from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from gfxsmith.base.urls import without_login
from gfxsmith.catalog.catalog import SMOKE, Catalog
from gfxsmith.catalog.extension import Extension
from gfxsmith.catalog.packages import PackageRules
from gfxsmith.catalog.recipe import Recipe
from gfxsmith.packages.requirements import Line


@dataclass(frozen=True, slots=True)
class Choices:
    """The user's --relax, --exclude and --cpu-only, and whether they have chosen the Python."""

    relax: frozenset[str] = frozenset()
    exclude: frozenset[str] = frozenset()
    cpu_only: frozenset[str] = frozenset()
    has_python: bool = False


@dataclass(slots=True)
class Findings:
    """What has been learnt by reading sources and resolving.

    `sources` has what is at a directory or URL, of which those in `guessed` are not certain yet.
    `sdists` are the extensions on the index. `pulled` has what other packages ask for and uv must
    not simply install, and `relaxed` the version that each ordinary package has moved to.
    """

    sources: dict[str, Extension] = field(default_factory=dict)
    guessed: set[str] = field(default_factory=set)
    sdists: dict[str, Extension] = field(default_factory=dict)
    pulled: dict[str, Line] = field(default_factory=dict)
    relaxed: dict[str, str] = field(default_factory=dict)
    ignored: dict[str, set[str]] = field(default_factory=dict)
    is_resolved: bool = False


def source_key(line: Line) -> str:
    return str(line.path) if line.path else without_login(line.url)


def serving_recipe(name: str, catalog: Catalog, rules: PackageRules) -> Recipe | None:
    """Find the component that stands for a name on PyPI, which a recipe's own name need not."""
    rule = rules.rule_for(name)
    if rule and rule.action == "component":
        return catalog.recipes.named(rule.use or "")
    if rule and rule.action == "keep" and not rule.why:
        return None
    wanted = canonicalize_name(name)
    found = (
        recipe
        for recipe in catalog.recipes.mentioning(name)
        if not recipe.extension and recipe.name != SMOKE
        if any(
            wanted in map(canonicalize_name, v.distributions) for v in recipe.variants if not v.app
        )
    )
    return min(found, key=lambda recipe: recipe.bundled, default=None)
