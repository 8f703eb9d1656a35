"""Upstream's torch glue as compile units. They depend on torch, and never on the slice."""

import os
import re
import shutil
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch.utils import cpp_extension

from ckbuild import flags
from ckbuild.errors import Unrecognized
from ckbuild.units import MB, Cost, Units, either_direction

# On the scale of units.py, whose times are about a third over those
# of benchmarks/flash-attention.md.
GLUE_RUN, GLUE_FILE = Cost(34, 900 * MB), Cost(1.4, 35 * MB)
PHILOX_RUN = Cost(3, 200 * MB)
LOADER = Path(__file__).with_name("first_use.hip")
PHILOX_HEADER = "ATen/hip/detail/PhiloxCudaStateRaw.cuh"
_FEWER_HEADERS = {
    "torch/python.h": ("torch/csrc/python_headers.h", "torch/types.h", "torch/csrc/utils/pybind.h"),
    "torch/nn/functional.h": ("torch/nn/functional/padding.h",),
}
_PHILOX = re.compile(r"inline (__global__ void ParsePhiloxCudaState\([^)]*\))\s*(\{.*?\n\})", re.S)


def add_glue(
    units: Units,
    name: str,
    sources: Sequence[Path],
    upstream_flags: Sequence[str],
    includes: Mapping[str, Path],
    folder: Path,
    *,
    host_only: bool,
) -> dict[str, list[str]]:
    """Hipify the glue in `folder`. Return what torch would link the extension `name` with."""
    if len({path.parent for path in sources}) != 1:
        raise Unrecognized("the glue is not in one folder")
    shutil.copytree(sources[0].parent, folder)
    torch_include = Path(torch.__file__).with_name("include")
    own_flags = [*_torch_flags(name), *flags.for_torch(upstream_flags, torch.__version__)]
    own_flags += flags.CHEAPER
    if host_only and (torch_include / PHILOX_HEADER).exists() and (kernel := _take_kernel(folder)):
        units.add_group("philox", own_flags, {"torch": torch_include}, PHILOX_RUN, needs_torch=True)
        units.add("philox", "philox", kernel, Cost(0, 0))
        own_flags += flags.HOST_ONLY

    os.chdir(folder)  # torch hipifies what is in the current folder
    hipified = cpp_extension.CUDAExtension(name, [path.name for path in sources])
    trees = {"glue": folder, **includes, "torch": torch_include}
    trees["python"] = Path(sysconfig.get_path("include"))
    own_flags.append("-Itorch/torch/csrc/api/include")
    units.add_group("glue", own_flags, trees, GLUE_RUN, needs_torch=True)
    for path in sorted(map(Path, hipified.sources)):
        units.add("glue", path.stem, either_direction(path.read_text(encoding="utf-8")), GLUE_FILE)
    units.add("glue", "first_use", LOADER.read_text(encoding="utf-8"), GLUE_FILE)
    return {"libraries": hipified.libraries, "library_dirs": hipified.library_dirs}


def _torch_flags(name: str) -> list[str]:
    """What torch's BuildExtension adds."""
    pybind = {
        key: getattr(torch._C, f"_PYBIND11_{key}", None)
        for key in ("COMPILER_TYPE", "STDLIB", "BUILD_ABI")
    }
    return [
        *("-x", "hip", "-fPIC", "-fno-gpu-rdc"),
        *cpp_extension.COMMON_HIP_FLAGS,
        *cpp_extension.COMMON_HIPCC_FLAGS,
        "-DTORCH_API_INCLUDE_EXTENSION_H",
        f"-DTORCH_EXTENSION_NAME={name}",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f'-DPYBIND11_{key}="{value}"' for key, value in pybind.items() if value),
    ]


def _take_kernel(folder: Path) -> str | None:
    """Move the glue's one kernel out, so that torch's headers need no device pass."""
    texts = {path: path.read_text(encoding="utf-8") for path in folder.glob("*.*")}
    header = folder / "flash_common.hpp"
    kernel = _PHILOX.search(texts.get(header, ""))
    if not kernel or sum(text.count("__global__") for text in texts.values()) != 1:
        return None
    text = texts[header].replace(kernel[0], f"{kernel[1]};")
    for whole, needed in _FEWER_HEADERS.items():
        text = text.replace(f"#include <{whole}>", "\n".join(f"#include <{h}>" for h in needed))
    header.write_text(text, encoding="utf-8")
    includes = f"#include <cstdint>\n#include <hip/hip_runtime.h>\n#include <{PHILOX_HEADER}>\n"
    return f"{includes}namespace flash {{\n{kernel[1]}\n{kernel[2]}\n}}\n"
