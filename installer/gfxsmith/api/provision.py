"""Carries out a plan in a staged environment, and validates the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gfxsmith.api import libraries, preflight
from gfxsmith.api.checking import check, with_results
from gfxsmith.api.packages import ignored_by, install_packages
from gfxsmith.api.pinned import install_pins
from gfxsmith.api.plan import Planned
from gfxsmith.api.recording import as_done, record_of, run_variables
from gfxsmith.api.removal import removal_of_former_variants, take_out
from gfxsmith.api.target import Target
from gfxsmith.api.tools import Tools
from gfxsmith.api.versions import refuse_unmet
from gfxsmith.builder.wheel import Wheel
from gfxsmith.config.settings import Settings
from gfxsmith.errors import ResolveError
from gfxsmith.events import Sink
from gfxsmith.install import companions, keeping
from gfxsmith.install.activation import VARIABLES_FILE, variables_pth
from gfxsmith.install.interpreter import look_at
from gfxsmith.install.staging import Staging
from gfxsmith.model.catalog import SMOKE, TORCH
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.plan import Action, Plan
from gfxsmith.model.record import Record
from gfxsmith.model.report import SMOKE_CHECK, Level, Report
from gfxsmith.model.toolchain import Toolchain

PATHS_FILE = "gfxsmith-paths.pth"


@dataclass(frozen=True, slots=True)
class Outcome:
    """A plan with what was done for each step, the checks, and the wheels by component."""

    planned: Planned
    report: Report
    wheels: Mapping[str, Path]


def provision(
    planned: Planned,
    staging: Staging,
    packages: Sequence[str],
    settings: Settings,
    tools: Tools,
    emit: Sink,
) -> tuple[Outcome, Target]:
    """Returns the staged environment too, with its record. Neither says yet that all passed."""
    planned = replace(planned, plan=tools.with_sources(planned.plan))
    plan, environ = planned.plan, planned.target.environ
    before = look_at(staging.python, environ)
    known_clashes = keeping.clashes(before)
    if planned.locks:
        install_pins(planned, staging, before, tools, emit)
    else:
        install_packages(planned, staging, before, packages, tools, emit)
    python = look_at(staging.python, environ)
    _refuse_a_torch_without_rocm(plan, before, python)
    for step in plan.steps:
        if step.action is Action.INSTALL:
            staging.set_aside(companions.harmful_files(step.variant, python))

    toolchain = tools.toolchains.provide(plan, python)
    wheels = _add_wheels(planned, staging, python, toolchain, tools, emit)
    python = look_at(staging.python, environ)
    refuse_unmet(plan, planned.requirements, python)
    keeping.refuse_new_clashes(known_clashes, python, ignored_by(plan))

    record = record_of(planned, before, python, wheels, toolchain)
    staged = replace(planned.target, interpreter=python, record=record)
    if unneeded := removal_of_former_variants(planned.target, staged, planned.catalog):
        python, record = take_out(unneeded, staging, python, record, planned.catalog, environ)
    write_start_up_files(staging, python, record)
    for path, text in libraries.files_for(plan, python, toolchain).items():
        staging.write(path, text)
    staged = replace(planned.target, interpreter=python, record=record)
    built = [name for name, wheel in wheels.items() if not wheel.was_cached]
    compiler = toolchain.prefix if toolchain else None
    report = check(
        staged, planned.detection, planned.catalog, settings, emit, built=built, compiler=compiler
    )
    _withdraw_wrong_wheels(plan, report, {name: wheels[name] for name in built}, tools)
    steps = tuple(as_done(step, wheels.get(step.name), python) for step in plan.steps)
    outcome = Outcome(
        replace(planned, plan=replace(plan, steps=steps)),
        report,
        {name: wheel.path for name, wheel in wheels.items()},
    )
    return outcome, replace(staged, record=with_results(record, report, planned.detection))


def write_start_up_files(staging: Staging, python: Interpreter, record: Record) -> None:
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
    planned: Planned,
    staging: Staging,
    python: Interpreter,
    toolchain: Toolchain | None,
    tools: Tools,
    emit: Sink,
) -> dict[str, Wheel]:
    @cache
    def try_torch() -> None:
        preflight.try_torch(planned, python, run_variables(planned.plan), tools.settings, emit)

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
    plan: Plan, report: Report, built: Mapping[str, Wheel], tools: Tools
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
