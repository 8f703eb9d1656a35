"""Edits a pyproject.toml so that uv installs given packages from given indexes on this platform.

A later edit finds what an earlier one wrote: the dependency group and the indexes by their names,
and entries in the user's own lists by a comment.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from gfxsmith.base.toml import STRING
from gfxsmith.packages.exported import (
    GROUP,
    INDEX_PREFIX,
    OTHER_PLATFORMS,
    TAG,
    TAGGED,
    THIS_PLATFORM,
    users_sources,
    with_marker,
)

_FOR_CUDA = re.compile(r"[/+]cu\d{2,3}\b|%2Bcu\d")
_INDEX_TABLE = re.compile(r"^[ \t]*\[\[tool\.uv\.index\]\].*\n(?:(?![ \t]*\[).*\n)*", re.MULTILINE)
_SOURCES_HEADER = re.compile(r"^[ \t]*\[tool\.uv\.sources\].*\n", re.MULTILINE)
_OUR_CLAUSE = re.compile(rf"(?:\((.*)\) and \()?{re.escape(OTHER_PLATFORMS)} or python_version .*")
_WINDOWS = {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"}
Table = Any  # tomlkit's or tomllib's


@dataclass(frozen=True, slots=True)
class UvSetup:
    """What a project is to have on this platform.

    `indexes` has uv's tables by name, and `sources` ties distributions to one of those or to a
    path. `versions` are those of the tied distributions, and `pythons` the minor versions that they
    exist for, in order.

    `requirements` make up the dependency group. `exclusions` are as uv takes them, and `unisolated`
    names the project's own packages that are built against the installed torch.
    """

    indexes: Mapping[str, Mapping[str, object]]
    sources: Mapping[str, Mapping[str, str]]
    versions: Mapping[str, str]
    pythons: Sequence[str]
    requirements: Sequence[str]
    constraints: Sequence[str]
    overrides: Sequence[str]
    exclusions: Sequence[str | Mapping[str, object]]
    unisolated: Sequence[str]


def on_this_platform(text: str) -> str:
    """Limit a requirement to this platform."""
    requirement = Requirement(text)
    marker, requirement.marker = requirement.marker, None
    own = f"({str(marker).replace(chr(34), chr(39))}) and " if marker else ""
    return f"{requirement} ; {own}{THIS_PLATFORM}"


def edited(text: str, setup: UvSetup, *, is_root: bool = True) -> str:
    """Return the file's text with the setup in it. A workspace's members inherit from its root."""
    before = tomllib.loads(text)
    unused = _unused_indexes(before, setup)
    ended = text if text.endswith("\n") else f"{text}\n"
    source = _INDEX_TABLE.sub(lambda found: _unless_in(found[0], unused), ended)
    for document in _spellings(_with_places(source, before, setup) if is_root else source):
        with suppress(TOMLKitError, tomllib.TOMLDecodeError):
            _edit(document, before, setup, is_root=is_root)
            after = tomllib.loads(result := document.as_string())
            if _without_empty_tables(after) == _without_empty_tables(document.unwrap()):
                return text if after == before else _with_comments_of(text, _spaced(result))
    raise ValueError("its [tool.uv] cannot be changed without changing other settings")


def _without_empty_tables(value: object) -> object:
    if not isinstance(value, dict):
        return value
    inner = {key: _without_empty_tables(each) for key, each in value.items()}
    return {key: each for key, each in inner.items() if each != {}}


def _with_places(text: str, before: Table, setup: UvSetup) -> str:
    """Add the header [tool.uv] and the keys of new sources.

    tomlkit would add them at a table's end, below the comments that are about the next table.
    """
    written = _uv_table(before).get("sources", {})
    missing = sorted(setup.sources.keys() - set(map(canonicalize_name, written)))
    keys = "".join(f"{name} = []\n" for name in missing)
    text = _SOURCES_HEADER.sub(lambda header: header[0] + keys, text, count=1)
    headed = re.sub(r"(?m)^(?=(?:#.*\n)*[ \t]*\[\[?tool\.uv\.)", "[tool.uv]\n\n", text, count=1)
    with suppress(tomllib.TOMLDecodeError):  # it is there already
        if tomllib.loads(headed) == tomllib.loads(text):
            return headed
    return text


def _spaced(text: str) -> str:
    """Leave one empty line before and after each of our indexes."""
    table = rf'\[\[tool\.uv\.index\]\]\nname = "{INDEX_PREFIX}'
    text = re.sub(rf"(?m)^([^#\n].*\n)(?={table})", r"\1\n", text)
    return text.replace("explicit = true\n\n\n", "explicit = true\n\n")


def _spellings(text: str) -> Iterator[tomlkit.TOMLDocument]:
    """Yield the document, and then one with uv's tables written anew.

    tomlkit can put a new key in the wrong table where dotted keys are used.
    """
    yield tomlkit.parse(text)
    document = tomlkit.parse(text)
    document.get("tool", {}).pop("uv", None)
    uv = {"tool": {"uv": _uv_table(tomllib.loads(text))}}
    yield tomlkit.parse(f"{document.as_string()}\n{tomlkit.dumps(uv)}")


def _edit(document: Table, before: Table, setup: UvSetup, *, is_root: bool) -> None:
    for lines in _requirement_lists(document):
        for place, line in enumerate(lines):
            if isinstance(line, str) and (allowing := _allowing(str(line), setup)) != line:
                lines[place] = allowing
    if is_root:
        _set_group(document, setup.requirements)
        _set_settings(_table(_table(document, "tool", is_parent=True), "uv"), before, setup)
    if uv := document.get("tool", {}).get("uv"):
        _set_sources(uv, _uv_table(before), setup, is_root=is_root)
        ours = setup.indexes if is_root else {}
        _set_indexes(uv, _unused_indexes(before, setup), ours, _uv_table(before))


def requirement_lines(document: Table) -> Iterator[Requirement]:
    """Yield the requirements that the user has written, wherever they are."""
    for line in (line for lines in _requirement_lists(document) for line in lines):
        if isinstance(line, str) and (requirement := _parsed(line)):
            yield requirement


def _requirement_lists(document: Table) -> list[Table]:
    project, uv = document.get("project", {}), _uv_table(document)
    groups = document.get("dependency-groups", {})
    return [
        project.get("dependencies", []),
        *project.get("optional-dependencies", {}).values(),
        *(lines for name, lines in groups.items() if name != GROUP),
        *(uv.get(f"{kind}-dependencies", []) for kind in ("dev", "constraint", "override")),
    ]


def _uv_table(document: Table) -> Table:
    return document.get("tool", {}).get("uv", {})


def _parsed(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def _allowing(line: str, setup: UvSetup) -> str:
    """Make a line allow the installed version: without its +cu128 if that is enough."""
    requirement = _parsed(line)
    version = requirement and setup.versions.get(canonicalize_name(requirement.name))
    if not (requirement and version and _holds_here(requirement.marker, setup.pythons)):
        return line
    if requirement.specifier.contains(version, prereleases=True):
        return line
    specifier = re.sub(r"\+[\w.]+", "", str(requirement.specifier))
    if not SpecifierSet(specifier).contains(version, prereleases=True):
        specifier = f"=={version.partition('+')[0]}"
    return re.sub(r"\(?\s*[<>=!~][^;]*?(?=\s*(;|$))", specifier, line, count=1)


def _holds_here(marker: Marker | None, pythons: Sequence[str]) -> bool:
    values = ({"python_version": each, "python_full_version": f"{each}.99"} for each in pythons)
    return not marker or any(marker.evaluate(each | {"extra": ""}) for each in values)


def _table(parent: Table, key: str, *, is_parent: bool = False) -> Table:
    if key not in parent:
        is_inline = isinstance(parent, tomlkit.items.InlineTable)
        parent[key] = tomlkit.inline_table() if is_inline else tomlkit.table(is_parent)
    return parent[key]


def _set(table: Table, key: str, value: object) -> None:
    """Leave a value that is already right as it was written."""
    plain = value.unwrap() if isinstance(value, tomlkit.items.Item) else value
    if table.get(key) != plain:
        table[key] = value


def _set_group(document: Table, requirements: Sequence[str]) -> None:
    groups, lines = _table(document, "dependency-groups"), tomlkit.array()
    if not ("dev" in groups or _uv_table(document).keys() & {"default-groups", "dev-dependencies"}):
        groups["dev"] = []  # it stays a default group, and uv refuses one that does not exist
    lines.extend(requirements)
    _set(groups, GROUP, lines.multiline(multiline=True))


def _set_settings(uv: Table, before: Table, setup: UvSetup) -> None:
    if "default-groups" not in uv:
        uv["default-groups"] = ["dev", GROUP]
    elif uv["default-groups"] != "all" and GROUP not in uv["default-groups"]:
        uv["default-groups"].append(GROUP)
    _set(uv, "environments", _environments(_uv_table(before).get("environments"), setup.pythons))
    _set_tagged(uv, "constraint-dependencies", setup.constraints)
    _set_tagged(uv, "override-dependencies", setup.overrides)
    _set_tagged(uv, "exclude-dependencies", setup.exclusions)
    _set_tagged(uv, "no-build-isolation-package", setup.unisolated)


def _environments(theirs: str | Sequence[str] | None, pythons: Sequence[str]) -> list[str]:
    """Leave out this platform's other Pythons, for which uv would take PyPI's torch."""
    limit = f"python_version >= '{pythons[0]}' and python_version <= '{pythons[-1]}'"
    ours = f"{OTHER_PLATFORMS} or {limit if pythons[1:] else f'python_version == {pythons[0]!r}'}"
    markers = []
    for marker in [theirs] if isinstance(theirs, str) else theirs or [""]:
        own = (earlier[1] or "") if (earlier := _OUR_CLAUSE.fullmatch(marker)) else marker
        if own and not _holds_here(Marker(own), pythons):
            markers.append(own)
        else:
            markers.append(f"({own}) and ({ours})" if own else ours)
    return markers


def _set_tagged(uv: Table, key: str, values: Sequence[object]) -> None:
    """Make these the tagged entries of a list, at its start. The user's stay as they are."""
    text = uv[key].as_string() if key in uv else "[]"
    theirs = TAGGED.sub("", text)
    own = tomllib.loads(f"list = {theirs}")["list"]
    ours = [value for value in values if value not in own]
    if not (ours or own):
        uv.pop(key, None)
    elif [*ours, *own] != tomllib.loads(f"list = {text}")["list"]:
        parts = re.fullmatch(r"\[([ \t]*#.*)?\n?((?s:.*))\]", theirs)
        assert parts is not None
        rest = parts[2] if "\n" in theirs or not own else f"    {parts[2].strip()}\n"
        lines = "".join(f"    {_inline(value).as_string()},  {TAG}\n" for value in ours)
        uv[key] = tomlkit.array(f"[{parts[1] or ''}\n{lines}{rest}]")


def _inline(value: object) -> tomlkit.items.Item:
    return tomlkit.value(_inline_text(value))


def _inline_text(value: object) -> str:
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {_inline_text(each)}' for key, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_inline_text, value))}]"
    return tomlkit.item(value).as_string()


def _sources_for(name: str, uv: Table, setup: UvSetup) -> list[dict[str, Any]]:
    """Return the user's own sources of a distribution, as far as they remain.

    Of a tied one they remain for other platforms, and a CUDA index only if it names Windows.
    """
    urls = {index.get("name"): index.get("url", "") for index in uv.get("index", ())}
    is_tied, kept = canonicalize_name(name) in setup.sources, []
    for source in users_sources(uv.get("sources", {}).get(name, [])):
        marker = Marker(source["marker"]) if "marker" in source else None
        is_cuda = _FOR_CUDA.search(source.get("url") or urls.get(source.get("index"), ""))
        if not (is_tied and _holds_here(marker, setup.pythons)):
            kept.append(source)
        elif marker and (not is_cuda or marker.evaluate(_WINDOWS | {"extra": ""})):
            kept.append(with_marker(source, f"({source['marker']}) and ({OTHER_PLATFORMS})"))
        elif not is_cuda:
            kept.append(with_marker(source, OTHER_PLATFORMS))
    return kept


def _set_sources(uv: Table, before: Table, setup: UvSetup, *, is_root: bool) -> None:
    written = before.get("sources", {})
    missing = setup.sources.keys() - set(map(canonicalize_name, written)) if is_root else ()
    for name in (*written, *sorted(missing)):
        sources, old = _sources_for(name, before, setup), written.get(name)
        # A member's sources hide the root's, so one that keeps any needs ours too.
        if (ours := setup.sources.get(canonicalize_name(name))) and (is_root or sources):
            sources.insert(0, {**ours, "marker": THIS_PLATFORM})
        if sources == (old if isinstance(old, list) else [old]):
            continue
        table = _table(uv, "sources")
        if not sources or isinstance(table.get(name), tomlkit.items.Table | tomlkit.items.AoT):
            del table[name]
        if sources:
            lines = "".join(f"    {_inline_text(source)},\n" for source in sources)
            table[name] = tomlkit.array(f"[\n{lines}]") if sources[1:] else _inline(sources)


def _unused_indexes(document: Table, setup: UvSetup) -> list[Table]:
    """Find our indexes of an earlier stack, and the CUDA ones that no source will name."""
    uv = _uv_table(document)
    remaining = (s for name in uv.get("sources", {}) for s in _sources_for(name, uv, setup))
    used = {*setup.indexes, *(source["index"] for source in remaining if "index" in source)}

    def is_unused(index: Table) -> bool:
        may_serve_members = "workspace" in uv and index.get("explicit")
        is_cuda = _FOR_CUDA.search(index.get("url", "")) and not may_serve_members
        name = index.get("name", "")
        return name not in used and bool(name.startswith(INDEX_PREFIX) or is_cuda)

    return list(filter(is_unused, uv.get("index", ())))


def _unless_in(table: str, unused: Sequence[Table]) -> str:
    """Drop an index's table, except for the comments after it, which are about what follows."""
    if tomllib.loads(table)["tool"]["uv"]["index"][0] not in unused:
        return table
    lines = table.splitlines(keepends=True)
    last = max(place for place, line in enumerate(lines) if line.strip()[:1] not in ("", "#"))
    inside = "".join(f"{comment}\n" for comment in _comments("".join(lines[: last + 1])))
    return (inside + "".join(lines[last + 1 :])).lstrip("\n")


def _set_indexes(
    uv: Table, unused: Sequence[Table], ours: Mapping[str, Mapping[str, object]], before: Table
) -> None:
    if ours and "index" not in uv:
        is_inline = isinstance(uv, tomlkit.items.InlineTable)
        uv["index"] = tomlkit.array() if is_inline else tomlkit.aot()
    for place in reversed(range(len(uv.get("index", ())))):
        if uv["index"][place] in unused:
            del uv["index"][place]
    for name, settings in ours.items():
        table = {"name": name, **settings, "explicit": True}
        if "exclude-newer" in before:  # these list no upload times, so it would hide them whole
            table["exclude-newer"] = False
        if there := next((index for index in uv["index"] if index.get("name") == name), None):
            for key, value in table.items():
                _set(there, key, value)
            if "format" not in table:
                there.pop("format", None)
        elif isinstance(uv["index"], tomlkit.items.Array):
            uv["index"].append(_inline(table))
        else:
            uv["index"].append(tomlkit.item(table).add(tomlkit.nl()))


def _comments(text: str) -> list[str]:
    found = re.finditer(rf"{STRING}|(#[^\n]*)", text, re.DOTALL)
    return [each[1].rstrip() for each in found if each[1] and each[1].rstrip() != TAG]


def _with_comments_of(old: str, new: str) -> str:
    """Move the comments of the entries that were replaced to the top of the sources."""
    lost = Counter(_comments(old)) - Counter(_comments(new))
    lines = "".join(f"{comment}\n" for comment in lost.elements())
    head = _SOURCES_HEADER.search(new)
    place = head.end() if head else len(new)
    return (new[:place] + lines + new[place:]).rstrip("\n") + "\n"
