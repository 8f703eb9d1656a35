"""The fast path: from upstream's source to the units of a slice."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ckbuild import first_use, flags, setup_py
from ckbuild.errors import Unrecognized
from ckbuild.glue import add_glue
from ckbuild.options import Slice
from ckbuild.selection import select
from ckbuild.units import CK_TILE, Units, add_selection

_IF_IT_FAILS = (
    "If this newer CK does not compile or link, add --set flash-attention.builder=upstream"
)


def describe(request: Mapping[str, Any], wanted: Slice) -> tuple[dict[str, Any], dict[str, Any]]:
    """The reply to the engine, and what the objects must be linked with."""
    source, work = Path(request["source"]), Path(request["work"])
    extension = setup_py.generate(source, request["archs"])
    generated = [path for path in extension.sources if path.parent == source / "build"]
    glue = sorted(set(extension.sources) - set(generated))
    for path in glue:
        if set(re.findall(r"\bhas_lse = (\w+)", path.read_text(encoding="utf-8"))) - {"true"}:
            raise Unrecognized(f"{path.stem} does not always ask for the LSE")
    if outside := [path for path in extension.include_dirs if not path.is_relative_to(source)]:
        raise Unrecognized(f"setup.py takes headers from {outside[0]}")

    options = request["options"]
    if first_use.is_partial(options):
        selection = first_use.select(generated, wanted, options)
    else:
        selection = select(generated, wanted)
    upstream = flags.for_compiler(extension.flags, from_amd=request["toolchain"]["from_amd"])
    includes = {str(p.relative_to(source)): p for p in extension.include_dirs if p.is_dir()}
    units = Units(work / "units")
    kernel_flags = flags.for_kernels(upstream, cxx11_abi=torch.compiled_with_cxx11_abi())
    add_selection(
        units, selection, kernel_flags, includes if selection.per_arch else _read(includes)
    )
    libraries = add_glue(
        units,
        extension.name,
        glue,
        upstream,
        includes,
        work / "glue",
        host_only=not selection.per_arch,
    )
    note = f"{len(selection.kernels):,} of CK's {selection.generated:,} kernel files are needed"
    if selection.at_first_use:
        now = f"{len(selection.kernels):,} now, and the others" if selection.kernels else "each"
        count = len(selection.at_first_use)
        note = f"Of CK's {count:,} kernel files, gfxsmith compiles {now} at first use"
    notes = [note, _IF_IT_FAILS] if selection.per_arch else [note]
    reply: dict[str, Any] = {"groups": units.groups, "units": units.units, "notes": notes}
    reply["first_use"] = units.first_use
    return reply, {"name": extension.name, **libraries}


def _read(includes: Mapping[str, Path]) -> dict[str, Path]:
    """The release's kernels read only ck_tile and the example. A first-use wheel holds these."""
    tiles = {f"{name}/{CK_TILE}": path / CK_TILE for name, path in includes.items()}
    example = {name: path for name, path in includes.items() if (path / "fmha_fwd.hpp").is_file()}
    return {name: path for name, path in tiles.items() if path.is_dir()} | example
