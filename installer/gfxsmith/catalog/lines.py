"""The line of each key in a TOML text, which tomllib does not tell."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from gfxsmith.model.words import key_name
from gfxsmith.tomlfile import STRING, Key, with_plain_spaces

_TOKEN = re.compile(rf"{STRING}|#[^\n]*|\w+|\n|\S", re.DOTALL)


class Lines:
    """Of a valid text. A key that is not written has the line of the nearest table that is."""

    def __init__(self, text: str) -> None:
        self._lines: dict[Key, int] = {(): 1}
        table: Key = ()
        arrays: dict[Key, int] = {}
        for statement, line, item_lines in _statements(with_plain_spaces(text)):
            paths = list(_paths(tomllib.loads(statement)))
            if not statement.startswith("["):
                for path in paths:
                    item = next((part for part in path if isinstance(part, int)), None)
                    at = item_lines[item] if item_lines and item is not None else line
                    self._lines.setdefault(table + path, at)
                continue
            table, names = (), [part for part in paths[-1] if isinstance(part, str)]
            for depth, name in enumerate(names, 1):
                table += (name,)
                self._lines.setdefault(table, line)
                if depth == len(names) and statement.startswith("[["):
                    arrays[table] = arrays.get(table, -1) + 1
                if table in arrays:
                    table += (arrays[table],)
            self._lines[table] = line

    def of(self, key: Key) -> int:
        key = tuple(key_name(part) if isinstance(part, str) else part for part in key)
        return next(self._lines[key[:n]] for n in range(len(key), -1, -1) if key[:n] in self._lines)


def _statements(text: str) -> Iterator[tuple[str, int, list[int]]]:
    """Each header or assignment with its line, and with the lines of its array's items."""
    line, start, first, previous = 1, -1, 0, ""
    opened: list[str] = []
    items: list[int] = []
    for match in _TOKEN.finditer(text + "\n"):
        token = match[0]
        if token == "\n" and not opened and start >= 0:
            yield text[start : match.start()], first, items
            start, items = -1, []
        elif token[0] not in "#\n":
            if start < 0:
                start, first = match.start(), line
            if opened == ["["] and previous in ("[", ","):
                items.append(line)
            if token in ("[", "{"):
                opened.append(token)
            elif token in ("]", "}"):
                opened.pop()
            previous = token
        line += token.count("\n")


def _paths(value: Any, above: Key = ()) -> Iterator[Key]:
    if above:
        yield above
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _paths(inner, (*above, key_name(name)))
    elif isinstance(value, list):
        for number, inner in enumerate(value):
            yield from _paths(inner, (*above, number))
