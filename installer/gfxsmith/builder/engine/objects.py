"""The object cache: `v1/COMMAND/BATCH/`, holding `object.o` and `manifest.json`.

An entry lists the units in it. A build takes any entries whose units it all wants, however they
were batched, so a wider slice reuses a narrower one and one machine's objects serve another.
"""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, ValidationError

from gfxsmith.builder.engine.work import Batch
from gfxsmith.files import file_digest, json_digest, publishing, remove

FORMAT = "v1"
OBJECT = "object.o"
MANIFEST = "manifest.json"


@dataclass(frozen=True, slots=True)
class Usage:
    """What a compiler run took. `started_at` is a Unix time."""

    cpu_s: float
    wall_s: float
    peak_bytes: int
    started_at: float


class Manifest(BaseModel):
    """Only `units` and `sha256` decide anything; the rest tells how the object came to be."""

    units: tuple[str, ...]
    sha256: str
    group: str
    names: tuple[str, ...]
    usage: Usage


@dataclass(frozen=True, slots=True)
class Object:
    batch: Batch
    path: Path


class ObjectCache:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute() / FORMAT

    def find(self, wanted: Batch) -> list[Object]:
        """Sound objects that hold wanted units only, and no unit twice. Larger ones come first."""
        missing = {source.key: source for source in wanted.sources}
        entries = (self._folder / wanted.command.key).glob("[0-9a-f]*")
        listed = [(entry, manifest) for entry in entries if (manifest := _read(entry))]
        found = []
        for entry, manifest in sorted(listed, key=lambda pair: (-len(pair[1].units), pair[0])):
            if missing.keys() >= set(manifest.units) and _is_sound(entry, manifest):
                sources = tuple(missing.pop(key) for key in manifest.units)
                found.append(Object(Batch(wanted.command, sources), entry / OBJECT))
                with suppress(OSError):
                    os.utime(entry)  # the time of last use, for pruning
        return found

    def put(self, made: Object, usage: Usage) -> None:
        batch = made.batch
        manifest = Manifest(
            units=tuple(source.key for source in batch.sources),
            sha256=file_digest(made.path),
            group=batch.command.name,
            names=tuple(source.path.name for source in batch.sources),
            usage=usage,
        )
        with publishing(self._folder / batch.command.key / batch.key) as pending:
            pending.mkdir()
            shutil.copyfile(made.path, pending / OBJECT)
            (pending / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")


def _read(entry: Path) -> Manifest | None:
    """A damaged entry is removed, so that the next build can publish it anew."""
    with suppress(OSError, ValidationError):
        manifest = Manifest.model_validate_json((entry / MANIFEST).read_bytes())
        if json_digest(manifest.units) == entry.name:
            return manifest
    with suppress(OSError):
        remove(entry)
    return None


def _is_sound(entry: Path, manifest: Manifest) -> bool:
    with suppress(OSError):
        if file_digest(entry / OBJECT) == manifest.sha256:
            return True
    remove(entry)
    return False
