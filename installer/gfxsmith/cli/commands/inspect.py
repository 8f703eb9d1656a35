"""gfxsmith inspect"""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gfxsmith.base.errors import UsageError
from gfxsmith.cli.options import Call, command
from gfxsmith.cli.text import paint, table, wrapped

if TYPE_CHECKING:
    from gfxsmith.binaries.result import DeviceFile, Inspection, KernelDirectory
    from gfxsmith.operations.inspect import InspectResult


_COLOURS = {"yes": "green", "partly": "yellow", "external": "yellow", "no": "red"}


@command("arch")
def main(
    call: Call,
    path: Annotated[
        Path,
        typer.Argument(help="A wheel, library, object, kernel file, directory or environment."),
    ],
) -> None:
    """Show the gfx targets inside a binary.

    With --arch, say for each file whether it has code for that GPU.
    """
    from gfxsmith.operations.inspect import inspect

    found = inspect(path, call.settings)
    call.output.result(_document(found), _lines(found))
    if damaged := found.inspection.damaged:
        raise UsageError(
            "\n".join(file.message for file in damaged),
            hint="install or download those files again; all others were read",
        )


def _document(found: "InspectResult") -> dict[str, Any]:
    from gfxsmith.binaries.result import KernelDirectory

    def runs_on(subject: "DeviceFile | KernelDirectory | Inspection") -> dict[str, Any]:
        verdicts = {arch: subject.verdict(arch) for arch in found.archs}
        return {arch: {"fit": v.fit, "evidence": v.evidence} for arch, v in verdicts.items()}

    inspection = found.inspection
    return {
        "targets": inspection.targets,
        "runs_on": runs_on(inspection),
        "files": [
            {
                "path": file.path,
                "kind": file.kind,
                "targets": file.targets,
                "common_targets": file.common_targets,
                "target_ids": file.target_ids,
                "bundles": len(file.units),
                "external": file.reference is not None,
                "archives": file.archives,
                "runs_on": runs_on(file),
            }
            for file in inspection.files
        ],
        "folders": [
            {"path": part.path, "targets": part.targets, "runs_on": runs_on(part)}
            for part in inspection.parts
            if isinstance(part, KernelDirectory)
        ],
        "damaged": [{"path": file.path, "message": file.message} for file in inspection.damaged],
    }


def _lines(found: "InspectResult") -> Iterator[str]:
    parts = found.inspection.parts
    if not parts:
        yield "No AMD GPU code was found."
        return
    yield wrapped(" ".join(found.inspection.targets) or "external", lead="targets: ")
    for part in parts:
        yield ""
        yield paint(part.path, bold=True)
        rows = list(_facts(part))
        for arch in found.archs:
            verdict = part.verdict(arch)
            fit = paint(verdict.fit, _COLOURS[verdict.fit])
            rows.append((arch, f"{fit}: {verdict.note}" if verdict.note else fit))
        yield from table(rows)


def _facts(part: "DeviceFile | KernelDirectory") -> Iterator[tuple[str, str]]:
    from gfxsmith.binaries.result import KernelDirectory

    if isinstance(part, KernelDirectory):
        yield f"{len(part.files)} kernel files", " ".join(part.targets)
        return
    if part.reference:
        where = " ".join(part.archives) or f"none at {' '.join(part.reference.search_paths)}"
        yield "external", f"the device code is in kpack archives: {where}"
    if part.units:
        label = f"{len(part.units)} bundles" if len(part.units) > 1 else "targets"
        yield label, " ".join(part.target_ids)
    if part.common_targets != part.targets:
        yield "in every one", " ".join(part.common_targets) or "none"
