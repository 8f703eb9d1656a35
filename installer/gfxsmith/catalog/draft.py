"""An unvalidated recipe.toml: its merged variants, the line of each key, and its JSON Schema."""

import re
import tomllib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from gfxsmith.base.errors import did_you_mean
from gfxsmith.base.text import key_name
from gfxsmith.base.toml import STRING, Key, Problem, with_plain_spaces
from gfxsmith.catalog.recipe import Heading, Variant

_LISTED_AT_MOST = 20
_TOKEN = re.compile(rf"{STRING}|#[^\n]*|\w+|\n|\S", re.DOTALL)
# Items of a list are replaced whole. Any other table may be completed by a variant.
_WHOLE = ("Rewrite", "Cost", "Release", "ReleaseRewrite")


@dataclass(frozen=True, slots=True)
class Draft:
    """One unvalidated variant: its `own` table, at the key `place`, over the `top` level."""

    top: dict[str, Any]
    own: dict[str, Any]
    place: Key = ()

    @property
    def merged(self) -> dict[str, Any]:
        return _merged(self.top, self.own)

    def placed(self, problem: Problem) -> Problem:
        """Translate a problem's key in the merged table to its key in the file."""
        own, top = _depth(self.own, problem.key), _depth(self.top, problem.key)
        lacking = problem.what == "Field required"
        key = problem.key if lacking else problem.key[: max(own, top)]
        what = "this key is required" if lacking else problem.what
        return replace(problem, key=self.place + key if own >= top else key, what=what)

    def texts(self, dotted: str) -> Iterator[tuple[Key, str]]:
        """Yield the strings at a key, through lists. `*` is any key, `?` the keys themselves."""
        return _texts(self.merged, dotted.split("."), ())

    def unknown_names(self, dotted: str, kind: str, known: Collection[str]) -> Iterator[Problem]:
        """Yield a problem for each name at a key that is not among the `known` ones."""
        for key, text in self.texts(dotted):
            if (name := text.strip().lower()) not in known:
                yield no_such(key, kind, name, known)


def no_such(key: Key, kind: str, name: str, known: Collection[str]) -> Problem:
    """Describe an unknown name, with a hint at the known ones."""
    few = 0 < len(known) <= _LISTED_AT_MOST
    otherwise = f"choose from {', '.join(sorted(known))}" if few else "remove it"
    hint = did_you_mean(name, known, otherwise=otherwise)
    return Problem(key, f"there is no {kind} {name!r}", hint)


def _merged(base: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """Tables merge by key; other values are replaced."""
    return base | {
        key: _merged(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in over.items()
    }


def _depth(value: Any, key: Key) -> int:
    """Count how many of a key's parts are present."""
    for depth, part in enumerate(key):
        if isinstance(value, dict):
            value = next((v for k, v in value.items() if key_name(k) == key_name(str(part))), None)
        elif isinstance(part, int):
            value = value[part] if isinstance(value, list) and part < len(value) else None
        else:
            value = None
        if value is None:
            return depth
    return len(key)


def _texts(value: Any, parts: list[str], above: Key) -> Iterator[tuple[Key, str]]:
    if isinstance(value, list):
        for number, item in enumerate(value):
            if not isinstance(item, list):
                yield from _texts(item, parts, (*above, number))
    elif isinstance(value, dict) and parts:
        for name, inner in value.items():
            if parts[0] in ("*", "?", key_name(name)):
                yield from _texts(name if parts[0] == "?" else inner, parts[1:], (*above, name))
    elif isinstance(value, str) and not parts:
        yield above, value


class Lines:
    """The line number of each key in a valid TOML text.

    A key that is absent gets the line of the nearest table that is present.
    """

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


# The JSON Schema of recipe.toml, for editors. It is made from the models that read the file.


class _ForToml(GenerateJsonSchema):
    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def tuple_schema(self, schema: core_schema.TupleSchema) -> JsonSchemaValue:
        """A list of one may be written as its item."""
        listed = super().tuple_schema(schema)
        return {"anyOf": [listed, listed["items"]]}

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def recipe_schema() -> dict[str, Any]:
    """Return the JSON Schema of recipe.toml, which checks keys and types.

    What depends on the merging of variants is left to `recipe check`.
    """
    heading, variant = (m.model_json_schema(schema_generator=_ForToml) for m in (Heading, Variant))
    tables = variant.pop("$defs")
    for name, table in tables.items():
        for key in ("title", "description", *(() if name in _WHOLE else ("required",))):
            table.pop(key, None)
    keys = variant["properties"]
    bare = tables["Option"]["properties"]["default"]
    keys["options"]["additionalProperties"] = {"anyOf": [{"$ref": "#/$defs/Option"}, bare]}
    tables["Variant"] = {"type": "object", "additionalProperties": False, "properties": keys}
    shared = {key: {"$ref": f"#/$defs/Variant/properties/{key}"} for key in keys}
    variants = {"type": "array", "items": {"$ref": "#/$defs/Variant"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "A gfxsmith recipe",
        "type": "object",
        "additionalProperties": False,
        "required": heading["required"],
        "properties": shared | heading["properties"] | {"variant": variants},
        "$defs": tables,
    }
