"""Strict TOML files: reading, validating and writing them, and the types their models share."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StringConstraints,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.files import read_text
from gfxsmith.base.text import key_name

MAX_TOML_BYTES = 2**20
MAX_PROBLEMS = 5
_LINE_CHARS = 100
STRING = r"""\"{3}(?:\\.|[^\\])*?\"{3,5}|'{3}.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'"""
_ODD_SPACE = r"[\u00a0\u2000-\u200b\u202f\u3000\ufeff]"
Model = TypeVar("Model", bound=BaseModel)
Key = tuple[str | int, ...]
T = TypeVar("T")
PLACEHOLDER = re.compile(r"\{([a-z][a-z_.-]*)\}")
PLACEHOLDERS = ("archs", "archs_comma", "jobs", "label", "rocm", "clang")
OptionValue = bool | int | str | tuple[int | str, ...]
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^[A-Za-z0-9][\w.-]*$")
]
Sha256 = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^[0-9a-fA-F]{64}$")
]
Commit = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^[0-9a-fA-F]{12,40}$")
]
# A path inside site-packages, in which only the last part has wildcards.
SiteGlob = Annotated[
    str, StringConstraints(pattern=r"^(?:\.?[\w-][\w.-]*/)+[\w-][\w.:+-]*\*?[\w.-]*$")
]
IndexText = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^(stack$|\w+://)")]
Specifier = Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))]
VersionText = Annotated[str, AfterValidator(lambda text: str(Version(text)))]
RequirementText = Annotated[str, AfterValidator(lambda text: str(Requirement(text)))]
Variable = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^=\x00]+$")]
Value = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]


@dataclass(frozen=True, slots=True)
class Problem:
    """A validation error at a key. The empty key is the whole table."""

    key: Key
    what: str
    hint: str = ""


def read_toml(path: Path, limit_bytes: int = MAX_TOML_BYTES) -> dict[str, Any]:
    """Parse a TOML file of limited size, raising UsageError if it is invalid."""
    try:
        return tomllib.loads(with_plain_spaces(read_text(path, limit_bytes=limit_bytes)))
    except ValueError as error:
        raise UsageError(f"{path} is not valid TOML: {error}", hint="fix that line") from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply", hint="flatten its values") from error


def with_plain_spaces(text: str) -> str:
    """Replace the Unicode spaces that come with text from a web page, outside of strings."""
    if not re.search(_ODD_SPACE, text):
        return text
    pattern = rf"{STRING}|#[^\n]*|({_ODD_SPACE})"
    return re.sub(pattern, lambda found: " " if found[1] else found[0], text, flags=re.DOTALL)


def validate_toml(model: type[Model], data: object, origin: str | Path) -> Model:
    """Validate data against a model, raising UsageError with the first few problems."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        found = list(problems_of(model, error))[:MAX_PROBLEMS]
        hint = next((p.hint for p in found if p.hint), "fix the file and run the command again")
        raise UsageError(f"{origin}: {'; '.join(map(_describe, found))}", hint=hint) from error


def problems_of(model: type[BaseModel], error: ValidationError) -> Iterator[Problem]:
    """Translate pydantic's errors into problems with hints."""
    for each in error.errors():
        key = each["loc"]
        if each["type"] == "extra_forbidden":
            yield Problem(key, "unknown key", _suggest_key(model, key))
        elif each["type"] == "string_type" and type(each["input"]) in (int, float):
            hint = 'put the value in quotes, as in "3.10"'
            yield Problem(key, "is a number, but must be a string", hint)
        else:
            yield Problem(key, each["msg"].removeprefix("Value error, "))


def _describe(problem: Problem) -> str:
    key = ".".join(map(str, problem.key))
    if problem.what == "unknown key":
        return f"unknown key {key}"
    joint = " " if problem.what.startswith("is ") else ": "
    return f"{key}{joint}{problem.what}" if key else problem.what


def _suggest_key(model: type[BaseModel], key: Key) -> str:
    """Suggest a key of the same name in another table, or a similar one in the same table."""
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
    """Yield every key of a model. NAME stands for a key that the file chooses."""
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield (path := (*above, field.alias or name))
            yield from _paths(field.annotation, path)
    for argument in get_args(kind):
        yield from _paths(argument, (*above, "NAME") if get_origin(kind) is Mapping else above)


def assignment(key: str, value: object) -> str:
    """Format one key as a person would write it, with a short list on one line."""
    import tomli_w

    text = tomli_w.dumps({key: value}).rstrip()
    line = re.sub(r",\n\]", "]", text).replace("[\n    ", "[").replace(",\n    ", ", ")
    return line if len(line) <= _LINE_CHARS else text


class Table(BaseModel):
    """A frozen table with no other keys than its own, which are spelt with hyphens."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=lambda name: name.replace("_", "-"),
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _in_any_letter_case(cls, table: object) -> object:
        if not isinstance(table, dict):
            return table
        keys = {key_name(key): value for key, value in table.items()}
        if len(keys) < len(table):
            raise ValueError("a key is given twice, in two spellings")
        return keys

    @field_validator("*", mode="before")
    @classmethod
    def _keyword_in_any_case(cls, value: object, info: ValidationInfo) -> object:
        is_keyword = get_origin(cls.model_fields[info.field_name or ""].annotation) is Literal
        return key_name(value) if is_keyword and isinstance(value, str) else value


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _template(text: str) -> str:
    for name in PLACEHOLDER.findall(text):
        if name not in PLACEHOLDERS and not name.startswith("options."):
            known = ", ".join(f"{{{known}}}" for known in (*PLACEHOLDERS, "options.NAME"))
            raise ValueError(f"{{{name}}} is not a placeholder; there are {known}")
    return text


def _inside(text: str) -> str:
    if not text or text.startswith("/") or ".." in text.split("/"):
        raise ValueError("expected a relative path with no .. in it")
    return text


Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
Inside = Annotated[str, StringConstraints(strip_whitespace=True), AfterValidator(_inside)]
Template = Annotated[Value, AfterValidator(_template)]
