"""The parts that fetch and compile, wired from the settings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import Template

from packaging.requirements import Requirement

from gfxsmith.api.replay import remembered
from gfxsmith.api.simulator import chosen_simulator
from gfxsmith.api.toolchains import Toolchains
from gfxsmith.builder.wheel import WheelBuilder
from gfxsmith.cache.downloads import Downloads
from gfxsmith.cache.wheels import wheel_cache
from gfxsmith.config.settings import Settings
from gfxsmith.errors import UsageError
from gfxsmith.events import Sink, discard
from gfxsmith.fetch.addresses import Addresses
from gfxsmith.fetch.git import Git
from gfxsmith.fetch.packages import tie_to_stack
from gfxsmith.fetch.pins import Pins
from gfxsmith.fetch.resuming import Resuming
from gfxsmith.fetch.sources import Sources
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.lock import Locks
from gfxsmith.model.plan import Action, PinnedWheel, Plan, Step
from gfxsmith.model.stack import Stack
from gfxsmith.net import Net
from gfxsmith.reqfile import with_files
from gfxsmith.uv.commands import Uv
from gfxsmith.uv.order import Order

_INDEX_VARIABLES = ("UV_INDEX", "UV_EXTRA_INDEX_URL")


class Tools:
    """With `locks`, they take what those pin. Downloads lie in the bundle, if there is one."""

    def __init__(self, settings: Settings, emit: Sink, locks: Locks | None = None) -> None:
        chosen_simulator(settings)  # a wrong path must not show only after the build
        self.settings, self._emit, self._lock = settings, emit, locks and locks.lock
        store, environ = settings.bundle or settings.cache_dir, settings.environ
        net = self.net = Net(mirrors=settings.mirrors, offline=settings.offline, emit=emit)
        git = Git(store / "git", net, environ)
        self.downloads = Downloads(store / "downloads", net)
        self.uv = Uv(environ, cache=settings.cache_dir / "uv", net=net, emit=emit)
        self.sources = Sources(self.downloads, git, environ)
        private = _urls(remembered(settings, locks.lock)[0] if locks else settings)
        addresses = Addresses(net.mirrors, private)
        made = (
            store / "sdist-wheels" / (f"{locks.lock.machine}-{locks.lock.python}" if locks else "")
        )
        self.pins = Pins(net, self.downloads, git, addresses, made, bool(settings.bundle))
        self.resuming = Resuming(self.uv, self.pins, self.downloads, store / "downloads", emit)
        self.wheels = wheel_cache(settings, emit)
        archive = self._lock.toolchain.sha256 if self._lock else None
        self.toolchains = Toolchains(
            settings, self.downloads, self._toolchain_venv, emit, pinned_sha256=archive
        )
        self._pinned_wheels: dict[PinnedWheel, Path | None] = {}

    def with_sources(self, plan: Plan) -> Plan:
        """The plan, with what the sources of its builds can tell."""
        steps = (self.sources.pinned(s) if s.action is Action.BUILD else s for s in plan.steps)
        return replace(plan, steps=tuple(steps))

    def builder(
        self,
        plan: Plan,
        python: Interpreter,
        before_building: Callable[[Step], None] = lambda _: None,
    ) -> WheelBuilder:
        return WheelBuilder(
            self.settings,
            plan,
            python,
            self.uv,
            self.wheels,
            self.sources.prepare,
            self.build_order,
            self._emit,
            before_building,
            {s.name: self._lock.built_with(s.name) for s in plan.steps} if self._lock else {},
        )

    def build_order(self, step: Step) -> Order:
        """A build sees the target's torch, and never gets another."""
        if locked := self._lock and self._lock.step(step.name):
            return Order((), pinned=self.pins.located(locked.build_requires))
        return Order(step.variant.build.requires, excluded=frozenset({"torch"}))

    def has_wheel(self, wheel: PinnedWheel) -> bool:
        return self.pinned_wheel(wheel) is not None

    def pinned_wheel(self, wheel: PinnedWheel) -> Path | None:
        if wheel not in self._pinned_wheels:
            found = self.downloads.kept(wheel.sha256) or self.wheels.get(wheel.key, wheel.sha256)
            self._pinned_wheels[wheel] = found
        return self._pinned_wheels[wheel]

    def _toolchain_venv(
        self,
        folder: Path,
        requirement: str,
        stack: Stack,
        archs: Sequence[str],
        python: Interpreter,
    ) -> None:
        executable = self.uv.venv(folder, python.base_executable)
        if self._lock and self._lock.toolchain.packages:
            order = Order((), pinned=self.pins.located(self._lock.toolchain.packages))
            added = {pin["name"]: pin.get("version", "") for pin in order.pinned}
        else:
            wanted = Order([requirement])
            order, changes = tie_to_stack(self.uv, executable, wanted, stack, archs)
            added = dict(changes.added)
        self.resuming.install(partial(self.uv.install, executable), order, added, python)


def _urls(settings: Settings) -> list[str]:
    """Those that may have a login. As uv does, it puts in the variables that they name."""
    packages = settings.packages
    with suppress(UsageError):  # a command that follows these files reports it
        packages = with_files(packages, settings.requirements, discard)
    direct = (Requirement(text).url for text in packages)
    indexes = (stack.index for stack in settings.stacks.values())
    more = " ".join(settings.environ.get(name, "") for name in _INDEX_VARIABLES).split()
    urls = (url.removeprefix("git+") for url in (*direct, *indexes, *more) if url)
    return [Template(url).safe_substitute(settings.environ) for url in urls]
