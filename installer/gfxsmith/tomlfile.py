"""Strict TOML files: reading them, saying where they are wrong, and writing a key."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError

from gfxsmith.errors import UsageError, did_you_mean
from gfxsmith.files import read_text
from gfxsmith.model.words import key_name

MAX_TOML_BYTES = 2**20
MAX_PROBLEMS = 5
_LINE_CHARS = 100
STRING = r"""\"{3}(?:\\.|[^\\])*?\"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'"""
_ODD_SPACE = r"[\u00a0\u2000-\u200b\u202f\u3000\ufeff]"
Model = TypeVar("Model", bound=BaseModel)
Key = tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Problem:
    """What is wrong at a key. The empty key is the whole table."""

    key: Key
    what: str
    hint: str = ""


def read_toml(path: Path, limit_bytes: int = MAX_TOML_BYTES) -> dict[str, Any]:
    try:
        return tomllib.loads(with_plain_spaces(read_text(path, limit_bytes=limit_bytes)))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", hint="mend that line") from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply", hint="flatten its values") from error


def with_plain_spaces(text: str) -> str:
    """Outside of strings, replace the odd spaces that come with text from a web page."""
    if not re.search(_ODD_SPACE, text):
        return text
    pattern = rf"{STRING}|#[^\n]*|({_ODD_SPACE})"
    return re.sub(pattern, lambda found: " " if found[1] else found[0], text, flags=re.DOTALL)


def checked(model: type[Model], data: object, origin: str | Path) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        found = list(problems_of(model, error))[:MAX_PROBLEMS]
        hint = next((p.hint for p in found if p.hint), "mend the file and run the command again")
        raise UsageError(f"{origin}: {'; '.join(map(_told, found))}", hint=hint) from error


def problems_of(model: type[BaseModel], error: ValidationError) -> Iterator[Problem]:
    for each in error.errors():
        key = each["loc"]
        if each["type"] == "extra_forbidden":
            yield Problem(key, "unknown key", _meant(model, key))
        elif each["type"] == "string_type" and type(each["input"]) in (int, float):
            hint = 'put the value in quotes, as in "3.10"'
            yield Problem(key, "is a number, where text belongs", hint)
        else:
            yield Problem(key, each["msg"].removeprefix("Value error, "))


def _told(problem: Problem) -> str:
    key = ".".join(map(str, problem.key))
    if problem.what == "unknown key":
        return f"unknown key {key}"
    joint = " " if problem.what.startswith("is ") else ": "
    return f"{key}{joint}{problem.what}" if key else problem.what


def _meant(model: type[BaseModel], key: Key) -> str:
    """A key of the same name in another table, or else a near one in the same table."""
    *table, last = (key_name(part) for part in key if isinstance(part, str))
    paths = list(_paths(model))
    beside = [
        path[-1]
        for path in paths
        if len(path) == len(table) + 1
        and all(p in ("NAME", t) for p, t in zip(path, table, strict=False))
    ]
    elsewhere = sorted((path for path in paths if path[-1] == last), key=len)
    if elsewhere and not did_you_mean(last, beside, otherwise=""):
        place = f"in [{'.'.join(elsewhere[0][:-1])}]" if elsewhere[0][1:] else "above every table"
        return f"{last} belongs {place}"
    return did_you_mean(last, beside, otherwise="remove the key")


def _paths(kind: object, above: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """Every key of a model. NAME stands for a key that the file chooses."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield (path := (*above, field.alias or name))
            yield from _paths(field.annotation, path)
    for argument in get_args(kind):
        yield from _paths(argument, (*above, "NAME") if get_origin(kind) is Mapping else above)


def assignment(key: str, value: object) -> str:
    """One key as a person would write it: a short list stands on one line."""
    import tomli_w

    text = tomli_w.dumps({key: value}).rstrip()
    line = re.sub(r",\n\]", "]", text).replace("[\n    ", "[").replace(",\n    ", ", ")
    return line if len(line) <= _LINE_CHARS else text
