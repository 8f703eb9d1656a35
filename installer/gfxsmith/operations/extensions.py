"""The parts of an install that only extensions and a project's own packages need."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from gfxsmith.base.events import Note, Sink, WarningEvent
from gfxsmith.builder.editable import make_editable
from gfxsmith.builder.wheel import Wheel
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.extension import recipe_of, with_extensions
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment
from gfxsmith.environment.transaction import Transaction
from gfxsmith.operations.plan import InstallPlan
from gfxsmith.operations.project import rules_for
from gfxsmith.operations.sync import dropped_by, overruled_by
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.planner.plan import Plan, Step
from gfxsmith.project.fetching import as_it_is_now
from gfxsmith.project.installed import missing_requirements, needing_cuda
from gfxsmith.sources.directory import source_files


def with_current_source(step: Step, settings: Settings) -> Step:
    """Hash a step's directory again. The plan may be minutes old, and its key must be true."""
    if not (extension := step.recipe.extension):
        return step
    return replace(step, recipe=recipe_of(as_it_is_now(extension, settings.environ)))


def with_recorded_checks(catalog: Catalog, environment: Environment) -> Catalog:
    """Give the extensions' recipes the checks that were found in their installed files."""
    recorded = environment.record.components.values() if environment.record else ()
    return with_extensions(catalog, (installed.extension for installed in recorded))


def link_editables(
    plan: Plan,
    transaction: Transaction,
    wheels: Mapping[str, Wheel],
    settings: Settings,
    emit: Sink,
) -> None:
    """Put its editable form in the place of each such project's wheel, which has been checked."""
    for step in (step for step in plan.steps if step.name in wheels):
        if not (step.recipe.extension and step.recipe.extension.is_live):
            continue
        project = step.recipe.folder
        with TemporaryDirectory(prefix="gfxsmith-") as scratch:
            files = set(source_files(project, settings.environ))
            editable = make_editable(wheels[step.name].path, project, files, Path(scratch))
            transaction.add_wheel(step.name, editable.path)
            renamed = editable.copy_libraries(settings.data_dir / "copied-libraries")
        for path in renamed:
            emit(WarningEvent(f"your own build of a library was in the way, and is now {path}"))
        if editable.libraries:
            emit(
                Note(f"{step.name} loads its libraries by path, so they are copied into {project}.")
            )


def warn_of_what_is_missing(
    planned: InstallPlan, before: Interpreter, python: Interpreter, settings: Settings, emit: Sink
) -> None:
    """Name the new packages that need CUDA, and what an extension turns out to need."""
    plan = planned.plan
    if not (planned.translation.verdicts or planned.packages):
        return
    ours = {name for step in plan.steps for name in step.variant.distributions}
    new = {
        name
        for name, found in python.distributions.items()
        if not ((was := before.find([name])) and was.version == found.version)
        if not (name in ours or (plan.stack and plan.stack.is_owner_of(name)))
    }
    for text in needing_cuda(python, new, rules_for(settings)):
        emit(WarningEvent(text))
    for extension in filter(None, (step.recipe.extension for step in plan.steps)):
        ignored = {*dropped_by(planned), *overruled_by(planned).get(extension.name, ())}
        if missing := missing_requirements(extension, python, ignored):
            text = f"{extension.name} also needs {', '.join(missing)}"
            emit(WarningEvent(f"{text}; add that with gfxsmith install {' '.join(missing)}"))
