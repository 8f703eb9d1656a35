"""Changes to files that can be undone, also after a kill.

Each change is written down before it is made, and a file that is replaced is moved aside. While the
changes are made, a .pth file has every new Python of the environment run a copy of this file. That
waits for their end, and undoes them if gfxsmith was killed.
"""

from __future__ import annotations

import errno
import fcntl
import json
import math
import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

FORMAT = 1
HOOK = "!gfxsmith-journal.pth"  # the first by name
# A lock may not reach another machine. There, a journal that has stood still so long is dead.
SILENCE_S = 60
_SCRIPT = "undo.py"


class UnreadableJournal(Exception):
    def __init__(self, *, is_newer: bool) -> None:
        self.is_newer = is_newer


class Journal:
    """`scratch` is for files that have yet to be put in their places."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / "scratch"
        self.file = folder / "journal.json"
        self._entries: list[dict[str, str]] = []

    @property
    def is_open(self) -> bool:
        return self.file.is_file()

    @contextmanager
    def guarding(self, site: Path) -> Iterator[None]:
        """Keep new Pythons of `site` out of the block. What it leaves open is undone."""
        script, hook = self.folder / _SCRIPT, site / HOOK
        line = (
            "import os, sys; undo = os.path.join(sys._getframe(1).f_locals['sitedir'], "
            f"{os.path.relpath(script, site)!a}); os.path.isfile(undo) and "
            "__import__('runpy').run_path(undo, run_name='__main__')\n"
        )
        script.write_bytes(Path(__file__).read_bytes())
        with _holding(script):
            try:
                site.mkdir(parents=True, exist_ok=True)
                _write(hook, line)
                yield
            finally:
                self.undo()
                hook.unlink(missing_ok=True)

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
        self.folder.mkdir(exist_ok=True)
        os.utime(self.folder)  # for the file system's clock. All that is put in place is older.
        facts = {"format": FORMAT, "top": str(self.folder.parent), "entries": self._entries}
        facts.update(written_at=self.folder.stat().st_mtime, host=os.uname().nodename)
        _write(self.file, json.dumps(facts))
        for path, entry in entries.items():
            if "folder" in entry:
                path.mkdir()
            elif "saved" in entry:
                _move(path, self.folder / entry["saved"])

    def put(self, files: Mapping[Path, Path]) -> None:
        """Move each value to its key."""
        self.make_way(files)
        for place, staged in files.items():
            _move(staged, place)

    def overtaken(self) -> list[str]:
        """Packages that it changed, and that another installer has installed since."""
        entries, written_at, _ = self._stored()
        files = (Path(entry.get("file", "")) for entry in entries)
        infos = {path.parent for path in files if path.parent.suffix == ".dist-info"}
        names = {(info.parent, info.name.partition("-")[0]) for info in infos}
        return sorted(
            record.parent.stem
            for site, name in names
            for record in site.glob(f"{name}-*.dist-info/RECORD")
            if written_at < record.stat().st_mtime <= time.time()
        )

    def undo(self) -> None:
        """It may be cut short at any point, and run again."""
        if self.is_open:
            entries = self._stored()[0]
            # On a full disk, this makes the room that the rest needs.
            shutil.rmtree(self.scratch, ignore_errors=True)
            # A path may have changed several times, so only its first entry tells what it was.
            first: dict[tuple[str | None, str | None], dict[str, str]] = {}
            for entry in entries:
                first.setdefault((entry.get("file"), entry.get("folder")), entry)
            for entry in reversed(first.values()):
                self._undo(entry)
        self.close()

    def close(self) -> None:
        """Make the changes final."""
        self.file.unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def undo_if_dead(self) -> bool:
        """Wait for the process that is making the changes. Undo them if it has died."""
        with _holding(self.folder / _SCRIPT):
            while self.is_open and self._stored()[2] != os.uname().nodename:
                if time.time() - self.folder.stat().st_mtime > SILENCE_S:
                    break
                time.sleep(0.1)
            if not self.is_open or self.overtaken():
                return False
            self.undo()
            return True

    def _stored(self) -> tuple[list[dict[str, str]], float, str]:
        """The entries, and when and where they were written. Not every journal has all keys."""
        try:
            journal = json.loads(self.file.read_bytes())
            if journal["format"] == FORMAT:
                here = self.folder.parent
                entries = _moved(journal["entries"], Path(journal.get("top", here)), here)
                return (
                    list(entries),
                    float(journal.get("written_at", math.inf)),
                    journal.get("host"),
                )
        except (ValueError, KeyError, TypeError) as error:
            raise UnreadableJournal(is_newer=False) from error
        raise UnreadableJournal(is_newer=True)

    def _undo(self, entry: dict[str, str]) -> None:
        """A name may be a file in one version of a package, and a folder in the other."""
        if "folder" in entry:
            with suppress(OSError):
                shutil.rmtree(Path(entry["folder"]) / "__pycache__", ignore_errors=True)
                Path(entry["folder"]).rmdir()
            return
        path = Path(entry["file"])
        with suppress(OSError):
            _partial(path).unlink()
        if "saved" not in entry:
            with suppress(FileNotFoundError, IsADirectoryError, NotADirectoryError):
                path.unlink()
        elif os.path.lexists(saved := self.folder / entry["saved"]):
            path.parent.mkdir(parents=True, exist_ok=True)
            _move(saved, path)


@contextmanager
def _holding(path: Path) -> Iterator[None]:
    with path.open("r+b" if os.access(path, os.W_OK) else "rb") as stream:
        with suppress(OSError):  # the file system may have no locks
            fcntl.flock(stream, fcntl.LOCK_EX)
        yield


def _write(path: Path, text: str) -> None:
    try:
        with _partial(path).open("w") as stream:
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        _partial(path).replace(path)
    finally:
        _partial(path).unlink(missing_ok=True)


def _moved(entries: Iterable[dict[str, str]], old: Path, new: Path) -> Iterator[dict[str, str]]:
    """The journal in a copy of an environment must not change the original."""
    for entry in entries:
        kind = "folder" if "folder" in entry else "file"
        if (path := Path(entry[kind])).is_relative_to(old):
            yield entry | {kind: str(new / path.relative_to(old))}
        elif old.resolve() == new.resolve():
            yield entry


def _move(source: Path, target: Path) -> None:
    """`target` never holds part of a file, even where the two are on different file systems."""
    try:
        source.replace(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        shutil.copy2(source, _partial(target), follow_symlinks=False)
        _partial(target).replace(target)
        source.unlink()


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.gfxsmith-partial")


if __name__ == "__main__":
    with suppress(OSError, UnreadableJournal):  # gfxsmith's next command explains these
        if Journal(Path(os.path.normpath(__file__)).parent).undo_if_dead():
            sys.path_importer_cache.clear()
            print("gfxsmith: an install here was cut short, and is undone", file=sys.stderr)
