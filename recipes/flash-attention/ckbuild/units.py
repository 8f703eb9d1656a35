"""The groups and units that the engine compiles, in the form of the hook's reply."""

import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ckbuild.first_use import families
from ckbuild.flags import FOR_DISPATCH, HOST_ONLY
from ckbuild.kernels import KernelFile
from ckbuild.selection import Selection

MB = 10**6
CK_TILE = "ck_tile"  # sources name their headers from the directory above it
_DEFINE = re.compile(r"^\s*#\s*define\b.*", re.MULTILINE)


class Cost(NamedTuple):
    cpu_s: float
    memory_bytes: int


# For one arch. A compiler run pays once for the headers and for the templates that its kernels
# share, which is most of what a file costs alone.
KERNEL_RUN = {"fwd": Cost(45, 800 * MB), "bwd": Cost(60, 1100 * MB)}
KERNEL = {
    "fwd": Cost(10, 70 * MB),
    "fwd_splitkv": Cost(10, 70 * MB),
    "fwd_splitkv_combine": Cost(5, 40 * MB),
    "fwd_appendkv": Cost(1.5, 20 * MB),
    "bwd": Cost(9, 30 * MB),
}
OTHER_KERNEL = Cost(1, 10 * MB)
DISPATCH_RUN = Cost(6, 350 * MB)
DISPATCH_BRANCH = Cost(0.005, MB // 10)


class Units:
    """Writes each unit into `folder`."""

    def __init__(self, folder: Path) -> None:
        self.groups: dict[str, dict[str, Any]] = {}
        self.units: list[dict[str, Any]] = []
        self.first_use: list[dict[str, Any]] = []
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def add_group(
        self,
        name: str,
        flags: Sequence[str],
        includes: Mapping[str, Path],
        cost: Cost,
        *,
        needs_torch: bool = False,
    ) -> None:
        self.groups[name] = {
            "compiler": "hipcc",
            "flags": [*(f"-I{tree.removesuffix(f'/{CK_TILE}')}" for tree in includes), *flags],
            "trees": {tree: str(path) for tree, path in includes.items()},
            "needs_torch": needs_torch,
            "concatenate": True,
            **cost._asdict(),
        }

    def add(self, group: str, name: str, text: str, cost: Cost, *, kernels: int = 0) -> None:
        unit = {"source": self.write(f"{name}.hip", text), "group": group, "kernels": kernels}
        self.units.append(unit | cost._asdict())

    def offer(self, group: str, name: str, text: str, header: str) -> None:
        """List a unit for first use. `header` is a path from `write`."""
        source = self.write(f"{name}.hip", text)
        self.first_use.append({"source": source, "group": group, "header": header})

    def write(self, name: str, text: str) -> str:
        (self._folder / name).write_text(text, encoding="utf-8")
        return str(self._folder / name)


def add_selection(
    units: Units, selection: Selection, flags: Sequence[str], includes: Mapping[str, Path]
) -> None:
    archs = sum(flag.startswith("--offload-arch=") for flag in flags)

    def group_for(file: KernelFile) -> str:
        direction = file.kind.partition("_")[0]
        group = f"{direction}-d{file.tile}-{file.dtype}"
        # In a batch the headers are read once, so files must agree on the macros that steer them.
        if macros := _DEFINE.findall(file.text.partition("#include")[0]):
            group += f"-{zlib.crc32(repr(macros).encode()):08x}"
        if group not in units.groups:
            run = KERNEL_RUN[direction]
            units.add_group(group, flags, includes, run._replace(cpu_s=run.cpu_s * archs))
        return group

    for file in selection.kernels:
        cost = KERNEL.get(file.kind, OTHER_KERNEL)
        cost = cost._replace(cpu_s=cost.cpu_s * archs)
        units.add(group_for(file), file.name, file.batchable(), cost, kernels=1)
    for usual, family in families(selection.at_first_use):
        header = units.write(f"{usual.name}.hpp", usual.instantiating())
        for file in family:
            units.offer(group_for(file), file.name, file.batchable(), header)
    # Newer headers define kernels of their own, which leave a host-only object incomplete.
    host_only = () if selection.per_arch else HOST_ONLY
    units.add_group("dispatch", [*flags, *FOR_DISPATCH, *host_only], includes, DISPATCH_RUN)
    for api, text in selection.dispatchers.items():
        branches = text.count("(s, a);")
        cost = Cost(DISPATCH_BRANCH.cpu_s * branches, DISPATCH_BRANCH.memory_bytes * branches)
        units.add("dispatch", f"fmha_{api}_api", either_direction(text), cost)


def either_direction(text: str) -> str:
    """Let forward and backward code share a translation unit. Both headers define FmhaMasks."""
    if '"fmha_bwd.hpp"' not in text:
        return text
    return f"#define FmhaMasks FmhaBwdMasks\n{text}\n#undef FmhaMasks\n"
