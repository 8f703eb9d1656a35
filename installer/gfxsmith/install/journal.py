"""Changes to files that can be undone, also by the next run after a kill.

Each change is written down before it is made, and a file that is replaced is moved aside.
"""

import json
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gfxsmith.errors import InstallError
from gfxsmith.files import remove, write_json

FORMAT = 1


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._file = folder / "journal.json"
        self._entries: list[dict[str, str]] = []

    @property
    def is_open(self) -> bool:
        return self._file.is_file()

    def make_way(self, paths: Iterable[Path]) -> None:
        """Move these files aside and make their folders. Undoing removes what takes their place."""
        entries: dict[Path, dict[str, str]] = {}
        for path in paths:
            for folder in reversed(
                [p for p in path.parents if p not in entries and not p.exists()]
            ):
                entries[folder] = {"folder": str(folder)}
            entries[path] = {"file": str(path)}
            if os.path.lexists(path):
                entries[path]["saved"] = str(len(self._entries) + len(entries))
        self._entries += entries.values()
        write_json(self._file, {"format": FORMAT, "entries": self._entries})
        for path, entry in entries.items():
            if "folder" in entry:
                path.mkdir()
            elif "saved" in entry:
                _move(path, self.folder / entry["saved"])

    def undo(self) -> None:
        if self.is_open:
            journal = json.loads(self._file.read_bytes())
            if journal["format"] != FORMAT:
                raise InstallError(
                    f"{self._file} is from a newer gfxsmith", hint="upgrade gfxsmith"
                )
            # A path may have changed several times, so only its first entry tells what it was.
            first: dict[str, dict[str, str]] = {}
            for entry in journal["entries"]:
                first.setdefault(entry.get("file") or entry["folder"], entry)
            for entry in reversed(first.values()):
                self._undo(entry)
        self.close()

    def close(self) -> None:
        """Make the changes final."""
        self._file.unlink(missing_ok=True)
        remove(self.folder)

    def _undo(self, entry: dict[str, str]) -> None:
        if "folder" in entry:
            remove(Path(entry["folder"]) / "__pycache__")
            with suppress(OSError):
                Path(entry["folder"]).rmdir()
        elif "saved" not in entry:
            Path(entry["file"]).unlink(missing_ok=True)
        elif os.path.lexists(saved := self.folder / entry["saved"]):
            Path(entry["file"]).parent.mkdir(parents=True, exist_ok=True)
            _move(saved, Path(entry["file"]))


def _move(source: Path, target: Path) -> None:
    """`target` never holds part of a file, even where the two are on different file systems."""
    try:
        source.replace(target)
    except OSError:
        partial = target.with_name(f"{target.name}.partial")
        shutil.copy2(source, partial, follow_symlinks=False)
        partial.replace(target)
        source.unlink()
