"""Recipes that are read when they are first wanted, so that a plan costs what it uses."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from gfxsmith.catalog.recipes import RECIPE_FILE, read_recipe
from gfxsmith.files import read_text
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.catalog import Recipes
from gfxsmith.model.recipe import Recipe, Variant
from gfxsmith.model.words import key_name


class LazyRecipes(Recipes):
    """The user's `own` are read already. A `shipped` one has the name of its folder."""

    def __init__(
        self, own: Mapping[str, Recipe], shipped: Mapping[str, Path], archs: ArchTable
    ) -> None:
        self._read = dict(own)
        self._shipped = {name: folder for name, folder in shipped.items() if name not in own}
        self._names = {key_name(name): name for name in sorted({*shipped, *own})}
        self._archs = archs
        self._read |= {name: self._without_aliases(recipe) for name, recipe in own.items()}

    def __getitem__(self, name: str) -> Recipe:
        if name not in self._read:
            self._read[name] = read_recipe(self._shipped[name], self._archs, bundled=True)
        return self._read[name]

    def __contains__(self, name: object) -> bool:
        return name in self._read or name in self._shipped

    def __iter__(self) -> Iterator[str]:
        return iter(self._names.values())

    def __len__(self) -> int:
        return len(self._names)

    def named(self, spelling: str) -> Recipe | None:
        key = key_name(spelling)
        if key in self._names:
            return self[self._names[key]]
        aliased = (r for r in self.mentioning(key) if key in map(key_name, r.heading.aliases))
        return min(aliased, key=lambda recipe: recipe.bundled, default=None)

    def mentioning(self, word: str) -> Iterator[Recipe]:
        key = key_name(word)
        return (self[name] for name in self if key in self._texts.get(name, key))

    def replacing(self, recipes: Mapping[str, Recipe]) -> "LazyRecipes":
        own = {name: self[name] for name in self if name not in self._shipped}
        return LazyRecipes(own | dict(recipes), self._shipped, self._archs)

    def _without_aliases(self, recipe: Recipe) -> Recipe:
        """So that all who read `needs`, `wants` and `conflicts` can compare names."""

        def name_of(spelling: str) -> str:
            found = None if spelling in self else self.named(spelling)
            return found.name if found else spelling

        def renamed(variant: Variant) -> Variant:
            names = {
                "needs": tuple(map(name_of, variant.needs)),
                "wants": tuple(map(name_of, variant.wants)),
                "conflicts": {name_of(other): why for other, why in variant.conflicts.items()},
            }
            return variant.model_copy(update=names)

        return replace(recipe, variants=tuple(map(renamed, recipe.variants)))

    @cached_property
    def _texts(self) -> dict[str, str]:
        files = {name: folder / RECIPE_FILE for name, folder in self._shipped.items()}
        return {name: key_name(read_text(path)) for name, path in files.items()}
