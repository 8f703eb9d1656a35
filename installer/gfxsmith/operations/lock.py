"""Writes the locks, pinning packages, commits and wheels, or checks that they are current."""

import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from gfxsmith.base.errors import ResolveError, UsageError, did_you_mean
from gfxsmith.base.events import Confirm, Sink, WarningEvent, decline, discard
from gfxsmith.base.urls import refuse_unlockable, without_secrets
from gfxsmith.binaries.glibc import floor_of
from gfxsmith.catalog.stack import LOCAL, Stack, for_archs
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import Environment, ExternalEnvironment, ManagedEnvironment
from gfxsmith.environment.transaction import temporary_venv
from gfxsmith.lockfile import diff, files
from gfxsmith.lockfile.files import embedded_recipe, embedded_stack
from gfxsmith.lockfile.schema import Lock, LockedStep, LockedToolchain, Locks
from gfxsmith.operations import locked_plan
from gfxsmith.operations.build import validated_wheels
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.environments import find_environment
from gfxsmith.operations.install import base_python
from gfxsmith.operations.plan import InstallPlan, finish_plan
from gfxsmith.operations.replay import (
    LockRequest,
    describe_as_lock,
    lock_request,
    settings_of_lock,
    stack_part_of,
)
from gfxsmith.operations.services import Services, using_cache, wheel_cache
from gfxsmith.operations.sync import install_spec_for, not_hosted_by_stack
from gfxsmith.packages import pylock
from gfxsmith.packages.interpreter import Interpreter, inspect_python
from gfxsmith.packages.pylock import Pin
from gfxsmith.packages.stack_index import DownloadedWheel, fetch_closure, tie_to_stack
from gfxsmith.packages.uv import InstallSpec
from gfxsmith.planner.installed import InstalledState, apply_state, why_too_new
from gfxsmith.planner.plan import PinnedWheel, Plan, Step
from gfxsmith.planner.solver import resolve


@dataclass(frozen=True, slots=True)
class LockResult:
    """The locks, how they differ from the earlier ones, and the files that were written."""

    locks: Locks
    changes: tuple[str, ...] = ()
    written: tuple[Path, ...] = ()


def lock(
    settings: Settings, emit: Sink = discard, *, build: bool = False, confirm: Confirm = decline
) -> LockResult:
    """Write the locks. Earlier pins stay, unless the request or `settings.upgrade` moves them."""
    files.refuse_foreign_pylock(settings.project)
    earlier = files.read_earlier(settings.project)
    for path in settings.typed.get("requirements", ()):
        if not path.is_relative_to(settings.project):
            emit(
                WarningEvent(f"{path} is outside the project, so every later command must name it")
            )
    with using_cache(replace(settings, locked=False, holds_kernels=build), emit) as settings:
        locks = make_locks(settings, earlier, emit)
        if build:
            locks = with_wheels(locks, settings, emit, confirm)
    written = files.write_locks(settings.project, locks)
    return LockResult(
        locks, tuple(diff.all_changes(earlier, locks)) if earlier else (), tuple(written)
    )


def check_locks(settings: Settings, emit: Sink = discard) -> LockResult:
    """Raise an error if the locks are stale. It needs no network."""
    locks = files.read_locks(settings.project)
    locked_plan.check(locks, settings, platform_of(settings), emit)
    return LockResult(locks)


def platform_of(settings: Settings) -> Environment:
    """Return what a lock starts from: nothing, or --into's ROCm torch with what belongs to it."""
    if not settings.into:
        return ManagedEnvironment(settings.env, environ=settings.environ)
    environment = find_environment(settings)
    names = stack_part_of(environment.python, catalog(settings))
    kept = {name: replace(environment.python.distributions[name], own=False) for name in names}
    python = replace(environment.python, distributions=kept)
    return ExternalEnvironment(environment.path, environment.environ, python)


def make_locks(given: Settings, earlier: Locks | None, emit: Sink) -> Locks:
    """Plan the request and pin all of it, without writing the lock files."""
    environment = platform_of(given)
    was, pins = (earlier.lock, earlier.pins) if earlier else (None, ())
    whole = settings_of_lock(given, was)[0] if was else given
    services = Services(replace(whole, upgrade=None), emit)
    asked = lock_request(given, was, environment, emit, services=services, pins=pins)
    settings = asked.settings
    plan = _portable_plan(asked, earlier.lock if earlier and given.upgrade != () else None)
    bare = describe_as_lock(plan, asked)
    places = (each.url or each.git for each in asked.translation.extensions)
    texts = (*asked.translation.packages, *places, bare.index, bare.toolchain.rocm)
    for text in filter(None, texts):
        refuse_unlockable(text.partition(" @ ")[0], text)
    planned = InstallPlan(
        apply_state(plan, InstalledState(environment)),
        environment,
        asked.detection,
        asked.catalog,
        {},
    )
    planned = finish_plan(planned, asked.requirements, settings, emit)
    base = base_python(planned, settings)
    with temporary_venv(services.uv, settings.cache_dir / "builds", base, None) as venv:
        python = inspect_python(venv.python, environment.environ)
        upgrade = _to_upgrade(settings.upgrade, planned, earlier)
        locks = Pinner(planned, bare, python, services, earlier, upgrade, emit).locks()
    stack = asked.catalog.stacks.get(plan.stack.name) if plan.stack else None
    made_with = {
        "recipes": {
            step.name: embedded_recipe(recipe)
            for step in bare.steps
            if not (recipe := asked.catalog.recipes[step.name]).extension
        },
        "stack_definition": stack and embedded_stack(stack),
    }
    return replace(locks, lock=locks.lock.model_copy(update=made_with))


def _portable_plan(asked: LockRequest, earlier: Lock | None) -> Plan:
    """The same on any machine: this one's ROCm counts only if it was named, or no stack will do."""
    request = asked.request
    if earlier:
        pythons = (earlier.python, *request.pythons)
        request = replace(request, recorded_stack=earlier.stack, pythons=pythons)
    if earlier and (request.stack or earlier.stack or "").startswith(LOCAL):
        return resolve(locked_plan.with_locked_rocm(request, earlier), asked.catalog)
    if request.rocm == "auto" and request.trees:
        with suppress(ResolveError):
            plan = resolve(replace(request, trees=()), asked.catalog)
            is_earlier = earlier and plan.stack and plan.stack.name == earlier.stack
            if is_earlier or not (plan.compiler and plan.compiler.provider == "none"):
                return plan
    return resolve(request, asked.catalog)


def _to_upgrade(
    names: Sequence[str] | None, planned: InstallPlan, earlier: Locks | None
) -> frozenset[str] | None:
    """Components and distributions. An empty set is everything."""
    if not (names and earlier):
        return None if names is None else frozenset()
    steps = {step.name: step for step in planned.plan.steps}
    for_builds = (pin for step in earlier.lock.steps for pin in step.build_requires)
    build_tools = (pin for pins in earlier.lock.build_tools.values() for pin in pins)
    pins = (*earlier.pins, *for_builds, *build_tools, *earlier.lock.toolchain.packages)
    known = {*steps, *(pin["name"] for pin in pins)}
    found = set()
    for text in names:
        recipe = planned.catalog.recipes.named(text)
        name = recipe.name if recipe and recipe.name in steps else canonicalize_name(text.strip())
        if name not in known:
            raise UsageError(
                f"the locks have no component or package named {text!r}",
                hint=did_you_mean(name, known, otherwise="--upgrade-all upgrades everything"),
            )
        own = steps[name].variant.distributions if name in steps else ()
        found |= {name, *map(canonicalize_name, own)}
    return frozenset(found)


@dataclass(slots=True)
class _Locking:
    """Resolves an InstallSpec to pins. `fetched` has the files of an index that lists no hashes."""

    services: Services
    python: Interpreter
    stack: Stack | None
    kept: Mapping[str, Pin]
    fetched: dict[str, DownloadedWheel] = field(default_factory=dict)
    pins: list[Pin] = field(default_factory=list)

    def closure(self, spec: InstallSpec) -> Iterable[str]:
        """Name all that a spec leads to on its index, downloading files that have no hash."""
        stack, pins = self.stack, self.services.pins
        assert stack is not None
        links = (
            () if pins.net.offline else pins.links_for(min(spec.names), spec.index, flat=stack.flat)
        )
        if all(link.sha256 for link in links):
            return pins.uv.closure(self.python.executable, spec)

        self.fetched = fetch_closure(spec, stack, pins, self.python, self.kept)
        return self.fetched

    def added(self, spec: InstallSpec, wheels_only: Sequence[str]) -> Iterable[str]:
        """Resolve a spec into `pins`, and return their names."""
        spec = replace(spec, files={name: each.wheel for name, each in self.fetched.items()})
        found = self.services.pins.resolve(spec, self.python, list(self.kept.values()), wheels_only)
        self.pins = [self.fetched[p["name"]].pin if p["name"] in spec.files else p for p in found]
        return [pin["name"] for pin in found]


@dataclass(frozen=True, slots=True)
class Pinner:
    """Pins a plan's packages, sources and toolchain.

    `bare` is the part of the lock that the plan decides, and `python` an empty venv. What `earlier`
    pins stays, except for the names in `upgrade`.
    """

    planned: InstallPlan
    bare: Lock
    python: Interpreter
    services: Services
    earlier: Locks | None
    upgrade: frozenset[str] | None
    emit: Sink

    def locks(self) -> Locks:
        chosen = self.services.pins.build_tools
        for key, tools in self.earlier.lock.build_tools.items() if self.earlier else ():
            if not any(
                map(self._is_upgraded, (key.rpartition("-")[0], *(t["name"] for t in tools)))
            ):
                chosen[key] = tools
        steps = tuple(map(self._with_source, self.planned.plan.steps))
        pins = self._packages(replace(self.planned, plan=replace(self.planned.plan, steps=steps)))
        lock = self.bare.model_copy(update={"toolchain": self._toolchain()})
        same_platform = self.earlier and diff.platform_is_same(self.earlier, Locks(lock, pins))
        done: dict[str, LockedStep] = {}
        for step in steps:  # each after those that it needs
            locked = self._step(step)
            done[step.name] = self._with_its_wheel(step, locked, done) if same_platform else locked
        ordered = tuple(done[step.name] for step in lock.steps)
        every = (*pins, *lock.toolchain.packages, *(p for s in ordered for p in s.build_requires))
        sources = sorted(filter(pylock.is_source, every), key=pylock.source_key)
        tools_of = {
            pylock.source_key(pin): self.services.pins.pin_tools(pin, self.python)
            for pin in sources
        }
        return Locks(lock.model_copy(update={"steps": ordered, "build_tools": tools_of}), pins)

    def _with_source(self, step: Step) -> Step:
        source, was, now = (
            step.variant.source,
            self._earlier_step(step.name),
            self.bare.step(step.name),
        )
        if was and now and not self._is_upgraded(step.name):
            is_same_release = (was.variant, was.version) == (now.variant, now.version)
            if was.recipe == now.recipe:
                step = replace(step, commit=was.commit, listed=was.listed)
            elif is_same_release and step.recipe.bundled:
                step = replace(step, commit=was.commit)
        is_whole = source and (step.commit or "").startswith(source.commit or "")
        if source and source.git and source.commit and not is_whole:
            git = self.services.sources.git
            step = replace(step, commit=git.full_commit(source.git, source.commit))
        return self.services.sources.pinned(step)

    def _packages(self, planned: InstallPlan) -> tuple[Pin, ...]:
        environment, earlier = planned.environment, self.earlier.pins if self.earlier else ()
        listed = all(
            (was := self._earlier_step(s.name)) and was.listed == s.listed
            for s in planned.plan.steps
        )
        stack, wanted = planned.plan.stack, planned.requirements
        is_met = self.earlier and not any(diff.violations(self.earlier, wanted, stack))
        if listed and is_met and (unchanged := self._unchanged(earlier)):
            return unchanged
        seen = environment.interpreter.distributions if environment.interpreter else {}
        python = replace(self.python, distributions=seen)
        extra = [*planned.packages, *(["pip"] if environment.managed else [])]
        spec = install_spec_for(planned, python, extra, self.services, self.emit)
        unowned = not_hosted_by_stack(planned, extra, self.services)
        pins = self._pins(spec, earlier, stack, unowned)
        allowed = diff.allowed_hashes(wanted, stack, self.python.version)
        return tuple(_with_allowed_files(pin, allowed.get(pin["name"])) for pin in pins)

    def _step(self, step: Step) -> LockedStep:
        locked, was = self.bare.step(step.name), self._earlier_step(step.name)
        assert locked is not None
        requires: tuple[Pin, ...] = ()
        earlier = was.build_requires if was else ()
        if step.variant.source:
            spec = self.services.builder(self.planned.plan, self.python).requirements(step)
            requires = self._unchanged(earlier) or self._pins(spec, earlier)
        update = {"commit": step.commit, "listed": step.listed, "build_requires": requires}
        return locked.model_copy(update=update)

    def _with_its_wheel(
        self, step: Step, locked: LockedStep, done: Mapping[str, LockedStep]
    ) -> LockedStep:
        """Keep the earlier wheel pinned while nothing that went into it has changed."""
        was = self._earlier_step(step.name)
        if not (was and diff.step_is_same(was, locked)):
            return locked
        for need in (done[name] for name in step.variant.needs if name in done):
            old = self._earlier_step(need.name)
            if not (old and diff.step_is_same(old, need) and old.wheel == need.wheel):
                return locked
        return locked.model_copy(update={"wheel": was.wheel})

    def _toolchain(self) -> LockedToolchain:
        """The stack's own compiler is pinned even where this machine would use another."""
        plan, rocm = self.planned.plan, self.bare.toolchain.rocm
        was = self.earlier.lock.toolchain if self.earlier else LockedToolchain()
        packages: tuple[Pin, ...] = ()
        is_needed = rocm == "pip" or (not rocm and plan.compiler and plan.compiler.whole)
        if is_needed and plan.stack and plan.stack.toolchain:
            spec = InstallSpec([str(for_archs(plan.stack.toolchain, plan.build_for))])
            packages = self._unchanged(was.packages) or self._pins(
                spec, was.packages, plan.stack.for_toolchain
            )
        return LockedToolchain(rocm=rocm, sha256=self._tarballs_hash(), packages=packages)

    def _tarballs_hash(self) -> str | None:
        """One at a URL is fetched for it only once. One on this machine is read every time."""
        plan, now = self.planned.plan, self.bare
        is_local = plan.compiler and plan.compiler.tarball and not now.toolchain.rocm
        if self.earlier and self.upgrade != frozenset() and not is_local:
            old = self.earlier.lock
            facts = ((lock.toolchain.rocm, lock.stack, lock.archs) for lock in (old, now))
            if old.toolchain.sha256 and len(set(facts)) == 1:
                return old.toolchain.sha256
        archive = (
            plan.compiler
            and plan.compiler.tarball
            and self.services.toolchains.archive(plan.compiler)
        )
        return archive[1] if archive else None

    def _unchanged(self, pins: Sequence[Pin]) -> tuple[Pin, ...]:
        """Return the earlier pins if nothing has changed that led to them. No file is fetched."""
        if not self.earlier or self.upgrade is not None or any("archive" in pin for pin in pins):
            return ()
        if any(diff.plan_changes(self.earlier.lock, self.bare)):
            return ()
        tied = self.services.indexes.tied
        holds = all(
            p["name"] not in tied or p.get("index") == without_secrets(tied[p["name"]])
            for p in pins
        )
        holds = holds and self.services.pins.still_come_first(pins)
        return self.services.pins.portable(pins, InstallSpec(())) if holds else ()

    def _pins(
        self,
        spec: InstallSpec,
        earlier: Iterable[Pin],
        stack: Stack | None = None,
        unowned: frozenset[str] = frozenset(),
    ) -> tuple[Pin, ...]:
        """A pin that still fits is kept as it is, whatever mirror this machine uses."""
        if not spec.requirements:
            return ()
        staying = (pin for pin in earlier if not self._is_upgraded(pin["name"]))
        kept = {pin["name"]: pin for pin in self.services.pins.portable(staying, InstallSpec(()))}
        locking, archs = (
            _Locking(self.services, self.python, stack, kept),
            self.planned.plan.build_for,
        )
        spec = tie_to_stack(locking, spec, stack, archs, self.services.downloads, unowned)
        fresh = self.services.pins.portable(locking.pins, spec)
        return tuple(_kept_if_it_fits(kept.get(pin["name"]), pin) for pin in fresh)

    def _earlier_step(self, name: str) -> LockedStep | None:
        return self.earlier.lock.step(name) if self.earlier else None

    def _is_upgraded(self, name: str) -> bool:
        return self.upgrade is not None and (not self.upgrade or name in self.upgrade)


def _kept_if_it_fits(old: Pin | None, new: Pin) -> Pin:
    if not old or pylock.is_direct(new):  # its address is what the user asked for
        return new
    is_listed = set(pylock.identity_of(old)) <= set(
        pylock.identity_of(new)
    )  # a release may gain files
    is_same = all(old.get(key) == new.get(key) for key in ("version", "index"))
    return old if is_listed and is_same else new


def _with_allowed_files(pin: Pin, allowed: frozenset[str] | None) -> Pin:
    """Keep the files whose hashes the user's requirements list."""
    if allowed is None:
        return pin
    if not any(pylock.sha256_of(file) in allowed for file in pylock.files_of(pin)):
        raise ResolveError(
            f"no file of {pin['name']} {pin.get('version', '')} has a sha256 that is listed for it",
            hint="check the --hash in the requirements file, and the index",
        )
    kept = {k: v for k, v in pin.items() if k != "sdist" or pylock.sha256_of(v) in allowed}
    kept["wheels"] = [file for file in pin.get("wheels", ()) if pylock.sha256_of(file) in allowed]
    return {key: value for key, value in kept.items() if value != []}


def with_wheels(locks: Locks, settings: Settings, emit: Sink, confirm: Confirm) -> Locks:
    """Build and validate the lock's wheels, and pin their hashes.

    A pinned wheel that is still available stays, even if this machine has a build of its own.
    """
    wheels = dict(_cached_wheels(locks, settings, emit))
    outcome, record = validated_wheels(
        settings, emit, _with_pinned_wheels(locks, wheels), confirm=confirm
    )
    for step in outcome.planned.plan.steps:
        if (path := outcome.wheels.get(step.name)) and step.name not in wheels:
            kept = record.components[step.name]
            assert kept.key and kept.sha256
            wheels[step.name] = _with_floor(PinnedWheel(path.name, kept.key, kept.sha256), path)
    if not settings.cache or settings.cache_read_only:
        emit(
            WarningEvent("new wheels stay on this machine: carry them in a bundle, or give --cache")
        )
    return _with_pinned_wheels(locks, wheels)


def _cached_wheels(
    locks: Locks, settings: Settings, emit: Sink
) -> Iterator[tuple[str, PinnedWheel]]:
    cache, environment = wheel_cache(settings, emit), platform_of(settings)
    for step in locks.lock.steps:
        if (wheel := step.wheel) and (path := cache.get(wheel.key, wheel.sha256)):
            wheel = wheel if wheel.needs else _with_floor(wheel, path)
            if not why_too_new(wheel, environment):
                cache.push(path.parent)
                yield step.name, wheel


def _with_pinned_wheels(locks: Locks, wheels: Mapping[str, PinnedWheel]) -> Locks:
    steps = (step.model_copy(update={"wheel": wheels.get(step.name)}) for step in locks.lock.steps)
    return replace(locks, lock=locks.lock.model_copy(update={"steps": tuple(steps)}))


def _with_floor(wheel: PinnedWheel, path: Path) -> PinnedWheel:
    floor = floor_of(path, built_on=wheel.glibc or platform.libc_ver()[1])
    return replace(wheel, glibc=floor.glibc if floor else None, needs=floor.needs if floor else ())
