"""Unpacks a source archive, which may not write outside its directory or grow without bound."""

import lzma
import posixpath
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import backports.tarfile as tarfile

from gfxsmith.base.errors import FetchError
from gfxsmith.base.files import remove

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_MEMBERS = 1_000_000
MAX_HEADER_BYTES = 2**20
Member = TypeVar("Member")
# zipfile has no errors of its own for a password or an unknown method.
_CORRUPT_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
)
_CONFLICT_ERRORS = (FileExistsError, IsADirectoryError, NotADirectoryError)


def unpack(
    archive: Path,
    directory: Path,
    skip: Iterable[str] = (),
    *,
    limit_bytes: int = MAX_UNPACKED_BYTES,
    skips_outer_links: bool = False,
) -> None:
    """Unpack a tar or zip archive into `directory`.

    A single top directory, as in an sdist, becomes `directory` itself; `skip` names directories
    below it. A link that points outside is an error, unless `skips_outer_links` is set.
    """
    skipped = tuple(f"{name.strip('/')}/" for name in skip)

    def is_wanted(name: str) -> bool:
        return not f"{name.partition('/')[2]}/".startswith(skipped)

    staging = directory.with_name(f"{directory.name}.unpacking")
    remove(staging)
    staging.mkdir(parents=True)
    try:
        if archive.suffix.lower() in (".zip", ".whl"):
            _unzip(archive, staging, is_wanted, limit_bytes)
        else:
            _untar(archive, staging, is_wanted, limit_bytes, skips_outer_links)
        top, *others = [*staging.iterdir()] or [staging]
        (top if top.is_dir() and not (others or top.is_symlink()) else staging).rename(directory)
    except (*_CORRUPT_ERRORS, *_CONFLICT_ERRORS, ValueError) as error:
        raise FetchError(
            f"cannot unpack {archive.name}: {error}", hint="check the source in the recipe"
        ) from error
    finally:
        remove(staging)


def _unzip(archive: Path, directory: Path, is_wanted: Callable[[str], bool], limit: int) -> None:
    with zipfile.ZipFile(archive) as zipped:
        for member in list(_bounded(((m, m.file_size) for m in zipped.infolist()), limit)):
            _refuse_escape(member.filename, set())
            if member.header_offset < 0:
                raise ValueError("its list of files is damaged")
            if is_wanted(member.filename):
                path = Path(zipped.extract(member, directory))
                if member.external_attr >> 16 & 0o100:
                    path.chmod(0o755)


def _untar(
    archive: Path,
    directory: Path,
    is_wanted: Callable[[str], bool],
    limit: int,
    skips_outer_links: bool,
) -> None:
    def members() -> Iterator[Any]:
        links: set[PurePosixPath] = set()
        for member in _bounded(((m, m.size) for m in tar), limit):
            _refuse_escape(member.name, links)
            if member.islnk():
                _refuse_escape(member.linkname, links)
            if member.issym():
                links.add(PurePosixPath(member.name))
            if is_wanted(member.name) and not (skips_outer_links and _points_outside(member)):
                yield member

    with tarfile.open(archive, "r|*", tarinfo=_TarHeader) as tar:
        try:
            tar.extractall(directory, members(), filter="data")
        except KeyError as error:  # a hard link to nothing
            raise ValueError(error.args[0]) from error


def _points_outside(member: Any) -> bool:
    place = posixpath.normpath(posixpath.join(posixpath.dirname(member.name), member.linkname))
    return bool(member.issym()) and place.startswith(("/", ".."))


class _TarHeader(tarfile.TarInfo):  # type: ignore[misc]
    """tarfile reads a long name or an extended header into memory, whatever size it claims."""

    @classmethod
    def frombuf(cls, *arguments: object) -> Any:
        header = super().frombuf(*arguments)
        if header.size < 0 or (header.type in b"LKxXg" and header.size > MAX_HEADER_BYTES):
            raise ValueError(f"a header claims a size of {header.size} bytes")
        return header


def _refuse_escape(name: str, links: set[PurePosixPath]) -> None:
    """Nothing is written through a link, as the backport's filter can be misled by long chains."""
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise ValueError(f"{name!r} leads outside its directory")
    if links and not links.isdisjoint((path, *path.parents)):
        raise ValueError(f"{name!r} leads through a link")


def _bounded(members: Iterable[tuple[Member, int]], limit_bytes: int) -> Iterator[Member]:
    total = 0
    for count, (member, size) in enumerate(members, 1):
        total += size
        if size < 0 or total > limit_bytes or count > MAX_MEMBERS:
            raise ValueError(f"it holds over {limit_bytes >> 20} MiB or {MAX_MEMBERS} files")
        yield member
