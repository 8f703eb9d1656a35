"""Downloads all that a later offline build and install need: into the cache, or into a bundle."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.base.events import Sink, Started, WarningEvent, discard
from gfxsmith.base.files import publishing
from gfxsmith.builder import workspace
from gfxsmith.config.settings import Settings
from gfxsmith.environment.transaction import Venv, temporary_venv
from gfxsmith.lockfile import files
from gfxsmith.lockfile.files import add_to_bundle
from gfxsmith.lockfile.schema import Locks
from gfxsmith.operations.environments import find_environment
from gfxsmith.operations.install import base_python
from gfxsmith.operations.lock import make_locks, platform_of
from gfxsmith.operations.plan import InstallPlan, plan_for
from gfxsmith.operations.replay import locks_for
from gfxsmith.operations.services import Services, using_cache
from gfxsmith.operations.sync import install_resolved
from gfxsmith.packages.interpreter import Interpreter, inspect_python
from gfxsmith.planner.plan import Action, Plan
from gfxsmith.toolchain.toolchain import Compiler


@dataclass(frozen=True, slots=True)
class FetchResult:
    """The plan that was downloaded for, and the directory that has the downloads."""

    planned: InstallPlan
    folder: Path


def fetch(settings: Settings, emit: Sink = discard, *, bundle: Path | None = None) -> FetchResult:
    """Download what the plan needs. A bundle follows the project's locks, or else gets its own."""
    with (
        using_cache(settings, emit) as settings,
        workspace.explaining_full_disk(bundle or settings.cache_dir, settings.cache_dir),
    ):
        if bundle:
            files.claim_bundle(bundle)
        locks = _locks_for_bundle(settings, emit) if bundle else locks_for(settings)
        if not locks:
            settings = _with_recorded_settings(settings)
        services = Services(replace(settings, bundle=bundle), emit, locks)
        planned = plan_for(platform_of(settings), settings, emit, locks, services)
        planned = replace(planned, plan=services.with_sources(planned.plan))
        if (compiler := planned.plan.compiler) and compiler.provider == "none":
            emit(
                WarningEvent(f"the machine that builds needs a compiler of its own: {compiler.why}")
            )
        for step in planned.plan.steps:
            if step.action is Action.BUILD:
                emit(Started("fetching", f"the source of {step.title}"))
                services.sources.download(step)
        with _scratch_venv(planned, services) as (venv, python):
            if locks:
                _download_pinned(planned, locks, python, services, emit)
            else:
                _download_unpinned(planned, venv, python, services, emit)
            _download_toolchain(planned.plan, python, services, into_bundle=bool(bundle))
        if bundle and locks:
            for step in planned.plan.steps:
                recipe = step.recipe
                is_here = recipe.is_own or (recipe.extension and recipe.extension.directory)
                if step.action is Action.BUILD and is_here:
                    add_to_bundle(recipe, bundle, settings.environ)
            files.write_locks(bundle, locks)  # last, so that a bundle which has them is whole
        return FetchResult(planned, bundle or settings.cache_dir)


def _locks_for_bundle(settings: Settings, emit: Sink) -> Locks:
    if settings.locked or files.has_locks(settings.project):
        return files.read_locks(settings.project)
    return make_locks(settings, None, emit)


def _with_recorded_settings(settings: Settings) -> Settings:
    """The later install goes by the archs, stack and Python that the environment records."""
    environment = find_environment(settings)
    if not environment.record:
        return settings
    plan = plan_for(environment, settings, discard).plan
    is_listed = plan.stack and environment.managed and not plan.stack.local
    changing = (s.title for s in plan.steps if s.action is Action.BUILD and not s.recipe.extension)
    return replace(
        settings,
        components=(*settings.components, *changing),
        arch=settings.arch or plan.build_for,
        stack=plan.stack.name if plan.stack and is_listed else settings.stack,
        python=settings.python or (plan.python if environment.managed else None),
    )


@contextmanager
def _scratch_venv(planned: InstallPlan, services: Services) -> Iterator[tuple[Venv, Interpreter]]:
    settings, environment = services.settings, planned.environment
    base = base_python(planned, settings)
    with temporary_venv(
        services.uv, settings.cache_dir / "builds", base, environment.interpreter
    ) as venv:
        yield venv, inspect_python(venv.python, environment.environ)


def _download_pinned(
    planned: InstallPlan, locks: Locks, python: Interpreter, services: Services, emit: Sink
) -> None:
    plan, pins = planned.plan, list(locks.pins)
    for step in plan.steps:
        locked = locks.lock.step(step.name)
        if step.action is Action.BUILD and locked:
            pins += locked.build_requires
        elif step.action is Action.CACHED and step.wheel and services.settings.bundle:
            wheel = services.pinned_wheel(step.wheel)
            assert wheel is not None
            place = services.settings.bundle / "downloads" / step.wheel.sha256 / wheel.name
            with publishing(place) as pending:
                shutil.copyfile(wheel, pending)
    # Outside a bundle, a compiler from these packages is unpacked in the cache instead.
    is_pip = plan.compiler and plan.compiler.provider == "pip"
    needs_hip = plan.compiler and plan.compiler.whole
    if (is_pip and services.settings.bundle) or (needs_hip and not is_pip):
        pins += locks.lock.toolchain.packages
    emit(Started("fetching", f"{len(pins)} packages"))
    services.pins.download(pins, python)


def _download_unpinned(
    planned: InstallPlan, venv: Venv, python: Interpreter, services: Services, emit: Sink
) -> None:
    """What uv has installed once, it can install again from its cache."""
    install_resolved(planned, venv, python, [*planned.packages, "pip"], services, emit)
    for step in planned.plan.steps:
        if step.action is Action.BUILD and step.variant.build.requires:
            with _scratch_venv(planned, services) as (own, _):
                services.uv.install(
                    own.python, services.builder(planned.plan, python).requirements(step)
                )


def _download_toolchain(
    plan: Plan, python: Interpreter, services: Services, *, into_bundle: bool
) -> None:
    """Download the compiler. The machine that builds may lack this ROCm, so take embedded clang."""
    if plan.compiler and plan.compiler.provider == "system" and not plan.compiler.whole:
        plan = replace(plan, compiler=Compiler("embedded", "for a machine with no ROCm"))
    if into_bundle:
        services.toolchains.archive(plan.compiler)
    elif plan.compiler and plan.compiler.provider != "none":
        services.toolchain_for(plan, python)
