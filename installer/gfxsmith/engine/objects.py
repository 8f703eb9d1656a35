"""Compiled objects in the local and the shared cache, and one build's use of both."""

import queue
import shutil
import threading
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from gfxsmith.base.events import Note, WarningEvent
from gfxsmith.base.files import file_digest, json_digest, publishing, remove_atomically
from gfxsmith.cache.local import touch
from gfxsmith.cache.shared import SharedCache
from gfxsmith.engine.local import CompileResult
from gfxsmith.engine.scheduler import BuildLog
from gfxsmith.engine.units import Batch, Usage

# For the last objects to be sent, when a time limit or an error has stopped the build.
GRACE_S = 60
INTERRUPTED_GRACE_S = 3
FORMAT = "v1"
OBJECT = "object.o"
MANIFEST = "manifest.json"
OBJECTS_DIR = "objects"
AT_ONCE = 8


# The object cache: `v1/COMMAND/BATCH/`, holding `object.o` and `manifest.json`.
#
# An entry lists the units in it. A build takes any entries whose units it all wants, however they
# were batched, so a wider slice reuses a narrower one and one machine's objects serve another.


class ObjectManifest(BaseModel):
    """An object's metadata. Only `units` and `sha256` decide anything; the rest is provenance."""

    units: tuple[str, ...]
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    group: str
    names: tuple[str, ...]
    usage: Usage

    @property
    def batch(self) -> str:
        return json_digest(self.units)


@dataclass(frozen=True, slots=True)
class Object:
    batch: Batch
    path: Path


class ObjectCache:
    """The local cache of compiled objects."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory.absolute() / FORMAT

    def commands(self) -> list[str]:
        return sorted(path.name for path in self._directory.glob("[0-9a-f]*/"))

    def manifests(self, command: str) -> list[ObjectManifest]:
        return list(filter(None, map(_read, (self._directory / command).glob("[0-9a-f]*"))))

    def sound(self, command: str, manifest: ObjectManifest) -> Path | None:
        """Return the object's path if it is cached and intact. A damaged entry is removed."""
        entry = self._directory / command / manifest.batch
        touch(entry)
        with suppress(OSError):
            if file_digest(entry / OBJECT) == manifest.sha256:
                return entry / OBJECT
        with suppress(OSError):
            remove_atomically(entry)
        return None

    def put(self, command: str, manifest: ObjectManifest, path: Path) -> None:
        with publishing(self._directory / command / manifest.batch) as pending:
            pending.mkdir()
            shutil.copyfile(path, pending / OBJECT)
            (pending / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")


def parse(data: bytes, batch: str) -> ObjectManifest | None:
    """Parse a manifest, or return None if it is damaged."""
    with suppress(ValidationError):
        manifest = ObjectManifest.model_validate_json(data)
        if manifest.batch == batch and len(set(manifest.units)) == len(manifest.units) > 0:
            return manifest
    return None


def _read(entry: Path) -> ObjectManifest | None:
    """A damaged entry is removed, so that the next build can publish it anew."""
    with suppress(OSError):
        if manifest := parse((entry / MANIFEST).read_bytes(), entry.name):
            return manifest
    with suppress(OSError):
        remove_atomically(entry)
    return None


class ObjectStore:
    """Both caches, as one build uses them. `work` is the build's own directory for objects."""

    def __init__(
        self, local: ObjectCache, shared: SharedCache | None, work: Path, log: BuildLog
    ) -> None:
        self._local = local
        self._remote = shared and SharedObjects(shared)
        self._sender = self._remote and Sender(self._remote)
        self._work = work
        self._log = log
        self._local_failed = False
        self._fetched_kernels = 0

    def take(self, wanted: Batch) -> list[Object]:
        """Find intact cached objects, largest first, with only wanted units and none twice."""
        command = wanted.command.key
        here = self._local.manifests(command)
        shared = self._remote.batches(command) if self._remote else []
        others = sorted(set(shared) - {manifest.batch for manifest in here})
        there = self._remote.manifests(command, others) if self._remote else []
        missing = {source.key: source for source in wanted.sources}
        found = []
        for manifest in _largest_first([*here, *there]):
            if not missing.keys() >= set(manifest.units):
                continue
            batch = Batch(wanted.command, tuple(missing[key] for key in manifest.units))
            path = self._local.sound(command, manifest)
            if path and self._sender and manifest.batch not in shared:
                self._sender.send(command, manifest, path)
            if path := path or (self._fetch(batch, manifest) if manifest.batch in shared else None):
                found.append(Object(batch, path))
                for key in manifest.units:
                    del missing[key]
        return found

    def announce(self) -> None:
        """Report how many kernels came from the shared cache."""
        if self._fetched_kernels:
            text = f"{self._fetched_kernels} of the kernels came from the shared cache."
            self._log.emit(Note(text))

    def keep(self, batch: Batch, outcome: CompileResult) -> Object:
        """Save a newly compiled object in the build directory and in both caches."""
        path = self._work / f"{batch.key[:32]}.o"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(outcome.code)
        manifest = ObjectManifest(
            units=tuple(source.key for source in batch.sources),
            sha256=file_digest(path),
            group=batch.command.name,
            names=batch.names,
            usage=outcome.usage,
        )
        if self._sender:
            self._sender.send(batch.command.key, manifest, path)
        self._keep_locally(batch, manifest, path)
        return Object(batch, path)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        grace_s = GRACE_S if isinstance(error, Exception) else INTERRUPTED_GRACE_S
        if self._sender and not self._sender.finish(grace_s if error else None):
            self._log.emit(WarningEvent("some objects were not uploaded; run gfxsmith cache push"))

    def _fetch(self, batch: Batch, manifest: ObjectManifest) -> Path | None:
        path = self._work / "shared" / f"{batch.key[:32]}.o"
        if not (self._remote and self._remote.fetch(batch.command.key, manifest, path)):
            return None
        self._fetched_kernels += batch.kernels
        self._keep_locally(batch, manifest, path)
        return path

    def _keep_locally(self, batch: Batch, manifest: ObjectManifest, path: Path) -> None:
        try:
            self._local.put(batch.command.key, manifest, path)
        except OSError as error:
            if not self._local_failed:
                self._log.emit(WarningEvent(f"cannot write objects to the local cache: {error}"))
            self._local_failed = True


def _largest_first(manifests: Iterable[ObjectManifest]) -> list[ObjectManifest]:
    """The order is the same wherever an object lies, so that machines link the same ones."""
    return sorted(manifests, key=lambda manifest: (-len(manifest.units), manifest.batch))


class SharedObjects:
    def __init__(self, shared: SharedCache) -> None:
        self.shared = shared
        self._entered: set[str] = set()

    def commands(self) -> list[str]:
        return self.shared.entries(OBJECTS_DIR)

    def batches(self, command: str) -> list[str]:
        return self.shared.entries(f"{OBJECTS_DIR}/{command}")

    def manifests(self, command: str, batches: list[str]) -> list[ObjectManifest]:
        def read(batch: str) -> ObjectManifest | None:
            data = self.shared.read(f"{OBJECTS_DIR}/{command}/{batch}/{MANIFEST}")
            manifest = parse(data, batch) if data else None
            if data and not manifest:
                self.shared.damaged("an object")
            return manifest

        with ThreadPoolExecutor(AT_ONCE) as pool:
            return list(filter(None, pool.map(read, batches)))

    def fetch(self, command: str, manifest: ObjectManifest, path: Path) -> bool:
        name = f"{OBJECTS_DIR}/{command}/{manifest.batch}/{manifest.sha256}.o"
        return self.shared.fetch(name, manifest.sha256, path)

    def publish(self, command: str, manifest: ObjectManifest, path: Path) -> bool:
        entry = f"{OBJECTS_DIR}/{command}/{manifest.batch}"
        if not self.shared.write(f"{entry}/{manifest.sha256}.o", path):
            return False
        if not self.shared.write(f"{entry}/{MANIFEST}", manifest.model_dump_json().encode()):
            return False
        self.shared.enter(f"{OBJECTS_DIR}/{command}", manifest.batch)
        if command not in self._entered:
            self.shared.enter(OBJECTS_DIR, command)
            self._entered.add(command)
        return True


class Sender:
    """Publishes in the background, so that no compiler waits for the network."""

    def __init__(self, remote: SharedObjects) -> None:
        self._remote = remote
        self._queue: queue.SimpleQueue[tuple[str, ObjectManifest, Path] | None] = (
            queue.SimpleQueue()
        )
        self._dropped = False
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def send(self, command: str, manifest: ObjectManifest, path: Path) -> None:
        self._queue.put((command, manifest, path))

    def finish(self, patience_s: float | None) -> bool:
        """Wait for the uploads. Return False if objects were left unsent."""
        self._queue.put(None)
        self._thread.join(patience_s)
        self._dropped = self._thread.is_alive()
        return not self._dropped

    def _work(self) -> None:
        while (task := self._queue.get()) and not self._dropped:
            self._remote.publish(*task)
