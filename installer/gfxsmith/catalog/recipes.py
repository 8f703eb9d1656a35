"""Reads one recipe folder."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from gfxsmith.catalog.draft import Draft, no_such
from gfxsmith.errors import UsageError, did_you_mean
from gfxsmith.files import file_digest, read_text, recipe_files
from gfxsmith.model.archinfo import FEATURE_NAMES
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.recipe import Heading, Recipe, Variant
from gfxsmith.model.schema import PLACEHOLDER
from gfxsmith.model.words import key_name
from gfxsmith.tomlfile import MAX_PROBLEMS, Problem, problems_of, read_toml

RECIPE_FILE = "recipe.toml"
HEADING_KEYS = {field.alias or name for name, field in Heading.model_fields.items()}


@dataclass(frozen=True, slots=True)
class Reading:
    """All that could be made of a recipe's file. There is a `recipe` if its keys and types hold."""

    drafts: tuple[Draft, ...]
    recipe: Recipe | None
    problems: tuple[Problem, ...]


@dataclass(frozen=True, slots=True, order=True)
class Fault:
    """A problem, and where it stands."""

    file: Path
    line: int
    key: str
    message: str
    hint: str = ""

    def __str__(self) -> str:
        return ": ".join(filter(None, (f"{self.file}:{self.line}", self.key, self.message)))


def read_recipe(
    folder: Path, archs: ArchTable, *, bundled: bool = False, lacks_source: bool = False
) -> Recipe:
    """A recipe that a lock carries `lacks_source`, which only a build would miss."""
    reading = examine(folder, archs, bundled=bundled)
    if reading.recipe and (lacks_source or not reading.problems):
        return reading.recipe
    faults = located(folder / RECIPE_FILE, reading.problems)[:MAX_PROBLEMS]
    hint = next((f.hint for f in faults if f.hint), "gfxsmith recipe check lists all that is wrong")
    raise UsageError("\n".join(map(str, faults)), hint=hint)


def examine(folder: Path, archs: ArchTable, *, bundled: bool = False) -> Reading:
    """Goes on past each problem. Only a file that is not TOML is an error."""
    top = read_toml(folder / RECIPE_FILE)
    head = Draft({key: top.pop(key) for key in list(top) if key_name(key) in HEADING_KEYS}, {})
    problems: list[Problem] = []
    try:
        heading = Heading.model_validate(head.top)
    except ValidationError as error:
        heading = None
        problems += map(head.placed, problems_of(Heading, error))
    tables = top.pop(next((key for key in top if key_name(key) == "variant"), "variant"), [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        problems.append(Problem(("variant",), "expected a list of tables", "write [[variant]]"))
        return Reading((), None, tuple(problems))
    if heading and "distribution" not in map(key_name, top):
        top["distribution"] = heading.name
    drafts = [Draft(top, own, ("variant", n)) for n, own in enumerate(tables)] or [Draft(top, {})]
    variants = []
    for draft in drafts:
        try:
            variants.append(Variant.model_validate(draft.merged))
        except ValidationError as error:
            problems += (draft.placed(_of_heading(p)) for p in problems_of(Variant, error))
        problems += map(draft.placed, (*_names(draft, archs), *_files(draft, folder)))
    is_whole = heading and len(variants) == len(drafts)
    recipe = Recipe(heading, tuple(variants), folder, bundled) if heading and is_whole else None
    return Reading(tuple(drafts), recipe, tuple(problems))


def located(path: Path, problems: Iterable[Problem]) -> list[Fault]:
    """In the file's order. What variants share is told once, and so is each wrong value."""
    from gfxsmith.catalog.lines import Lines

    lines = Lines(read_text(path))
    faults: dict[object, Fault] = {}
    for problem in problems:
        key = ".".join(part for part in problem.key if isinstance(part, str))
        fault = Fault(path, lines.of(problem.key), key, problem.what, problem.hint)
        kind = "type" if problem.what.startswith("Input should") else problem.what
        faults.setdefault((problem.key, kind), fault)
    return sorted(faults.values())


def build_inputs(recipe: Recipe, variant: Variant) -> dict[str, object]:
    """All that the recipe puts into a wheel. Its checks, help and estimates stay out."""
    source = Path(variant.source.path) if variant.source and variant.source.path else None
    script = variant.checks.script or ""
    left_out = {RECIPE_FILE, "" if source and Path(script).is_relative_to(source) else script}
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


def _of_heading(problem: Problem) -> Problem:
    """A misspelt key of the heading is met among the variant's, which cannot suggest it."""
    if len(problem.key) != 1 or problem.what != "unknown key" or " belongs " in problem.hint:
        return problem
    if problem.key[0] in HEADING_KEYS:
        return Problem(problem.key, problem.what, "it belongs above every table")
    keys = HEADING_KEYS | {field.alias or name for name, field in Variant.model_fields.items()}
    hint = did_you_mean(str(problem.key[0]), keys, otherwise="remove the key")
    return Problem(problem.key, problem.what, hint)


def _names(draft: Draft, archs: ArchTable) -> Iterator[Problem]:
    for when in ("when", "build.rewrite.when"):
        yield from draft.strangers(f"{when}.family", "family", archs.families)
        yield from draft.strangers(f"{when}.features", "feature", FEATURE_NAMES)
    options = [name for _, name in draft.texts("options.?")]
    for key, text in (*draft.texts("build.env.*"), *draft.texts("run.env.*")):
        used = (n.partition(".")[2] for n in PLACEHOLDER.findall(text) if n.startswith("options."))
        yield from (no_such(key, "option", name, options) for name in used if name not in options)


def _files(draft: Draft, folder: Path) -> Iterator[Problem]:
    for dotted in ("build.hook", "source.path", "source.patches"):
        for key, name in draft.texts(dotted):
            path = folder / name
            if not (os.path.exists(path) and path.resolve().is_relative_to(folder.resolve())):  # noqa: PTH110 - never raises
                hint = f"name files by their path from {RECIPE_FILE}"
                yield Problem(key, f"{name} is not in the recipe's folder", hint)
