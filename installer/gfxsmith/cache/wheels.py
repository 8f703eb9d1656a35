"""The cache of built wheels, keyed by a digest of their inputs, and the reasons for a miss."""

import heapq
import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.base.filelocks import locked
from gfxsmith.base.files import file_digest, publishing, remove_atomically
from gfxsmith.base.urls import redacted
from gfxsmith.cache.local import touch
from gfxsmith.cache.manifest import DIGEST, MANIFEST, WheelManifest, recipe_of
from gfxsmith.cache.shared import WHEELS_DIR, SharedCache, SharedWheels, claimed

_MAX_MANIFESTS_READ = 1000
_MAX_DIFFERENCES = 3
_LONGEST_VALUE = 60


class WheelCache:
    """The local wheel cache, backed by an optional shared one.

    An entry is a directory `KEY` with the wheel and its manifest. A second build of the same key,
    which a lock pins, is in `KEY-SHA256`.
    """

    def __init__(self, directory: Path, emit: Sink, shared: SharedCache | None = None) -> None:
        self.shared = shared
        self._directory = directory
        self._emit = emit
        self._remote = shared and SharedWheels(shared)

    def get(self, key: str, sha256: str | None = None) -> Path | None:
        """Look up a wheel on this machine, and then in the shared cache.

        With `sha256`, only that build matches. Without it, a wheel that only this machine has is
        uploaded too.
        """
        if not all(map(DIGEST.fullmatch, filter(None, [key, sha256]))):
            return None
        if wheel := self._local(key, sha256):
            if not sha256:
                self.push(wheel.parent)
            return wheel
        return self._pull(key, sha256)

    def put(
        self,
        key: str,
        wheel: Path,
        inputs: Mapping[str, object],
        layout: Sequence[Mapping[str, object]] = (),
        built_with: Mapping[str, str] | None = None,
    ) -> Path:
        """Move a wheel into the cache, and upload it to the shared one."""
        manifest = WheelManifest(
            wheel.name, file_digest(wheel), dict(inputs), layout, built_with or {}
        )
        entry = self._place_for(key, manifest)
        with publishing(entry) as pending:
            pending.mkdir()
            shutil.move(wheel, pending / wheel.name)
            (pending / MANIFEST).write_bytes(manifest.encoded())
        if self._remote:
            self._remote.publish(key, manifest, entry / wheel.name, first=True)
        return entry / wheel.name

    def withdraw(self, key: str, wheel: Path) -> None:
        """Take a wheel that was found to be wrong out of both caches."""
        if self._remote and (manifest := WheelManifest.of_entry(wheel.parent)):
            self._remote.withdraw(key, manifest.sha256)
        remove_atomically(wheel.parent)

    @contextmanager
    def building(
        self,
        key: str,
        what: str,
        deadline: float | None = None,
        is_done: Callable[[], bool] | None = None,
    ) -> Iterator[None]:
        """Lock a key against all who share either cache. Inside, `get` again before building."""
        with ExitStack() as held:
            build, is_done = f"the same build of {what}", is_done or (lambda: bool(self.get(key)))
            held.enter_context(locked(self.lock_file(key), build, self._emit, deadline))
            if self.shared and not is_done():
                claim = claimed(
                    self.shared,
                    f"{WHEELS_DIR}/{key}/claim",
                    what,
                    is_done=is_done,
                    deadline=deadline,
                    emit=self._emit,
                )
                held.enter_context(claim)
            yield

    def lock_file(self, key: str) -> Path:
        return self._directory / f"{key}.lock"

    def explain_miss(self, inputs: Mapping[str, object]) -> str | None:
        """Explain a cache miss, as in "torch differs (was 2.8.0, now 2.9.0)".

        Return None if that recipe was never built.
        """
        recipe = recipe_of(inputs)
        latest = filter(None, map(WheelManifest.of_entry, self._latest()))
        others = [manifest for manifest in latest if manifest.recipe == recipe]
        others += self._remote.latest_of(recipe) if self._remote else ()
        return explain_miss(inputs, (manifest.inputs for manifest in others))

    def entries(self) -> Iterator[tuple[Path, WheelManifest]]:
        """Yield the entries on this machine, without reading their wheels."""
        for entry in self._directory.glob("[0-9a-f]*/"):
            if manifest := WheelManifest.of_entry(entry):
                yield entry, manifest

    def push(self, entry: Path, *, again: bool = False) -> bool:
        """Upload an entry if it is intact and not shared yet. Return True if it was sent."""
        key, manifest = entry.name.partition("-")[0], WheelManifest.of_entry(entry)
        if not (self.shared and self._remote and self.shared.writable and manifest):
            return False
        if not again and self._remote.manifest(key, manifest.sha256) and self._remote.manifest(key):
            return False
        wheel = self._checked(entry, None)
        return wheel is not None and self._remote.publish(key, manifest, wheel, first=False)

    def pull(self, recipes: Collection[str] = ()) -> list[Path]:
        """Download the shared wheels that this machine lacks: of these recipes, or else all."""
        lacking = [
            key
            for key, manifest in (self._remote.entries() if self._remote else ())
            if (manifest.recipe in recipes or not recipes) and not self._local(key, manifest.sha256)
        ]
        return list(filter(None, (self._pull(key, None) for key in lacking)))

    def _latest(self) -> list[Path]:
        """The entries that were used last. Reading all of a large cache would take many seconds."""
        times = []
        with suppress(OSError), os.scandir(self._directory) as entries:
            for entry in entries:
                with suppress(OSError):
                    times.append((entry.stat().st_mtime, entry.name))
        return [self._directory / name for _, name in heapq.nlargest(_MAX_MANIFESTS_READ, times)]

    def _local(self, key: str, sha256: str | None) -> Path | None:
        names = [key, f"{key}-{sha256}"] if sha256 else [key]
        return next(filter(None, (self._checked(self._directory / n, sha256) for n in names)), None)

    def _checked(self, entry: Path, sha256: str | None) -> Path | None:
        touch(entry)
        if not entry.exists():
            return None
        if manifest := WheelManifest.of_entry(entry):
            if sha256 not in (None, manifest.sha256):
                return None
            with suppress(OSError):
                if file_digest(entry / manifest.wheel) == manifest.sha256:
                    return entry / manifest.wheel
        self._emit(WarningEvent(f"the cached wheel in {entry} is damaged, and will be built again"))
        with suppress(OSError):  # the cache may be read-only
            remove_atomically(entry)
        return None

    def _pull(self, key: str, sha256: str | None) -> Path | None:
        if not (self._remote and (manifest := self._remote.manifest(key, sha256))):
            return None
        entry = self._place_for(key, manifest)
        with suppress(_NotFetched):
            with publishing(entry) as pending:
                if not self._remote.fetch(key, manifest, pending):
                    raise _NotFetched
                (pending / MANIFEST).write_bytes(manifest.encoded())
            return entry / manifest.wheel
        return None

    def _place_for(self, key: str, manifest: WheelManifest) -> Path:
        there = WheelManifest.of_entry(self._directory / key)
        taken = there and there.sha256 != manifest.sha256
        return self._directory / (f"{key}-{manifest.sha256}" if taken else key)


class _NotFetched(Exception):
    """Leaves `publishing` with nothing published."""


# The parts of a key, by their path in it. The first that fits names a difference.
_WORDS = {
    "torch": "torch",
    "python": "Python",
    "archs": "the list of archs",
    "toolchain": "the GPU compiler",
    "host": "the C++ compiler or C library",
    "format": "gfxsmith's way of building",
    "recipe.version": "the version",
    "recipe.variant": "the variant",
    "commit": "the source",
    "recipe.source": "the source",
    "recipe.files.": "the recipe's {}",
    "recipe.": "the recipe's {}",
    "options.": "the option {}",
    "variables.": "{}",
    "compilers.": "{}",
    "executable": "the list of executable files",
    "build-requires.": "the build requirement {}",
    "needs.": "the build of {}",
}


def explain_miss(wanted: Mapping[str, object], others: Iterable[Mapping[str, Any]]) -> str | None:
    """Say how the closest of the other builds differs from the wanted one."""
    now = dict(_leaves(redacted(wanted)))
    found = filter(None, (_differences(dict(_leaves(redacted(other))), now) for other in others))
    if not (nearest := min(found, key=len, default=None)):
        return None
    more = [f"and {len(nearest) - _MAX_DIFFERENCES} more"] if nearest[_MAX_DIFFERENCES:] else []
    return "; ".join([*nearest[:_MAX_DIFFERENCES], *more])


def _leaves(table: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, object]]:
    for name, value in table.items():
        if isinstance(value, dict) and above.count(".") < 4:
            yield from _leaves(value, f"{above}{name}.")
        else:
            yield f"{above}{name}", value


def _differences(then: Mapping[str, object], now: Mapping[str, object]) -> list[str]:
    descriptions: dict[str, str] = {}
    for path in sorted({*then, *now}, key=lambda path: (not path.endswith(".version"), path)):
        if then.get(path) != now.get(path):
            old, new = _shown(then.get(path)), _shown(now.get(path))
            subject = _subject(path)
            values = f" (was {old}, now {new})" if old and new else ""
            descriptions.setdefault(subject, f"{subject} differs{values}")
    return list(descriptions.values())


def _subject(path: str) -> str:
    start = next((start for start in _WORDS if path.startswith(start)), None)
    return _WORDS[start].format(path[len(start) :]) if start else path


def _shown(value: object) -> str:
    """Format a value, or return "" for a digest or a long text, which would not help the reader."""
    if isinstance(value, list):
        text = ",".join(map(str, value))
    else:
        text = "unset" if value is None else value if isinstance(value, str) else json.dumps(value)
    return "" if DIGEST.fullmatch(text) or len(text) > _LONGEST_VALUE else text
