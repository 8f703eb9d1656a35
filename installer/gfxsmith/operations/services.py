"""The parts that fetch and compile, wired from the settings."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink, discard
from gfxsmith.base.http import Net
from gfxsmith.base.urls import PYPI, VARIABLE, Addresses, expand_variables
from gfxsmith.builder.source import Sources
from gfxsmith.builder.wheel import WheelBuilder
from gfxsmith.cache.downloads import Downloads
from gfxsmith.cache.wheels import wheel_cache
from gfxsmith.catalog.stack import Stack
from gfxsmith.config.load import NO_SIMULATOR
from gfxsmith.config.settings import Settings
from gfxsmith.hardware.simulator import (
    Simulator,
    find_simulator,
    named_simulator,
    preloaded_simulator,
)
from gfxsmith.lockfile.schema import Locks
from gfxsmith.operations.replay import settings_of_lock
from gfxsmith.packages.indexes import Indexes, configured_indexes
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pins import Pins
from gfxsmith.packages.pylock import Pin, source_key
from gfxsmith.packages.requirements import Requirements, read_requirements
from gfxsmith.packages.resuming import Resuming
from gfxsmith.packages.spec import InstallSpec
from gfxsmith.packages.uv import Uv, unshare
from gfxsmith.planner.plan import Action, PinnedWheel, Plan, Step
from gfxsmith.sources.git import Git
from gfxsmith.toolchain.providers import Toolchains


class Services:
    """With `locks`, they take what those pin. Downloads lie in the bundle, if there is one."""

    def __init__(self, settings: Settings, emit: Sink, locks: Locks | None = None) -> None:
        chosen_simulator(settings)  # a wrong path must not show only after the build
        self.settings, self._emit, self._lock = settings, emit, locks and locks.lock
        store, environ = settings.bundle or settings.cache_dir, settings.environ
        wanted = _requirements(settings_of_lock(settings, locks.lock)[0] if locks else settings)
        prefix = settings.into or settings.env
        found = self.indexes = configured_indexes(environ, settings.project, prefix, wanted.indexes)
        net = self.net = Net(
            mirrors=_mirrors(wanted, found, settings),
            offline=settings.offline,
            emit=emit,
            deadline=settings.limits.deadline,
            tls=found.tls.joined(environ, settings.cache_dir / "certificates"),
        )
        git = Git(store / "git", net, environ)
        self.downloads = Downloads(store / "downloads", net)
        cache = settings.cache_dir / "uv"
        self.uv = Uv(environ, cache=cache, net=net, indexes=found.extra, emit=emit)
        if "UV_CACHE_DIR" not in environ:
            unshare(cache, self.uv)
        self.sources = Sources(self.downloads, git, environ)
        self.pins = Pins(
            net,
            self.downloads,
            git,
            self.uv,
            _addresses(wanted, found, net, settings),
            environ,
            store / "sdist-wheels",
            only_fetched=bool(settings.bundle),
            build_tools=dict(self._lock.build_tools) if self._lock else {},
        )
        self.resuming = Resuming(self.pins, settings.cache_dir / "downloads/resuming", emit)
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
            partial(self.build_order, python=python),
            self._emit,
            before_building,
            {s.name: self._lock.built_with(s.name) for s in plan.steps} if self._lock else {},
        )

    def build_order(self, step: Step, python: Interpreter) -> InstallSpec:
        """A build sees the target's torch, and never gets another."""
        if locked := self._lock and self._lock.step(step.name):
            return InstallSpec((), pinned=self.pins.located(locked.build_requires, python))
        return InstallSpec(step.variant.build.requires, excluded=frozenset({"torch"}))

    def is_pinned_whole(self, pin: Pin) -> bool:
        """Tell whether a source's tools are pinned, or a bundle has it built."""
        return bool(self.settings.bundle) or source_key(pin) in self.pins.build_tools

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
            order = InstallSpec((), pinned=self.pins.located(self._lock.toolchain.packages, python))
            added = {pin["name"]: pin.get("version", "") for pin in order.pinned}
        else:
            wanted, own = InstallSpec([requirement]), replace(python, executable=executable)
            order, changes = self.resuming.resolve(wanted, stack.for_toolchain, archs, own)
            added = dict(changes.added)
        self.resuming.install(partial(self.uv.install, executable), order, added, python)


def _requirements(settings: Settings) -> Requirements:
    with suppress(UsageError):  # a command that follows these files reports it
        return read_requirements(settings.packages, settings.requirements, discard)
    return Requirements(settings.packages)


def _mirrors(wanted: Requirements, found: Indexes, settings: Settings) -> dict[str, str]:
    """A requirements file's index wins over a mirror of PyPI, and that over pip's and uv's."""
    mirrors = dict(settings.mirrors)
    if found.before_pypi and found.before_pypi == mirrors.get(PYPI):
        del mirrors[PYPI]
    if found.default and (PYPI not in mirrors or any(index.default for index in wanted.indexes)):
        mirrors[PYPI] = found.default
    return mirrors


def _addresses(wanted: Requirements, found: Indexes, net: Net, settings: Settings) -> Addresses:
    """Gather the URLs that may have secrets. As uv does, put in the variables that they name."""
    environ = settings.environ
    direct = (Requirement(text).url for text in wanted.lines)
    of_stacks = (stack.index for stack in settings.stacks.values())
    own = [*(index.url for index in (*wanted.indexes, *found.extra)), *found.tied.values()]
    urls = [url.removeprefix("git+") for url in (*direct, *of_stacks, *own) if url]
    variables = {n: environ[n] for url in urls for n in VARIABLE.findall(url) if environ.get(n)}
    return Addresses(net.mirrors, [expand_variables(url, environ) for url in urls], variables)


def chosen_simulator(settings: Settings) -> Simulator | None:
    """Open the copy that the user named or preloaded. A path with none is an error."""
    if settings.simulator:
        wanted = settings.simulator != NO_SIMULATOR
        return named_simulator(Path(settings.simulator)) if wanted else None
    library = preloaded_simulator()
    return find_simulator([library.parent]) if library else None
