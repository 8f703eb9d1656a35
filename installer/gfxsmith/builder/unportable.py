"""Finds CUDA that cannot be ported in a compiler's errors, and traces it to the original source."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import takewhile
from pathlib import Path

from gfxsmith.builder.cuda_source import knowledge

_DIAGNOSTIC = re.compile(r"(.+?):(\d+):(?:\d+:)? (?:fatal )?(error|warning|note): (.*)")
_INCLUDED = re.compile(r"(?:In file included|\s+) from (.+?):(\d+)[:,]")
_STATEMENT_LINES = 12
_PORT_IT = "that code must be ported to HIP or turned off; look for a ROCm fork of the project"


@dataclass(frozen=True, slots=True)
class Place:
    path: str
    line: int


@dataclass(frozen=True, slots=True)
class Origins:
    """Maps places in a build's `source` to the user's. `hipified` has each copy's original."""

    source: Path
    hipified: Mapping[str, str]

    def owns(self, place: Place) -> bool:
        return Path(place.path).is_relative_to(self.source) and Path(place.path).is_file()

    def describe(self, place: Place) -> str:
        """Write a place as FILE:LINE, as it was before hipify renamed the file and moved lines."""
        original, line = self.hipified.get(place.path, place.path), place.line
        if original != place.path:
            line = _line_before(_lines(original), _lines(place.path), line)
        return f"{os.path.relpath(original, self.source)}:{line}"

    def in_text(self, text: str, cwd: Path) -> str:
        """Replace each place of the source that a message names."""

        def replaced(match: re.Match[str]) -> str:
            place = _place(match[1], match[2], cwd)
            return self.describe(place) if self.owns(place) else match[0]

        return re.sub(r"([^\s:]+):(\d+)(?::\d+)?", replaced, text)


@dataclass(frozen=True, slots=True)
class Cause:
    """`where` is FILE:LINE in the original source."""

    what: str
    where: str
    hint: str


@dataclass(slots=True)
class _Error:
    """`places` has its own and those of its notes, and `includers` the way there, nearest first."""

    message: str
    places: list[Place]
    includers: list[Place] = field(default_factory=list)


def find_cause(output: str, cwd: Path, origins: Origins) -> Cause | None:
    """Return the first error that is of a kind in data/from-cuda.toml."""
    for error in _errors(output, cwd):
        for rule in knowledge()["unportable"]:
            inside = re.compile(rule.get("inside", "(?!)"))
            if not (re.search(rule["error"], error.message) or inside.search(error.places[0].path)):
                continue
            for place in filter(origins.owns, (*error.places, *error.includers)):
                if not inside.search(place.path) and re.search(rule.get("source", ""), _at(place)):
                    return Cause(rule["what"], origins.describe(place), rule.get("hint", _PORT_IT))
    return None


def _errors(output: str, cwd: Path) -> Iterator[_Error]:
    error: _Error | None = None
    # A compiler says how it came to a file only for the first diagnostic there.
    chain: list[Place] = []
    chains: dict[str, list[Place]] = {}
    for line in output.splitlines():
        if included := _INCLUDED.match(line):  # clang starts from the main file, and GCC ends there
            place = _place(included[1], included[2], cwd)
            chain.insert(len(chain) if line[0].isspace() else 0, place)
        elif found := _DIAGNOSTIC.match(line):
            place = _place(found[1], found[2], cwd)
            chains[place.path], chain = chain or chains.get(place.path, []), []
            if found[3] == "note":
                if error:
                    error.places.append(place)
                continue
            if error:
                yield error
            error = _Error(found[4], [place], chains[place.path]) if found[3] == "error" else None
    if error:
        yield error


def _place(path: str, line: str, cwd: Path) -> Place:
    return Place(os.path.normpath(cwd / path), int(line))


def _lines(path: str) -> list[str]:
    return Path(path).read_text(errors="replace").split("\n")


def _at(place: Place) -> str:
    """Return the statement at a place. A ; inside an asm's string does not end it."""
    lines = _lines(place.path)
    before = reversed(lines[: place.line - 1][-_STATEMENT_LINES:])
    start = place.line - 1 - len(list(takewhile(_goes_on, before)))
    end = place.line + len(list(takewhile(_goes_on, lines[place.line - 1 :][:_STATEMENT_LINES])))
    return "\n".join(lines[start:end])


def _goes_on(line: str) -> bool:
    return not re.search(r"[;{}]\s*(//.*|\\)?$", line)


def _line_before(old: list[str], new: list[str], line: int) -> int:
    """Find the line of `old` that became that of `new`."""
    for tag, start, end, new_start, new_end in SequenceMatcher(None, old, new, False).get_opcodes():
        if new_start < line <= new_end:
            if tag == "equal" or end - start == new_end - new_start:
                return start + line - new_start
            likeness = [
                SequenceMatcher(None, text, new[line - 1]).ratio() for text in old[start:end]
            ]
            return start + 1 + (likeness.index(max(likeness)) if likeness else 0)
    return line
