"""The package indexes that the user has configured for pip and uv."""

import configparser
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template
from typing import Any

from packaging.utils import canonicalize_name

from gfxsmith.errors import UsageError
from gfxsmith.files import read_text
from gfxsmith.model.index import Index, index_at, is_for_cuda
from gfxsmith.model.words import key_name
from gfxsmith.redact import conceal
from gfxsmith.tomlfile import read_toml

_PIP_KEYS = ("index-url", "extra-index-url", "find-links", "no-index")


@dataclass(frozen=True, slots=True)
class Indexes:
    """`default` takes PyPI's place. The `extra` ones come first, and `tied` has names with one."""

    default: str | None
    extra: tuple[Index, ...]
    tied: Mapping[str, str]


def configured_indexes(
    environ: Mapping[str, str], project: Path, prefix: Path, listed: Iterable[Index]
) -> Indexes:
    """Gather those that are `listed` in requirements files, then uv's, then pip's.

    `prefix` is the environment, which may have a pip.conf of its own.
    """
    home = Path(environ.get("HOME") or Path.home())
    config = home / (environ.get("XDG_CONFIG_HOME") or ".config")
    shared = [Path(each) for each in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    of_project, tied = _of_uv_project(project)
    files = [*(folder / "uv/uv.toml" for folder in (config, *shared)), Path("/etc/uv/uv.toml")]
    if named := environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    of_uv = [each for path in filter(Path.is_file, files) for each in _of_uv(read_toml(path), path)]
    files = [*(folder / "pip/pip.conf" for folder in shared), Path("/etc/pip.conf")]
    files += [home / ".pip/pip.conf", config / "pip/pip.conf", prefix / "pip.conf"]
    of_pip = list(_of_pip(files, environ))
    for index in (*of_uv, *of_pip):
        conceal(index.url)
    found = [
        replace(index, url=Template(index.url).safe_substitute(environ))
        for index in (*listed, *of_project, *of_uv, *of_pip)
        if not is_for_cuda(index.url) and (not index.path or index.path.exists())
    ]
    default = next((index for index in found if index.default), None)
    extra = [index for index in found if not index.default or (index is default and index.flat)]
    return Indexes(default.url if default and not default.flat else None, tuple(extra), tied)


def _of_uv_project(project: Path) -> tuple[list[Index], dict[str, str]]:
    own, shared = project / "uv.toml", project / "pyproject.toml"
    table = read_toml(shared).get("tool", {}).get("uv", {}) if shared.is_file() else {}
    found = list(_of_uv(read_toml(own), own) if own.is_file() else _of_uv(table, shared))
    named = {each.get("name"): each["url"] for each in table.get("index", ()) if "url" in each}
    tied = {
        str(canonicalize_name(name)): url
        for name, source in table.get("sources", {}).items()
        if isinstance(source, dict) and (url := named.get(source.get("index", "")))
        if not is_for_cuda(url)
    }
    return found, tied


def _of_uv(table: Mapping[str, Any], path: Path) -> Iterator[Index]:
    try:
        for each in table.get("index", ()):
            if not each.get("explicit"):
                index = index_at(each["url"], path.parent, default=bool(each.get("default")))
                yield replace(index, flat=each.get("format") == "flat", name=each.get("name"))
        for part in (table.get("pip", {}), table):
            yield from _of_options(
                {key: [v] if isinstance(v, str | bool) else v for key, v in part.items()},
                path.parent,
            )
    except (AttributeError, KeyError, TypeError) as error:
        message = f"the indexes in {path} are not as uv reads them"
        raise UsageError(message, hint="give each [[index]] a url") from error


def _of_pip(files: list[Path], environ: Mapping[str, str]) -> Iterator[Index]:
    """Later files win, `install` over `global`, and variables over both."""
    named = environ.get("PIP_CONFIG_FILE")
    files = [] if named == "/dev/null" else [*files, *([Path(named)] if named else [])]
    parser = configparser.RawConfigParser(strict=False)
    parser.optionxform = lambda key: key_name(key).removeprefix("--")  # type: ignore[assignment, method-assign]
    for path in filter(Path.is_file, files):
        try:
            parser.read_string(read_text(path))
        except configparser.Error as error:
            message = f"{path} is not a valid pip.conf, so its indexes are not known"
            raise UsageError(message, hint="pip config list shows what is wrong") from error
    sections = (parser[name] for name in ("global", "install") if name in parser)
    values = {key: text for section in sections for key, text in section.items()}
    for key in _PIP_KEYS:
        values[key] = environ.get(f"PIP_{key.upper().replace('-', '_')}") or values.get(key, "")
    return _of_options({key: values[key].split() for key in _PIP_KEYS}, Path.cwd())


def _of_options(options: Mapping[str, Any], base: Path) -> Iterator[Index]:
    is_alone = any(
        str(word).lower() in ("1", "true", "yes", "on") for word in options.get("no-index", ())
    )
    links = list(options.get("find-links", ()))
    for number, text in enumerate(links, 1):
        yield index_at(text, base, flat=True, default=is_alone and number == len(links))
    if not is_alone:
        yield from (index_at(text, base) for text in options.get("extra-index-url", ()))
        yield from (index_at(text, base, default=True) for text in options.get("index-url", ()))
