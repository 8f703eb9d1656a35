"""Checks recipes without building them, and writes the first draft of a new one."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import ValidationError

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink, WarningEvent, discard
from gfxsmith.base.files import publishing
from gfxsmith.base.text import key_name
from gfxsmith.base.toml import Problem, assignment, problems_of, read_toml, validate_toml
from gfxsmith.base.urls import redact
from gfxsmith.catalog import load
from gfxsmith.catalog.draft import Draft, no_such
from gfxsmith.catalog.load import RecipeError, RecipeReading, StacksFile
from gfxsmith.catalog.recipe import Recipe, Source, Validate
from gfxsmith.config.settings import Settings
from gfxsmith.hardware.arch import ArchTable, load_archs
from gfxsmith.operations.services import Services
from gfxsmith.operations.system import system_names
from gfxsmith.sources.sdist import Project, from_index
from gfxsmith.validate.checks import Params, specs_of
from gfxsmith.validate.subject import Component

_NEW = Path("recipes")
_NAMES_RECIPES = ("needs", "wants", "conflicts.?")
_PARAMS = ("validate", "params")


@dataclass(frozen=True, slots=True)
class RecipeCheckResult:
    """The files that were checked, and the errors in them."""

    files: tuple[Path, ...]
    faults: tuple[RecipeError, ...]


def check_recipes(
    paths: Sequence[Path], settings: Settings, emit: Sink = discard
) -> RecipeCheckResult:
    """Find every error in some recipes.

    A path is a recipe's file, its directory, or a directory of those. The recipes may need each
    other, those of the settings, and the shipped ones.
    """
    archs = load_archs()
    paths = paths or settings.recipes or [_default_directory()]
    named = [directory for path in paths for directory in _recipe_directories(path)]
    directories = {directory.resolve(): directory for directory in named}
    readings, faults = {}, []
    others = (
        directory
        for path in (*settings.recipes, load.BUNDLED)
        for directory in load.recipe_directories(path)
    )
    for directory in (
        *directories.values(),
        *(f for f in others if f.resolve() not in directories),
    ):
        try:
            readings[directory.resolve()] = load.parse_recipe(directory, archs)
        except UsageError as error:
            faults.append(_unreadable(directory / load.RECIPE_FILE, error))
    known = _by_spelling(readings, faults)
    beside = [
        f for f in (*directories.values(), *paths) if f.is_dir() and f.resolve() != load.BUNDLED
    ]
    beside = list({directory.resolve(): directory for directory in beside}.values())
    stack_files = [file for directory in beside if (file := directory / load.STACKS_FILE).is_file()]
    faults += (fault for file in stack_files for fault in _stack_errors(file))
    system = system_names(settings, beside)
    for real, directory in directories.items():
        if reading := readings.get(real):
            file = directory / load.RECIPE_FILE
            more = _reference_problems(reading, directory, known, system)
            faults += load.locate_problems(file, [*reading.problems, *more])
            for warning in load.locate_problems(file, _unknown_archs(reading.drafts, archs)):
                emit(WarningEvent(f"{warning}; {warning.hint}"))
    files = (*(directory / load.RECIPE_FILE for directory in directories.values()), *stack_files)
    return RecipeCheckResult(files, tuple(sorted(set(faults))))


def _default_directory() -> Path:
    """Where `recipe new` writes, if it has done so here."""
    return _NEW if any(_NEW.glob(f"*/{load.RECIPE_FILE}")) else Path()


def _stack_errors(file: Path) -> list[RecipeError]:
    try:
        StacksFile.model_validate(read_toml(file))
    except UsageError as error:
        return [_unreadable(file, error)]
    except ValidationError as error:
        return load.locate_problems(file, problems_of(StacksFile, error))
    return []


def _recipe_directories(path: Path) -> Iterator[Path]:
    if not os.path.exists(path):  # noqa: PTH110 - never raises
        raise UsageError(f"there is no {path}", hint="name a recipe's directory")
    return iter([path.parent]) if path.name == load.RECIPE_FILE else load.recipe_directories(path)


def _unreadable(file: Path, error: UsageError) -> RecipeError:
    place = re.search(r"at line (\d+)", error.message)
    at_end = "at end of document" in error.message
    line = int(place[1]) if place else len(file.read_bytes().splitlines()) if at_end else 1
    return RecipeError(file, line, "", error.message.removeprefix(f"{file} "), error.hint)


def _by_spelling(
    readings: Mapping[Path, RecipeReading], unreadable: Sequence[RecipeError]
) -> dict[str, Recipe | None]:
    """A recipe that is too faulty to read is known by its directory, so that only it is blamed."""
    recipes = [reading.recipe for reading in reversed(list(readings.values())) if reading.recipe]
    faulty = [directory for directory, reading in readings.items() if not reading.recipe]
    faulty += [fault.file.parent for fault in unreadable]
    known: dict[str, Recipe | None] = dict.fromkeys(
        key_name(directory.name) for directory in faulty
    )
    known |= {key_name(alias): recipe for recipe in recipes for alias in recipe.heading.aliases}
    return known | {key_name(recipe.name): recipe for recipe in recipes}


def _reference_problems(
    reading: RecipeReading,
    directory: Path,
    known: Mapping[str, Recipe | None],
    system: Collection[str],
) -> Iterator[Problem]:
    options = {name for draft in reading.drafts for _, name in draft.texts("options.?")}
    for draft in reading.drafts:
        problems = list(params_problems(draft, directory, options))
        for key, text in (found for dotted in _NAMES_RECIPES for found in draft.texts(dotted)):
            if (name := key_name(text)) not in known:
                problems.append(no_such(key, "component", name, known))
            elif key[0] != "conflicts" and (cycle := _find_cycle(reading.recipe, name, known)):
                what = f"recipes need each other: {' -> '.join(cycle)}"
                problems.append(Problem(key, what, "remove one from `needs` or `wants`"))
        for dotted in ("build.system", "run.system"):
            problems += draft.unknown_names(dotted, "system prerequisite", system)
        yield from map(draft.placed, problems)


def _find_cycle(start: Recipe | None, need: str, known: Mapping[str, Recipe | None]) -> list[str]:
    """Find the shortest path from a recipe through this dependency back to itself."""
    ways, seen = [([start.name], need)] if start else [], set()
    for way, name in ways:
        if (recipe := known.get(key_name(name))) and recipe.name not in seen:
            seen.add(recipe.name)
            if recipe.name == way[0]:
                return [*way, recipe.name]
            further = (other for v in recipe.variants for other in (*v.needs, *v.wants))
            ways += (([*way, recipe.name], other) for other in further)
    return []


def _unknown_archs(drafts: Sequence[Draft], table: ArchTable) -> Iterator[Problem]:
    """Find unknown archs. They are only warnings: the arch may be newer than gfxsmith."""
    archs = [*table.rows, *table.unrated]
    for draft in drafts:
        for dotted in (f"{when}.arch" for when in load.CONDITIONS):
            yield from map(draft.placed, draft.unknown_names(dotted, "known arch", archs))


def params_problems(draft: Draft, directory: Path, options: Collection[str]) -> Iterator[Problem]:
    """Check a `[validate]` table. `options` are any variant's, as variants share their checks."""
    for dotted in ("validate.params.*.needs", "validate.params.*.from-options.*"):
        yield from draft.unknown_names(dotted, "option", options)
    try:
        checks = Validate.model_validate(draft.merged.get("validate", {}))
    except ValidationError:
        return  # reading the recipe has reported it
    tables = {name: t for name, t in checks.params.items() if isinstance(t, Mapping)}
    for name in checks.params:
        if name not in ("all", *checks.ops):
            yield no_such((*_PARAMS, name), "op in validate.ops", name, ["all", *checks.ops])
        elif name not in tables:
            yield Problem((*_PARAMS, name), "expected a table")
    if not checks.script:
        return
    if not (directory / checks.script).is_file():
        yield Problem(("validate", "script"), f"there is no file {checks.script}")
        return
    for number, op in enumerate(checks.ops):
        own = {name: tables[name] for name in ("all", op) if name in tables}
        alone = checks.model_copy(update={"ops": (op,), "params": own})
        for problem in _op_problems(Component("", None, None, {}, alone, directory)):
            holders = [name for name in own if problem.key and problem.key[0] in own[name]]
            table = holders[-1] if holders else op
            key = (*_PARAMS, table, *problem.key) if table in own else ("validate", "ops", number)
            yield Problem(key, problem.what, problem.hint)


def _op_problems(component: Component) -> Iterator[Problem]:
    """With keys from the op's own table."""
    merged = {k: v for table in component.checks.params.values() for k, v in table.items()}
    try:
        Params.model_validate(merged)
        specs_of(component)
    except ValidationError as error:
        yield from problems_of(Params, error)
    except UsageError as error:
        place = rf".*?: validate\.params\.{re.escape(component.checks.ops[0])}[.:] ?"
        yield Problem((), re.sub(place, "", error.message, count=1), error.hint)


@dataclass(frozen=True, slots=True)
class DraftResult:
    """A new recipe. `guessed` names the keys with a placeholder, for the author to replace."""

    file: Path
    project: Project
    guessed: tuple[str, ...]


def new_recipe(
    text: str,
    parent: Path,
    settings: Settings,
    emit: Sink = discard,
    *,
    pypi: bool = False,
    git: str | None = None,
    ref: str | None = None,
) -> DraftResult:
    """Write a draft recipe in a new directory of `parent`. `text` is NAME or NAME==VERSION."""
    wanted = _requirement(text)
    name = canonicalize_name(wanted.name)
    file = parent / name / load.RECIPE_FILE
    if os.path.lexists(file):
        raise UsageError(f"{file} exists", hint="edit it, or name another directory with --out")
    if shipped := load.load_catalog().recipes.named(name):
        emit(WarningEvent(f"gfxsmith ships {shipped.name}; yours overrides it where it is used"))
    if pypi and (git or ref):
        raise UsageError("--pypi and --git name two sources", hint="give one of them")
    guessed: list[str] = []
    if pypi:
        project = from_index(wanted, Services(settings, emit).downloads)
    else:
        version = next((c.version for c in wanted.specifier if c.operator == "=="), None)
        source = {"git": redact(git or f"https://example.com/{name}"), "ref": ref or "main"}
        validate_toml(Source, source, "--git and --ref")
        project = Project(name, (version or "0.1").removesuffix(".*"), source)
        given = {"summary": None, "version": version, "source.git": git, "source.ref": ref}
        guessed = [key for key, value in given.items() if not value]
    with publishing(file) as pending:
        pending.write_text(_text(project), encoding="utf-8")
    found = {"validate.imports": project.modules, "validate.code": project.libraries}
    return DraftResult(
        file, project, (*guessed, *(key for key, value in found.items() if not value))
    )


def _requirement(text: str) -> Requirement:
    form = "write NAME or NAME==VERSION, in letters, digits and hyphens"
    try:
        wanted = Requirement(text.strip())
    except InvalidRequirement as error:
        raise UsageError(f"{text[:80]!r} cannot name a recipe", hint=form) from error
    if wanted.url or wanted.marker or wanted.extras:
        raise UsageError(f"{text[:80]!r} is more than a name and a version", hint=form)
    return wanted


def _text(project: Project) -> str:
    module = project.name.replace("-", "_")
    heading = {
        "schema": 1,
        "name": project.name,
        "summary": project.summary or f"{project.name}, built for ROCm",
        "license": project.license,
        "homepage": project.homepage,
        "version": project.version,
        "needs": ["torch"],
    }
    tables: dict[str, dict[str, object]] = {
        "source": dict(project.source),
        "build": {"compiler": "hip", "from-cuda": True, "requires": project.build_requires},
        "run": {"requires": project.requires},
        "validate": {
            "imports": ["torch", *(project.modules or [module])],
            "code": project.libraries or [f"{module}/**/*.so"],
        },
    }
    blocks = [_lines(heading)]
    blocks += [f"[{name}]\n{lines}" for name, keys in tables.items() if (lines := _lines(keys))]
    return "\n".join(blocks)


def _lines(keys: dict[str, object]) -> str:
    return "".join(assignment(key, value) + "\n" for key, value in keys.items() if value)
