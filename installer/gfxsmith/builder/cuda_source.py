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

from gfxsmith.sources.directory import NATIVE

DATA = Path(__file__).parents[1] / "data"
_BUILDS = re.compile(r"cpp_extension|setuptools|distutils|nvcc")
_READS = re.compile(
    r"""(?:getenv\s*\(|environ\s*(?:\.get\s*\(|\[)|\w*(?:env|flag)\w*\s*\()\s*["']([A-Z]\w*)["']"""
    r"""(?!\s*\]\s*=[^=])|["']([A-Z]\w*)["']\s+(?:not\s+)?in\s+(?:os\.)?environ"""
)
_FORCE_BUILD = re.compile(r"""["'](\w*FORCE_BUILD)["'](?:[^\n]*?==\s*["'](\w+)["'])?""")
# Visual Studio's formatter writes `<< <` and `>> >`, which only nvcc takes for a launch.
_LAUNCH = re.compile(rb"(?<!operator)(?<!operator )< ?< ?<([^;{}]{1,400}?)> ?> ?>(?=[\s\\]*\()")

_ARCH = b"__CUDA_ARCH__"
_CONDITIONAL = re.compile(rb"\s*#\s*(if|elif|else|endif)")
_NO_CODE = re.compile(rb"//[^\n]*|/\*.*?\*/|\s|return\s*;|\(void\)\s*\w+\s*;", re.DOTALL)
# CUDA's shuffles and votes from before masks. HIP's own span all lanes of a wave.
_UNMASKED = re.compile(rb"\b__(shfl(_up|_down|_xor)?\b|ballot\b|(any|all)(?=\s*\())")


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
    return [path for path in paths if NATIVE.fullmatch(path.name) and path.is_file()]


def adapt(path: Path, *, halves_waves: bool) -> bool:
    """Rewrite what HIP would refuse or silently misread. The lines keep their numbers.

    Return whether the file now needs data/from-cuda-renamed.h.
    """
    original = path.read_bytes()
    text = joined = _LAUNCH.sub(rb"<<<\1>>>", original) if ".cu" in path.suffix else original
    if not re.search(knowledge()["is-ported"].encode(), text):
        text = _with_guarded_code(text) if _ARCH in text else text
        text = _UNMASKED.sub(rb"gfxsmith\g<0>", text) if halves_waves else text
    if text != original:
        path.unlink()  # it may be a link to the user's own file
        path.write_bytes(text)
    return text != joined


def _with_guarded_code(text: bytes) -> bytes:
    """HIP has no __CUDA_ARCH__, so code that depends on it and has no #else would vanish.

    Where there is an #else, that is the portable code, and it is left to be taken.
    """
    lines = re.findall(rb"(?:[^\n]*\\\r?\n)*[^\n]*\n?", text)
    blocks: list[list[int]] = []
    for number, line in enumerate(lines):
        word = found[1] if (found := _CONDITIONAL.match(line)) else None
        if word == b"if":
            blocks.append([number])
        elif word and blocks:
            blocks[-1].append(number)
        if word == b"endif" and blocks:
            *heads, _ = blocks.pop()
            has_else = re.match(rb"\s*#\s*else", lines[heads[-1]])
            if not has_else or not _NO_CODE.sub(b"", b"".join(lines[heads[-1] + 1 : number])):
                for head in heads:
                    lines[head] = re.sub(rb"\b%b\b" % _ARCH, b"GFXSMITH_CUDA_ARCH", lines[head])
    return b"".join(lines)


def can_have_warps_of_32(files: list[Path], scripts: BuildScripts, widest_wave: int) -> bool:
    """Tell whether shuffles and votes with a mask of 32 bits can be given CUDA's meaning."""
    if widest_wave != 32 and re.search(r"\.warp_size\b|(?i:warp_?size)\w*=64", scripts.text):
        return False
    signs = [knowledge()["has-own-shuffles"]]
    signs += [knowledge()["asks-for-lanes"]] if widest_wave != 32 else []
    pattern = re.compile("|".join(signs))
    texts = (re.sub(r"//.*", "", path.read_text(errors="replace")) for path in files)
    return not any(map(pattern.search, texts))
