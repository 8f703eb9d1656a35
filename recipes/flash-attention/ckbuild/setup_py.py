"""Run upstream's setup.py, with our own functions in place of the two that end it."""

import os
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ckbuild.errors import Unrecognized


@dataclass(frozen=True)
class Extension:
    """What setup.py would compile, and how."""

    name: str
    sources: tuple[Path, ...]
    flags: tuple[str, ...]
    include_dirs: tuple[Path, ...]


def run(
    source: Path,
    env: Mapping[str, str],
    *,
    setup: Callable[..., object],
    extension: Callable[..., object],
    arguments: Sequence[str] = (),
) -> None:
    """`setup` stands in for setuptools', and `extension` for torch's CUDAExtension."""
    script = str(source / "setup.py")
    os.chdir(source)
    with (
        # Bytecode of the generator would land among CK's headers, and change their digest.
        patch.dict(os.environ, {**env, "PYTHONDONTWRITEBYTECODE": "1"}),
        patch.object(sys, "argv", [script, *arguments]),
        patch("setuptools.setup", setup),
        patch("torch.utils.cpp_extension.CUDAExtension", extension),
    ):
        runpy.run_path(script, run_name="__main__")


def generate(source: Path, archs: Sequence[str]) -> Extension:
    """Let setup.py generate all its kernel files, and stop before it hipifies them."""
    calls: list[dict[str, Any]] = []
    run(
        source,
        {"GPU_ARCHS": ";".join(archs)},
        setup=lambda **_: None,
        extension=lambda **keywords: calls.append(keywords),
    )
    match calls:
        case [
            {
                "name": name,
                "sources": sources,
                "extra_compile_args": {"nvcc": flags},
                "include_dirs": include_dirs,
                **others,
            }
        ] if not others:
            return Extension(
                name,
                tuple(sorted(source / path for path in sources)),
                tuple(flags),
                tuple(source / path for path in include_dirs),
            )
    raise Unrecognized("setup.py does not describe one plain extension")
