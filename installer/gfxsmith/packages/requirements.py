"""Reads the requirements in a requirements file, or in a pyproject.toml."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.base.files import read_text
from gfxsmith.base.toml import MAX_TOML_BYTES, read_toml
from gfxsmith.base.urls import Index, index_at, is_vendor_index, redact

if TYPE_CHECKING:
    from gfxsmith.catalog.stack import Stack


MAX_FILES = 64
_COMMENT = re.compile(r"(^|\s)#.*")
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_LONG = {"-r": "--requirement", "-c": "--constraint", "-i": "--index-url", "-f": "--find-links"}
_INDEX_OPTIONS = ("--index-url", "--extra-index-url", "--find-links")
_OWN_OPTIONS = re.compile(r"\s--[a-z].*")
_HASH = re.compile(r"\s--hash[\s=]*(\S*)")
_BARE_URL = re.compile(r"([\w+]+://[^\s;]+)\s*(;.*)?")


@dataclass(frozen=True, slots=True)
class Requirements:
    """The user's own packages. `hashes` has those allowed for a requirement, by its text."""

    lines: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    indexes: tuple[Index, ...] = ()
    files: tuple[Path, ...] = ()
    requires_hashes: bool = False

    def hashes_under(self, stack: "Stack | None") -> dict[str, tuple[str, ...]]:
        """Return the hashes, less those of PyPI's builds of packages that come from the stack."""
        return {
            text: hashes
            for text, hashes in self.hashes.items()
            if "+" in text or not (stack and Requirement(text).name.lower() in stack.listed)
        }


def read_requirements(texts: Sequence[str], paths: Sequence[Path], emit: Sink) -> Requirements:
    """Join these requirements with those in the files, and in the files that they include."""
    pending = [(path, False) for path in paths]
    seen = {(path.resolve(), False) for path in paths}
    lines, indexes, requires_hashes = list(texts), [], False
    constraints: list[str] = []
    hashes: dict[str, tuple[str, ...]] = {}
    for file, constrains in pending:
        for where, line in _lines(file):
            option = _OPTION.fullmatch(line)
            if not option or option[1] in ("-e", "--editable"):
                text = _requirement(_OWN_OPTIONS.sub("", line), where)
                (constraints if constrains else lines).append(text)
                if allowed := _hashes(line, text, where):
                    hashes[text] = allowed
                continue
            name, value = _LONG.get(option[1], option[1]), option[2].strip("\"'")
            if name in ("--requirement", "--constraint"):
                if "://" in value:
                    message = f"{where}: {redact(value)} is a URL, and only files can be included"
                    raise UsageError(message, hint="download it, and name the file")
                other = ((file.parent / value).resolve(), constrains or name == "--constraint")
                if other not in seen:
                    seen.add(other)
                    pending.append(other)
            elif name in _INDEX_OPTIONS and not is_vendor_index(value):
                flat, default = name == "--find-links", name == "--index-url"
                indexes.append(index_at(value, file.parent, flat=flat, default=default))
            elif name == "--require-hashes":
                requires_hashes = True
            else:
                emit(WarningEvent(f"{where}: {name} is ignored"))
        if len(pending) > MAX_FILES:
            raise UsageError(
                f"{paths[0]} includes over {MAX_FILES} files", hint="merge some of them"
            )
    files = tuple(dict.fromkeys(file for file, _ in pending))
    unique = tuple(dict.fromkeys(lines))
    return Requirements(unique, (*constraints,), hashes, (*indexes,), files, requires_hashes)


def read_project(path: Path, extras: Sequence[str]) -> list[str]:
    """Read a pyproject.toml's dependencies, with those of `extras` and the extras they name."""
    project: dict[str, Any] = read_toml(path).get("project", {})
    optional = {
        canonicalize_name(k): v for k, v in project.get("optional-dependencies", {}).items()
    }
    found, pending = list(project.get("dependencies", ())), list(map(canonicalize_name, extras))
    for extra in pending:
        if extra not in optional:
            raise UsageError(f"{path.name} has no extra {extra}", hint="fix run.requires-from")
        for text in optional[extra]:
            requirement = Requirement(text)
            if canonicalize_name(requirement.name) == canonicalize_name(project.get("name", "")):
                pending += sorted(set(map(canonicalize_name, requirement.extras)) - set(pending))
            else:
                found.append(text)
    return list(dict.fromkeys(_requirement(text, path.name) for text in found))


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each logical line, after its file and line number."""
    joined = ""
    lines = read_text(path, limit_bytes=4 * MAX_TOML_BYTES).splitlines()
    for number, line in enumerate([*lines, ""], 1):
        joined += _COMMENT.sub("", line).strip()
        if joined.endswith("\\"):
            joined = joined[:-1] + " "
        elif joined:
            yield f"{path}, line {number}", joined.strip()
            joined = ""


def _hashes(line: str, text: str, where: str) -> tuple[str, ...]:
    found = tuple(each.lower() for each in _HASH.findall(line))
    if not all(re.fullmatch(r"sha(256|384|512):[0-9a-f]{64,128}", each) for each in found):
        raise UsageError(
            f"{where}: the value of --hash is not a hash", hint="write --hash=sha256:HEX"
        )
    requirement = Requirement(text)
    is_exact = any(c.operator == "==" and "*" not in c.version for c in requirement.specifier)
    if found and not (is_exact or requirement.url):
        message = f"{where}: {requirement.name} has a hash, and no exact version"
        raise UsageError(message, hint="pin it with ==")
    return found


def _requirement(text: str, where: str) -> str:
    if bare := _BARE_URL.fullmatch(text):
        url = urlsplit(bare[1])
        file = unquote(url.path.rpartition("/")[2])
        name = (
            file.partition("-")[0] if file.endswith(".whl") else url.fragment.partition("egg=")[2]
        )
        text = f"{name.partition('&')[0]} @ {bare[1]} {bare[2] or ''}" if name else text
    try:
        return str(Requirement(text.strip()))
    except InvalidRequirement as error:
        raise UsageError(
            f"{where}: {redact(text)[:200]!r} is not a requirement",
            hint="write NAME>=VERSION or NAME @ URL; "
            "install a directory of your own with gfxsmith run -- pip install",
        ) from error
