"""Loads and validates recipes and stacks, both the shipped ones and the user's own."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import Field, ValidationError

from gfxsmith.base import toml
from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.files import file_digest, read_text, recipe_files
from gfxsmith.base.text import key_name
from gfxsmith.base.toml import Name, Problem, Specifier, Table
from gfxsmith.catalog.catalog import Catalog, Recipes
from gfxsmith.catalog.draft import Draft, no_such
from gfxsmith.catalog.recipe import Heading, Recipe, Variant
from gfxsmith.catalog.stack import Publisher, Stack
from gfxsmith.hardware.arch import FEATURE_NAMES, ArchTable, load_archs

STACKS_FILE = "stacks.toml"
_PACKAGE = Path(__file__).parents[1]
# A wheel has the recipes inside the package. An editable install reads those of the checkout.
BUNDLED = next(p for p in (_PACKAGE / "_recipes", _PACKAGE.parents[1] / "recipes") if p.is_dir())
RECIPE_FILE = "recipe.toml"
CONDITIONS = (
    *("when", "build.rewrite.when", "releases.when", "release-rewrite.when"),
    "run.settings.*.when",
)
HEADING_KEYS = {field.alias or name for name, field in Heading.model_fields.items()}


class StacksFile(Table):
    """The schema of stacks.toml."""

    format: Literal[1] = Field(default=1, alias="schema")
    stacks: Mapping[Name, Stack] = Field(default_factory=dict)
    publishers: tuple[Publisher, ...] = ()
    companions: Mapping[Name, Mapping[str, Specifier]] = Field(default_factory=dict)


def load_catalog(
    directories: Sequence[Path] = (), stacks: Mapping[str, Stack] | None = None
) -> Catalog:
    """Load the recipes and stacks in these directories, and the shipped ones.

    Earlier directories override later ones and the shipped. The user's stacks are tried first.
    """
    archs = load_archs()
    own: dict[str, Recipe] = {}
    for path in (
        path
        for directory in directories
        if directory != BUNDLED
        for path in recipe_directories(directory)
    ):
        recipe = read_recipe(path, archs)
        own.setdefault(recipe.name, recipe)
    shipped = {path.name: path for path in recipe_directories(BUNDLED)}
    found_stacks = dict(stacks or {})
    paths = filter(Path.is_file, (directory / STACKS_FILE for directory in (*directories, BUNDLED)))
    files = [toml.validate_toml(StacksFile, toml.read_toml(path), path) for path in paths]
    for name, stack in (pair for file in files for pair in file.stacks.items()):
        found_stacks.setdefault(name, stack)
    named = {name: stack.model_copy(update={"name": name}) for name, stack in found_stacks.items()}
    publishers = tuple(publisher for file in files for publisher in file.publishers)
    companions = {name: row for file in files[::-1] for name, row in file.companions.items()}
    return Catalog(LazyRecipes(own, shipped, archs), named, archs, publishers, companions)


def recipe_directories(directory: Path) -> Iterator[Path]:
    """List the recipe directories at or directly below `directory`."""
    files = [*directory.glob(RECIPE_FILE), *sorted(directory.glob(f"*/{RECIPE_FILE}"))]
    if not files and not any((directory / name).is_file() for name in (STACKS_FILE, "system.toml")):
        raise UsageError(
            f"there is no recipe in {directory}",
            hint=f"name a directory that holds {RECIPE_FILE}, or whose subdirectories do",
        )
    return (path.parent for path in files)


class LazyRecipes(Recipes):
    """Recipes that are read on first use, so that a plan pays only for those that it needs.

    The user's `own` are read already. A `shipped` one has the name of its directory.
    """

    def __init__(
        self, own: Mapping[str, Recipe], shipped: Mapping[str, Path], archs: ArchTable
    ) -> None:
        self._read = dict(own)
        self._shipped = {name: directory for name, directory in shipped.items() if name not in own}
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
        """Replace aliases in `needs`, `wants` and `conflicts`, so that names can be compared."""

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
        files = {name: directory / RECIPE_FILE for name, directory in self._shipped.items()}
        return {name: key_name(read_text(path)) for name, path in files.items()}


@dataclass(frozen=True, slots=True)
class RecipeReading:
    """The result of parsing a recipe. `recipe` is set if its keys and types are valid."""

    drafts: tuple[Draft, ...]
    recipe: Recipe | None
    problems: tuple[Problem, ...]


@dataclass(frozen=True, slots=True, order=True)
class RecipeError:
    """A problem in a recipe, with its file and line."""

    file: Path
    line: int
    key: str
    message: str
    hint: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (f"{self.file}:{self.line}", self.key, self.message)))


def read_recipe(
    directory: Path, archs: ArchTable, *, bundled: bool = False, lacks_source: bool = False
) -> Recipe:
    """Read a recipe directory, or raise a UsageError that lists its problems.

    A recipe embedded in a lock `lacks_source`, which only a build would miss.
    """
    reading = parse_recipe(directory, archs, bundled=bundled)
    if reading.recipe and (lacks_source or not reading.problems):
        return reading.recipe
    faults = locate_problems(directory / RECIPE_FILE, reading.problems)[: toml.MAX_PROBLEMS]
    hint = next((f.hint for f in faults if f.hint), "gfxsmith recipe check lists all that is wrong")
    raise UsageError("\n".join(map(str, faults)), hint=hint)


def parse_recipe(directory: Path, archs: ArchTable, *, bundled: bool = False) -> RecipeReading:
    """Parse a recipe and collect all its problems. Only a file that is not TOML raises."""
    top = toml.read_toml(directory / RECIPE_FILE)
    head = Draft({key: top.pop(key) for key in list(top) if key_name(key) in HEADING_KEYS}, {})
    problems: list[Problem] = []
    try:
        heading = Heading.model_validate(head.top)
    except ValidationError as error:
        heading = None
        problems += map(head.placed, toml.problems_of(Heading, error))
    tables = top.pop(next((key for key in top if key_name(key) == "variant"), "variant"), [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        problems.append(Problem(("variant",), "expected a list of tables", "write [[variant]]"))
        return RecipeReading((), None, tuple(problems))
    if heading and "distribution" not in map(key_name, top):
        top["distribution"] = heading.name
    drafts = [Draft(top, own, ("variant", n)) for n, own in enumerate(tables)] or [Draft(top, {})]
    variants = []
    for draft in drafts:
        try:
            variants.append(Variant.model_validate(draft.merged))
        except ValidationError as error:
            problems += (
                draft.placed(_with_heading_hint(p)) for p in toml.problems_of(Variant, error)
            )
        problems += map(
            draft.placed, (*_unknown_names(draft, archs), *_missing_files(draft, directory))
        )
    is_complete = heading and len(variants) == len(drafts)
    recipe = (
        Recipe(heading, tuple(variants), directory, bundled) if heading and is_complete else None
    )
    return RecipeReading(tuple(drafts), recipe, tuple(problems))


def locate_problems(path: Path, problems: Iterable[Problem]) -> list[RecipeError]:
    """Give each problem its line, and sort them in the file's order.

    A problem that variants share is reported once, and so is each wrong value.
    """
    from gfxsmith.catalog.draft import Lines

    lines = Lines(read_text(path))
    faults: dict[object, RecipeError] = {}
    for problem in problems:
        key = ".".join(part for part in problem.key if isinstance(part, str))
        fault = RecipeError(path, lines.of(problem.key), key, problem.what, problem.hint)
        kind = "type" if problem.what.startswith("Input should") else problem.what
        faults.setdefault((problem.key, kind), fault)
    return sorted(faults.values())


def build_inputs(recipe: Recipe, variant: Variant) -> dict[str, object]:
    """Return all in a recipe that affects its wheel, but not its checks, help or estimates."""
    source = Path(variant.source.path) if variant.source and variant.source.path else None
    script = variant.checks.script or ""
    left_out = {RECIPE_FILE, "" if source and Path(script).is_relative_to(source) else script}
    if extension := recipe.extension:  # an editable one's Python files are not installed
        digests, kind = extension.digests, "build" if extension.editable else "files"
        files = {kind: getattr(digests, kind)} if digests else {}
    else:
        names = (name for name in recipe_files(recipe.folder) if name not in left_out)
        files = {name: file_digest(recipe.folder / name) for name in names}
    return {
        "name": recipe.name,
        "files": files,
        **variant.model_dump(mode="json", include={"version", "source"}, exclude_defaults=True),
        "variant": variant.name,
        "build": variant.build.model_dump(
            mode="json", exclude={"job_memory_gb", "system", "network"}, exclude_defaults=True
        ),
    }


def _with_heading_hint(problem: Problem) -> Problem:
    """Fix the hint for a misspelt heading key, which is reported among the variant's keys."""
    if len(problem.key) != 1 or problem.what != "unknown key" or " belongs " in problem.hint:
        return problem
    if problem.key[0] in HEADING_KEYS:
        return Problem(problem.key, problem.what, "it belongs above every table")
    keys = HEADING_KEYS | {field.alias or name for name, field in Variant.model_fields.items()}
    hint = did_you_mean(str(problem.key[0]), keys, otherwise="remove the key")
    return Problem(problem.key, problem.what, hint)


def _unknown_names(draft: Draft, archs: ArchTable) -> Iterator[Problem]:
    for when in CONDITIONS:
        yield from draft.unknown_names(f"{when}.family", "family", archs.families)
        yield from draft.unknown_names(f"{when}.not-family", "family", archs.families)
        yield from draft.unknown_names(f"{when}.features", "feature", FEATURE_NAMES)
    options = [name for _, name in draft.texts("options.?")]
    templates = map(draft.texts, ("build.env.*", "run.env.*", "run.settings.*.value"))
    for key, text in (found for texts in templates for found in texts):
        used = (
            n.partition(".")[2] for n in toml.PLACEHOLDER.findall(text) if n.startswith("options.")
        )
        yield from (no_such(key, "option", name, options) for name in used if name not in options)


def _missing_files(draft: Draft, directory: Path) -> Iterator[Problem]:
    for dotted in ("build.hook", "source.path", "source.patches", "run.start-up"):
        for key, name in draft.texts(dotted):
            path = directory / name
            if not (os.path.exists(path) and path.resolve().is_relative_to(directory.resolve())):  # noqa: PTH110 - never raises
                hint = f"name files by their path from {RECIPE_FILE}"
                yield Problem(key, f"{name} is not in the recipe's directory", hint)
