"""Compilers that come as Python packages: AMD's SDK, and the clang in the ziglang wheel."""

import platform
import shutil
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError, ResolveError
from gfxsmith.base.events import Sink, Started
from gfxsmith.base.filelocks import locked
from gfxsmith.base.files import json_digest, publishing, remove
from gfxsmith.cache.downloads import Downloads
from gfxsmith.diagnose.errors import first_error
from gfxsmith.toolchain.installed import open_tree, tree_at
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


# clang and lld from the ziglang wheel: enough for a kernel that includes no header.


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
