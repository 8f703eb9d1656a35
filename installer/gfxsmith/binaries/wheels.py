"""The members of a wheel that may hold device code."""

import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gfxsmith.binaries.bundles import Budget
from gfxsmith.binaries.contents import HEAD_BYTES, may_hold_code
from gfxsmith.binaries.span import Malformed, Span

MAGIC = b"PK"
MAX_MEMBER_BYTES = 16 * 2**30

_IN_MEMORY_BYTES = 16 * 2**20
# zipfile has no one exception for a bad archive: an encrypted member is a RuntimeError.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError, ValueError)


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as wheel:
            yield wheel
    except _ZIP_ERRORS as error:
        raise Malformed(f"it is not a whole zip archive ({error or 'it ends early'})") from error


@contextmanager
def unpacked(wheel: zipfile.ZipFile, member: zipfile.ZipInfo, budget: Budget) -> Iterator[Span]:
    """A binary member whole, and of any other only the start.

    Seeking backwards in a member inflates it anew, so a binary is copied out once instead.
    """
    with wheel.open(member) as source, tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES) as copy:
        head = source.read(HEAD_BYTES)
        copy.write(head)
        if may_hold_code(head):
            if member.file_size > MAX_MEMBER_BYTES:
                raise Malformed(f"it expands past the limit of {MAX_MEMBER_BYTES // 2**30} GiB")
            budget.spend(member.file_size)
            shutil.copyfileobj(source, copy)
        yield Span.whole(copy)
