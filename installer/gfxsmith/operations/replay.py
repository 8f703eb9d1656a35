"""Rebuilds the request that a lock was made from, and describes a plan as a lock would.

There is one rule: the lock's value applies wherever no flag, variable or gfxsmith.toml gives one.
"""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gfxsmith.base.events import Note, Sink
from gfxsmith.base.files import json_digest
from gfxsmith.base.text import key_name
from gfxsmith.base.urls import refuse_unlockable, without_login, without_secrets
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.extension import Extension
from gfxsmith.catalog.recipe import option_text
from gfxsmith.catalog.stack import ROCM, Stack
from gfxsmith.config.load import MANIFEST, ROCM_WORDS
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment
from gfxsmith.hardware.arch import Default
from gfxsmith.hardware.host import Detection
from gfxsmith.lockfile.files import IN_BUNDLE, check_bundle, has_locks, read_locks
from gfxsmith.lockfile.schema import Flags, Lock, LockedStep, LockedToolchain, Locks
from gfxsmith.modelconfig.needs import ModelNeeds
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.project import (
    Project,
    apply_translation,
    read_project,
)
from gfxsmith.operations.request import make_request
from gfxsmith.operations.translation import translate_project
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pylock import Pin
from gfxsmith.packages.requirements import Requirements, is_project, parse_line
from gfxsmith.packages.translation import Translation
from gfxsmith.planner.installed import InstalledState
from gfxsmith.planner.key import made_from
from gfxsmith.planner.plan import Plan, Request, Step
from gfxsmith.project.fetching import as_it_is_now, says_the_same
from gfxsmith.project.files import portable_text
from gfxsmith.project.source import read_source

if TYPE_CHECKING:
    from gfxsmith.operations.services import Services

Options = dict[str, dict[str, str]]
_OF_A_STACK = {"packages", "pins", "owns", "toolchain", "env"}
_OF_A_RECIPE = {"needs", "distribution", "same_as", "run", "indexes", "delete"}
_NOT_OF_RUN: dict[str, Any] = {"system": True, "settings": {"__all__": {"why"}}}


@dataclass(frozen=True, slots=True)
class LockRequest:
    """A request as a lock sees it. `flags` is what the next lock is to remember of it."""

    settings: Settings
    catalog: Catalog
    detection: Detection
    request: Request
    requirements: Requirements
    flags: Flags
    project: Project
    translation: Translation


def locks_for(settings: Settings) -> Locks | None:
    """Read the project's locks, or else the bundle's. Without --locked, return None."""
    if not settings.locked:
        return None
    if settings.bundle:
        check_bundle(settings.bundle)
        if not has_locks(settings.project):
            return read_locks(settings.bundle)
    return read_locks(settings.project)


def lock_request(
    given: Settings,
    lock: Lock | None,
    environment: Environment,
    emit: Sink,
    known: Catalog | None = None,
    *,
    services: "Services | None" = None,
    pins: Sequence[Pin] = (),
) -> LockRequest:
    """Make the request from the given settings, with the lock's values as defaults.

    With `services` the project is translated anew, keeping to the earlier `pins` where it can.
    Without, the lock's translation holds.
    """
    settings, standing_in = settings_of_lock(given, lock) if lock else (given, ())
    known = known or catalog(settings, environment.record)
    flags = _flags_of(given, lock) if lock else Flags()
    options = _remaining_options(flags.options, given, known)
    both = {name: {**options.get(name, {}), **table} for name, table in given.options.items()}
    settings = replace(settings, options={**options, **both})
    detection = archs_for(settings, None, emit, installing=True)
    project = read_project(settings, known, emit, is_locked=not services)
    request = make_request(project.settings, known, environment, detection, emit)
    named = tuple(map(str, request.wanted))
    earlier = lock and lock.project and lock.project.starting_from(given.project)
    if services:
        for text in (
            *project.packages,
            *project.sources,
            *(e.text for e in project.arguments if e.url),
        ):
            refuse_unlockable(text.partition(" @ ")[0], without_login(text))
        state = InstalledState(environment, locked_packages=pins)
        trial = replace(request, kept={}, recorded_stack=lock.stack if lock else None)
        trial = replace(trial, pythons=(lock.python, *request.pythons)) if lock else trial
        found = translate_project(
            project, trial, known, state, earlier or None, services, emit, is_anew=True
        )
        translation = found.translation
    else:
        translation = _followed(earlier or None, project, known, emit)
    request, known = apply_translation(translation, request, known)
    project = replace(project, settings=replace(project.settings, components=named))
    read = (
        replace(model, name=_portable(reference, given.project), doubts=())
        for model, reference in zip(request.models, settings.for_model, strict=True)
    )
    models = sorted({*read, *standing_in}, key=lambda m: (m.name, sorted(m.head_dims)))
    request, packages = replace(request, models=tuple(models)), project.requirements(translation)
    flags = _flags_to_store(given, settings, flags.model_copy(update={"options": options}), known)
    return LockRequest(settings, known, detection, request, packages, flags, project, translation)


def _followed(
    locked: Translation | None, project: Project, known: Catalog, emit: Sink
) -> Translation:
    """Return a lock's translation, with its directories as they are here."""
    settings = project.settings
    if not locked:
        for line in project.arguments:
            known.wanted(line.text)  # says that there is no such component
        return Translation(packages=project.packages, sources=project.sources)

    def here(extension: Extension) -> Extension:
        path = Path(extension.directory or "")
        if not extension.directory or _holds(path, extension, settings):
            return as_it_is_now(extension, settings.environ)
        if extension.editable:
            emit(Note(f"{extension.name}'s source is not in {path}, so it is not editable here."))
        copy = settings.bundle / IN_BUNDLE / extension.name if settings.bundle else path
        return extension.model_copy(update={"detached": True, "directory": str(copy)})

    # A bundle needs no files beside it, so nothing counts as removed.
    sources = {*project.sources, *(locked.sources if _is_bundle_without_manifest(settings) else ())}
    update = {"sources": tuple(sorted(sources)), "extensions": tuple(map(here, locked.extensions))}
    return locked.model_copy(update=update)


def _holds(path: Path, extension: Extension, settings: Settings) -> bool:
    """A bundle may be installed from anywhere, also from another project's directory."""
    if not (is_project(path) and settings.bundle):
        return is_project(path)
    found, is_certain = read_source(path, settings.environ, extension.name)
    return found.name == extension.name and (
        is_certain or says_the_same(extension, as_it_is_now(extension, settings.environ))
    )


def settings_of_lock(given: Settings, lock: Lock) -> tuple[Settings, tuple[ModelNeeds, ...]]:
    """Fill in the settings from the lock, except for options.

    Also return the lock's models that stand in for those which are not on this machine.
    """
    flags = _flags_of(given, lock)
    files = tuple(filter(Path.exists, (given.project / name for name in flags.requirements)))
    training = given.training or (flags.training and "for_model" not in given.typed)
    references = given.for_model
    if flags.for_model and not references:
        references = tuple(str(given.project / model.name) for model in lock.models)
    to_read, standing_in = _models(references, lock.models, training, given.project)
    settings = replace(
        given,
        components=given.components or lock.components,
        packages=lock.packages if _is_bundle_without_manifest(given) else given.packages,
        arch=given.arch or (("default",) if lock.arch_is_default else lock.archs),
        gfx_override=given.gfx_override or lock.gfx_override,
        rocm=(lock.toolchain.rocm or "auto") if given.rocm == "auto" else given.rocm,
        requirements=given.requirements or files,
        editable=given.editable or flags.editable,
        extra=given.extra or flags.extra,
        group=given.group or flags.group,
        relax=given.relax or flags.relax,
        exclude=given.exclude or flags.exclude,
        cpu_only=given.cpu_only or flags.cpu_only,
        for_model=to_read,
        training=training and bool(to_read),
    )
    return settings, standing_in


def _is_bundle_without_manifest(given: Settings) -> bool:
    return bool(given.bundle) and not (given.project / MANIFEST).exists()


def _flags_of(given: Settings, lock: Lock) -> Flags:
    """Return the lock's flags. With no gfxsmith.toml, they also cover all that the file held."""
    if not _is_bundle_without_manifest(given):
        return lock.flags
    options = {
        step.name: {name: option_text(value) for name, value in step.options.items() if value != ()}
        for step in lock.steps
    }
    training = any(model.training for model in lock.models)
    return Flags(options=options, for_model=True, training=training)


def _models(
    references: Sequence[str], locked: Sequence[ModelNeeds], training: bool, project: Path
) -> tuple[tuple[str, ...], tuple[ModelNeeds, ...]]:
    """The references to read, and the lock's models for the others."""
    names = {text: _portable(text, project) for text in references}
    absent = {name for text, name in names.items() if not (project / text).exists()}
    standing_in = tuple(m for m in locked if m.name in absent and m.training == training)
    covered = {model.name for model in standing_in}
    to_read = (t for t, name in names.items() if (project / t).exists() or name not in covered)
    return tuple(to_read), standing_in


def _remaining_options(
    options: Mapping[str, Mapping[str, str]], given: Settings, known: Catalog
) -> Options:
    """Those that the recipes still have, and that nothing sets now."""
    named = {(known.recipe(name).name, k) for name, table in given.options.items() for k in table}
    left: Options = {}
    for name in options.keys() & known.recipes.keys():
        offered = {key for variant in known.recipes[name].variants for key in variant.options}
        for key, text in options[name].items():
            if key in offered and (name, key) not in named:
                left.setdefault(name, {})[key] = text
    return left


def _flags_to_store(given: Settings, settings: Settings, earlier: Flags, known: Catalog) -> Flags:
    typed, project = given.typed, given.project
    options = {name: dict(table) for name, table in earlier.options.items()}
    for name, key, value in typed.get("set", ()):
        options.setdefault(known.recipe(name).name, {})[key_name(key)] = option_text(value)
    files = settings.requirements if "requirements" in typed or not given.requirements else ()

    def kept(key: str) -> tuple[str, ...]:
        return tuple(getattr(settings, key)) if key in typed or not getattr(given, key) else ()

    editable = (parse_line(text, bases=[project], editable=True) for text in kept("editable"))
    return Flags(
        editable=tuple(portable_text(line, project).removeprefix("-e ") for line in editable),
        extra=kept("extra"),
        group=kept("group"),
        relax=kept("relax"),
        exclude=kept("exclude"),
        cpu_only=kept("cpu_only"),
        options={name: dict(sorted(options[name].items())) for name in sorted(options)},
        requirements=tuple(_portable(p, project) for p in files if p.is_relative_to(project)),
        for_model="for_model" in typed or (earlier.for_model and not given.for_model),
        training="training" in typed or (earlier.training and "for_model" not in typed),
    )


def _portable(reference: str | Path, project: Path) -> str:
    """Return a path relative to the project, or a hub name. Of a file elsewhere, only its name."""
    path = Path(os.path.normpath(project / os.path.expanduser(reference)))  # noqa: PTH111
    return str(path.relative_to(project)) if path.is_relative_to(project) else f".../{path.name}"


# Describes a plan as a lock, so that the two can be compared.


def describe_as_lock(plan: Plan, asked: LockRequest) -> Lock:
    """Make the part of a lock that needs no network."""
    stack, request = plan.stack, asked.request
    steps = [_step(step, stack) for step in sorted(plan.steps, key=lambda step: step.name)]
    options = {k: v for k, v in asked.flags.options.items() if k in {s.name for s in steps}}
    return Lock(
        format=1,
        components=components_of(asked),
        packages=asked.project.packages,
        archs=request.archs,
        arch_is_default=isinstance(request.arch, Default),
        gfx_override=request.archs != plan.build_for,
        machine=platform.machine(),
        python=plan.python,
        stack=stack and stack.name,
        stack_digest=stack and _digest(stack.model_dump(mode="json", include=_OF_A_STACK)),
        index=without_secrets(stack.index) if stack and stack.index else None,
        kept=stack_part_of(request.existing, asked.catalog) if request.existing else {},
        flags=asked.flags.model_copy(update={"options": options}),
        models=request.models,
        steps=tuple(steps),
        project=None
        if asked.translation == Translation()
        else asked.translation.relative_to(asked.settings.project),
        toolchain=LockedToolchain(rocm=_rocm_choice(asked.settings.rocm)),
    )


def components_of(asked: LockRequest) -> tuple[str, ...]:
    """List the arguments, as any machine would write them."""
    project = asked.project
    others = (portable_text(line, asked.settings.project) for line in project.arguments)
    return tuple(sorted({*project.settings.components, *others}))


def stack_part_of(python: Interpreter, catalog: Catalog) -> dict[str, str]:
    """Return the versions of an environment's ROCm torch and the distributions that go with it."""
    if not (python.torch and python.torch.hip):
        return {}
    return {
        name: found.version
        for name, found in sorted(python.distributions.items())
        if any(stack.is_owner_of(name) for stack in catalog.stacks.values())
    }


def _rocm_choice(choice: str) -> str | None:
    """Return --rocm if it means the same on any machine."""
    if choice in ROCM_WORDS:
        return None if choice in ("auto", "system") else choice
    return without_login(choice) if "://" in choice and not choice.startswith("file:") else None


def _step(step: Step, stack: Stack | None) -> LockedStep:
    variant = step.variant
    built = made_from(replace(step, commit=None, options={})) if variant.source else {}
    rest = variant.model_dump(
        mode="json", include=_OF_A_RECIPE, exclude={"run": _NOT_OF_RUN}, exclude_defaults=True
    )
    digests = step.recipe.extension and step.recipe.extension.digests
    any_release_will_do = step.name == ROCM and stack and stack.local
    return LockedStep(
        name=step.name,
        variant=variant.name,
        version=None if any_release_will_do else step.version,
        requirement=step.requirement and without_login(step.requirement),
        recipe=_digest([built.get("recipe"), built.get("app"), rest]),
        source_sha256=digests.files if digests else variant.source and variant.source.sha256,
        options=step.options,
    )


def _digest(value: object) -> str:
    return json_digest(value)[:16]
