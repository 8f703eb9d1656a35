"""Makes a cache smaller, beginning with what was used longest ago."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from gfxsmith.cache.claims import SILENCE_S
from gfxsmith.cache.contents import Entry, Life, local_entries
from gfxsmith.cache.local import busy_since
from gfxsmith.cache.shared import Shared
from gfxsmith.files import withdraw

_COARSEST_CLOCK_S = 2


@dataclass(frozen=True, slots=True)
class Rule:
    """An entry goes if any part says so."""

    older_than_s: float | None = None
    max_bytes: int | None = None
    everything: bool = False
    dry_run: bool = False


@dataclass(frozen=True, slots=True)
class Pruned:
    """`spared` would have gone, but a running command uses it."""

    removed: list[Entry]
    spared: list[Entry]
    left_bytes: int


def prune_local(cache_dir: Path, rule: Rule, *, packages_are_linked: bool = False) -> Pruned:
    """With `packages_are_linked`, environments hold symbolic links into uv's cache."""

    @lru_cache(maxsize=1)
    def busy_at(tick: int) -> float | None:
        return busy_since(cache_dir)

    def in_use(entry: Entry) -> bool:
        if (since := busy_at(int(time.monotonic() * 50))) is None:
            return False
        with suppress(FileNotFoundError):
            used_at = (cache_dir / entry.name).lstat().st_mtime
            return entry.life is not Life.ENTRY or used_at >= since - _COARSEST_CLOCK_S
        return False

    def delete(entry: Entry) -> None:
        withdraw(cache_dir / entry.name)

    lives = [Life.ENTRY, Life.SCRATCH, *([Life.WHOLE] if rule.everything else [])]
    entries = local_entries(cache_dir, *lives)
    free = (each for each in entries if not (packages_are_linked and each.kind == "packages"))
    return _prune(free, rule, in_use, delete)


def prune_shared(shared: Shared, entries: Iterable[Entry], rule: Rule) -> Pruned:
    """A build works on copies of what it takes, so only a wheel that is claimed is in use."""

    def in_use(entry: Entry) -> bool:
        return entry.life is Life.SCRATCH and time.time() - entry.used_at < SILENCE_S

    def delete(entry: Entry) -> None:
        for name in sorted(entry.files, key=lambda name: not name.endswith(".json")):
            shared.delete(name)  # the manifests first: without them the rest is not looked for

    pruned = _prune(entries, rule, in_use, delete)
    gone: dict[str, set[str]] = defaultdict(set)
    for entry in () if rule.dry_run else pruned.removed:
        folder, _, name = entry.name.rpartition("/")
        gone[folder].add(name)
    for folder, names in gone.items():
        shared.strike(folder, names)
    return pruned


def _prune(
    entries: Iterable[Entry],
    rule: Rule,
    in_use: Callable[[Entry], bool],
    delete: Callable[[Entry], None],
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
