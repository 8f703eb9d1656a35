"""Requirements as pip writes them: one line, a file of lines, and what is then asked of uv."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import read_text
from gfxsmith.base.toml import MAX_TOML_BYTES
from gfxsmith.base.urls import Index, index_at, redact

if TYPE_CHECKING:
    from optparse import OptionParser

    from gfxsmith.catalog.stack import Stack


MAX_FILES = 64
MAX_LINE_CHARS = 2**17  # a package with a hash for each of its wheels has some 20,000
PROJECT_FILES = ("pyproject.toml", "setup.py")
_COMMENT = re.compile(r"(^|\s)#.*")
_ARCHIVE = re.compile(r"\.(whl|zip|tgz|tar(\.\w+)?)$")
# Old releases of pip took >=2.0.* and >=2.0+cu118, and many files still have them.
_LOOSE = re.compile(r"([<>~]=?\s*\d[\w.]*?)(\.\*|\+[\w.]+)")
_FOLLOWED = {
    *("requirements", "constraints", "editables", "hashes", "require_hashes", "pre"),
    *("index_url", "extra_index_urls", "find_links", "no_index", "no_binary", "only_binary"),
}


@dataclass(frozen=True, slots=True)
class Line:
    """One requirement: a name with `versions`, a `url`, or the `path` of a project's directory.

    `text` is how the user wrote it, and `where` its file and line. A directory or a URL may have
    no name. `index` ties it to one index, and `needed_by` names the package that asks for it.
    `left_out` says why it is no Python package at all.
    """

    text: str
    where: str = ""
    name: str = ""
    extras: tuple[str, ...] = ()
    versions: str = ""
    marker: str = ""
    url: str = ""
    path: Path | None = None
    editable: bool = False
    hashes: tuple[str, ...] = ()
    index: str = ""
    needed_by: str = ""
    left_out: str = ""

    @property
    def is_standard(self) -> bool:
        """Whether PEP 508 can write it."""
        return bool(self.name) and not self.path

    @property
    def requirement(self) -> str:
        """The line as PEP 508 writes it."""
        extras = f"[{','.join(self.extras)}]" if self.extras else ""
        wanted = f" @ {self.url} " if self.url else self.versions
        return str(Requirement(f"{self.name}{extras}{wanted}{self.marker and ';' + self.marker}"))


@dataclass(slots=True)
class Listing:
    """All that some files say.

    `tied` maps packages to their own index. `options` are for uv's `pip` table, and `ignored` are
    warnings. `logins` are the addresses with a login that a directory's own files have.
    """

    lines: list[Line] = field(default_factory=list)
    constraints: list[Line] = field(default_factory=list)
    overrides: list[Line] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    indexes: list[Index] = field(default_factory=list)
    tied: dict[str, str] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    logins: list[str] = field(default_factory=list)
    requires_hashes: bool = False


@dataclass(frozen=True, slots=True)
class Requirements:
    """The user's own packages, as uv is to get them.

    `hashes` has those allowed for a requirement, by its text. `dropped` names what is not
    installed whoever asks, and `ignored` has, by package, the requirements that are not followed.
    With `adds`, the packages of an earlier install stay asked for.
    """

    lines: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    hashes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    requires_hashes: bool = False
    dropped: frozenset[str] = frozenset()
    ignored: Mapping[str, Sequence[str]] = field(default_factory=dict)
    uv_settings: Mapping[str, object] = field(default_factory=dict)
    adds: bool = False

    @property
    def overridden(self) -> list[str]:
        """The names whose versions uv overrides."""
        texts: Any = self.uv_settings.get("override-dependencies", ())
        return [canonicalize_name(Requirement(text).name) for text in texts]

    def hashes_under(self, stack: "Stack | None") -> dict[str, tuple[str, ...]]:
        """Return the hashes, less those of PyPI's builds of packages that come from the stack."""
        return {
            text: hashes
            for text, hashes in self.hashes.items()
            if "+" in text or not (stack and Requirement(text).name.lower() in stack.listed)
        }


def is_project(directory: Path) -> bool:
    return any(os.path.isfile(directory / name) for name in PROJECT_FILES)  # noqa: PTH113 - never raises


def parse_line(
    text: str, where: str = "", bases: Sequence[Path] = (), *, editable: bool = False
) -> Line:
    """Parse a requirement. A relative path starts from the first of `bases` that has it."""
    text = text.strip()
    try:
        line = _parsed(text, editable)
        if line.url and ("://" not in line.url or line.url.startswith("file:")):
            line = _on_this_machine(line, bases)
        elif editable and not line.url:
            raise ValueError("only a directory or a repository can be editable")
        if line.is_standard:
            Requirement(line.requirement)
        if line.marker:  # one that compares what cannot be compared parses all the same
            Marker(line.marker).evaluate({"extra": ""})
    except (ValueError, LookupError, RecursionError) as error:
        raise UsageError(
            f"{where}{': ' * bool(where)}{redact(text)[:200]!r} is not a requirement",
            hint="write NAME>=VERSION, NAME @ URL, git+URL or ./DIRECTORY",
        ) from error
    return replace(line, text=f"-e {text}" if editable else text, where=where, editable=editable)


def read_pip_file(path: Path, listing: Listing, base: Path) -> None:
    """Add a requirements file to a listing. As for pip, its directories start from `base`."""
    listing.files.append(path)
    read_pip_lines(_lines(path), path, listing, base)


def read_pip_lines(
    lines: Iterator[tuple[str, str]], file: Path, listing: Listing, base: Path
) -> None:
    """Add the lines of `file`, each with its place, and the files that they include."""
    pending, seen, no_index = [(lines, file, False)], {(file.resolve(), False)}, False
    for found, current, constrains in pending:
        for where, text in found:
            words, options = _split(text, where)
            for name in options.keys() - _FOLLOWED:
                listing.ignored.append(f"{where}: {_flag_of(name)} is ignored")
            for each in filter(None, [words, *options.get("editables", ())]):
                line = parse_line(each, where, (base, current.parent), editable=each != words)
                line = _with_hashes(line, options.get("hashes", ()))
                (listing.constraints if constrains else listing.lines).append(line)
            for key in ("requirements", "constraints"):
                for name in options.get(key, ()):
                    other = (_included(name, current, where), constrains or key == "constraints")
                    if other not in seen:
                        seen.add(other)
                        listing.files.append(other[0])
                        pending.append((_lines(other[0]), *other))
            _add_options(options, current.parent, listing, where)
            no_index |= "no_index" in options
        if len(pending) > MAX_FILES:
            raise UsageError(f"{file} includes over {MAX_FILES} files", hint="merge some of them")
    if no_index:
        if not (flat := [index for index in listing.indexes if index.flat]):
            message = f"{file} has --no-index, and no other place to take packages from"
            raise UsageError(message, hint="add --find-links, or remove --no-index")
        listing.indexes[:] = [*flat[:-1], replace(flat[-1], default=True)]


def _parsed(text: str, editable: bool) -> Line:
    is_file = "@" not in text and _ARCHIVE.search(re.split(r"[\[;]", text)[0].strip())
    with suppress(InvalidRequirement):
        if not (is_file or (editable and "@" not in text)):
            plain, semicolon, marker = text.partition(";")
            plain = plain if "@" in plain else _LOOSE.sub(r"\1", plain)
            found = Requirement(plain + semicolon + marker)
            return _line(found, found.extras, found.marker, found.url or "", str(found.specifier))
    import pip_requirements_parser as pip

    try:
        is_word = editable and re.fullmatch(r"\w[^:@/]*", text)
        parts = pip.parse_reqparts_from_string(f"./{text}" if is_word else text)
    except pip.PipError as error:
        raise ValueError(error) from error
    if not parts.link:
        raise ValueError(text)
    extras = {*parts.extras, *(parts.requirement.extras if parts.requirement else ())}
    url = re.sub(r"#egg=[^&]*$|&egg=[^&]*|(?<=#)egg=[^&]*&", "", parts.link.url)
    return _line(parts.requirement, extras, parts.marker, url, "")


def _line(
    named: Requirement | None, extras: set[str], marker: object, url: str, versions: str
) -> Line:
    name = canonicalize_name(named.name) if named else ""
    wanted = tuple(sorted(map(canonicalize_name, extras)))
    return Line("", "", name, wanted, versions, str(marker or ""), url)


def _on_this_machine(line: Line, bases: Sequence[Path]) -> Line:
    text = unquote(urlsplit(line.url).path) if line.url.startswith("file:") else line.url
    text = os.path.expanduser(text)  # noqa: PTH111 - never raises
    paths = [Path(os.path.abspath(base / text)) for base in bases or [Path()]]  # noqa: PTH100 - keeps links
    if _ARCHIVE.search(text):
        path = next(filter(os.path.isfile, paths), paths[0])
        return line if line.url.startswith("file:/") else replace(line, url=path.as_uri())
    return replace(line, url="", path=next(filter(is_project, paths), paths[0]))


@cache
def _option_parser() -> "OptionParser":
    from pip_requirements_parser import build_parser

    parser: OptionParser = build_parser()
    # Newer than that library, or options of pip's command line that people write there.
    for flags in (["-C", "--config-settings"], ["--all-releases"], ["--only-final"]):
        parser.add_option(*flags, action="append")
    for flags in (["--no-build-isolation"], ["--no-deps"], ["--no-cache-dir"], ["-U", "--upgrade"]):
        parser.add_option(*flags, action="store_true")
    return parser


def _split(text: str, where: str) -> tuple[str, dict[str, Any]]:
    """Split a line into its requirement, if any, and its options."""
    if not (start := re.search(r"(^|\s)-", text)):
        return text, {}
    from pip_requirements_parser import OptionParsingError, get_options_by_dest

    words, rest, parser = text[: start.start()].strip(), text[start.end() - 1 :], _option_parser()
    if editable := re.fullmatch(r"(?:-e|--editable)[\s=]*(.*?;.*)", rest):  # with a marker
        return "", {"editables": [editable[1]]}
    try:
        values, others = parser.parse_args(shlex.split(rest), deepcopy(parser.get_default_values()))
        if others:
            raise ValueError(f"{others[0]} belongs to no option")
    except (OptionParsingError, ValueError) as error:
        reason = redact(str(error).rpartition("error: ")[2].strip())
        raise UsageError(f"{where}: {reason}", hint="write it as pip reads it") from error
    unknown = {k: v for k, v in vars(values).items() if v and k not in _FOLLOWED}
    return words, get_options_by_dest(values) | unknown


def _flag_of(name: str) -> str:
    return next(each.get_opt_string() for each in _option_parser().option_list if each.dest == name)


def _add_options(options: Mapping[str, Any], base: Path, listing: Listing, where: str) -> None:
    several = (*options.get("extra_index_urls", ()), *options.get("find_links", ()))
    if any(url.startswith("${") for url in (options.get("index_url", ""), *several)):
        raise UsageError(
            f"{where}: a variable can stand for a part of an address, but not for its start",
            hint="write https://${HOST}/PATH, or set PIP_INDEX_URL",
        )
    if url := options.get("index_url"):
        listing.indexes.append(index_at(url, base, default=True))
    listing.indexes += (index_at(url, base) for url in options.get("extra_index_urls", ()))
    listing.indexes += (index_at(url, base, flat=True) for url in options.get("find_links", ()))
    listing.requires_hashes |= "require_hashes" in options
    if "pre" in options:
        listing.options["prerelease"] = "allow"
    for key in ("no_binary", "only_binary"):  # not :all:, as the stack has wheels and an sdist
        names = [name for text in options.get(key, ()) for name in text.split(",")]
        if ":all:" in names:
            listing.ignored.append(f"{where}: {_flag_of(key)} :all: is ignored; name the packages")
        if found := [name for name in names if name and not name.startswith(":")]:
            listing.options.setdefault(key.replace("_", "-"), []).extend(found)


def _included(name: str, file: Path, where: str) -> Path:
    name = unquote(urlsplit(name).path) if name.startswith("file:") else name
    if "://" in name:
        message = f"{where}: {redact(name)} is a URL, and only files can be included"
        raise UsageError(message, hint="download it, and name the file")
    return Path(os.path.realpath(file.parent / name))


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each logical line, after its file and line number."""
    joined = ""
    lines = read_text(path, limit_bytes=4 * MAX_TOML_BYTES).splitlines()
    for number, line in enumerate([*lines, ""], 1):
        joined += without_comment(line)
        if len(joined) > MAX_LINE_CHARS:
            message = f"{path}, line {number} has more than {MAX_LINE_CHARS} characters"
            raise UsageError(message, hint="check that this is a requirements file")
        if joined.endswith("\\"):
            joined = joined[:-1] + " "
        elif joined:
            yield f"{path}, line {number}", joined.strip()
            joined = ""


def without_comment(line: str) -> str:
    """Strip a line's comment, and make each run of spaces, of any kind, one plain space."""
    return " ".join(_COMMENT.sub("", line).split())


def _with_hashes(line: Line, hashes: Sequence[str]) -> Line:
    found = tuple(each.lower() for each in hashes)
    if not all(re.fullmatch(r"sha(256|384|512):[0-9a-f]{64,128}", each) for each in found):
        message = f"{line.where}: the value of --hash is not a hash"
        raise UsageError(message, hint="write --hash=sha256:HEX")
    if found and not (line.url or re.search(r"==[^*,]+(,|$)", line.versions)):
        message = f"{line.where}: {line.name or line.text} has a hash, and no exact version"
        raise UsageError(message, hint="pin it with ==")
    return replace(line, hashes=found)
