"""Writes a wheel. The same files give the same bytes: members have no date, and two modes."""

import base64
import csv
import hashlib
import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

_CHUNK_BYTES = 2**20
_AMDGPU = (224).to_bytes(2, "little")  # as an ELF header names the machine


class WheelFile:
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
    """Ends it with a RECORD of all that was added."""
    with zipfile.ZipFile(path, "w") as archive:
        wheel = WheelFile(archive)
        yield wheel
        name, record = f"{dist_info}/RECORD", io.StringIO()
        csv.writer(record, lineterminator="\n").writerows([*wheel.rows, (name, "", "")])
        wheel.add(name, record.getvalue().encode())
