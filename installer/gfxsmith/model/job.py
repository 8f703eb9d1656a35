"""One build, ready to run."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gfxsmith.model.schema import OptionValue
from gfxsmith.model.toolchain import Toolchain


@dataclass(frozen=True, slots=True)
class BuildJob:
    """`source` is unpacked, patched and may be written to; `work` and `out` are empty folders.

    `python` has the recipe's build requirements and sees the target's torch. `env` is the whole
    environment of the build. `label` is the local part of the wheel's `version`. `torch_identity`
    is a digest of that torch and of Python's ABI, and `host_identity` one of the host C++ compiler
    and C library.
    """

    name: str
    version: str
    label: str
    hook: Path | None
    source: Path
    work: Path
    out: Path
    python: Path
    env: Mapping[str, str]
    archs: tuple[str, ...]
    options: Mapping[str, OptionValue]
    toolchain: Toolchain | None
    torch_identity: str
    host_identity: str
    log: Path
