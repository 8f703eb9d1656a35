"""Directories and tarballs shaped like an installed ROCm."""

import tarfile
from pathlib import Path

from tests.support.toolchains import system


def rocm_folder(prefix, hip, *, rocm=None, rocblas=()):
    """Enough to plan with. Its hipcc does not run."""
    parts = zip(("MAJOR", "MINOR", "PATCH"), hip.split("."), strict=True)
    header = "".join(f"#define HIP_VERSION_{part} {number}\n" for part, number in parts)
    files = {"bin/hipcc": "", "include/hip/hip_version.h": header}
    files |= {f"lib/rocblas/library/TensileLibrary_lazy_{arch}.dat": "" for arch in rocblas}
    for name, text in (files | ({".info/version": f"{rocm}-66\n"} if rocm else {})).items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(text)
    return prefix


def over_the_real_hipcc(prefix):
    """Debian's hipcc works only from its own prefix."""
    tools = Path(system().clang[0]).parent
    (prefix / "bin/hipcc").write_text(
        '#!/bin/sh\ntest -x "$ROCM_PATH/bin/hipcc" || exit\n'
        f"exec env -u ROCM_PATH -u HIP_PATH -u CPLUS_INCLUDE_PATH HIP_CLANG_PATH={tools} "
        '/usr/bin/hipcc "$@"\n'
    )
    (prefix / "bin/hipcc").chmod(0o755)
    return prefix


def packed(prefix, path):
    """As AMD's are: with no top directory."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w:gz") as archive:
        archive.add(prefix, ".")
    return path
