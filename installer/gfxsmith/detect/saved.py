"""Detection from the saved output of a tool."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gfxsmith.detect.choose import BUILD_VARIABLES, choose
from gfxsmith.detect.outputs.read import read_output
from gfxsmith.errors import UsageError
from gfxsmith.files import read_text
from gfxsmith.model.archtable import ArchTable
from gfxsmith.model.host import MASKS, OVERRIDE, Detection

MAX_OUTPUT_BYTES = 4 * 2**20


def detect_from(table: ArchTable, path: Path, *, environ: Mapping[str, str]) -> Detection:
    """The file tells of another machine, so this one's masks and overrides do not apply to it."""
    survey = read_output(read_text(path, limit_bytes=MAX_OUTPUT_BYTES), table, source=path.name)
    if survey is None:
        raise UsageError(
            f"{path} holds no tool output that names a GPU's arch or PCI id",
            hint="save the output of `rocminfo`, `amd-smi static --asic` or `lspci -nn`",
        )
    unused = sorted(name for name in environ if name in MASKS or name.startswith(OVERRIDE))
    if unused and survey.gpus:
        note = f"not applied to saved output: this shell's {', '.join(unused)}"
        survey = replace(survey, warnings=(*survey.warnings, note))
    return choose(survey, table, {k: environ[k] for k in BUILD_VARIABLES if k in environ})
