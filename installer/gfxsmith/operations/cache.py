"""The `cache` commands: info, push, pull and prune, and a key for a CI system's cache."""

import platform
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink, discard
from gfxsmith.base.files import json_digest, read_text
from gfxsmith.cache.prune import (
    CacheEntry,
    Lifetime,
    Pruned,
    PruneRule,
    local_entries,
    prune_local,
    prune_shared,
    shared_entries,
)
from gfxsmith.cache.shared import SharedCache
from gfxsmith.cache.wheels import WheelCache
from gfxsmith.config.settings import Settings
from gfxsmith.engine.objects import ObjectCache, SharedObjects
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.lock import platform_of
from gfxsmith.operations.plan import plan_for
from gfxsmith.operations.replay import locks_for
from gfxsmith.operations.services import open_shared, using_cache, with_writable_cache
from gfxsmith.planner.key import build_flag_variables, made_from
from gfxsmith.planner.plan import Step

FORMAT = 1
_LOCKS = ("gfxsmith.lock", "pylock.toml")


@dataclass(frozen=True, slots=True)
class CacheUsage:
    """How much a cache holds of one kind. `size_bytes` is None where a store cannot tell."""

    entries: int
    size_bytes: int | None


@dataclass(frozen=True, slots=True)
class CacheInfo:
    """Each cache's usage by kind. `shared` is None if there is none, or it does not answer."""

    local: dict[str, CacheUsage]
    wheels: list[Path]
    url: str | None
    shared: dict[str, CacheUsage] | None


@dataclass(frozen=True, slots=True)
class CacheTransfer:
    """What was copied. What both sides had is not counted."""

    url: str
    wheels: list[str]
    objects: int


def info(settings: Settings, emit: Sink = discard) -> CacheInfo:
    """Measure the local cache and the shared one."""
    local = usage_by_kind(local_entries(settings.cache_dir, *Lifetime))
    cached = WheelCache(settings.cache_dir / "wheels", emit).entries()
    wheels = sorted((entry / manifest.wheel for entry, manifest in cached), key=lambda p: p.name)
    if not (shared := open_shared(settings, emit)):
        return CacheInfo(local, wheels, None, None)
    if (entries := shared_entries(shared)) is None:
        objects = SharedObjects(shared)
        batches = sum(len(objects.batches(command)) for command in objects.commands())
        counts = {"wheels": len(shared.entries("wheels")), "objects": batches}
        there = {kind: CacheUsage(count, None) for kind, count in counts.items() if count}
    else:
        there = usage_by_kind(entries)
    return CacheInfo(local, wheels, shared.url, there if shared.readable else None)


def usage_by_kind(entries: Iterable[CacheEntry]) -> dict[str, CacheUsage]:
    """Sum the entries by kind."""
    sizes: dict[str, list[int]] = {}
    for entry in entries:
        sizes.setdefault(entry.kind, []).append(entry.size_bytes)
    return {kind: CacheUsage(len(each), sum(each)) for kind, each in sizes.items()}


def push(settings: Settings, names: Iterable[str], *, again: bool, emit: Sink) -> CacheTransfer:
    """Upload the named components' wheels to the shared cache, or else every wheel and object.

    With `again`, also upload what is there already.
    """
    shared, recipes = _shared(settings, emit, to_write=True), _recipes(settings, names)
    with using_cache(settings, emit) as settings:
        cache = WheelCache(settings.cache_dir / "wheels", emit, shared)
        wheels = [
            manifest.wheel
            for entry, manifest in cache.entries()
            if (manifest.recipe in recipes or not recipes) and cache.push(entry, again=again)
        ]
        local, remote = ObjectCache(settings.cache_dir / "objects"), SharedObjects(shared)
        count = 0
        for command in () if recipes else local.commands():
            there = set() if again else set(remote.batches(command))
            for each in local.manifests(command):
                if each.batch not in there and (path := local.sound(command, each)):
                    count += remote.publish(command, each, path)
    return CacheTransfer(shared.url, sorted(wheels), count)


def pull(settings: Settings, names: Iterable[str], emit: Sink = discard) -> CacheTransfer:
    """Download the named components' wheels from the shared cache, or every wheel and object."""
    shared, recipes = _shared(settings, emit, to_write=False), _recipes(settings, names)
    with using_cache(settings, emit) as settings, tempfile.TemporaryDirectory() as scratch:
        wheels = WheelCache(settings.cache_dir / "wheels", emit, shared).pull(recipes)
        local, remote = ObjectCache(settings.cache_dir / "objects"), SharedObjects(shared)
        count, path = 0, Path(scratch, "object.o")
        for command in () if recipes else remote.commands():
            here = {each.batch for each in local.manifests(command) if local.sound(command, each)}
            for each in remote.manifests(command, sorted(set(remote.batches(command)) - here)):
                if remote.fetch(command, each, path):
                    local.put(command, each, path)
                    path.unlink()
                    count += 1
    return CacheTransfer(shared.url, sorted(wheel.name for wheel in wheels), count)


def prune(
    settings: Settings, rule: PruneRule, *, shared: bool = False, emit: Sink = discard
) -> Pruned:
    """Delete what the rule selects from the local cache, or from the shared one."""
    if not shared:
        linked = settings.environ.get("UV_LINK_MODE") == "symlink"
        directory = with_writable_cache(settings, emit).cache_dir
        return prune_local(directory, rule, packages_are_linked=linked)
    store = _shared(settings, emit, to_write=not rule.dry_run)
    if (entries := shared_entries(store)) is None:
        raise UsageError(
            f"the files in {store.url} cannot be listed from here",
            hint="prune on the server, with its directory as --cache; S3 needs s3:ListBucket",
        )
    return prune_shared(store, entries, rule)


def _shared(settings: Settings, emit: Sink, *, to_write: bool) -> SharedCache:
    if not settings.cache:
        hint = "give --cache URL, or set cache in gfxsmith.toml"
        raise UsageError("no shared cache is configured", hint=hint)
    if to_write and settings.cache_read_only:
        hint = "leave out --cache-read-only, or set GFXSMITH_CACHE_READ_ONLY=false"
        raise UsageError("the shared cache is set to read-only", hint=hint)
    settings = replace(settings, cache_read_only=not to_write)
    if not (shared := open_shared(settings, emit, strict=True)):
        raise UsageError("the shared cache needs the network", hint="leave out --offline")
    return shared


def _recipes(settings: Settings, names: Iterable[str]) -> set[str]:
    return {catalog(settings).wanted(name).name for name in names}


@dataclass(frozen=True, slots=True)
class CiKey:
    """A CI cache key. Any cache whose key starts with `prefix` is worth restoring, to `paths`."""

    key: str
    prefix: str
    paths: tuple[Path, ...]


def cache_key(settings: Settings, emit: Sink = discard) -> CiKey:
    """Make a CI cache key, the same before and after the install, with or without a compiler.

    It may be coarse: each wheel and object inside is found by its own exact key.
    """
    environment = platform_of(settings)
    plan = plan_for(environment, settings, emit, locks_for(settings)).plan
    locks = [path for name in _LOCKS if (path := settings.project / name).is_file()]
    torch = environment.python.torch if settings.into else None
    facts = {
        "archs": plan.build_for,
        "stack": plan.stack and [plan.stack.name, plan.stack.rocm],
        "torch": torch and torch.version,
        "python": plan.python,
        "libc": platform.libc_ver(),
        "variables": build_flag_variables(settings.environ),
        "steps": {step.name: _made_from(step) for step in plan.steps},
        "packages": sorted(settings.packages),
        "files": [read_text(path) for path in (*locks, *settings.requirements)],
    }
    prefix = "-".join(["gfxsmith", f"v{FORMAT}", platform.machine(), *plan.build_for, ""])
    paths = tuple(settings.cache_dir / name for name in ("wheels", "objects"))
    return CiKey(prefix + json_digest(facts)[:32], prefix, paths)


def _made_from(step: Step) -> object:
    return made_from(step) if step.variant.source else step.title
