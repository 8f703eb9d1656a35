"""Wheels in a shared cache: `wheels/KEY/` holds `SHA256.whl`, `SHA256.json` and `manifest.json`.

Two builds of one key may differ, and a lock pins one of them, so none ever replaces another.
`manifest.json` names the one for those who pin nothing. It is written last.
"""

from collections.abc import Iterator
from pathlib import Path

from gfxsmith.cache.manifest import MANIFEST, WheelManifest
from gfxsmith.cache.shared import Shared

FOLDER = "wheels"
_MOST_COMPARED = 12


class SharedWheels:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._damaged: set[bytes] = set()  # manifests, so that each is followed only once

    def manifest(self, key: str, sha256: str | None = None) -> WheelManifest | None:
        data = self._shared.read(f"{FOLDER}/{key}/{f'{sha256}.json' if sha256 else MANIFEST}")
        if not data or data in self._damaged:
            return None
        manifest = WheelManifest.parse(data)
        if manifest and sha256 in (None, manifest.sha256):
            return None if manifest.encoded() in self._damaged else manifest
        self._damaged.add(data)
        self._shared.damaged(f"the wheel {key[:12]}")
        return None

    def fetch(self, key: str, manifest: WheelManifest, folder: Path) -> bool:
        name, path = f"{FOLDER}/{key}/{manifest.sha256}.whl", folder / manifest.wheel
        if self._shared.fetch(name, manifest.sha256, path, title=manifest.wheel):
            return True
        self._damaged.add(manifest.encoded())
        return False

    def publish(self, key: str, manifest: WheelManifest, wheel: Path, *, first: bool) -> bool:
        """With `first` it becomes the build that others get, even if there was one."""
        shared, stem = self._shared, f"{FOLDER}/{key}/{manifest.sha256}"
        if not (
            shared.write(f"{stem}.whl", wheel) and shared.write(f"{stem}.json", manifest.encoded())
        ):
            return False
        if first or not self.manifest(key):
            shared.write(f"{FOLDER}/{key}/{MANIFEST}", manifest.encoded())
        shared.enter(FOLDER, key, manifest.recipe)
        return True

    def withdraw(self, key: str, sha256: str) -> None:
        usual = self.manifest(key)
        names = [MANIFEST] if usual and usual.sha256 == sha256 else []
        for name in (*names, f"{sha256}.json", f"{sha256}.whl"):
            self._shared.delete(f"{FOLDER}/{key}/{name}")

    def entries(self) -> Iterator[tuple[str, WheelManifest]]:
        for key in self._shared.entries(FOLDER):
            if manifest := self.manifest(key):
                yield key, manifest

    def latest_of(self, recipe: str) -> Iterator[WheelManifest]:
        keys = [key for key, label in self._shared.index(FOLDER).items() if label == recipe]
        for key in keys[::-1][:_MOST_COMPARED]:
            if found := WheelManifest.parse(self._shared.read(f"{FOLDER}/{key}/{MANIFEST}") or b""):
                yield found
