"""Compilers that are downloaded: AMD's SDK packages, ROCm tarballs, and the clang of ziglang."""

import json
import platform
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError, FetchError, ResolveError, UsageError
from gfxsmith.base.events import Sink, Started, WarningEvent
from gfxsmith.base.filelocks import locked
from gfxsmith.base.files import decode, file_digest, json_digest, publishing, remove, write_json
from gfxsmith.base.urls import redact
from gfxsmith.cache.downloads import Downloads
from gfxsmith.catalog.stack import Tarball
from gfxsmith.diagnose.errors import first_error
from gfxsmith.toolchain.installed import HIP_HEADER, hip_version_in, open_tree, tree_at
from gfxsmith.toolchain.toolchain import RocmTree, Toolchain

DEVEL, CORE = "_rocm_sdk_devel", "_rocm_sdk_core"
LIBRARIES = ("lib", "lib/rocm_sysdeps/lib")
_READY = "root.txt"
# `zig clang` and `zig ld.lld` are not documented commands, so the version is pinned.
ZIG_VERSION, CLANG_VERSION = "0.17.1", "22.1.8"
WHEEL_SHA256 = {
    "x86_64": "ea6cc5d87b033cf0aedfbc8f9549a908cae6c50ac31f1698188fa48a74524b54",
    "aarch64": "b7c5f02fccd40f89b999ee16a1f5ddced56e6182370f8affe494bcf8a28cf07e",
}
_FORMAT = 1
_MAX_HEADER_BYTES = 2**16
_TARBALL_HINT = "give --rocm a tarball of ROCm with its development files"


def trees_in(site: Iterable[Path]) -> tuple[RocmTree, ...]:
    """Find the development trees that an environment has already unpacked."""
    return tuple(filter(None, (tree_at(directory / DEVEL) for directory in site)))


def provide_sdk(
    directory: Path,
    requirement: str,
    make_venv: Callable[[Path], None],
    environ: Mapping[str, str],
    emit: Sink,
    deadline: float | None = None,
) -> Toolchain:
    """Install AMD's development packages, once. `make_venv` makes a venv with the requirement."""
    venv = directory / f"rocm-{json_digest(requirement)[:16]}"
    with locked(venv.with_suffix(".lock"), "ROCm's development packages", emit, deadline):
        if not (venv / _READY).is_file():
            emit(Started("fetching", f"{requirement} (several GB, once)"))
            remove(venv)
            make_venv(venv)
            _rocm_sdk(venv, ["init"], environ)
            root = _rocm_sdk(venv, ["path", "--root"], environ)
            (venv / _READY).write_text(root.strip().rpartition("\n")[2], encoding="utf-8")
    root_directory = Path((venv / _READY).read_text(encoding="utf-8"))
    if not (tree := tree_at(root_directory)):
        raise BuildError(
            f"{root_directory} has no hipcc, or no HIP headers",
            hint=f"delete {venv} and run again, or name another ROCm with --rocm PATH",
        )
    return open_sdk(tree, environ)


def open_sdk(
    tree: RocmTree, environ: Mapping[str, str], provider: Literal["pip", "tarball"] = "pip"
) -> Toolchain:
    """Return the toolchain of a relocated ROCm, with variables that name its directories.

    AMD's packages split it over two trees.
    """
    devel = tree.prefix
    core = devel.with_name(CORE) if provider == "pip" else devel
    libraries = dict.fromkeys(root / lib for root in (devel, core) for lib in LIBRARIES)
    directories = {
        "HIP_CLANG_PATH": [devel / "lib/llvm/bin"],
        "HIP_DEVICE_LIB_PATH": [core / "lib/llvm/amdgcn/bitcode"],
        "LD_LIBRARY_PATH": list(libraries),
        "CMAKE_PREFIX_PATH": [devel, devel / "lib/rocm_sysdeps"],
    }
    joined = {
        name: ":".join(str(p) for p in paths if p.is_dir()) for name, paths in directories.items()
    }
    extra = {name: value for name, value in joined.items() if value}
    return open_tree(tree, environ, provider=provider, extra_env=extra)


def _rocm_sdk(venv: Path, arguments: list[str], environ: Mapping[str, str]) -> str:
    answer = proc.run([venv / "bin/python", "-I", "-m", "rocm_sdk", *arguments], env=environ)
    if not answer.ok:
        raise BuildError(
            f"rocm-sdk {' '.join(arguments)} failed: {first_error(answer.output)}",
            hint="check the free disk space, or name another ROCm with --rocm PATH",
        )
    return answer.stdout


def provide_embedded(directory: Path, downloads: Downloads, emit: Sink) -> Toolchain:
    """Return the clang and lld of the ziglang wheel, downloading it on first use."""
    zig = directory / f"zig-{ZIG_VERSION}" / "zig"
    if not zig.is_file():
        _fetch(zig, downloads, emit)
    return Toolchain(
        provider="embedded",
        clang=(str(zig), "clang"),
        lld=(str(zig), "ld.lld"),
        clang_version=f"clang version {CLANG_VERSION}",
        identity=json_digest(["ziglang", ZIG_VERSION]),
        env={},
    )


def embedded_archive(downloads: Downloads) -> tuple[Path, str]:
    """Download the ziglang wheel, and return it with its sha256."""
    machine = platform.machine()
    if machine not in WHEEL_SHA256:
        raise ResolveError(
            f"there is no embedded clang for {machine}",
            hint="install ROCm's compiler, and name its directory with --rocm",
        )
    sha256 = WHEEL_SHA256[machine]
    return downloads.from_index("ziglang", sha256, name_has=_wheel_tag(machine)), sha256


def _fetch(zig: Path, downloads: Downloads, emit: Sink) -> None:
    emit(Started("fetching", f"the embedded clang (ziglang {ZIG_VERSION}, 100 MB, once)"))
    with zipfile.ZipFile(embedded_archive(downloads)[0]) as wheel, publishing(zig) as pending:
        with wheel.open("ziglang/zig") as packed, pending.open("wb") as unpacked:
            shutil.copyfileobj(packed, unpacked)
        pending.chmod(0o755)


def _wheel_tag(machine: str) -> str:
    glibc = "2_12" if machine == "x86_64" else "2_17"
    return f"{ZIG_VERSION}-py3-none-manylinux_{glibc}_{machine}"


# ROCm from a tarball. Each is unpacked once, under its sha256, so that several can coexist.


def is_archive(text: str) -> bool:
    return "://" in text or Path(text.partition("#sha256=")[0]).is_file()


@dataclass(frozen=True, slots=True)
class Tarballs:
    """The cache of ROCm tarballs.

    `directory` has the unpacked trees, and for each URL or file a note of its first hash.
    """

    directory: Path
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
        return self.directory / f"tarball-{sha256[:16]}"

    def _note(self, tarball: Tarball) -> Path:
        """Return the path of the note with a tarball's hash. A modified file gets a new note."""
        facts: list[object] = [redact(tarball.location)]
        if "://" not in tarball.location:
            status = Path(tarball.location).stat()
            facts += [status.st_size, status.st_mtime_ns]
        return self.directory / "tarballs" / f"{json_digest(facts)[:16]}.json"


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
