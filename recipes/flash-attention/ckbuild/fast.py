"""The fast path: from upstream's source to the units of a slice."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ckbuild import flags, setup_py
from ckbuild.errors import Unrecognized
from ckbuild.glue import add_glue
from ckbuild.options import Slice
from ckbuild.selection import select
from ckbuild.units import Units, add_selection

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

    selection = select(generated, wanted)
    upstream = flags.for_compiler(extension.flags, from_amd=request["toolchain"]["from_amd"])
    includes = {str(p.relative_to(source)): p for p in extension.include_dirs if p.is_dir()}
    units = Units(work / "units")
    kernel_flags = flags.for_kernels(upstream, cxx11_abi=torch.compiled_with_cxx11_abi())
    add_selection(units, selection, kernel_flags, includes)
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
    notes = [note, _IF_IT_FAILS] if selection.per_arch else [note]
    reply = {"groups": units.groups, "units": units.units, "notes": notes}
    return reply, {"name": extension.name, **libraries}
