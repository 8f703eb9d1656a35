"""The catalog: every recipe, stack and arch that gfxsmith knows, and lookups by name."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet

from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.text import key_name
from gfxsmith.catalog.recipe import Recipe
from gfxsmith.catalog.stack import Publisher, Stack
from gfxsmith.hardware.arch import ArchTable

SMOKE = "split-qkv"
TORCH = "torch"


@dataclass(frozen=True, slots=True)
class ComponentSpec:
    """A component as it was asked for, such as `flash-attention[ck]>=2.8`."""

    name: str
    variant: str | None = None
    versions: str = ""

    def __str__(self) -> str:
        return f"{self.name}{f'[{self.variant}]' if self.variant else ''}{self.versions}"

    def allows(self, version: str) -> bool:
        return SpecifierSet(self.versions).contains(version, prereleases=True)


class Recipes(Mapping[str, Recipe]):
    """Recipes by name, sorted. Listing names is free; reading a recipe takes 1 or 2 ms."""

    @abstractmethod
    def named(self, spelling: str) -> Recipe | None:
        """Return the recipe with this name, or else with this alias."""

    @abstractmethod
    def mentioning(self, word: str) -> Iterator[Recipe]:
        """Yield at least the recipes that have this key or value, without reading all others."""

    @abstractmethod
    def replacing(self, recipes: Mapping[str, Recipe]) -> "Recipes":
        """Return a copy in which these recipes replace those of the same names."""


@dataclass(frozen=True, slots=True)
class Catalog:
    """The recipes, stacks and archs that can be installed, shipped or the user's own."""

    recipes: Recipes
    stacks: Mapping[str, Stack]
    archs: ArchTable
    publishers: tuple[Publisher, ...] = ()
    # By distribution, and then by torch's minor version: the range that belongs to it.
    companions: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    def recipe(self, spelling: str) -> Recipe:
        if recipe := self.recipes.named(spelling):
            return recipe
        aliases = (alias for each in self.recipes.values() for alias in each.heading.aliases)
        typed = key_name(spelling)
        near = [name for name in (*self.recipes, *aliases) if _may_mean(typed, name)]
        raise UsageError(
            f"there is no component named {spelling!r}",
            hint=did_you_mean(typed, near, otherwise="see gfxsmith list"),
        )

    def conflicts_of(self, recipe: Recipe) -> dict[str, str]:
        """Map each component that conflicts with this one to the reason, whichever declares it."""
        found = {
            other.name: reason
            for other in self.recipes.mentioning("conflicts")
            for variant in other.variants
            for name, reason in variant.conflicts.items()
            if self.recipes.named(name) is recipe
        }
        return found | {name: why for v in recipe.variants for name, why in v.conflicts.items()}

    def torch_companions(self) -> list[Recipe]:
        """Return the recipes, such as torchvision's, that must come from where torch does."""
        return [
            recipe
            for recipe in self.recipes.mentioning("from-stack")
            if any(variant.from_stack and TORCH in variant.needs for variant in recipe.variants)
        ]

    def stack(self, name: str) -> Stack:
        if stack := self.stacks.get(name) or self.stacks.get(f"rocm-{name}"):
            return stack
        usual = (name for name, stack in self.stacks.items() if not stack.by_version)
        choices = f"choose from {', '.join(usual)}, or see gfxsmith list"
        raise UsageError(
            f"there is no stack named {name!r}",
            hint=did_you_mean(name, self.stacks, otherwise=choices),
        )

    def wanted(self, text: str) -> ComponentSpec:
        """Parse a component argument, such as `flash-attention[ck]>=2.8`.

        An alias that ends in a variant's name, such as flash-attention-ck, selects that variant.
        """
        form = "write NAME, NAME[VARIANT] or NAME>=VERSION, with one word for each component"
        try:
            requirement = Requirement(text.strip())
        except InvalidRequirement as error:
            raise UsageError(f"{text!r} does not name a component", hint=form) from error
        if requirement.url or requirement.marker or len(requirement.extras) > 1:
            raise UsageError(f"{text!r} may have only a name, one variant and a version", hint=form)
        recipe = self.recipe(requirement.name)
        names = recipe.variant_names
        implied = (v for v in names if key_name(requirement.name) == f"{recipe.name}-{v}")
        variant = next(map(key_name, requirement.extras), None) or next(implied, None)
        if variant and variant not in names:
            choices = f"choose from {', '.join(names)}" if names else f"write {recipe.name}"
            if other := self.recipes.named(f"{recipe.name}-{variant}"):
                choices = f"write {other.name}"
            raise UsageError(
                f"{recipe.name} has no variant {variant!r}",
                hint=did_you_mean(variant, names, otherwise=choices),
            )
        return ComponentSpec(recipe.name, variant, str(requirement.specifier))


def _may_mean(typed: str, name: str) -> bool:
    """Tell a slip or a first word from another project's name, which is often only similar."""
    return name.startswith(f"{typed}-") or _within(typed, name, 1 if len(typed) < 10 else 2)


def _within(a: str, b: str, slips: int) -> bool:
    """A slip is a character that is added, missing or wrong, or two that are swapped."""
    while a and b and a[0] == b[0]:
        a, b = a[1:], b[1:]
    if not slips or abs(len(a) - len(b)) > slips:
        return a == b
    rests = [(a[1:], b), (a, b[1:]), (a[1:], b[1:])]
    if a[:2] == b[:2][::-1]:
        rests.append((a[2:], b[2:]))
    return any(_within(*rest, slips - 1) for rest in rests)
