"""Reads a conda environment.yml as requirements for PyPI."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import yaml
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import read_text
from gfxsmith.base.toml import MAX_TOML_BYTES, with_plain_spaces
from gfxsmith.catalog.packages import CondaNames, matches
from gfxsmith.packages.dependencies import is_version
from gfxsmith.packages.pyproject import PYTHON
from gfxsmith.packages.requirements import (
    Line,
    Listing,
    parse_line,
    read_pip_lines,
    without_comment,
)

MAX_ENTRIES = 10_000
# CHANNEL::NAME, then =VERSION or a range, and perhaps a build string after = or a space.
_SPEC = re.compile(r"(?:\S+::)?([\w.-]+)\s*([<>=!~]*(?:[,|][<>=!~]*|[^=\s,|])*).*")
_BRACKETS = re.compile(r"""\[(?:.*?\bversion=['"]?([^'"\]]*))?.*\]""")
_CLAUSE = re.compile(r"([<>=!~]*)\s*(.*?)(\.?\*)?")


def read_conda_file(path: Path, listing: Listing, names: CondaNames) -> None:
    """Add an environment's packages to a listing. Its channels and build strings do not count."""
    try:
        text = with_plain_spaces(read_text(path, limit_bytes=MAX_TOML_BYTES))
        document = yaml.load(text, yaml.BaseLoader)  # every value stays text, such as 3.10
    except (yaml.YAMLError, RecursionError) as error:
        reason = " ".join(str(error).split()[:40])
        raise UsageError(f"{path} is not valid YAML: {reason}", hint="fix that line") from error
    entries = document.get("dependencies") if isinstance(document, Mapping) else None
    if not isinstance(entries, list):
        message = f"{path} has no list of dependencies"
        raise UsageError(message, hint="name a conda environment.yml")
    listing.files.append(path)
    start = len(listing.lines)
    for_pip: list[object] = []
    for entry in entries:
        if isinstance(entry, str):
            listing.lines.append(_line(entry, path, names))
        elif isinstance(entry, Mapping) and [key.strip().lower() for key in entry] == ["pip"]:
            (own,) = entry.values()
            for_pip += own if isinstance(own, list) else [own]
        else:
            message = f"{path} has a dependency that is neither a package nor the pip section"
            raise UsageError(message, hint="write each as NAME or NAME=VERSION")
        if len(entries) + len(for_pip) > MAX_ENTRIES:
            raise UsageError(f"{path} has over {MAX_ENTRIES} entries", hint="shorten it")
    texts = [each for each in for_pip if isinstance(each, str)]
    if len(texts) < len(for_pip):
        raise UsageError(f"{path} has a dependency that is not text", hint="put it in quotes")
    lines = ((str(path), without_comment(each)) for each in texts if each)
    end = len(listing.lines)
    read_pip_lines(lines, path, listing, path.parent)
    again = {line.name for line in listing.lines[end:]}  # conda runs pip last
    listing.lines[start:end] = [
        replace(line, left_out="the pip section has it too") if line.name in again else line
        for line in listing.lines[start:end]
    ]


def _line(text: str, path: Path, names: CondaNames) -> Line:
    spec = re.sub(r"\s*([,|])\s*", r"\1", re.sub(r"(?<=[<>=])\s+", "", text.strip()))
    spec = _BRACKETS.sub(lambda found: f" {found[1] or ''}", spec)
    if "://" in spec.rpartition("::")[2] or not (found := _SPEC.fullmatch(spec)):
        message = f"{path}: {text[:200]!r} is not a conda package"
        raise UsageError(message, hint="write NAME or NAME=VERSION")
    name = found[1].lower()
    if name not in names.names and name != PYTHON and matches(name, names.drop):
        why = "a conda package that is CUDA's, the system's or conda's own"
        return Line(text, str(path), canonicalize_name(name), left_out=why)
    name = names.names.get(name, name)
    # PEP 440 has no alternatives, so the last, which is the newest, stands for them.
    clauses = filter(None, found[2].rpartition("|")[2].split(","))
    versions = ",".join(filter(None, (_clause(each, name == PYTHON) for each in clauses)))
    return replace(parse_line(name + versions, str(path)), text=text)


def _clause(text: str, is_python: bool) -> str:
    found = _CLAUSE.fullmatch(text)
    assert found is not None
    operator, version, star = found.groups()
    if not is_version(version):  # such as 1.1.1w, which no release on PyPI can have
        return ""
    if operator not in ("", "=", "=="):
        return operator + version + ".*" * bool(star and operator == "!=")
    if is_python:
        return f"=={'.'.join(version.split('.')[:2])}.*"
    # conda's =1.2 means 1.2.*. With three numbers it is meant as one release.
    is_prefix = star or (operator != "==" and re.fullmatch(r"\d+(\.\d+)?", version))
    return f"=={version}.*" if is_prefix else f"=={version}"
