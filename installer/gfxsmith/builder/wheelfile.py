"""Writes, inspects and relabels wheel files.

The same files give the same bytes: members have no date, and one of two modes.
"""

import base64
import csv
import hashlib
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from gfxsmith.base.errors import BuildError
from gfxsmith.base.files import publishing

_CHUNK_BYTES = 2**20
_AMDGPU = (224).to_bytes(2, "little")  # as an ELF header names the machine
_MAX_NAME_BYTES = 255
_RECORD_FILES = ("RECORD", "RECORD.jws", "RECORD.p7s")
_VERSION = re.compile(rb"^Version:[^\r\n]*", re.MULTILINE | re.IGNORECASE)


class WheelFile:
    """A wheel that is being written. `rows` are those of its RECORD."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.rows: list[tuple[str, str, int | str]] = []

    def add(self, name: str, data: bytes, *, executable: bool = False) -> None:
        self.copy(name, io.BytesIO(data), len(data), executable=executable)

    def copy(self, name: str, source: IO[bytes], size_bytes: int, *, executable: bool) -> None:
        member = zipfile.ZipInfo(name)
        member.external_attr = (0o100755 if executable else 0o100644) << 16
        member.compress_type = zipfile.ZIP_DEFLATED
        member.file_size = size_bytes  # from which zipfile knows whether it needs ZIP64
        digest = hashlib.sha256()
        with self._archive.open(member, "w") as packed:
            while chunk := source.read(_CHUNK_BYTES):
                digest.update(chunk)
                packed.write(chunk)
        text = base64.urlsafe_b64encode(digest.digest()).rstrip(b"=").decode()
        self.rows.append((name, f"sha256={text}", size_bytes))


def has_host_code(wheel: Path) -> bool:
    """Tell whether a wheel holds machine code for the CPU, whatever its tag says."""
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            suffixes = PurePosixPath(member.filename).suffixes
            if not suffixes or {".so", ".o", ".a", ".node"} & {*suffixes}:
                with archive.open(member) as stream:
                    head = stream.read(20)
                if head[:7] == b"!<arch>" or (head[:4] == b"\x7fELF" and head[18:] != _AMDGPU):
                    return True
    return False


@contextmanager
def writing_wheel(path: Path, dist_info: str) -> Iterator[WheelFile]:
    """Open a wheel for writing, and end it with a RECORD of all that was added."""
    with zipfile.ZipFile(path, "w") as archive:
        wheel = WheelFile(archive)
        yield wheel
        name, record = f"{dist_info}/RECORD", io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*wheel.rows, (name, "", "")])
        wheel.add(name, record.getvalue().encode())


def labelled(wheel: Path, label: str, directory: Path) -> Path:
    """Return the wheel if its version has the label, or else a labelled copy in `directory`.

    Some upstream builds have no way to take a label.

    Only the metadata changes, so a `__version__` in the code stays upstream's.
    """
    try:
        version = parse_wheel_filename(wheel.name)[1]
        if f".{Version(f'0+{label}').local}." in f".{version.local or ''}.":
            return wheel
        name, _, rest = wheel.name.split("-", 2)
        new = Version(f"{version}{'.' if version.local else '+'}{label}")
        if len(f"{name}-{new}-{rest}".encode()) > _MAX_NAME_BYTES:
            new = Version(f"{version.public}+{label}")
        copy = directory / f"{name}-{new}-{rest}"
        with zipfile.ZipFile(wheel) as source, publishing(copy) as pending:
            _repack(source, pending, f"{name}-{new}", new)
    except (ValueError, zipfile.BadZipFile) as error:
        message = f"the build made {wheel.name}, which is not a valid wheel: {error}"
        raise BuildError(message, hint="--keep-failed keeps the build directory") from error
    return copy


def _repack(source: zipfile.ZipFile, path: Path, stem: str, version: Version) -> None:
    members = {member.filename: member for member in source.infolist() if not member.is_dir()}
    found = [m[1] for name in members if (m := re.fullmatch(r"([^/]+)\.dist-info/METADATA", name))]
    if len(found) != 1:
        raise ValueError(f"it has {len(found)} dist-info directories with METADATA")
    old_info, info = f"{found[0]}.dist-info", f"{stem}.dist-info"
    moved = {old_info.lower(): info, f"{found[0]}.data".lower(): f"{stem}.data"}
    with writing_wheel(path, info) as wheel:
        for name in sorted(members, key=lambda name: (name.startswith(f"{old_info}/"), name)):
            top, slash, rest = name.partition("/")
            member, new_name = members[name], moved.get(top.lower(), top) + slash + rest
            if top == old_info and rest == "METADATA":
                line = f"Version: {version}".encode()
                wheel.add(new_name, _VERSION.sub(line, source.read(member), count=1))
            elif not (top == old_info and rest in _RECORD_FILES):
                executable = bool(member.external_attr >> 16 & 0o100)
                with source.open(member) as stream:
                    wheel.copy(new_name, stream, member.file_size, executable=executable)
