"""Lists the entries of the local and shared caches, and prunes the least recently used."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

from gfxsmith.base.files import remove_atomically
from gfxsmith.cache.local import busy_since
from gfxsmith.cache.shared import SILENCE_S, SharedCache
from gfxsmith.cache.store import Item

_COARSEST_CLOCK_S = 2
_DIGEST = "[0-9a-f]{64}"
_PENDING = r"\.pending-\w{8,}"
_FILE = rf"{_DIGEST}\.(whl|json|o)|manifest\.json|claim|{_PENDING}"
_SHARED = {
    "wheels": re.compile(rf"({_DIGEST})/(?:{_FILE})"),
    "objects": re.compile(rf"({_DIGEST}/{_DIGEST})/(?:{_FILE})"),
}


# What the caches hold. Only names that gfxsmith gives count, so nothing else is ever deleted.


class Lifetime(Enum):
    """When a kind of cache entry may be deleted."""

    ENTRY = auto()  # its time is that of its last use
    SCRATCH = auto()  # a running command may be writing in it
    WHOLE = auto()  # another tool's, which can go only all at once
    KEPT = auto()  # environments depend on it


@dataclass(frozen=True, slots=True)
class CacheEntry:
    """A cache entry. `name` is its path from the root; `files` lists those of a shared one."""

    kind: str
    name: str
    size_bytes: int
    used_at: float
    life: Lifetime = Lifetime.ENTRY
    files: tuple[str, ...] = ()


# kind, directories, names, life
_LOCAL = (
    ("wheels", "wheels", f"{_DIGEST}(-{_DIGEST})?", Lifetime.ENTRY),
    ("objects", "objects/v1/*", _DIGEST, Lifetime.ENTRY),
    ("objects", "objects/files", rf"{_DIGEST}\.(o|record)", Lifetime.ENTRY),
    ("sources", "downloads", _DIGEST, Lifetime.ENTRY),
    ("sources", "git", _DIGEST, Lifetime.ENTRY),
    ("logs", "logs", r".+-[0-9a-f]{12}\.log", Lifetime.ENTRY),
    ("leftovers", "builds", r".+-[0-9a-f]{12}|venv-\w{8}", Lifetime.SCRATCH),
    *(
        ("leftovers", directory, _PENDING, Lifetime.SCRATCH)
        for directory in (
            *("wheels", "objects/v1/*", "objects/files"),
            *("downloads", "git", "logs", "builds", ""),
        )
    ),
    ("packages", "", "uv", Lifetime.WHOLE),
    ("compiled", "", "ccache|bytecode|first-use", Lifetime.WHOLE),
    ("toolchains", "toolchains", r"[^.].*(?<!\.lock)", Lifetime.KEPT),
)


def local_entries(cache_dir: Path, *lives: Lifetime) -> Iterator[CacheEntry]:
    """Yield the local cache's entries of the given lifetimes."""
    for kind, directories, names, life in _LOCAL:
        if life not in lives:
            continue
        for path in cache_dir.glob(f"{directories}/*" if directories else "*"):
            if re.fullmatch(names, path.name):
                with suppress(FileNotFoundError):
                    used_at, name = path.lstat().st_mtime, str(path.relative_to(cache_dir))
                    yield CacheEntry(kind, name, _own_bytes(path), used_at, life)


def shared_entries(shared: SharedCache) -> list[CacheEntry] | None:
    """List the shared cache's entries, or return None if the store cannot be listed."""
    entries = []
    for kind, pattern in _SHARED.items():
        if (items := shared.files(kind)) is None:
            return None
        grouped: dict[str, list[Item]] = defaultdict(list)
        for item in items:
            if match := pattern.fullmatch(item.name):
                grouped[match[1]].append(item)
        for name, own in grouped.items():
            files = tuple(f"{kind}/{item.name}" for item in own)
            size_bytes, used_at = sum(i.size_bytes for i in own), max(i.written_at for i in own)
            life = Lifetime.SCRATCH if f"{kind}/{name}/claim" in files else Lifetime.ENTRY
            entries.append(CacheEntry(kind, f"{kind}/{name}", size_bytes, used_at, life, files))
    return entries


def _own_bytes(path: Path) -> int:
    """Count what deleting it frees. uv links its files into environments, and those stay."""
    if path.is_symlink() or not path.is_dir():
        return path.lstat().st_size
    total = 0
    for directory, _, names in os.walk(path):
        for name in names:
            with suppress(OSError):
                facts = os.lstat(f"{directory}/{name}")
                total += facts.st_size if facts.st_nlink == 1 else 0
    return total


@dataclass(frozen=True, slots=True)
class PruneRule:
    """Which entries to delete: those that meet any of the conditions."""

    older_than_s: float | None = None
    max_bytes: int | None = None
    everything: bool = False
    dry_run: bool = False


@dataclass(frozen=True, slots=True)
class Pruned:
    """The result of pruning. `spared` has the entries that a running command is using."""

    removed: list[CacheEntry]
    spared: list[CacheEntry]
    left_bytes: int


def prune_local(cache_dir: Path, rule: PruneRule, *, packages_are_linked: bool = False) -> Pruned:
    """Prune the local cache. `packages_are_linked` means environments symlink into uv's cache."""

    @lru_cache(maxsize=1)
    def busy_at(tick: int) -> float | None:
        return busy_since(cache_dir)

    def in_use(entry: CacheEntry) -> bool:
        if (since := busy_at(int(time.monotonic() * 50))) is None:
            return False
        with suppress(FileNotFoundError):
            used_at = (cache_dir / entry.name).lstat().st_mtime
            return entry.life is not Lifetime.ENTRY or used_at >= since - _COARSEST_CLOCK_S
        return False

    def delete(entry: CacheEntry) -> None:
        remove_atomically(cache_dir / entry.name)

    lives = [Lifetime.ENTRY, Lifetime.SCRATCH, *([Lifetime.WHOLE] if rule.everything else [])]
    entries = local_entries(cache_dir, *lives)
    free = (each for each in entries if not (packages_are_linked and each.kind == "packages"))
    return _prune(free, rule, in_use, delete)


def prune_shared(shared: SharedCache, entries: Iterable[CacheEntry], rule: PruneRule) -> Pruned:
    """Prune the shared cache.

    A build works on copies of what it takes, so only a wheel that is claimed is in use.
    """

    def in_use(entry: CacheEntry) -> bool:
        return entry.life is Lifetime.SCRATCH and time.time() - entry.used_at < SILENCE_S

    def delete(entry: CacheEntry) -> None:
        for name in sorted(entry.files, key=lambda name: not name.endswith(".json")):
            shared.delete(name)  # the manifests first: without them the rest is not looked for

    pruned = _prune(entries, rule, in_use, delete)
    gone: dict[str, set[str]] = defaultdict(set)
    for entry in () if rule.dry_run else pruned.removed:
        directory, _, name = entry.name.rpartition("/")
        gone[directory].add(name)
    for directory, names in gone.items():
        shared.strike(directory, names)
    return pruned


def _prune(
    entries: Iterable[CacheEntry],
    rule: PruneRule,
    in_use: Callable[[CacheEntry], bool],
    delete: Callable[[CacheEntry], None],
) -> Pruned:
    oldest_first = sorted(entries, key=lambda entry: entry.used_at)
    left_bytes, now = sum(entry.size_bytes for entry in oldest_first), time.time()
    removed, spared = [], []
    for entry in oldest_first:
        old = rule.older_than_s is not None and now - entry.used_at > rule.older_than_s
        full = rule.max_bytes is not None and left_bytes > rule.max_bytes
        if not (old or full or rule.everything):
            break
        if in_use(entry):
            spared.append(entry)
            continue
        if not rule.dry_run:
            delete(entry)
        removed.append(entry)
        left_bytes -= entry.size_bytes
    return Pruned(removed, spared, left_bytes)
