"""ROCm from a tarball. Each is unpacked once, under its sha256, so that several can coexist."""

import json
import re
import tarfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gfxsmith.base.errors import FetchError, UsageError
from gfxsmith.base.events import Sink, Started, WarningEvent
from gfxsmith.base.filelocks import locked
from gfxsmith.base.files import decode, file_digest, json_digest, publishing, remove, write_json
from gfxsmith.base.urls import redact
from gfxsmith.cache.downloads import Downloads
from gfxsmith.catalog.stack import Tarball
from gfxsmith.toolchain.installed import HIP_HEADER, hip_version_in, tree_at
from gfxsmith.toolchain.toolchain import RocmTree

_FORMAT = 1
_MAX_HEADER_BYTES = 2**16
_TARBALL_HINT = "give --rocm a tarball of ROCm with its development files"


def is_archive(text: str) -> bool:
    return "://" in text or Path(text.partition("#sha256=")[0]).is_file()


@dataclass(frozen=True, slots=True)
class Tarballs:
    """The cache of ROCm tarballs.

    `folder` has the unpacked trees, and for each URL or file a note of the hash that it first had.
    """

    folder: Path
    deadline: float | None = None

    def named(self, text: str) -> Tarball:
        """Describe the user's URL or file, without using the network or changing anything."""
        location, marked, sha256 = text.partition("#sha256=")
        if marked and not re.fullmatch(r"[0-9a-fA-F]{64}", sha256):
            raise UsageError(f"{sha256!r} is not a sha256", hint="give all 64 hex digits")
        tarball = Tarball(location, sha256.lower() or None)
        if tree := self.unpacked(tarball):
            return replace(tarball, rocm=tree.rocm_version, hip=tree.hip_version)
        version = re.search(r"^therock-.*-(\d+\.\d+\.\d+)\w*\.tar", tarball.name)
        hip = None if "://" in location else _hip_inside(Path(location))
        return replace(tarball, rocm=version[1] if version else None, hip=hip)

    def sha256_of(self, tarball: Tarball) -> str | None:
        """Return the hash that was given, or else the one recorded when it was first used."""
        try:
            note = json.loads(self._note(tarball).read_bytes())
        except (OSError, ValueError):
            return tarball.sha256
        return tarball.sha256 or str(note["sha256"])

    def unpacked(self, tarball: Tarball) -> RocmTree | None:
        """Return the tarball's tree if it is already unpacked."""
        sha256 = self.sha256_of(tarball)
        return tree_at(self._prefix(sha256)) if sha256 else None

    def fetch(self, tarball: Tarball, downloads: Downloads, emit: Sink) -> tuple[Path, str]:
        """Download or verify the archive, and return it with its sha256."""
        known = self.sha256_of(tarball)
        if "://" not in tarball.location:
            path = Path(tarball.location)
            sha256 = file_digest(path)
            if tarball.sha256 not in (None, sha256):
                raise FetchError(
                    f"{path} has sha256 {sha256}, not the expected {tarball.sha256}",
                    hint="the file was damaged or replaced; copy it again",
                )
        elif known:
            return self._download_known(tarball, known, downloads), known
        else:
            path = downloads.unpinned(tarball.location)
            sha256 = path.parent.name
            emit(
                WarningEvent(
                    f"no hash is known for {redact(tarball.location)}. This download has sha256 "
                    f"{sha256}, and later ones must match; gfxsmith lock pins it for other machines"
                )
            )
        write_json(self._note(tarball), {"format": _FORMAT, "sha256": sha256})
        return path, sha256

    def provide(
        self,
        tarball: Tarball,
        downloads: Downloads,
        unpack: Callable[[Path, Path], None],
        emit: Sink,
    ) -> RocmTree:
        """Return the tarball's tree, downloading and unpacking it on first use."""
        with locked(self._note(tarball).with_suffix(".lock"), tarball.name, emit, self.deadline):
            if tree := self.unpacked(tarball):
                return tree
            emit(Started("fetching", f"{tarball.name} (several GB, once)"))
            archive, sha256 = self.fetch(tarball, downloads, emit)
            prefix = self._prefix(sha256)
            if not tree_at(prefix):
                emit(Started("unpacking", tarball.name))
                remove(prefix)
                with publishing(prefix) as pending:
                    unpack(archive, pending)
        if not (tree := tree_at(prefix)):
            remove(prefix)
            raise UsageError(
                f"{tarball.name} has no bin/hipcc, or no include/hip", hint=_TARBALL_HINT
            )
        return tree

    def _download_known(self, tarball: Tarball, sha256: str, downloads: Downloads) -> Path:
        try:
            return downloads.from_url(tarball.location, sha256)
        except FetchError as error:
            if not tarball.sha256 and sha256 in error.message:
                note = self._note(tarball)
                error.hint = f"it changed since its first download; to trust it, delete {note}"
            raise

    def _prefix(self, sha256: str) -> Path:
        return self.folder / f"tarball-{sha256[:16]}"

    def _note(self, tarball: Tarball) -> Path:
        """Return the path of the note with a tarball's hash. A modified file gets a new note."""
        facts: list[object] = [redact(tarball.location)]
        if "://" not in tarball.location:
            status = Path(tarball.location).stat()
            facts += [status.st_size, status.st_mtime_ns]
        return self.folder / "tarballs" / f"{json_digest(facts)[:16]}.json"


def _hip_inside(archive: Path) -> str:
    try:
        with tarfile.open(archive, "r|*") as tar:
            headers = (m for m in tar if m.isfile() and m.name.endswith(HIP_HEADER))
            stream = next((tar.extractfile(member) for member in headers), None)
            hip = hip_version_in(decode(stream.read(_MAX_HEADER_BYTES))) if stream else None
    except (tarfile.TarError, EOFError, OSError) as error:
        raise UsageError(
            f"{archive} cannot be read as a tar archive", hint=_TARBALL_HINT
        ) from error
    if not hip:
        raise UsageError(f"{archive} has no {HIP_HEADER}", hint=_TARBALL_HINT)
    return hip
