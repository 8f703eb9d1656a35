"""Asks indexes and repositories for the exact files and commits of a plan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gfxsmith.api.packages import order_for, unowned_in
from gfxsmith.api.plan import Planned
from gfxsmith.api.tools import Tools
from gfxsmith.errors import ResolveError
from gfxsmith.events import Sink
from gfxsmith.fetch.packages import tie_to_stack
from gfxsmith.fetch.unhashed import Fetched, fetch_closure
from gfxsmith.locks.stale import (
    allowed_hashes,
    ground_is_same,
    plan_changes,
    step_is_same,
    violations,
)
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.lock import Lock, LockedStep, LockedToolchain, Locks
from gfxsmith.model.pins import (
    Pin,
    files_of,
    identity_of,
    is_direct,
    is_source,
    sha256_of,
    source_key,
)
from gfxsmith.model.plan import Step
from gfxsmith.model.stack import Stack, for_archs
from gfxsmith.redact import without_secrets
from gfxsmith.uv.order import Order


@dataclass(slots=True)
class _Locking:
    """Resolves an order to pins. `fetched` has the files of an index that lists no hashes."""

    tools: Tools
    python: Interpreter
    stack: Stack | None
    kept: Mapping[str, Pin]
    fetched: dict[str, Fetched] = field(default_factory=dict)
    pins: list[Pin] = field(default_factory=list)

    def closure(self, order: Order) -> Iterable[str]:
        stack, pins = self.stack, self.tools.pins
        assert stack is not None
        links = (
            ()
            if pins.net.offline
            else pins.links_for(min(order.names), order.index, flat=stack.flat)
        )
        if all(link.sha256 for link in links):
            return pins.uv.closure(self.python.executable, order)

        self.fetched = fetch_closure(order, stack, pins, self.python, self.kept)
        return self.fetched

    def added(self, order: Order, wheels_only: Sequence[str]) -> Iterable[str]:
        order = replace(order, files={name: each.wheel for name, each in self.fetched.items()})
        found = self.tools.pins.resolve(order, self.python, list(self.kept.values()), wheels_only)
        self.pins = [self.fetched[p["name"]].pin if p["name"] in order.files else p for p in found]
        return [pin["name"] for pin in found]


@dataclass(frozen=True, slots=True)
class Pinner:
    """`bare` is the part of the lock that the plan decides, and `python` an empty venv.

    What `earlier` pins stays, but for the names in `upgrade`.
    """

    planned: Planned
    bare: Lock
    python: Interpreter
    tools: Tools
    earlier: Locks | None
    upgrade: frozenset[str] | None
    emit: Sink

    def locks(self) -> Locks:
        chosen = self.tools.pins.build_tools
        for key, tools in self.earlier.lock.build_tools.items() if self.earlier else ():
            if not any(map(self._moves, (key.rpartition("-")[0], *(t["name"] for t in tools)))):
                chosen[key] = tools
        steps = tuple(map(self._with_source, self.planned.plan.steps))
        pins = self._packages(replace(self.planned, plan=replace(self.planned.plan, steps=steps)))
        lock = self.bare.model_copy(update={"toolchain": self._toolchain()})
        same_ground = self.earlier and ground_is_same(self.earlier, Locks(lock, pins))
        done: dict[str, LockedStep] = {}
        for step in steps:  # each after those that it needs
            locked = self._step(step)
            done[step.name] = self._with_its_wheel(step, locked, done) if same_ground else locked
        ordered = tuple(done[step.name] for step in lock.steps)
        every = (*pins, *lock.toolchain.packages, *(p for s in ordered for p in s.build_requires))
        sources = sorted(filter(is_source, every), key=source_key)
        tools_of = {source_key(pin): self.tools.pins.pin_tools(pin, self.python) for pin in sources}
        return Locks(lock.model_copy(update={"steps": ordered, "build_tools": tools_of}), pins)

    def _with_source(self, step: Step) -> Step:
        source, was, now = step.variant.source, self._was(step.name), self.bare.step(step.name)
        if was and now and not self._moves(step.name):
            is_same_release = (was.variant, was.version) == (now.variant, now.version)
            if was.recipe == now.recipe:
                step = replace(step, commit=was.commit, listed=was.listed)
            elif is_same_release and step.recipe.bundled:
                step = replace(step, commit=was.commit)
        is_whole = source and (step.commit or "").startswith(source.commit or "")
        if source and source.git and source.commit and not is_whole:
            git = self.tools.sources.git
            step = replace(step, commit=git.whole_commit(source.git, source.commit))
        return self.tools.sources.pinned(step)

    def _packages(self, planned: Planned) -> tuple[Pin, ...]:
        target, earlier = planned.target, self.earlier.pins if self.earlier else ()
        listed = all(
            (was := self._was(s.name)) and was.listed == s.listed for s in planned.plan.steps
        )
        stack, wanted = planned.plan.stack, planned.requirements
        is_met = self.earlier and not any(violations(self.earlier, wanted, stack))
        if listed and is_met and (unchanged := self._unchanged(earlier)):
            return unchanged
        seen = target.interpreter.distributions if target.interpreter else {}
        python = replace(self.python, distributions=seen)
        extra = [*planned.packages, *(["pip"] if target.managed else [])]
        order = order_for(planned, python, extra, self.tools, self.emit)
        unowned = unowned_in(planned, extra, self.tools)
        pins = self._pins(order, earlier, stack, unowned)
        allowed = allowed_hashes(wanted, stack, self.python.version)
        return tuple(_with_only(pin, allowed.get(pin["name"])) for pin in pins)

    def _step(self, step: Step) -> LockedStep:
        locked, was = self.bare.step(step.name), self._was(step.name)
        assert locked is not None
        requires: tuple[Pin, ...] = ()
        earlier = was.build_requires if was else ()
        if step.variant.source:
            order = self.tools.build_order(step, self.python)
            requires = self._unchanged(earlier) or self._pins(order, earlier)
        update = {"commit": step.commit, "listed": step.listed, "build_requires": requires}
        return locked.model_copy(update=update)

    def _with_its_wheel(
        self, step: Step, locked: LockedStep, done: Mapping[str, LockedStep]
    ) -> LockedStep:
        """It stays pinned while nothing that went into it has changed."""
        was = self._was(step.name)
        if not (was and step_is_same(was, locked)):
            return locked
        for need in (done[name] for name in step.variant.needs if name in done):
            old = self._was(need.name)
            if not (old and step_is_same(old, need) and old.wheel == need.wheel):
                return locked
        return locked.model_copy(update={"wheel": was.wheel})

    def _toolchain(self) -> LockedToolchain:
        """The stack's own compiler is pinned even where this machine would use another."""
        plan, rocm = self.planned.plan, self.bare.toolchain.rocm
        was = self.earlier.lock.toolchain if self.earlier else LockedToolchain()
        packages: tuple[Pin, ...] = ()
        is_needed = rocm == "pip" or (not rocm and plan.compiler and plan.compiler.whole)
        if is_needed and plan.stack and plan.stack.toolchain:
            order = Order([str(for_archs(plan.stack.toolchain, plan.build_for))])
            packages = self._unchanged(was.packages) or self._pins(
                order, was.packages, plan.stack.for_toolchain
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
        archive = plan.compiler and plan.compiler.tarball and self.tools.toolchains.archive(plan)
        return archive[1] if archive else None

    def _unchanged(self, pins: Sequence[Pin]) -> tuple[Pin, ...]:
        """Return the earlier pins if nothing has changed that led to them. No file is fetched."""
        if not self.earlier or self.upgrade is not None or any("archive" in pin for pin in pins):
            return ()
        if any(plan_changes(self.earlier.lock, self.bare)):
            return ()
        tied = self.tools.indexes.tied
        holds = all(
            p["name"] not in tied or p.get("index") == without_secrets(tied[p["name"]])
            for p in pins
        )
        holds = holds and self.tools.pins.still_come_first(pins)
        return self.tools.pins.portable(pins, Order(())) if holds else ()

    def _pins(
        self,
        order: Order,
        earlier: Iterable[Pin],
        stack: Stack | None = None,
        unowned: frozenset[str] = frozenset(),
    ) -> tuple[Pin, ...]:
        """A pin that still fits is kept as it is, whatever mirror this machine uses."""
        if not order.requirements:
            return ()
        staying = (pin for pin in earlier if not self._moves(pin["name"]))
        kept = {pin["name"]: pin for pin in self.tools.pins.portable(staying, Order(()))}
        locking, archs = _Locking(self.tools, self.python, stack, kept), self.planned.plan.build_for
        order = tie_to_stack(locking, order, stack, archs, self.tools.downloads, unowned)
        fresh = self.tools.pins.portable(locking.pins, order)
        return tuple(_kept_if_it_fits(kept.get(pin["name"]), pin) for pin in fresh)

    def _was(self, name: str) -> LockedStep | None:
        return self.earlier.lock.step(name) if self.earlier else None

    def _moves(self, name: str) -> bool:
        return self.upgrade is not None and (not self.upgrade or name in self.upgrade)


def _kept_if_it_fits(old: Pin | None, new: Pin) -> Pin:
    if not old or is_direct(new):  # its address is what the user asked for
        return new
    is_listed = set(identity_of(old)) <= set(identity_of(new))  # a release may gain files
    is_same = all(old.get(key) == new.get(key) for key in ("version", "index"))
    return old if is_listed and is_same else new


def _with_only(pin: Pin, allowed: frozenset[str] | None) -> Pin:
    """Keep the files whose hashes the user's requirements list."""
    if allowed is None:
        return pin
    if not any(sha256_of(file) in allowed for file in files_of(pin)):
        raise ResolveError(
            f"no file of {pin['name']} {pin.get('version', '')} has a sha256 that is listed for it",
            hint="check the --hash in the requirements file, and the index",
        )
    kept = {k: v for k, v in pin.items() if k != "sdist" or sha256_of(v) in allowed}
    kept["wheels"] = [file for file in pin.get("wheels", ()) if sha256_of(file) in allowed]
    return {key: value for key, value in kept.items() if value != []}
