"""The members of a wheel that may hold device code."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gfxsmith.binaries.contents import HEAD_BYTES, may_hold_code
from gfxsmith.binaries.span import Malformed, Span

MAGIC = b"PK"
MAX_UNPACKED_BYTES = 24 * 2**30

_IN_MEMORY_BYTES = 16 * 2**20
# zipfile has no one exception for a bad archive: an encrypted member is a RuntimeError.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError)


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as wheel:
            _check_limits(wheel.infolist())
            yield wheel
    except _ZIP_ERRORS as error:
        raise Malformed(
            f"it is not a whole zip archive ({str(error) or 'it ends early'})"
        ) from error


@contextmanager
def unpacked(wheel: zipfile.ZipFile, member: zipfile.ZipInfo) -> Iterator[Span]:
    """A binary member whole, and of any other only the start.

    Seeking backwards in a member inflates it anew, so a binary is copied out once instead.
    """
    with wheel.open(member) as source, tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as copy:
        head = source.read(HEAD_BYTES)
        copy.write(head)
        if may_hold_code(head):
            shutil.copyfileobj(source, copy)
        yield Span.whole(copy)


def _check_limits(members: list[zipfile.ZipInfo]) -> None:
    """zipfile keeps to the stated sizes, but bounds its memory only for deflate."""
    if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
        raise Malformed(f"it expands past the limit of {MAX_UNPACKED_BYTES // 2**30} GiB")
    for member in members:
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise Malformed(f"{member.filename} is neither stored nor deflated, as in a wheel")
