"""Byte code for an environment that has none, and that gfxsmith must not write to.

uv installs without it, and compiling torch's source then costs seconds in every process.
"""

from collections.abc import Mapping
from pathlib import Path

from gfxsmith.files import remove
from gfxsmith.model.interpreter import Interpreter

VARIABLE = "PYTHONPYCACHEPREFIX"


def kept_in_cache(env: Mapping[str, str], python: Interpreter, cache_dir: Path) -> dict[str, str]:
    """`env`, changed so that Python keeps its byte code in the cache, if that saves time."""
    if not python.torch or any((site / "torch/__pycache__").is_dir() for site in python.site):
        return dict(env)
    writing = {name: value for name, value in env.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return writing | {VARIABLE: str(cache_dir / "bytecode")}


def forget(folder: Path, cache_dir: Path) -> None:
    """Drop the byte code of a folder that is about to go."""
    remove(cache_dir / "bytecode" / folder.relative_to(folder.anchor))
