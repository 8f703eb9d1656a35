"""ROCm trees on this machine: AMD's under /opt, or a distribution's at /usr."""

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError
from gfxsmith.base.files import file_digest, json_digest, read_text
from gfxsmith.diagnose.errors import first_error
from gfxsmith.toolchain.toolchain import RocmTree, Toolchain

HIP_HEADER = "include/hip/hip_version.h"
_ROCBLAS = ("lib*/rocblas/library/*gfx*", "lib/*-linux-gnu/rocblas/*/library/*gfx*")
_HIP_LIBRARY = ("lib*/libamdhip64.so.*", "lib/*-linux-gnu/libamdhip64.so.*")
_TIMEOUT_S = 60
DISTRIBUTION = Path("/usr")
_BITCODE = ("amdgcn/bitcode", "lib/llvm/amdgcn/bitcode", "lib/llvm/lib/clang/*/lib/amdgcn/bitcode")


def runtime_prefixes(environ: Mapping[str, str], sysroot: Path | None = None) -> list[Path]:
    """List the directories that may hold a ROCm, likeliest first, without running anything."""
    prefixes = [Path(environ[name]) for name in ("ROCM_PATH", "ROCM_HOME") if environ.get(name)]
    for pattern in ("opt/rocm/core-*", "opt/rocm", "opt/rocm-*"):
        prefixes += sorted((sysroot or Path("/")).glob(pattern), key=_numbers, reverse=True)
    if sysroot is None and (hipcc := shutil.which("hipcc", path=environ.get("PATH"))):
        prefixes += [Path(hipcc).resolve().parents[1], DISTRIBUTION]
    return list(dict.fromkeys(prefix.resolve() for prefix in prefixes))


def find_trees(environ: Mapping[str, str], sysroot: Path | None = None) -> tuple[RocmTree, ...]:
    """Find the ROCm trees that have a compiler."""
    return tuple(filter(None, map(tree_at, runtime_prefixes(environ, sysroot))))


def runtime_trees(environ: Mapping[str, str], sysroot: Path | None = None) -> list[RocmTree]:
    """Find the trees that have HIP's library, whose name has its version. They may lack hipcc."""
    trees = []
    for prefix in (*runtime_prefixes(environ, sysroot), *([] if sysroot else [DISTRIBUTION])):
        names = (path.name for pattern in _HIP_LIBRARY for path in prefix.glob(pattern))
        if hip := re.search(r"\.so\.(\d+\.\d+)", " ".join(names)):
            trees.append(RocmTree(prefix, hip[1]))
    return trees


def tree_at(prefix: Path) -> RocmTree | None:
    """Describe the ROCm at `prefix`, or return None if it lacks hipcc or HIP's headers."""
    try:
        header = (prefix / HIP_HEADER).read_text(errors="replace")
    except OSError:
        return None
    if not (hip := hip_version_in(header)) or not (prefix / "bin/hipcc").is_file():
        return None
    info = prefix / ".info/version"
    rocm = re.match(r"\d+(?:\.\d+)+", read_text(info)) if os.access(info, os.R_OK) else None
    names = " ".join(path.name for pattern in _ROCBLAS for path in prefix.glob(pattern))
    archs = sorted(set(re.findall(r"gfx[0-9a-f]{3,4}", names)))
    return RocmTree(prefix, hip, rocm[0] if rocm else None, tuple(archs))


def hip_version_in(header: str) -> str | None:
    numbers = re.findall(r"#define HIP_VERSION_(?:MAJOR|MINOR|PATCH)\s+(\d+)", header)
    return ".".join(numbers) if len(numbers) > 1 else None


def open_tree(
    tree: RocmTree,
    environ: Mapping[str, str],
    *,
    provider: Literal["pip", "system", "tarball"] = "system",
    extra_env: Mapping[str, str] | None = None,
) -> Toolchain:
    """Return a tree's toolchain. Its hipcc is asked where clang is, since the layouts differ."""
    env = {"ROCM_HOME": str(tree.prefix), **(extra_env or {})}
    if tree.prefix != DISTRIBUTION:  # ROCM_PATH=/usr hides the device libraries from Debian's
        env |= {"ROCM_PATH": str(tree.prefix), "HIP_PATH": str(tree.prefix)}
        headers = []
        if (DISTRIBUTION / "include/hip").is_dir():  # clang would find these headers first
            headers.append(tree.prefix / "include")
        if (tree.prefix / "include/hipccl").is_dir():  # hipCUB needs it, and only CMake adds it
            headers.append(tree.prefix / "include/hipccl")
        if headers:
            env["CPLUS_INCLUDE_PATH"] = ":".join(map(str, headers))
    hipcc = tree.prefix / "bin/hipcc"
    query_env = {"PATH": environ.get("PATH", ""), **env}
    banner = _output_of([hipcc, "--version"], query_env)
    version = re.search(r"^.*clang version .*$", banner, re.MULTILINE)
    directory = re.search(r"^InstalledDir: (.*)$", banner, re.MULTILINE)
    if not version or not directory:
        raise BuildError(
            f"{hipcc} does not report a clang version: {first_error(banner)}",
            hint="name another ROCm with --rocm PATH, or use AMD's packages with --rocm pip",
        )
    tools = Path(directory[1])
    libraries = [path for pattern in _BITCODE for path in tree.prefix.glob(f"{pattern}/ocml.bc")]
    libraries += tools.parent.glob("lib/clang/*/amdgcn/bitcode/ocml.bc")
    return Toolchain(
        provider=provider,
        clang=(str(tools / "clang"),),
        lld=(str(tools / "ld.lld"),),
        clang_version=version[0],
        identity=json_digest([version[0], tree.hip_version, *map(file_digest, libraries[:1])]),
        env=env,
        hipcc=hipcc,
        prefix=tree.prefix,
        hip_version=tree.hip_version,
    )


def unknown_archs(toolchain: Toolchain, archs: Sequence[str]) -> list[str]:
    """List the archs that the toolchain's clang does not support."""
    argv = [*toolchain.clang, "-target", "amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"]
    known = _output_of(argv, toolchain.env).split()
    return [arch for arch in archs if arch not in known]


def _output_of(argv: proc.Argv, env: Mapping[str, str]) -> str:
    return proc.run(argv, env=env, timeout_s=_TIMEOUT_S).output


def _numbers(path: Path) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", path.name)]
