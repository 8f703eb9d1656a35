"""Unpacks a source archive, which may not write outside its folder or grow without bound."""

import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from backports import tarfile

from gfxsmith.errors import FetchError
from gfxsmith.files import remove

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_MEMBERS = 1_000_000
Member = TypeVar("Member")


def unpack(
    archive: Path, folder: Path, skip: Iterable[str] = (), *, limit_bytes: int = MAX_UNPACKED_BYTES
) -> None:
    """A lone top folder, as in an sdist, becomes `folder` itself. `skip` has folders below it."""
    skipped = tuple(f"{name.strip('/')}/" for name in skip)

    def is_wanted(name: str) -> bool:
        return not f"{name.partition('/')[2]}/".startswith(skipped)

    staging = folder.with_name(f"{folder.name}.unpacking")
    staging.mkdir(parents=True)
    try:
        if archive.suffix in (".zip", ".whl"):
            with zipfile.ZipFile(archive) as zipped:
                sized = ((m, m.file_size) for m in zipped.infolist() if is_wanted(m.filename))
                zipped.extractall(staging, list(_bounded(sized, limit_bytes)))
        else:
            with tarfile.open(archive, "r|*") as tar:
                members = ((member, member.size) for member in tar if is_wanted(member.name))
                tar.extractall(staging, _bounded(members, limit_bytes), filter="data")
        entries = list(staging.iterdir())
        (entries[0] if len(entries) == 1 and entries[0].is_dir() else staging).rename(folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, OverflowError) as error:
        raise FetchError(
            f"cannot unpack {archive.name}: {error}", hint="check the source in the recipe"
        ) from error
    finally:
        remove(staging)


def _bounded(members: Iterable[tuple[Member, int]], limit_bytes: int) -> Iterator[Member]:
    total = 0
    for count, (member, size) in enumerate(members, 1):
        total += size
        if total > limit_bytes or count > MAX_MEMBERS:
            raise OverflowError(f"it holds over {limit_bytes >> 20} MiB or {MAX_MEMBERS} files")
        yield member
