"""Rewrites the paths by which a venv's scripts and settings name it."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from gfxsmith.base.files import publishing

_MAX_TEXT_BYTES = 2**20
_LONGEST_SHEBANG = 127
# As pip and uv write it: plainly, or through sh where the path is long or has spaces.
_SHEBANG = re.compile(
    rb"#!/bin/sh\n'''exec' (?P<quoted>.+) \"\$0\" \"\$@\"\n' '''\n|#!(?P<plain>\S+)(?P<flags>.*)\n"
)
_NAMING_PATHS = ("*.pth", "*.egg-link", "__editable__*.py", "*.dist-info/direct_url.json")


def interpreter_of(script: Path) -> Path | None:
    """Return the Python that a script's first lines name by its path."""
    with script.open("rb") as stream:
        return _python_in(_SHEBANG.match(stream.read(8192)))


def repoint_scripts(scripts: Path, old: Callable[[Path], bool], new: Path) -> None:
    """Make each script whose Python is in an `old` directory use the one in `new`."""
    for script in _small_files(scripts.glob("*")):
        if (python := interpreter_of(script)) and old(python.parent):
            name = python.name if (script.parent / python.name).exists() else "python"
            repoint_script(script, new / name)


def repoint_script(script: Path, python: Path) -> None:
    """Rewrite a script's shebang so that it runs with `python`."""
    data = script.read_bytes()
    head = _SHEBANG.match(data)
    assert head is not None
    path, flags = os.fsencode(python), head["flags"] or b""
    line = b"#!" + path + flags + b"\n"
    if len(line) > _LONGEST_SHEBANG or re.search(rb"\s", path):
        words = os.fsencode(shlex.quote(str(python))) + flags
        line = b"#!/bin/sh\n'''exec' " + words + b" \"$0\" \"$@\"\n' '''\n"
    _rewrite(script, data, line + data[head.end() :])


def repoint_settings(venv: Path, old: Path, new: Path) -> None:
    """Replace a path in the activation scripts, pip.conf and the guard's files."""
    for path in _small_files([*venv.glob("bin/activate*"), venv / "pip.conf"]):
        _replace(path, old, new)


def repoint_packages(venv: Path, old: Path, new: Path, *, if_there: bool = False) -> None:
    """Replace a path in editable installs, the record and Jupyter's kernels.

    With `if_there`, a longer path is changed only if what it then names exists.
    """
    patterns = [f"lib/python*/site-packages/{pattern}" for pattern in _NAMING_PATHS]
    patterns += ["gfxsmith.json", "share/jupyter/kernels/*/kernel.json"]
    for path in _small_files(found for pattern in patterns for found in venv.glob(pattern)):
        if path.resolve().is_relative_to(venv.resolve()):
            _replace(path, old, new, if_there)


def _python_in(head: re.Match[bytes] | None) -> Path | None:
    if not head:
        return None
    try:
        word = shlex.split(os.fsdecode(head["quoted"]))[0] if head["quoted"] else head["plain"]
    except (ValueError, IndexError):
        return None
    path = Path(os.fsdecode(word))
    return path if path.is_absolute() and re.fullmatch(r"python[\d.t]*", path.name) else None


def _small_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_TEXT_BYTES:
            yield path


def _replace(path: Path, old: Path, new: Path, if_there: bool = False) -> None:
    def spelt(place: Path) -> str:
        if path.suffix == ".json":
            return json.dumps(str(place), ensure_ascii=False)[1:-1]
        return str(place).replace("'", "'\"'\"'" if path.stem == "activate" else "'")

    def replacement(match: re.Match[str]) -> str:
        rest = re.split(r"[\n\"']", match.string[match.end() :], maxsplit=1)[0]
        if if_there and not os.path.lexists(f"{new}{unquote(rest)}"):
            return match[0]
        return f"file://{quote(str(new))}" if match[0].startswith("file://") else spelt(new)

    spellings = "|".join(map(re.escape, (f"file://{quote(str(old))}", spelt(old))))
    data = path.read_bytes()
    text = re.sub(rf"(?<![\w.-])(?:{spellings})(?![\w.+%-])", replacement, os.fsdecode(data))
    _rewrite(path, data, os.fsencode(text))


def _rewrite(path: Path, old: bytes, new: bytes) -> None:
    """Replace a file, which may be a hard link. Its mtime stays, so it does not look edited."""
    if new != old:
        with publishing(path) as pending:
            pending.write_bytes(new)
            shutil.copystat(path, pending)
