"""The install, from the command to the commit: plan, sync, build, validate, commit."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.base.events import Confirm, Note, Sink, decline, discard
from gfxsmith.base.files import read_text_or_empty
from gfxsmith.base.urls import without_login
from gfxsmith.builder.wheel import Wheel
from gfxsmith.builder.workspace import check_room_to_install
from gfxsmith.catalog.catalog import SMOKE
from gfxsmith.catalog.recipe import ALL
from gfxsmith.config.settings import Settings
from gfxsmith.environment import torch_guard
from gfxsmith.environment.environment import ChangeOptions, Environment
from gfxsmith.environment.record import RECORD_FILE, record_text
from gfxsmith.environment.report import SMOKE_CHECK, Level, Report
from gfxsmith.environment.transaction import ConcurrentChange, Transaction
from gfxsmith.hardware.arch import Default
from gfxsmith.operations.environments import changing, find_environment, refuse_a_colon
from gfxsmith.operations.extensions import (
    link_editables,
    warn_of_what_is_missing,
    with_current_source,
    with_recorded_checks,
)
from gfxsmith.operations.first_use import settings_files
from gfxsmith.operations.plan import (
    InstallPlan,
    mention_active_environment,
    plan_for,
    refuse_unmet,
    refuse_without_compiler,
)
from gfxsmith.operations.record import (
    as_done,
    leftovers,
    record_of,
    rocm_pth_files,
    run_variables,
    write_start_up_files,
)
from gfxsmith.operations.removal import apply_removal, removal_of_former_variants
from gfxsmith.operations.repair import with_lost_components
from gfxsmith.operations.replay import locks_for
from gfxsmith.operations.request import OWN_PYTHON, build_options
from gfxsmith.operations.run_settings import has_directories_of
from gfxsmith.operations.services import Services, using_cache
from gfxsmith.operations.sync import (
    SyncResult,
    carry_over,
    ignored_by,
    is_in_sync,
    overruled_by,
    requested_packages,
    sync_packages,
)
from gfxsmith.operations.system import install_prerequisites, missing_prerequisites
from gfxsmith.operations.verify import (
    check_environment,
    gpus_of,
    preflight_torch,
    raise_on_failure,
    with_results,
)
from gfxsmith.packages import dependencies
from gfxsmith.packages.interpreter import Interpreter, behind_shim, inspect_python, python_in
from gfxsmith.planner.plan import Action, Plan
from gfxsmith.toolchain.toolchain import Toolchain

_ATTEMPTS = 4


@dataclass(frozen=True, slots=True)
class InstallResult:
    """A plan with what was done for each step, the checks, and the wheels by component."""

    planned: InstallPlan
    report: Report
    wheels: Mapping[str, Path]


def install(settings: Settings, emit: Sink = discard, confirm: Confirm = decline) -> InstallResult:
    """Install the components that the settings name. If anything fails, nothing is changed.

    `confirm` is asked before any command that changes the system.
    """
    with using_cache(settings, emit) as settings:
        environment = find_environment(settings)
        settings = with_lost_components(environment, settings, emit)
        services = Services(settings, emit, locks_for(settings))
        if not environment.interpreter:  # refuse a request before anything is made, even a lock
            refuse_a_colon(environment.path)
            plan_install(environment, services, discard)
        mention_active_environment(settings, environment, emit)
        with changing(settings, emit, environment) as environment:
            attempts_left = _ATTEMPTS
            while True:
                planned = plan_install(environment, services, emit)
                missing = missing_prerequisites(planned, settings)
                install_prerequisites(missing, settings, emit, confirm)
                try:
                    return execute_plan(planned, services, emit)
                except ConcurrentChange as change:
                    if not (attempts_left := attempts_left - 1):
                        raise
                    emit(Note(f"Starting again with what is built, as {change.message}."))
                    environment = find_environment(settings)


def execute_plan(planned: InstallPlan, services: Services, emit: Sink) -> InstallResult:
    """Execute a plan in one transaction. The caller holds the environment's lock."""
    settings, packages = services.settings, requested_packages(planned)
    if _has_nothing_to_do(planned, packages, settings):
        return _result_without_changes(planned, settings, emit)
    check_room_to_install(planned.plan, planned.environment.path, build_options(settings), emit)
    planned = replace(planned, plan=services.with_sources(planned.plan))
    python = base_python(planned, settings)
    change = ChangeOptions(
        settings.cache_dir, python, planned.plan.python, settings.keep_failed, settings.yes
    )
    with planned.environment.transaction(services.uv, emit, change) as transaction:
        further = carry_over(planned, transaction, services.uv)
        synced = sync_packages(planned, transaction, [*packages, *further], services, emit)
        toolchain = services.toolchain_for(planned.plan, synced.python)
        planned = _preferring_whole_wheels(planned, synced.python, toolchain, services)
        wheels = add_wheels(planned, transaction, synced.python, toolchain, services, emit)
        staged = record_changes(planned, transaction, synced, wheels, toolchain)
        for path, text in settings_files(staged, toolchain, settings, emit).items():
            transaction.write(path, text)
        warn_of_what_is_missing(planned, synced.before, staged.python, settings, emit)
        result = validate_changes(planned, staged, wheels, toolchain, services, emit)
        raise_on_failure(result.report, planned.plan.build_for, settings, result)
        link_editables(planned.plan, transaction, wheels, settings, emit)
        _write_guard_and_record(planned, transaction, staged, result.report, packages)
    return result  # leaving the block has committed the change


def plan_install(
    environment: Environment, services: Services, emit: Sink, *, is_anew: bool = False
) -> InstallPlan:
    """Make the plan, and refuse one that needs a compiler which is not available."""
    planned = plan_for(
        environment, services.settings, emit, services.locks, services, is_anew=is_anew
    )
    refuse_without_compiler(planned.plan)
    return planned


def _preferring_whole_wheels(
    planned: InstallPlan, python: Interpreter, toolchain: Toolchain | None, services: Services
) -> InstallPlan:
    """A step that is deferred only to save time takes a cached wheel with every kernel."""
    steps = list(planned.plan.steps)
    for place, step in enumerate(steps):
        later = step.variant.first_use
        is_open = step.is_auto and step.defers and step.action is Action.BUILD
        if later and is_open and not step.variant.is_sliced(step.options):
            why = step.why.rpartition("; ")[0]
            whole = replace(step, options={**step.options, later.option: ALL}, why=why)
            builder = services.builder(planned.plan, python)
            if builder.cached(whole, builder.key_for(whole, toolchain, {})):
                steps[place] = whole
    return replace(planned, plan=replace(planned.plan, steps=tuple(steps)))


def add_wheels(
    planned: InstallPlan,
    transaction: Transaction,
    python: Interpreter,
    toolchain: Toolchain | None,
    services: Services,
    emit: Sink,
) -> dict[str, Wheel]:
    """Take each step's wheel from a cache or build it, and install it."""
    plan, builder, is_torch_tried = planned.plan, services.builder(planned.plan, python), False
    earlier = planned.environment.record.components if planned.environment.record else {}
    keys = {name: installed.key for name, installed in earlier.items() if installed.key}
    wheels: dict[str, Wheel] = {}
    for step in plan.steps:
        if step.action is Action.CACHED and step.wheel:
            path = services.pinned_wheel(step.wheel)
            assert path is not None
            wheel = Wheel(path, step.wheel.key, was_cached=True)
        elif step.action is Action.BUILD:
            step = with_current_source(step, services.settings)
            compiler = None if step.variant.build.compiler == "none" else toolchain
            needed = {name: keys[name] for name in step.variant.needs if name in keys}
            cached = builder.cached(step, key := builder.key_for(step, compiler, needed))
            if not (cached or is_torch_tried or step.name == SMOKE):
                preflight_torch(planned, python, run_variables(plan), services.settings, emit)
                is_torch_tried = True
            wheel = cached or builder.build(step, compiler, key)
        else:
            continue
        wheels[step.name], keys[step.name] = wheel, wheel.key
        transaction.add_wheel(step.variant.distribution or step.name, wheel.path)
    return wheels


def record_changes(
    planned: InstallPlan,
    transaction: Transaction,
    synced: SyncResult,
    wheels: Mapping[str, Wheel],
    toolchain: Toolchain | None,
) -> Environment:
    """Check the versions, remove what is no longer needed, and describe the staged environment."""
    plan, environment = planned.plan, planned.environment
    python = inspect_python(transaction.python, environment.environ)
    refuse_unmet(plan, planned.requirements, python)
    overridden = dict.fromkeys(python.distributions, planned.requirements.overridden)
    tables = (overridden, overruled_by(planned), ignored_by(plan))
    ignored = {name: [n for table in tables for n in table.get(name, ())] for name in overridden}
    dependencies.refuse_new_conflicts(synced.known_conflicts, python, ignored)
    record = record_of(planned, synced.before, python, wheels, toolchain)
    staged = replace(environment, interpreter=python, record=record)
    if unneeded := removal_of_former_variants(environment, staged, planned.catalog):
        python, record = apply_removal(
            unneeded, transaction, python, record, planned.catalog, environment.environ
        )
    write_start_up_files(transaction, python, record)
    if stale := list(leftovers(plan, python)):
        transaction.delete(stale)
    for path, text in rocm_pth_files(plan, python, toolchain).items():
        transaction.write(path, text)
    return replace(environment, interpreter=python, record=record)


def validate_changes(
    planned: InstallPlan,
    staged: Environment,
    wheels: Mapping[str, Wheel],
    toolchain: Toolchain | None,
    services: Services,
    emit: Sink,
) -> InstallResult:
    """Run the checks on the staged environment. A check that fails is part of the result."""
    plan, compiler = planned.plan, toolchain.prefix if toolchain else None
    built = {name: wheel for name, wheel in wheels.items() if not wheel.was_cached}
    report = check_environment(
        staged,
        planned.detection,
        with_recorded_checks(planned.catalog, staged),
        services.settings,
        emit,
        built=built,
        compiler=compiler,
    )
    _withdraw_wrong_wheels(plan, report, built, services)
    steps = tuple(as_done(step, wheels.get(step.name), staged.python) for step in plan.steps)
    paths = {name: wheel.path for name, wheel in wheels.items()}
    return InstallResult(replace(planned, plan=replace(plan, steps=steps)), report, paths)


def base_python(planned: InstallPlan, settings: Settings) -> str | Path:
    """Return the version or path of the Python to ask uv for."""
    version, current = planned.plan.python, planned.environment.interpreter
    if settings.python and planned.environment.managed:
        if "/" in settings.python:
            return settings.python
        version = settings.python.strip().lower()
    elif current and current.version == version:
        return current.base_executable
    elif version == OWN_PYTHON:
        return Path(sys.executable).resolve()
    return behind_shim(version, settings.environ) or version


def _write_guard_and_record(
    planned: InstallPlan,
    transaction: Transaction,
    staged: Environment,
    report: Report,
    packages: Sequence[str],
) -> None:
    assert staged.record is not None
    record = with_results(staged.record, report, planned.detection)
    record = record.model_copy(update={"packages": tuple(map(without_login, packages))})
    pins = torch_guard.pins_for(staged.python, planned.plan.stack, record, planned.catalog)
    torch_guard.write(transaction, staged.python, pins)
    transaction.write(staged.python.prefix / RECORD_FILE, record_text(record))


def _has_nothing_to_do(planned: InstallPlan, packages: Sequence[str], settings: Settings) -> bool:
    environment, plan = planned.environment, planned.plan
    if settings.upgrade is not None or _wants_another_python(environment, settings):
        return False
    record, python = environment.record, environment.interpreter
    if not (record and python) or any(step.action is not Action.PRESENT for step in plan.steps):
        return False
    if not is_in_sync(planned, packages):
        return False
    refuse_unmet(plan, planned.requirements, python)
    pins = torch_guard.pins_for(python, plan.stack, record, planned.catalog)
    if os.access(environment.path, os.W_OK) and not torch_guard.is_written(
        python, environment.path, pins
    ):
        return False
    for path, text in settings_files(environment, None, settings, discard).items():
        if os.access(path.parent, os.W_OK) and read_text_or_empty(path) != text:
            return False
    asked = {step.name: str(step.asked) for step in plan.steps if step.asked}
    return (
        asked.items()
        <= {name: installed.asked for name, installed in record.components.items()}.items()
        and set(map(without_login, packages)) == set(map(without_login, record.packages))
        and planned.requirements.dropped <= set(record.dropped)
        and record.variables == run_variables(plan)
        and has_directories_of(plan, record)
        and record.arch_is_default == isinstance(plan.arch, Default)
    )


def _wants_another_python(environment: Environment, settings: Settings) -> bool:
    """Tell whether --python names another build of the same version, such as one with headers."""
    if not (settings.python and environment.managed and environment.interpreter):
        return False
    if "/" in settings.python:
        named = inspect_python(python_in(Path(settings.python)), environment.environ)
        return named.base_executable != environment.python.base_executable
    return settings.python.count(".") == 2 and not settings.python.endswith(
        inspect_python(environment.python.executable, environment.environ).full_version
    )


def _result_without_changes(planned: InstallPlan, settings: Settings, emit: Sink) -> InstallResult:
    """Reuse the stored checks, or run them again after a failure, --require or a change of GPUs."""
    record = planned.environment.record
    assert record is not None
    failed = Report(record.checks).failures
    if not (settings.require or failed) and record.gpus == gpus_of(planned.detection):
        stored = tuple(replace(each, stored=True) for each in record.checks)
        return InstallResult(planned, Report(stored, record.caps), {})
    report = check_environment(
        planned.environment, planned.detection, planned.catalog, settings, emit
    )
    outcome = InstallResult(planned, report, {})
    raise_on_failure(report, planned.plan.build_for, settings, outcome)
    return outcome


def _withdraw_wrong_wheels(
    plan: Plan, report: Report, built: Mapping[str, Wheel], services: Services
) -> None:
    """A cached wheel is not simulated, so the next command would install one that just failed."""
    wrong = {check.name for check in report.failures if check.level is Level.SIMULATED}
    for step in plan.steps:
        checks = {SMOKE_CHECK} if step.name == SMOKE else set(step.variant.checks.ops)
        if step.name in built and checks & wrong:
            services.wheels.withdraw(built[step.name].key, built[step.name].path)
