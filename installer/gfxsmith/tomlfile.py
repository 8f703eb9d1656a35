"""Reads a strict TOML file, and says where it is wrong."""

import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from gfxsmith.errors import UsageError, did_you_mean
from gfxsmith.files import read_text
from gfxsmith.model.words import key_name

MAX_TOML_BYTES = 2**20
MAX_PROBLEMS = 5
Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, limit_bytes=MAX_TOML_BYTES))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", hint="mend that line") from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply", hint="flatten its values") from error


def checked(model: type[Model], data: object, origin: str | Path) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems, hint = [], "mend the file and run the command again"
        for problem in error.errors()[:MAX_PROBLEMS]:
            key = ".".join(map(str, problem["loc"]))
            if problem["type"] == "extra_forbidden":
                problems.append(f"unknown key {key}")
                last = key_name(str(problem["loc"][-1]))
                hint = did_you_mean(last, set(_keys(model)) - {last}, otherwise="remove the key")
            elif problem["type"] == "string_type" and isinstance(problem["input"], int | float):
                problems.append(f"{key} is a number, where text belongs")
                hint = 'put the value in quotes, as in "3.10"'
            else:
                what = problem["msg"].removeprefix("Value error, ")
                problems.append(f"{key}: {what}" if key else what)
        raise UsageError(f"{origin}: {'; '.join(problems)}", hint=hint) from error


def _keys(kind: object) -> Iterator[str]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield field.alias or name
            yield from _keys(field.annotation)
    for argument in get_args(kind):
        yield from _keys(argument)
