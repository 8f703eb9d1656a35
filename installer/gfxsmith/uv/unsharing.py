"""Parts a package cache of format 1 from the environments whose files are hard links into it."""

import base64
import csv
import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

from gfxsmith.errors import GfxsmithError
from gfxsmith.files import publishing, text_at
from gfxsmith.uv.commands import Uv

_DONE = ".gfxsmith-unshared"


def unshare(cache: Path, uv: Uv) -> None:
    """Give the cache copies of its own, once. A package that an edit has reached is dropped."""
    if not cache.is_dir() or (cache / _DONE).exists():
        return
    with suppress(OSError, GfxsmithError):  # the next command tries again
        edited = set()
        for record in cache.glob("archive-v*/*/*.dist-info/RECORD"):
            for name, digest, *_ in (
                row for row in csv.reader(text_at(record).splitlines()) if row[1:]
            ):
                path = record.parent.parent / name
                if path.is_file() and path.stat().st_nlink > 1 and not _copied_whole(path, digest):
                    edited.add(record.parent.name.partition("-")[0])
        if edited:
            uv.forget(sorted(edited))
        (cache / _DONE).touch()


def _copied_whole(path: Path, listed: str) -> bool:
    with publishing(path) as pending:
        shutil.copy2(path, pending)
    with path.open("rb") as stream:
        digest = base64.urlsafe_b64encode(hashlib.file_digest(stream, "sha256").digest())
    return not listed.startswith("sha256=") or listed == f"sha256={digest.decode().rstrip('=')}"
