"""Reads what a compiler's -E -dD prints: which files it read, and what came before each header."""

import os
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from .build import Build

_MARKER = re.compile(rb'\n# (\d+) "(.*)"( [12])?')
_PASS = re.compile(rb"\n// __CLANG_OFFLOAD_BUNDLE____START__ ")
_MACRO = re.compile(rb"\n#(define|undef) (\w+)(.*)")
# Any line but these may change what a later header means.
_CODE = re.compile(
    rb"\n(?!#(define|undef|pragma (once|(GCC|clang) diagnostic))\b|// __CLANG_OFFLOAD)[ \t]*\S"
)
_CONDITION = re.compile(r"^[ \t]*#[ \t]*(?:el)?if(?:n?def)?\b((?:.*\\\n)*.*)", re.MULTILINE)


@dataclass
class Include:
    """A library header that the source includes before any code of its own.

    `files` were read with it. Since the include before, the source `changed` these macros and
    `tested` those.
    """

    path: str = ""
    files: set[str] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    tested: set[str] = field(default_factory=set)


@dataclass
class Pass:
    """One run of the preprocessor. hipcc has one for the host and one for each arch.

    `initial` has the macros of the compiler and of the command line. The first of `includes` has no
    path, and holds what the command line included.
    """

    initial: dict[str, str] = field(default_factory=dict)
    includes: list[Include] = field(default_factory=lambda: [Include()])
    files: set[str] = field(default_factory=set)


def passes_of(text: bytes, build: Build) -> list[Pass]:
    parts = _PASS.split(b"\n" + text)
    return [_read(part, build) for part in parts[1:] or parts]


def defined_in(text: bytes) -> set[str]:
    """Name every macro that is defined or undefined anywhere."""
    return {name.decode() for _, name, _ in _MACRO.findall(text)}


@dataclass
class _OpenFile:
    """The conditions in its lines after `counted`, up to its open #include, are `include`'s."""

    path: str
    is_own: bool
    include: Include
    counted: int = 0

    def count_conditions(self, include: Include, end: int | None) -> None:
        lines = Path(self.path).read_text(errors="replace").split("\n")[self.counted : end]
        include.tested.update(re.findall(r"\w+", " ".join(_CONDITION.findall("\n".join(lines)))))
        self.counted = end or 0


def _read(text: bytes, build: Build) -> Pass:
    markers, owns = list(_MARKER.finditer(text)), cache(build.owns)
    ends = [*(marker.start() for marker in markers[1:]), len(text)]
    found, coming, has_code = Pass(), Include(), False
    stack = [_OpenFile(name := _unquoted(markers[0][2]), True, coming)]
    found.files.add(name)
    for marker, end in zip(markers, ends, strict=True):
        before, name, top = name, _unquoted(marker[2]), stack[-1]
        is_real = not name.startswith("<")  # as <built-in> and <command line> are not
        if marker[3] == b" 1":
            top.include = coming
            stack.append(_OpenFile(name, is_real and owns(name), coming))
            found.files.update([name] * is_real)
            if is_real and not (has_code or owns(name)):
                if top.is_own and before == top.path:
                    coming.path = name
                    found.includes.append(coming)
                    coming = Include()
                found.includes[-1].files.add(name)
        elif marker[3] == b" 2" and len(stack) > 1:
            if stack.pop().is_own and not has_code:
                top.count_conditions(coming, None)
            top = stack[-1]
            if top.is_own and name == top.path and not (has_code and top.include is coming):
                top.count_conditions(top.include, int(marker[1]) - 1)
        if not is_real:
            for verb, macro, body in _MACRO.findall(text, marker.end(), end):
                found.initial.pop(macro.decode(), None)
                found.initial |= {macro.decode(): os.fsdecode(body)} if verb == b"define" else {}
        elif stack[-1].is_own and not has_code and not name.endswith("//"):  # GCC's directory
            coming.changed |= defined_in(text[marker.end() : end])
            is_renamed = name != stack[-1].path  # by #line, after which no number can be trusted
            has_code = is_renamed or bool(_CODE.search(text, marker.end(), end))
    return found


@cache
def _unquoted(name: bytes) -> str:
    def unescaped(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if match[1].isdigit() else match[1]

    return os.fsdecode(re.sub(rb"\\([0-7]{3}|.)", unescaped, name))
