"""Lists the components that this machine can install, and writes a project's gfxsmith.toml."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomlkit

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.base.events import Sink
from gfxsmith.base.files import publishing, read_text
from gfxsmith.base.text import key_name
from gfxsmith.base.toml import assignment, with_plain_spaces
from gfxsmith.builder.workspace import jobs_for
from gfxsmith.catalog.catalog import SMOKE, TORCH
from gfxsmith.catalog.recipe import Recipe
from gfxsmith.catalog.stack import Stack
from gfxsmith.catalog.tried import is_profile
from gfxsmith.config.load import MANIFEST
from gfxsmith.config.manifest import read_manifest
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import ManagedEnvironment
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.request import make_request
from gfxsmith.planner.plan import Action, Plan
from gfxsmith.planner.solver import resolve


@dataclass(frozen=True, slots=True)
class InstallCost:
    """The sum of the figures that recipes give. It is not `whole` if one of them gives none."""

    known: float
    whole: bool


@dataclass(frozen=True, slots=True)
class ComponentOffer:
    """An available component, with the cost of it and of all that it needs.

    The stack's packages are not counted, since nearly every component shares them.
    """

    recipe: Recipe
    is_stacks: bool
    build_s: InstallCost
    disk_mb: InstallCost


class ComponentOffers:
    """The components that are available here, as planned for an empty environment."""

    def __init__(self, settings: Settings, emit: Sink) -> None:
        self._settings = settings
        self.catalog = catalog(settings)
        self.detection = archs_for(settings, None, emit, installing=True)
        empty = ManagedEnvironment(settings.env, settings.environ)
        anything = replace(settings, components=(SMOKE,), options={})
        self._request = make_request(anything, self.catalog, empty, self.detection, emit)

    def plan(self, components: Sequence[str]) -> Plan:
        wanted = tuple(map(self.catalog.wanted, components))
        return resolve(replace(self._request, wanted=wanted), self.catalog)

    def usual_stack(self) -> Stack | None:
        """Return the stack that torch would get."""
        try:
            return self.plan([TORCH]).stack
        except ResolveError:
            return None

    def fitting(self) -> tuple[list[ComponentOffer], list[str]]:
        """Return the available components, profiles first, and the names of the others."""
        offers, refused = [], []
        for recipe in sorted(self.catalog.recipes.values(), key=lambda r: not is_profile(r)):
            if recipe.name != SMOKE and any(
                v.has_files or v.needs or v.wants for v in recipe.variants
            ):
                try:
                    offers.append(self._offer(recipe, self.plan([recipe.name])))
                except ResolveError:
                    refused.append(recipe.name)
        return offers, refused

    def _offer(self, recipe: Recipe, plan: Plan) -> ComponentOffer:
        steps = [
            step
            for step in plan.steps
            if step.variant.has_files and step.name != SMOKE and not step.variant.from_stack
        ]
        times = [
            step.estimate.cpu_s / jobs_for(step, self._settings.limits) if step.estimate else None
            for step in steps
            if step.action is Action.BUILD
        ]
        is_stacks = any(s.variant.from_stack for s in plan.steps if s.name == recipe.name)
        return ComponentOffer(
            recipe, is_stacks, _sum(times), _sum([s.variant.size_mb for s in steps])
        )


def _sum(figures: Sequence[float | None]) -> InstallCost:
    return InstallCost(sum(filter(None, figures)), None not in figures)


def for_this_directory(settings: Settings) -> Settings:
    """Make the current directory the project, even if it lies in another."""
    if settings.project == settings.cwd:
        return settings
    listed = {
        key: settings.typed.get(key, ()) for key in ("components", "requirements", "editable")
    }
    return replace(settings, project=settings.cwd, **listed)


def with_file(settings: Settings, offer: str) -> Settings:
    """Take one of the `offered_files`, as if it had been typed."""
    flag, _, name = offer.partition(" ")
    path = os.path.normpath(settings.project / name)
    given: dict[str, Any] = (
        {"requirements": (Path(path),)} if flag == "-r" else {"editable": (path,)}
    )
    return replace(settings, typed={**settings.typed, **given}, **given)


def manifest_path(settings: Settings) -> Path:
    return settings.project / MANIFEST


def usual_components(offers: ComponentOffers, settings: Settings) -> list[str]:
    """Choose the components for a user who cannot be asked: those named, or else a default."""
    if settings.components or settings.typed.keys() & {"requirements", "editable"}:
        return list(settings.components)
    return [TORCH if offers.usual_stack() else SMOKE]


def write_manifest(
    components: Sequence[str], offers: ComponentOffers, settings: Settings, *, change: bool = False
) -> list[str]:
    """Write gfxsmith.toml, and return the components as they are spelt in it.

    Components that cannot be installed together are refused. With `change`, an existing file gets
    the new values, and keeps all else that it has.
    """
    path = manifest_path(settings)
    plan = offers.plan(components)
    names = list(dict.fromkeys(str(offers.catalog.wanted(text)) for text in components))
    exists = os.path.lexists(path)
    if exists and not change:
        raise manifest_exists_error(path)
    given = {"arch": list(plan.build_for), "stack": settings.stack, "python": settings.python}
    values: dict[str, object] = {"components": names}
    values |= {key: value for key, value in given.items() if key in settings.typed}
    for key in ("requirements", "editable", "extra", "group", "relax", "exclude", "cpu_only"):
        texts = map(str, settings.typed.get(key, ()))
        if relative := [os.path.relpath(t, path.parent) if t[:1] == "/" else t for t in texts]:
            values[key_name(key)] = relative
    listed = read_manifest(path).get("recipes", ()) if exists else ()
    if more := _unlisted_recipes(plan, path.parent, listed):
        values["recipes"] = [*listed, *more]
    text = _edited_manifest(read_text(path), values) if exists else _new_manifest(values, plan)
    with publishing(path.resolve()) as pending:
        pending.touch()
        if exists:
            shutil.copymode(path, pending)  # its mirrors may have passwords
        pending.write_text(text, encoding="utf-8")
    return names


def manifest_exists_error(path: Path) -> UsageError:
    """Make the error for a gfxsmith.toml that exists."""
    return UsageError(
        f"{path} exists, and is left as it is",
        hint="edit it, or add --force to change its components",
    )


def _new_manifest(values: Mapping[str, object], plan: Plan) -> str:
    # key: an example, and what holds without the key
    examples = {
        "arch": (plan.build_for, "detected"),
        "stack": (plan.stack and plan.stack.name, "the best that fits"),
        "python": (plan.python, "one that the stack supports"),
    }
    lines = [assignment(key, value) for key, value in {"schema": 1, **values}.items()]
    lines += ["", '# packages = ["transformers>=5"]  # your own, resolved with the stack']
    lines += [
        f"# {assignment(key, example)}  # default: {otherwise}".replace("\n", "\n# ")
        for key, (example, otherwise) in examples.items()
        if example and key not in values
    ]
    return "\n".join(lines) + "\n"


def _edited_manifest(text: str, values: Mapping[str, object]) -> str:
    document = tomlkit.parse(with_plain_spaces(text))
    spelt = {key_name(key): key for key in document}
    for key, value in values.items():
        document[spelt.get(key, key)] = value
    return document.as_string()


def _unlisted_recipes(plan: Plan, project: Path, listed: Sequence[str]) -> list[str]:
    known = {(project / os.path.expanduser(text)).resolve() for text in listed}  # noqa: PTH111 - never raises
    return [
        str(directory.relative_to(project) if directory.is_relative_to(project) else directory)
        for directory in (step.recipe.folder for step in plan.steps if step.recipe.is_own)
        if not known & {directory.resolve(), directory.parent.resolve()}
    ]
