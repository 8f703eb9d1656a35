"""gfxsmith detect"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from gfxsmith.cli.options import ARCH, Call, command
from gfxsmith.cli.render import arch_json, arch_text
from gfxsmith.cli.text import paint, table, wrapped

if TYPE_CHECKING:
    from gfxsmith.hardware.host import Gpu

_KEYS = ("arch", "name", "integrated", "visible", "runs_as")


@command(*ARCH)
def main(
    call: Call,
    saved: Annotated[
        Path | None,
        typer.Option(
            "--from", metavar="FILE", help="Read saved rocminfo, lspci or collect_env output."
        ),
    ] = None,
) -> None:
    """Show the AMD GPUs, and the archs to build for."""
    from gfxsmith.operations.detect import detect, driver_of

    found = detect(call.settings, call.output.event, saved=saved)
    gpus = [{key: getattr(gpu, key) for key in _KEYS} for gpu in found.gpus]
    rows = [(gpu.arch, _described(gpu)) for gpu in found.gpus]
    lines = [paint("GPUs", bold=True), *table(rows or [("none",)])]
    driver = driver_of(call.settings, here=not saved)
    if found.gpus and str(driver):
        lines.append(wrapped(str(driver), lead=paint("Driver", bold=True) + " "))
    lines.append(wrapped(arch_text(found), lead=paint("Build for", bold=True) + " "))
    call.output.result({"gpus": gpus, "driver": asdict(driver)} | arch_json(found), lines)


def _described(gpu: "Gpu") -> str:
    marks = {
        "integrated": gpu.integrated,
        "hidden": not gpu.visible,
        f"runs as {gpu.runs_as}": gpu.runs_as != gpu.arch,
    }
    notes = ", ".join(text for text, holds in marks.items() if holds)
    return f"{gpu.name} ({notes})" if notes else gpu.name
