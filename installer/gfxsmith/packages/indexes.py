"""The package indexes that the user has configured for pip and uv."""

import configparser
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from gfxsmith.base import urls
from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import read_text
from gfxsmith.base.http import Tls
from gfxsmith.base.text import key_name
from gfxsmith.base.toml import read_toml
from gfxsmith.base.urls import Index

_PIP_INDEX_KEYS = ("index-url", "extra-index-url", "find-links", "no-index")
_PIP_KEYS = (*_PIP_INDEX_KEYS, "cert", "client-cert", "trusted-host")


@dataclass(frozen=True, slots=True)
class Indexes:
    """The user's package indexes and TLS settings.

    `default` replaces PyPI. The `extra` ones come first, and `tied` maps packages to their own
    index. `before_pypi` is a default index that is among the extra ones, because PyPI is listed
    too.
    """

    default: str | None
    extra: tuple[Index, ...]
    before_pypi: str | None
    tied: Mapping[str, str]
    tls: Tls


def configured_indexes(
    environ: Mapping[str, str],
    project: Path,
    prefix: Path,
    listed: Iterable[Index],
    is_for_cuda: Callable[[str], bool] = urls.is_vendor_index,
) -> Indexes:
    """Gather those that are `listed` in requirements files, then uv's, then pip's.

    `prefix` is the environment, which may have a pip.conf of its own.
    """
    home = Path(environ.get("HOME") or Path.home())
    config = home / (environ.get("XDG_CONFIG_HOME") or ".config")
    shared = [Path(each) for each in (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    uv = _UvSettings(environ)
    of_variables = list(uv.of_variables())
    of_project, tied = uv.of_project(project)
    files = [
        *(directory / "uv/uv.toml" for directory in (config, *shared)),
        Path("/etc/uv/uv.toml"),
    ]
    if named := environ.get("UV_CONFIG_FILE"):
        files = [Path(named)]
    of_uv = [each for p in filter(Path.is_file, files) for each in uv.of_table(read_toml(p), p)]
    files = [*(directory / "pip/pip.conf" for directory in shared), Path("/etc/pip.conf")]
    files += [home / ".pip/pip.conf", config / "pip/pip.conf", prefix / "pip.conf"]
    pip = _pip_settings(files, environ)
    of_pip = list(_of_options({key: pip[key].split() for key in _PIP_INDEX_KEYS}, Path.cwd()))
    of_files = [replace(index, url=_with_variables(index.url, environ)) for index in listed]
    for index in (*of_variables, *of_uv, *of_pip):
        urls.conceal(index.url)
    for url in (*(index.url for index in (*of_files, *of_project)), *tied.values()):
        urls.conceal_tokens(url)
    every = (*of_files, *of_variables, *of_project, *of_uv, *of_pip)
    found = [index for index in every if not is_for_cuda(index.url)]
    tied = {name: url for name, url in tied.items() if not is_for_cuda(url)}
    paths = (re.sub("^~(?=/)", lambda _: str(home), pip[key]) for key in ("cert", "client-cert"))
    cert, client = (path and str(Path(path).absolute()) for path in paths)
    return Indexes(*_in_order(found), tied, Tls(cert, client, tuple(pip["trusted-host"].split())))


def _in_order(found: Iterable[Index]) -> tuple[str | None, tuple[Index, ...], str | None]:
    """Return the first three fields of Indexes. PyPI comes last, however it is listed.

    A default that is missing stays, or PyPI would serve its names.
    """
    usable = [index for index in found if index.default or not index.path or index.path.exists()]
    default = next((index for index in usable if index.default), None)
    extra = [index for index in usable if not (index.default or urls.is_pypi(index.url))]
    if not default or urls.is_pypi(default.url):
        return default.url if default else None, tuple(extra), None
    if any(urls.is_pypi(index.url) and not index.default for index in usable):
        return None, (*extra, replace(default, default=False)), default.url
    return (None, (*extra, default), None) if default.flat else (default.url, tuple(extra), None)


def _with_variables(url: str, environ: Mapping[str, str]) -> str:
    """Expand a URL's variables, whose values are taken to be secret."""
    urls.conceal(whole := urls.expand_variables(url, environ), but=url.split("/"))
    return whole


class _UvSettings:
    """Reads uv's settings, the strongest first. As in uv, a name counts once, and has a login."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._named: dict[str, str] = {}

    def of_variables(self) -> Iterator[Index]:
        for variable in ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"):
            is_default = variable in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")
            for name, text in map(urls.name_and_url, self._environ.get(variable, "").split()):
                if url := self._register(name, text, Path.cwd()):
                    yield Index(url, default=is_default)

    def of_project(self, project: Path) -> tuple[list[Index], dict[str, str]]:
        """Return the indexes and the tied names of the nearest directory that has settings."""
        for directory in (project, *project.parents):
            own, shared = directory / "uv.toml", directory / "pyproject.toml"
            table = read_toml(shared).get("tool", {}).get("uv") if shared.is_file() else None
            if own.is_file() or table is not None:
                found = list(self.of_table(read_toml(own), own)) if own.is_file() else []
                of_shared = list(self.of_table(table or {}, shared))
                return found if own.is_file() else of_shared, self._tied(table or {}, shared)
        return [], {}

    def of_table(self, table: Mapping[str, Any], path: Path) -> Iterator[Index]:
        try:
            for each in table.get("index", ()):
                url = self._register(each.get("name", ""), each["url"], path.parent)
                if url and not each.get("explicit"):
                    yield Index(url, each.get("format") == "flat", bool(each.get("default")))
            for part in (table.get("pip", {}), table):
                yield from _of_options(
                    {key: [v] if isinstance(v, str | bool) else v for key, v in part.items()},
                    path.parent,
                )
        except (AttributeError, KeyError, TypeError) as error:
            message = f"the index settings in {path} are not valid for uv"
            raise UsageError(message, hint="give each [[index]] a url") from error

    def _tied(self, table: Mapping[str, Any], path: Path) -> dict[str, str]:
        tied: dict[str, str] = {}
        try:
            for name, sources in table.get("sources", {}).items():
                for source in sources if isinstance(sources, list) else [sources]:
                    url = self._named.get(source.get("index", ""))
                    holds = "marker" not in source or Marker(source["marker"]).evaluate()
                    if url and holds:
                        tied.setdefault(canonicalize_name(name), url)
        except (AttributeError, TypeError, ValueError) as error:
            message = f"tool.uv.sources in {path} is not valid for uv"
            raise UsageError(message, hint="uv lock shows what is wrong") from error
        return tied

    def _register(self, name: str, text: str, base: Path) -> str | None:
        """Return an index's URL with its login, or None if its name is taken."""
        url = urls.index_at(text, base).url
        if not name:
            return url
        if name in self._named:
            return None
        stem = f"UV_INDEX_{re.sub(r'[^A-Z0-9]', '_', name.upper())}"
        login = [self._environ.get(f"{stem}_{part}", "") for part in ("USERNAME", "PASSWORD")]
        if any(login):
            netloc = ":".join(quote(part, safe="") for part in login)
            url = re.sub(r"^(https?://)([^/]*@)?", rf"\g<1>{netloc}@", url)
        return self._named.setdefault(name, url)


def _pip_settings(files: list[Path], environ: Mapping[str, str]) -> dict[str, str]:
    """Later files win, `install` over `global`, and variables over both."""
    named = environ.get("PIP_CONFIG_FILE")
    files = [] if named == "/dev/null" else [*files, *([Path(named)] if named else [])]
    parser = configparser.RawConfigParser(strict=False)
    parser.optionxform = lambda key: key_name(key).removeprefix("--")  # type: ignore[assignment, method-assign]
    for path in filter(Path.is_file, files):
        try:
            parser.read_file(read_text(path).splitlines())
        except configparser.Error as error:
            message = f"{path} is not a valid pip.conf, so its indexes are not known"
            raise UsageError(message, hint="pip config list shows what is wrong") from error
    sections = (parser[name] for name in ("global", "install") if name in parser)
    values = {key: text for section in sections for key, text in section.items()}
    return {
        key: environ.get(f"PIP_{key.upper().replace('-', '_')}") or values.get(key, "").strip("\"'")
        for key in _PIP_KEYS
    }


def _of_options(options: Mapping[str, Any], base: Path) -> Iterator[Index]:
    no_index = any(
        str(word).lower() in ("1", "true", "yes", "on") for word in options.get("no-index", ())
    )
    links = list(options.get("find-links", ()))
    for number, text in enumerate(links, 1):
        yield urls.index_at(text, base, flat=True, default=no_index and number == len(links))
    if not no_index:
        yield from (urls.index_at(text, base) for text in options.get("extra-index-url", ()))
        yield from (
            urls.index_at(text, base, default=True) for text in options.get("index-url", ())
        )
