"""Detect, resolve, fetch, build, install, validate."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.events import Confirm, Note, Sink, decline, discard
from gfxsmith.base.filelocks import locked
from gfxsmith.base.urls import without_login
from gfxsmith.builder import workspace
from gfxsmith.builder.wheel import Wheel
from gfxsmith.cache.local import using_cache
from gfxsmith.catalog.catalog import SMOKE, TORCH
from gfxsmith.config.settings import Settings
from gfxsmith.environment import carrying, external, managed, relocating, torch_guard
from gfxsmith.environment.activation import VARIABLES_FILE, variables_pth
from gfxsmith.environment.environment import Environment, find_environment, refuse_a_colon
from gfxsmith.environment.record import RECORD_FILE, Record, record_text
from gfxsmith.environment.report import SMOKE_CHECK, Level, Report
from gfxsmith.environment.transaction import ConcurrentChange, Transaction, Venv
from gfxsmith.hardware.arch import Default
from gfxsmith.operations import system, verify
from gfxsmith.operations.plan import InstallPlan, mention_active_environment, plan_for, refuse_unmet
from gfxsmith.operations.record import as_done, files_for, record_of, run_variables
from gfxsmith.operations.removal import apply_removal, removal_of_former_variants
from gfxsmith.operations.replay import locks_for
from gfxsmith.operations.request import OWN_PYTHON
from gfxsmith.operations.services import Services
from gfxsmith.operations.sync import (
    differences,
    ignored_by,
    install_packages,
    install_pins,
    to_carry_over,
)
from gfxsmith.operations.verify import check_environment, gpus_of, raise_on_failure, with_results
from gfxsmith.packages import dependencies
from gfxsmith.packages.dependencies import are_met, broken_constraints, needs_of
from gfxsmith.packages.interpreter import (
    Distribution,
    Interpreter,
    behind_shim,
    inspect_python,
    python_in,
    read_venv,
)
from gfxsmith.packages.spec import InstallSpec
from gfxsmith.packages.stack_index import name_of
from gfxsmith.packages.uv import Uv
from gfxsmith.planner.plan import Action, Plan
from gfxsmith.toolchain.providers import refuse_without_compiler
from gfxsmith.toolchain.toolchain import Toolchain

_ATTEMPTS = 4
PATHS_FILE = "gfxsmith-paths.pth"


# Carries out a plan in a staged environment, and validates the result.


@dataclass(frozen=True, slots=True)
class InstallResult:
    """A plan with what was done for each step, the checks, and the wheels by component."""

    planned: InstallPlan
    report: Report
    wheels: Mapping[str, Path]


def provision(
    planned: InstallPlan,
    staging: Transaction,
    packages: Sequence[str],
    settings: Settings,
    tools: Services,
    emit: Sink,
) -> tuple[InstallResult, Environment]:
    """Returns the staged environment too, with its record. Neither says yet that all passed."""
    planned = replace(planned, plan=tools.with_sources(planned.plan))
    plan, environ = planned.plan, planned.target.environ
    before = inspect_python(staging.python, environ)
    known_clashes = dependencies.version_conflicts(before)
    if planned.locks:
        install_pins(planned, staging, before, tools, emit)
    else:
        install_packages(planned, staging, before, packages, tools, emit)
    python = inspect_python(staging.python, environ)
    _refuse_a_torch_without_rocm(plan, before, python)
    for step in plan.steps:
        if step.action is Action.INSTALL:
            staging.set_aside(torch_guard.harmful_files(step.variant, python))

    toolchain = tools.toolchains.provide(plan, python)
    wheels = _add_wheels(planned, staging, python, toolchain, tools, emit)
    python = inspect_python(staging.python, environ)
    refuse_unmet(plan, planned.requirements, python)
    dependencies.refuse_new_conflicts(known_clashes, python, ignored_by(plan))

    record = record_of(planned, before, python, wheels, toolchain)
    staged = replace(planned.target, interpreter=python, record=record)
    if unneeded := removal_of_former_variants(planned.target, staged, planned.catalog):
        python, record = apply_removal(unneeded, staging, python, record, planned.catalog, environ)
    write_start_up_files(staging, python, record)
    for path, text in files_for(plan, python, toolchain).items():
        staging.write(path, text)
    staged = replace(planned.target, interpreter=python, record=record)
    built = [name for name, wheel in wheels.items() if not wheel.was_cached]
    compiler = toolchain.prefix if toolchain else None
    report = check_environment(
        staged, planned.detection, planned.catalog, settings, emit, built=built, compiler=compiler
    )
    _withdraw_wrong_wheels(plan, report, {name: wheels[name] for name in built}, tools)
    steps = tuple(as_done(step, wheels.get(step.name), python) for step in plan.steps)
    outcome = InstallResult(
        replace(planned, plan=replace(plan, steps=steps)),
        report,
        {name: wheel.path for name, wheel in wheels.items()},
    )
    return outcome, replace(staged, record=with_results(record, report, planned.detection))


def write_start_up_files(staging: Transaction, python: Interpreter, record: Record) -> None:
    """What Python reads when it starts, so that the environment works without activation."""
    paths = [path for kept in record.components.values() for path in kept.paths]
    seen = (folder / path for path in paths for folder in python.site if folder != python.purelib)
    inherited = [str(folder) for folder in seen if folder.is_dir()]
    texts = {
        VARIABLES_FILE: variables_pth({**record.compiler_variables, **record.variables}),
        PATHS_FILE: "".join(f"{path}\n" for path in (*paths, *inherited)),
    }
    for name, text in texts.items():
        if text:
            staging.write(python.purelib / name, text)
        elif (python.purelib / name).exists():
            staging.delete([python.purelib / name])


def _add_wheels(
    planned: InstallPlan,
    staging: Transaction,
    python: Interpreter,
    toolchain: Toolchain | None,
    tools: Services,
    emit: Sink,
) -> dict[str, Wheel]:
    @cache
    def try_torch() -> None:
        verify.preflight_torch(planned, python, run_variables(planned.plan), tools.settings, emit)

    builder = tools.builder(
        planned.plan, python, lambda step: None if step.name == SMOKE else try_torch()
    )
    earlier = planned.target.record.components if planned.target.record else {}
    keys = {name: kept.key for name, kept in earlier.items() if kept.key}
    wheels: dict[str, Wheel] = {}
    for step in planned.plan.steps:
        if step.action is Action.CACHED and step.wheel:
            path = tools.pinned_wheel(step.wheel)
            assert path is not None
            wheel = Wheel(path, step.wheel.key, was_cached=True)
        elif step.action is Action.BUILD:
            needed = {name: keys[name] for name in step.variant.needs if name in keys}
            compiler = None if step.variant.build.compiler == "none" else toolchain
            wheel = builder.wheel_for(step, compiler, needed)
        else:
            continue
        wheels[step.name], keys[step.name] = wheel, wheel.key
        staging.add_wheel(step.variant.distribution or step.name, wheel.path)
    return wheels


def _withdraw_wrong_wheels(
    plan: Plan, report: Report, built: Mapping[str, Wheel], tools: Services
) -> None:
    """A cached wheel is not simulated, so the next command would install one that just failed."""
    wrong = {check.name for check in report.failures if check.level is Level.SIMULATED}
    for step in plan.steps:
        checks = {SMOKE_CHECK} if step.name == SMOKE else set(step.variant.checks.ops)
        if step.name in built and checks & wrong:
            tools.wheels.withdraw(built[step.name].key, built[step.name].path)


def _refuse_a_torch_without_rocm(plan: Plan, before: Interpreter, python: Interpreter) -> None:
    if not (plan.stack and python.torch) or python.torch.hip:
        return
    if any(step.name == TORCH for step in plan.steps):
        raise ResolveError(
            f"stack {plan.stack.name} gave torch {python.torch.version}, which is not a ROCm build",
            hint="mend the stack's index and versions",
        )
    if not before.torch:
        raise ResolveError(
            f"a package brought in torch {python.torch.version}, which is not a ROCm build",
            hint="add torch to the components",
        )


def install(settings: Settings, emit: Sink = discard, confirm: Confirm = decline) -> InstallResult:
    """If anything fails, validation included, the environment is left as it was.

    `confirm` is asked before any command that changes the system.
    """
    with using_cache(settings, emit) as settings:
        locks = locks_for(settings)
        tools = Services(settings, emit, locks)

        def planned_for(target: Environment, emit: Sink) -> InstallPlan:
            planned = plan_for(target, settings, emit, locks, tools.has_wheel)
            refuse_without_compiler(planned.plan)
            return planned

        def attempt(target: Environment) -> InstallResult:
            planned = planned_for(target, emit)
            system.install_prerequisites(
                system.missing_prerequisites(planned, settings), settings, emit, confirm
            )
            return carry_out(planned, tools, emit)

        # A request that cannot be met is refused before anything is made, even a lock.
        target = find_environment(settings)
        if not target.interpreter:
            refuse_a_colon(target.path)
            planned_for(target, discard)
        mention_active_environment(settings, target, emit)
        with changing(settings, emit, target) as target:
            for _ in range(_ATTEMPTS - 1):
                try:
                    return attempt(target)
                except ConcurrentChange as change:
                    emit(Note(f"Starting again with what is built, as {change.message}."))
                    target = find_environment(settings)
            return attempt(target)


@contextmanager
def changing(
    settings: Settings, emit: Sink, target: Environment | None = None
) -> Iterator[Environment]:
    """Holds the environment's lock, and yields the environment as it is then."""
    target = target or find_environment(settings)
    with workspace.explaining_full_disk(target.path, settings), _held(target, settings, emit):
        if target.managed:
            managed.repair(target.path, trusting=True)
            managed.gather(target.path)
        yield find_environment(settings)


def carry_out(planned: InstallPlan, tools: Services, emit: Sink) -> InstallResult:
    """The caller holds the environment's lock."""
    settings, target = tools.settings, planned.target
    packages = planned.packages or (() if planned.locks else still_installed(target))
    may_stay = settings.upgrade is None and not _wants_another_python(target, settings)
    if may_stay and _is_settled(planned, packages):
        return _unchanged(planned, settings, emit)
    workspace.check_room_to_install(planned.plan, target.path, settings, emit)
    with staged(planned, tools, emit) as (staging, extra):
        outcome, done = provision(planned, staging, [*packages, *extra], settings, tools, emit)
        raise_on_failure(outcome.report, planned.plan.build_for, settings, outcome)
        assert done.record is not None
        pins = torch_guard.pins_for(done.python, planned.plan.stack, done.record, planned.catalog)
        torch_guard.write(staging, done.python, pins)
        _write_record(staging, done, packages)
    return outcome


def transaction(
    target: Environment, uv: Uv, settings: Settings, emit: Sink
) -> AbstractContextManager[Transaction]:
    """Start a change to an environment that exists, and keeps its Python."""
    if not target.managed:
        return external.journalled(target.python, uv, while_in_use=settings.yes)
    return managed.next_generation(
        target.path, uv, target.python.base_executable, inherit=True, keep_failed=False, emit=emit
    )


@contextmanager
def staged(
    planned: InstallPlan, tools: Services, emit: Sink
) -> Iterator[tuple[Transaction, list[str]]]:
    """The environment to change, and the further requirements that keep it whole."""
    target, plan, settings = planned.target, planned.plan, tools.settings
    if not target.managed:
        with transaction(target, tools.uv, settings, emit) as existing:
            yield existing, []
        return
    inherit = bool(target.interpreter and target.interpreter.version == plan.python)
    users = [] if inherit else to_carry_over(planned)
    compiled = [
        dependencies.as_requirement(each) for each in users if not dependencies.is_portable(each)
    ]
    python, keep = base_python(planned, settings), settings.keep_failed
    with managed.next_generation(
        target.path, tools.uv, python, inherit=inherit, keep_failed=keep, emit=emit
    ) as venv:
        # Without a pip of its own, an activated environment's `pip` is the system's.
        extra = [] if inherit and target.python.find(["pip"]) else ["pip"]
        if users:
            extra += _carried_over(users, compiled, target, venv)
        yield venv, extra


def _carried_over(
    users: Sequence[Distribution], compiled: Sequence[str], old: Environment, venv: Venv
) -> list[str]:
    """Give another Python the user's packages. Returns what they need under that Python alone."""
    folder = venv.python.parent.parent
    portable = [each.metadata for each in users if dependencies.is_portable(each)]
    carrying.carry_packages(old.python.prefix, folder, portable)
    relocating.repoint_scripts(
        folder / "bin", lambda path: path == old.path / "bin", folder / "bin"
    )
    if compiled:
        venv.uv.install_exactly(venv.python, InstallSpec(compiled))
    python = read_venv(folder)
    before = {name for each in users for name, _ in needs_of(old.python, each)}
    needs = (need for each in python.distributions.values() for need in needs_of(python, each))
    return [str(need) for name, need in needs if name not in before or name in old.ours]


def base_python(planned: InstallPlan, settings: Settings) -> str | Path:
    """What to ask uv for."""
    version, current = planned.plan.python, planned.target.interpreter
    if settings.python and planned.target.managed:
        if "/" in settings.python:
            return settings.python
        version = settings.python.strip().lower()
    elif current and current.version == version:
        return current.base_executable
    elif version == OWN_PYTHON:
        return Path(sys.executable).resolve()
    return behind_shim(version, settings.environ) or version


def still_installed(target: Environment) -> tuple[str, ...]:
    """The `packages` of an earlier install, which hold where this one gives no list of its own."""
    recorded = target.record.packages if target.record else ()
    return tuple(text for text in recorded if target.python.find([name_of(text)]))


def _held(target: Environment, settings: Settings, emit: Sink) -> AbstractContextManager[object]:
    deadline = settings.limits.deadline
    if target.managed:
        return locked(managed.claim(target.path), str(target.path), emit, deadline)
    return external.locked_environment(target.python, emit, deadline)


def _wants_another_python(target: Environment, settings: Settings) -> bool:
    """Another build of the same minor version, such as one that has headers."""
    if not (settings.python and target.managed and target.interpreter):
        return False
    if "/" in settings.python:
        named = inspect_python(python_in(Path(settings.python)), target.environ)
        return named.base_executable != target.python.base_executable
    return settings.python.count(".") == 2 and not settings.python.endswith(
        inspect_python(target.python.executable, target.environ).full_version
    )


def _is_settled(planned: InstallPlan, packages: Sequence[str]) -> bool:
    record, python, plan = planned.target.record, planned.target.interpreter, planned.plan
    if not (record and python) or any(step.action is not Action.PRESENT for step in plan.steps):
        return False
    if planned.locks:
        surplus = record.components.keys() - {step.name for step in plan.steps}
        if surplus or any(differences(planned, python)):
            return False
    elif not are_met(python, [*packages, *(text for s in plan.steps for text in s.requires)]):
        return False
    if broken_constraints(python, planned.requirements.constraints):
        return False
    refuse_unmet(plan, planned.requirements, python)
    pins, root = (
        torch_guard.pins_for(python, plan.stack, record, planned.catalog),
        planned.target.path,
    )
    if os.access(root, os.W_OK) and not torch_guard.is_written(python, root, pins):
        return False
    asked = {step.name: str(step.asked) for step in plan.steps if step.asked}
    return (
        asked.items() <= {name: kept.asked for name, kept in record.components.items()}.items()
        and set(map(without_login, packages)) == set(map(without_login, record.packages))
        and record.variables == run_variables(plan)
        and record.arch_is_default == isinstance(plan.arch, Default)
    )


def _unchanged(planned: InstallPlan, settings: Settings, emit: Sink) -> InstallResult:
    """The stored checks, unless they cannot speak for this run."""
    record = planned.target.record
    assert record is not None
    failed = Report(record.checks).failures
    if not (settings.require or failed) and record.gpus == gpus_of(planned.detection):
        stored = tuple(replace(each, stored=True) for each in record.checks)
        return InstallResult(planned, Report(stored, record.caps), {})
    report = check_environment(planned.target, planned.detection, planned.catalog, settings, emit)
    outcome = InstallResult(planned, report, {})
    raise_on_failure(report, planned.plan.build_for, settings, outcome)
    return outcome


def _write_record(staging: Transaction, staged: Environment, packages: Sequence[str]) -> None:
    assert staged.record is not None
    record = staged.record.model_copy(update={"packages": tuple(map(without_login, packages))})
    staging.write(staged.python.prefix / RECORD_FILE, record_text(record))
