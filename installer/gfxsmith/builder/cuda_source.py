"""What is known of CUDA, and what an extension's source shows before it is built."""

import ast
import io
import os
import re
import tokenize
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

DATA = Path(__file__).parents[1] / "data"
_SUFFIXES = (".cu", ".cuh", ".h", ".hpp", ".inl", ".cpp", ".cc")
_BUILDS = re.compile(r"cpp_extension|setuptools|distutils|nvcc")
_READS = re.compile(
    r"""(?:getenv\s*\(|environ\s*(?:\.get\s*\(|\[)|\w*(?:env|flag)\w*\s*\()\s*["']([A-Z]\w*)["']"""
    r"""(?!\s*\]\s*=[^=])|["']([A-Z]\w*)["']\s+(?:not\s+)?in\s+(?:os\.)?environ"""
)
_FORCE_BUILD = re.compile(r"""["'](\w*FORCE_BUILD)["'](?:[^\n]*?==\s*["'](\w+)["'])?""")
# Visual Studio's formatter writes `<< <` and `>> >`, which only nvcc takes for a launch.
_LAUNCH = re.compile(rb"(?<!operator)(?<!operator )< ?< ?<([^;{}]{1,400}?)> ?> ?>(?=[\s\\]*\()")


@cache
def knowledge() -> dict[str, Any]:
    """Return data/from-cuda.toml."""
    return tomllib.loads((DATA / "from-cuda.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True, slots=True)
class BuildScripts:
    """The text of setup.py and of the source's modules that help it, without their comments."""

    text: str

    @classmethod
    def of(cls, source: Path) -> "BuildScripts":
        paths, texts = [source / "setup.py"], []
        for path in paths:
            with suppress(OSError, SyntaxError, ValueError, tokenize.TokenError):
                with tokenize.open(path) as file:
                    text = _without_comments(file.read())
                if path == paths[0] or _BUILDS.search(text):
                    texts.append(text)
                    paths += {*_imported(text, path, source)} - {*paths}
        return cls("\n".join(texts))

    @property
    def know_rocm(self) -> bool:
        return bool(re.search(knowledge()["knows-rocm"], self.text))

    @property
    def switches(self) -> list[str]:
        """The variables that they read, and that may decide whether GPU code is built."""
        names = {first or second for first, second in _READS.findall(self.text)}
        return sorted(name for name in names if not re.fullmatch(knowledge()["no-switches"], name))

    @property
    def forcing_a_build(self) -> dict[str, str]:
        """The variables that keep them from downloading a wheel, with the values that they want."""
        found = sorted(_FORCE_BUILD.findall(self.text))
        return {name: value or "1" for name, value in found}


def _without_comments(text: str) -> str:
    lines = text.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type == tokenize.COMMENT:
            row, column = token.start
            lines[row - 1] = lines[row - 1][:column]
    return "\n".join(lines)


def _imported(text: str, path: Path, source: Path) -> Iterator[Path]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            top, names = source, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            top = Path(os.path.normpath(path / ("../" * node.level))) if node.level else source
            names = [node.module or "", *(f"{node.module or ''}.{a.name}" for a in node.names)]
        else:
            continue
        for name in filter(None, names):
            module = top.joinpath(*name.split("."))
            yield from filter(Path.is_file, (Path(f"{module}.py"), module / "__init__.py"))


def native_files(source: Path) -> list[Path]:
    """List the C++ and CUDA files of a source."""
    paths = (Path(top, name) for top, _, names in os.walk(source) for name in names)
    return [path for path in paths if path.suffix in _SUFFIXES and path.is_file()]


def join_launch_brackets(path: Path) -> None:
    """Write `<<<` and `>>>` without spaces. The lines keep their numbers."""
    text = path.read_bytes()
    if (joined := _LAUNCH.sub(rb"<<<\1>>>", text)) != text:
        path.unlink()  # it may be a link to the user's own file
        path.write_bytes(joined)


def can_have_warps_of_32(files: list[Path], widest_wave: int) -> bool:
    """Tell whether shuffles and votes with a mask of 32 bits can be given CUDA's meaning."""
    signs = [knowledge()["has-own-shuffles"]]
    signs += [knowledge()["asks-for-lanes"]] if widest_wave != 32 else []
    pattern = re.compile("|".join(signs))
    texts = (re.sub(r"//.*", "", path.read_text(errors="replace")) for path in files)
    return not any(map(pattern.search, texts))
