"""Detect, resolve, fetch, build, install, validate."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from gfxsmith.api import system
from gfxsmith.api.checking import check, gpus_of, judge
from gfxsmith.api.packages import to_carry_over
from gfxsmith.api.pinned import differences
from gfxsmith.api.plan import Planned, mention_active_environment, plan_for
from gfxsmith.api.provision import Outcome, provision
from gfxsmith.api.recording import run_variables
from gfxsmith.api.replay import locks_for
from gfxsmith.api.request import OWN_PYTHON
from gfxsmith.api.target import Target, find_target, refuse_a_colon
from gfxsmith.api.toolchains import refuse_without_compiler
from gfxsmith.api.tools import Tools
from gfxsmith.api.versions import refuse_unmet
from gfxsmith.builder import room
from gfxsmith.cache.local import using_cache
from gfxsmith.config.settings import Settings
from gfxsmith.events import Confirm, Note, Sink, decline, discard
from gfxsmith.fetch.packages import name_of
from gfxsmith.install import carrying, generation, guard, into, keeping, relocating
from gfxsmith.install.interpreter import look_at, python_in, read_venv
from gfxsmith.install.records import RECORD_FILE, record_text
from gfxsmith.install.requirements import are_met, broken_constraints, needs_of
from gfxsmith.install.staging import ChangedMeanwhile, Staging, Venv
from gfxsmith.locking import locked
from gfxsmith.model.arch import Default
from gfxsmith.model.interpreter import Distribution
from gfxsmith.model.plan import Action
from gfxsmith.model.report import Report
from gfxsmith.redact import without_login
from gfxsmith.toolchain.pythons import behind_shim
from gfxsmith.uv.commands import Uv
from gfxsmith.uv.order import Order

_ATTEMPTS = 4


def install(settings: Settings, emit: Sink = discard, confirm: Confirm = decline) -> Outcome:
    """If anything fails, validation included, the environment is left as it was.

    `confirm` is asked before any command that changes the system.
    """
    with using_cache(settings, emit) as settings:
        locks = locks_for(settings)
        tools = Tools(settings, emit, locks)

        def planned_for(target: Target, emit: Sink) -> Planned:
            planned = plan_for(target, settings, emit, locks, tools.has_wheel)
            refuse_without_compiler(planned.plan)
            return planned

        def attempt(target: Target) -> Outcome:
            planned = planned_for(target, emit)
            system.mend(system.lacks(planned, settings), settings, emit, confirm)
            return carry_out(planned, tools, emit)

        # A request that cannot be met is refused before anything is made, even a lock.
        target = find_target(settings)
        if not target.interpreter:
            refuse_a_colon(target.path)
            planned_for(target, discard)
        mention_active_environment(settings, target, emit)
        with changing(settings, emit, target) as target:
            for _ in range(_ATTEMPTS - 1):
                try:
                    return attempt(target)
                except ChangedMeanwhile as change:
                    emit(Note(f"Starting again with what is built, as {change.message}."))
                    target = find_target(settings)
            return attempt(target)


@contextmanager
def changing(settings: Settings, emit: Sink, target: Target | None = None) -> Iterator[Target]:
    """Holds the environment's lock, and yields the environment as it is then."""
    target = target or find_target(settings)
    with room.naming_a_full_disk(target.path, settings), _held(target, settings, emit):
        if target.managed:
            generation.repair(target.path, trusting=True)
            generation.gather(target.path)
        yield find_target(settings)


def carry_out(planned: Planned, tools: Tools, emit: Sink) -> Outcome:
    """The caller holds the environment's lock."""
    settings, target = tools.settings, planned.target
    packages = planned.packages or (() if planned.locks else still_installed(target))
    may_stay = settings.upgrade is None and not _wants_another_python(target, settings)
    if may_stay and _is_settled(planned, packages):
        return _unchanged(planned, settings, emit)
    room.before_install(planned.plan, target.path, settings, emit)
    with staged(planned, tools, emit) as (staging, extra):
        outcome, done = provision(planned, staging, [*packages, *extra], settings, tools, emit)
        judge(outcome.report, planned.plan.build_for, settings, outcome)
        assert done.record is not None
        pins = guard.pins_for(done.python, planned.plan.stack, done.record, planned.catalog)
        guard.write(staging, done.python, pins)
        _write_record(staging, done, packages)
    return outcome


def transaction(
    target: Target, uv: Uv, settings: Settings, emit: Sink
) -> AbstractContextManager[Staging]:
    """Start a change to an environment that exists, and keeps its Python."""
    if not target.managed:
        return into.journalled(target.python, uv, while_in_use=settings.yes)
    return generation.next_generation(
        target.path, uv, target.python.base_executable, inherit=True, keep_failed=False, emit=emit
    )


@contextmanager
def staged(planned: Planned, tools: Tools, emit: Sink) -> Iterator[tuple[Staging, list[str]]]:
    """The environment to change, and the further requirements that keep it whole."""
    target, plan, settings = planned.target, planned.plan, tools.settings
    if not target.managed:
        with transaction(target, tools.uv, settings, emit) as existing:
            yield existing, []
        return
    inherit = bool(target.interpreter and target.interpreter.version == plan.python)
    users = [] if inherit else to_carry_over(planned)
    compiled = [keeping.as_requirement(each) for each in users if not keeping.is_portable(each)]
    python, keep = base_python(planned, settings), settings.keep_failed
    with generation.next_generation(
        target.path, tools.uv, python, inherit=inherit, keep_failed=keep, emit=emit
    ) as venv:
        # Without a pip of its own, an activated environment's `pip` is the system's.
        extra = [] if inherit and target.python.find(["pip"]) else ["pip"]
        if users:
            extra += _carried_over(users, compiled, target, venv)
        yield venv, extra


def _carried_over(
    users: Sequence[Distribution], compiled: Sequence[str], old: Target, venv: Venv
) -> list[str]:
    """Give another Python the user's packages. Returns what they need under that Python alone."""
    folder = venv.python.parent.parent
    portable = [each.metadata for each in users if keeping.is_portable(each)]
    carrying.carry_packages(old.python.prefix, folder, portable)
    relocating.repoint_scripts(
        folder / "bin", lambda path: path == old.path / "bin", folder / "bin"
    )
    if compiled:
        venv.uv.install_exactly(venv.python, Order(compiled))
    python = read_venv(folder)
    before = {name for each in users for name, _ in needs_of(old.python, each)}
    needs = (need for each in python.distributions.values() for need in needs_of(python, each))
    return [str(need) for name, need in needs if name not in before or name in old.ours]


def base_python(planned: Planned, settings: Settings) -> str | Path:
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


def still_installed(target: Target) -> tuple[str, ...]:
    """The `packages` of an earlier install, which hold where this one gives no list of its own."""
    recorded = target.record.packages if target.record else ()
    return tuple(text for text in recorded if target.python.find([name_of(text)]))


def _held(target: Target, settings: Settings, emit: Sink) -> AbstractContextManager[object]:
    deadline = settings.limits.deadline
    if target.managed:
        return locked(generation.claim(target.path), str(target.path), emit, deadline)
    return into.held(target.python, emit, deadline)


def _wants_another_python(target: Target, settings: Settings) -> bool:
    """Another build of the same minor version, such as one that has headers."""
    if not (settings.python and target.managed and target.interpreter):
        return False
    if "/" in settings.python:
        named = look_at(python_in(Path(settings.python)), target.environ)
        return named.base_executable != target.python.base_executable
    return settings.python.count(".") == 2 and not settings.python.endswith(
        look_at(target.python.executable, target.environ).full_version
    )


def _is_settled(planned: Planned, packages: Sequence[str]) -> bool:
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
    pins, root = guard.pins_for(python, plan.stack, record, planned.catalog), planned.target.path
    if os.access(root, os.W_OK) and not guard.is_written(python, root, pins):
        return False
    asked = {step.name: str(step.asked) for step in plan.steps if step.asked}
    return (
        asked.items() <= {name: kept.asked for name, kept in record.components.items()}.items()
        and set(map(without_login, packages)) == set(map(without_login, record.packages))
        and record.variables == run_variables(plan)
        and record.arch_is_default == isinstance(plan.arch, Default)
    )


def _unchanged(planned: Planned, settings: Settings, emit: Sink) -> Outcome:
    """The stored checks, unless they cannot speak for this run."""
    record = planned.target.record
    assert record is not None
    failed = Report(record.checks).failures
    if not (settings.require or failed) and record.gpus == gpus_of(planned.detection):
        stored = tuple(replace(each, stored=True) for each in record.checks)
        return Outcome(planned, Report(stored, record.caps), {})
    report = check(planned.target, planned.detection, planned.catalog, settings, emit)
    outcome = Outcome(planned, report, {})
    judge(report, planned.plan.build_for, settings, outcome)
    return outcome


def _write_record(staging: Staging, staged: Target, packages: Sequence[str]) -> None:
    assert staged.record is not None
    record = staged.record.model_copy(update={"packages": tuple(map(without_login, packages))})
    staging.write(staged.python.prefix / RECORD_FILE, record_text(record))
