"""Built wheels, kept under a digest of all that went into them."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path

from gfxsmith.events import Caution, Sink
from gfxsmith.files import file_digest, publishing, remove, write_json

FORMAT = 1
MANIFEST = "manifest.json"


class WheelCache:
    """An entry is a folder with the wheel, and a manifest of its sha256 and its key's inputs."""

    def __init__(self, folder: Path, emit: Sink) -> None:
        self._folder = folder
        self._emit = emit

    def get(self, key: str) -> Path | None:
        entry = self._folder / key
        if not entry.exists():
            return None
        try:
            manifest = json.loads((entry / MANIFEST).read_bytes())
            wheel = entry / Path(manifest["wheel"]).name
            if manifest["format"] == FORMAT and file_digest(wheel) == manifest["sha256"]:
                return wheel
        except (OSError, ValueError, KeyError, TypeError):
            pass
        self._emit(Caution(f"the cached wheel in {entry} is damaged, and will be built again"))
        remove(entry)
        return None

    def put(self, key: str, wheel: Path, inputs: Mapping[str, object]) -> Path:
        with publishing(self._folder / key) as pending:
            pending.mkdir()
            shutil.move(wheel, pending / wheel.name)
            digest = file_digest(pending / wheel.name)
            manifest = {"format": FORMAT, "wheel": wheel.name, "sha256": digest, "inputs": inputs}
            write_json(pending / MANIFEST, manifest)
        return self._folder / key / wheel.name

    def lock_file(self, key: str) -> Path:
        """Held while that wheel is built, so that installs which share the cache build it once."""
        return self._folder / f"{key}.lock"
