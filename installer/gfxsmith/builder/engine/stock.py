"""The objects that one build takes from the caches, and gives to them."""

from collections.abc import Iterable
from pathlib import Path
from types import TracebackType
from typing import Self

from gfxsmith.builder.engine.compiler import Outcome
from gfxsmith.builder.engine.journal import Journal
from gfxsmith.builder.engine.objects import Manifest, Object, ObjectCache
from gfxsmith.builder.engine.sharing import Sender, SharedObjects
from gfxsmith.builder.engine.work import Batch
from gfxsmith.cache.shared import Shared
from gfxsmith.events import Caution, Note
from gfxsmith.files import file_digest

# For the last objects to be sent, when a time limit or an error has stopped the build.
GRACE_S = 60
INTERRUPTED_GRACE_S = 3


class Stock:
    """`work` is the build's own folder for objects."""

    def __init__(
        self, local: ObjectCache, shared: Shared | None, work: Path, journal: Journal
    ) -> None:
        self._local = local
        self._remote = shared and SharedObjects(shared)
        self._sender = self._remote and Sender(self._remote)
        self._work = work
        self._journal = journal
        self._local_failed = False
        self._fetched_kernels = 0

    def take(self, wanted: Batch) -> list[Object]:
        """Sound objects that hold wanted units only, and no unit twice. Larger ones come first."""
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
        if self._fetched_kernels:
            text = f"{self._fetched_kernels} of the kernels came from the shared cache."
            self._journal.emit(Note(text))

    def keep(self, batch: Batch, outcome: Outcome) -> Object:
        path = self._work / f"{batch.key[:32]}.o"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(outcome.code)
        manifest = Manifest(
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
            self._journal.emit(Caution("some objects were not shared; gfxsmith cache push does it"))

    def _fetch(self, batch: Batch, manifest: Manifest) -> Path | None:
        path = self._work / "shared" / f"{batch.key[:32]}.o"
        if not (self._remote and self._remote.fetch(batch.command.key, manifest, path)):
            return None
        self._fetched_kernels += batch.kernels
        self._keep_locally(batch, manifest, path)
        return path

    def _keep_locally(self, batch: Batch, manifest: Manifest, path: Path) -> None:
        try:
            self._local.put(batch.command.key, manifest, path)
        except OSError as error:
            if not self._local_failed:
                self._journal.emit(Caution(f"objects are not kept for the next build: {error}"))
            self._local_failed = True


def _largest_first(manifests: Iterable[Manifest]) -> list[Manifest]:
    """The order is the same wherever an object lies, so that machines link the same ones."""
    return sorted(manifests, key=lambda manifest: (-len(manifest.units), manifest.batch))
