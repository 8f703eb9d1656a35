"""Builds and checks wheels, and installs nothing."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.api import system
from gfxsmith.api.checking import judge
from gfxsmith.api.install import base_python
from gfxsmith.api.plan import plan_for
from gfxsmith.api.provision import Outcome, provision
from gfxsmith.api.replay import locks_for
from gfxsmith.api.target import Target, find_target
from gfxsmith.api.toolchains import refuse_without_compiler
from gfxsmith.api.tools import Tools
from gfxsmith.builder import room
from gfxsmith.builder.key import label
from gfxsmith.builder.relabel import labelled
from gfxsmith.cache.local import using_cache
from gfxsmith.config.settings import Settings
from gfxsmith.errors import UsageError
from gfxsmith.events import Caution, Confirm, Sink, decline, discard
from gfxsmith.export.index import write_index
from gfxsmith.files import file_digest, publishing
from gfxsmith.install.staging import throwaway
from gfxsmith.locking import locked
from gfxsmith.model.lock import Locks
from gfxsmith.model.record import Record


@dataclass(frozen=True, slots=True)
class Built:
    """The outcome's wheels are those in the folder, and `index` is the folder for pip."""

    outcome: Outcome
    index: Path | None


def build(settings: Settings, out: Path, emit: Sink = discard, confirm: Confirm = decline) -> Built:
    """The wheels are validated in a throwaway venv. It sees the torch of --into or --env."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is not a folder", hint="give --out a folder")
    with using_cache(settings, emit) as settings, room.naming_a_full_disk(out, settings):
        outcome, staged = _validated(settings, emit, locks_for(settings), confirm, out)
        plan, wheels = outcome.planned.plan, {}
        with locked(out / ".gfxsmith-lock", str(out), emit, settings.limits.deadline):
            for step in plan.steps:
                if cached := outcome.wheels.get(step.name):
                    # The cache may have one from before every wheel got its label.
                    own = None if step.wheel else label(step, plan, staged.python)
                    wheel = labelled(cached, own, out) if own else cached
                    wheels[step.name] = _copied(wheel, out, emit)
            return Built(replace(outcome, wheels=wheels), write_index(out, emit))


def validated_wheels(
    settings: Settings, emit: Sink, locks: Locks | None, *, confirm: Confirm = decline
) -> tuple[Outcome, Record]:
    """They are left in the cache."""
    outcome, staged = _validated(settings, emit, locks, confirm, None)
    assert staged.record is not None
    return outcome, staged.record


def _validated(
    settings: Settings, emit: Sink, locks: Locks | None, confirm: Confirm, out: Path | None
) -> tuple[Outcome, Target]:
    """`out` is made first, so that a bad path costs no build."""
    target = Target(out or settings.env, managed=True, environ=settings.environ)
    uses_env = settings.into or (settings.env_was_named and not locks)
    if uses_env and (named := find_target(settings)).interpreter:
        if named.record and not (settings.arch or locks or named.record.arch_is_default):
            settings = replace(settings, arch=named.record.archs)
        target = _seen_from_outside(named)
    tools = Tools(settings, emit, locks)
    planned = plan_for(target, settings, emit, locks, tools.has_wheel)
    refuse_without_compiler(planned.plan)
    system.mend(system.lacks(planned, settings), settings, emit, confirm)
    if out:
        out.mkdir(parents=True, exist_ok=True)
    python = base_python(planned, settings)
    with throwaway(tools.uv, settings.cache_dir / "builds", python, target.interpreter) as venv:
        outcome, staged = provision(planned, venv, (), settings, tools, emit)
    judge(outcome.report, planned.plan.build_for, settings, replace(outcome, wheels={}))
    return outcome, staged


def _copied(wheel: Path, out: Path, emit: Sink) -> Path:
    copy = out / wheel.name
    if copy.is_file():
        if file_digest(copy) == file_digest(wheel):
            return copy
        emit(
            Caution(f"{copy.name} replaces other bytes of that name; pins of their hash will fail")
        )
    with publishing(copy) as pending:
        shutil.copyfile(wheel, pending)
    return copy


def _seen_from_outside(target: Target) -> Target:
    """An extension looks for torch's libraries beside itself, as they are once installed."""
    folders = [target.environ.get("LD_LIBRARY_PATH")]
    folders += [str(lib) for site in target.python.site if (lib := site / "torch/lib").is_dir()]
    environ = {**target.environ, "LD_LIBRARY_PATH": ":".join(filter(None, folders))}
    return replace(target, managed=False, record=None, environ=environ)
