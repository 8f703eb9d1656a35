"""Creates the downloaders, caches, builder and simulator that the settings describe."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink
from gfxsmith.base.http import Net
from gfxsmith.base.urls import PYPI, VARIABLE, Addresses, expand_variables, without_login
from gfxsmith.builder.source import Sources
from gfxsmith.builder.wheel import WheelBuilder
from gfxsmith.cache.downloads import Downloads
from gfxsmith.cache.local import fallback_cache, in_use, is_writable
from gfxsmith.cache.shared import SharedCache, needs_network, open_store
from gfxsmith.cache.wheels import WheelCache
from gfxsmith.config.load import NO_SIMULATOR
from gfxsmith.config.settings import Settings
from gfxsmith.hardware import simulator
from gfxsmith.hardware.simulator import Simulator
from gfxsmith.lockfile.schema import Locks
from gfxsmith.operations.project import read_listing, rules_for
from gfxsmith.operations.replay import settings_of_lock
from gfxsmith.operations.request import build_options
from gfxsmith.packages.indexes import Indexes, configured_indexes
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.pins import Pins
from gfxsmith.packages.pylock import Pin, source_key
from gfxsmith.packages.requirements import Listing, parse_line
from gfxsmith.packages.resuming import ResumingInstaller
from gfxsmith.packages.uv import Uv, unshare
from gfxsmith.planner.plan import Action, PinnedWheel, Plan
from gfxsmith.sources.git import Git
from gfxsmith.toolchain.providers import Toolchains
from gfxsmith.toolchain.toolchain import Toolchain


class Services:
    """What one command uses to download, resolve, build and cache.

    With `locks`, each takes what those pin. Downloads go in the bundle, if there is one.
    """

    def __init__(self, settings: Settings, emit: Sink, locks: Locks | None = None) -> None:
        chosen_simulator(settings)  # a wrong path must not show only after the build
        self.settings, self.locks, self._emit = settings, locks, emit
        self._lock = locks and locks.lock
        store, environ = settings.bundle or settings.cache_dir, settings.environ
        wanted = _listing(settings_of_lock(settings, locks.lock)[0] if locks else settings)
        prefix = settings.into or settings.env
        found = self.indexes = _indexes(wanted, settings, prefix)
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
        self.resuming = ResumingInstaller(
            self.pins, settings.cache_dir / "downloads/resuming", emit
        )
        self.wheels = wheel_cache(settings, emit)
        self.toolchains = Toolchains(
            settings.cache_dir / "toolchains",
            environ,
            settings.limits.deadline,
            settings.rocm == "auto",
            self.resuming,
            emit,
            self._lock.toolchain.packages if self._lock else (),
            self._lock.toolchain.sha256 if self._lock else None,
        )
        self._pinned_wheels: dict[PinnedWheel, Path | None] = {}

    def with_sources(self, plan: Plan) -> Plan:
        """Add to each build step what only its source can tell: its commit and requirements."""
        steps = (self.sources.pinned(s) if s.action is Action.BUILD else s for s in plan.steps)
        return replace(plan, steps=tuple(steps))

    def toolchain_for(self, plan: Plan, python: Interpreter) -> Toolchain | None:
        """Provide the plan's compiler, downloading it if necessary."""
        if not plan.compiler:
            return None
        return self.toolchains.provide(plan.compiler, plan.stack, plan.build_for, python)

    def builder(self, plan: Plan, python: Interpreter) -> WheelBuilder:
        lock = self._lock
        return WheelBuilder(
            build_options(self.settings),
            plan,
            python,
            self.pins,
            self.wheels,
            self.sources,
            self._emit,
            {step.name: step.build_requires for step in lock.steps} if lock else {},
            {step.name: lock.built_with(step.name) for step in plan.steps} if lock else {},
        )

    def is_pinned_whole(self, pin: Pin) -> bool:
        """Tell whether a source's build tools are pinned, or a bundle has it built."""
        return bool(self.settings.bundle) or source_key(pin) in self.pins.build_tools

    def pinned_wheel(self, wheel: PinnedWheel) -> Path | None:
        """Find a lock's wheel among the downloads or in a cache."""
        if wheel not in self._pinned_wheels:
            found = self.downloads.kept(wheel.sha256) or self.wheels.get(wheel.key, wheel.sha256)
            self._pinned_wheels[wheel] = found
        return self._pinned_wheels[wheel]


def _listing(settings: Settings) -> Listing:
    with suppress(UsageError):  # a command that follows these files reports it
        listing = read_listing(settings)
        listing.lines += (parse_line(text) for text in settings.components if "://" in text)
        return listing
    return Listing()


def _indexes(wanted: Listing, settings: Settings, prefix: Path) -> Indexes:
    """uv's settings are those beside the pyproject.toml that is installed, if there is one."""
    project = next((p.parent for p in wanted.files if p.suffix == ".toml"), settings.project)
    is_for_cuda = rules_for(settings).is_cuda_index
    found = configured_indexes(settings.environ, project, prefix, wanted.indexes, is_for_cuda)
    return replace(found, tied={**wanted.tied, **found.tied})


def _mirrors(wanted: Listing, found: Indexes, settings: Settings) -> dict[str, str]:
    """A requirements file's index wins over a mirror of PyPI, and that over pip's and uv's."""
    mirrors = dict(settings.mirrors)
    if found.before_pypi and found.before_pypi == mirrors.get(PYPI):
        del mirrors[PYPI]
    if found.default and (PYPI not in mirrors or any(index.default for index in wanted.indexes)):
        mirrors[PYPI] = found.default
    # An extension's own address has no login, and names its variables.
    for url in (*wanted.logins, *(line.url for line in wanted.lines)):
        address = re.sub(r"(?<=://)([^/]*/[^@]*)@.*|#.*", r"\1", url.removeprefix("git+"))
        if (whole := expand_variables(address, settings.environ)) != without_login(address):
            mirrors[without_login(address)] = whole
    return mirrors


def _addresses(wanted: Listing, found: Indexes, net: Net, settings: Settings) -> Addresses:
    """Gather the URLs that may have secrets. As uv does, put in the variables that they name."""
    environ = settings.environ
    direct = (*wanted.logins, *(line.url for line in wanted.lines))
    of_stacks = (stack.index for stack in settings.stacks.values())
    own = [*(index.url for index in (*wanted.indexes, *found.extra)), *found.tied.values()]
    urls = [url.removeprefix("git+") for url in (*direct, *of_stacks, *own) if url]
    variables = {n: environ[n] for url in urls for n in VARIABLE.findall(url) if environ.get(n)}
    return Addresses(net.mirrors, [expand_variables(url, environ) for url in urls], variables)


def chosen_simulator(settings: Settings) -> Simulator | None:
    """Open the copy that the user named or preloaded. A path with none is an error."""
    if settings.simulator:
        wanted = settings.simulator != NO_SIMULATOR
        return simulator.named_simulator(Path(settings.simulator)) if wanted else None
    library = simulator.preloaded_simulator()
    return simulator.find_simulator([library.parent]) if library else None


def wheel_cache(settings: Settings, emit: Sink) -> WheelCache:
    """Open the wheel cache. Use one per command, so that a shared one's outage is noticed once."""
    return WheelCache(settings.cache_dir / "wheels", emit, open_shared(settings, emit))


def open_shared(settings: Settings, emit: Sink, *, strict: bool = False) -> SharedCache | None:
    """Open the cache that --cache names, if any. Under --offline only a directory is used."""
    url = settings.cache
    if not url or (settings.offline and needs_network(url)):
        return None
    read_only, is_named = settings.cache_read_only, "cache" not in settings.from_project
    store = open_store(url, settings.environ, emit, must_exist=read_only, is_named=is_named)
    deadline = settings.limits.deadline
    return SharedCache(store, url, emit, read_only=read_only, strict=strict, deadline=deadline)


@contextmanager
def using_cache(settings: Settings, emit: Sink) -> Iterator[Settings]:
    """Yield settings whose cache can be written, and mark that cache as in use."""
    settings = with_writable_cache(settings, emit)
    with in_use(settings.cache_dir):
        yield settings


def with_writable_cache(settings: Settings, emit: Sink) -> Settings:
    """Return the settings, with a spare cache directory if theirs cannot be written."""
    if is_writable(settings.cache_dir):
        return settings
    spare = fallback_cache(settings.cache_dir, settings.data_dir / "spare-cache", emit)
    return replace(settings, cache_dir=spare)
