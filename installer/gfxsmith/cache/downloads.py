"""The download cache, keyed by sha256, and the listing of files on package indexes."""

import os
import re
import shutil
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name

from gfxsmith.base.errors import FetchError
from gfxsmith.base.filelocks import locked
from gfxsmith.base.files import (
    decode,
    file_digest,
    json_digest,
    publishing,
    read_text_or_empty,
    remove,
)
from gfxsmith.base.http import Net
from gfxsmith.base.urls import PYPI, Index, redact, without_login
from gfxsmith.cache.local import touch


@dataclass(frozen=True, slots=True)
class Link:
    """A file on a project's page of an index."""

    name: str
    url: str
    sha256: str | None
    yanked: bool


class Downloads:
    """Downloads files into a cache directory, each only once."""

    def __init__(self, directory: Path, net: Net) -> None:
        self._directory = directory
        self._net = net

    def kept(self, sha256: str) -> Path | None:
        """Return the cached file with this hash, or None on a cache miss."""
        touch(self._directory / sha256)
        files = (self._directory / sha256).glob("[!.]*")
        return next(
            (path for path in files if path.is_file() and file_digest(path) == sha256), None
        )

    def from_url(self, url: str, sha256: str) -> Path:
        if kept := self.kept(sha256):
            return kept
        path = self._directory / sha256 / (_file_name(url) or "download")
        with self._locked(sha256, path.name):
            if kept := self.kept(sha256):
                return kept
            self._net.download(url, path, sha256=sha256)
        return path

    def from_link(self, link: Link) -> Path:
        return self.from_url(link.url, link.sha256) if link.sha256 else self.unpinned(link.url)

    def from_file(self, path: Path, sha256: str | None = None) -> Path:
        """Copy a file of this machine into the cache, where its hash names its directory."""
        try:
            digest = file_digest(path)
        except OSError as error:
            message = f"cannot read {path}: {error.strerror}"
            raise FetchError(message, hint="check the path") from error
        if sha256 not in (None, digest):
            raise FetchError(f"{path} does not have the sha256 {sha256}", hint="check that file")
        with publishing(copy := self._directory / digest / path.name) as pending:
            shutil.copyfile(path, pending)
        return copy

    def unpinned(self, url: str) -> Path:
        """Download a file whose hash is not known yet. The hash then names its directory.

        While the server reports the same ETag, date and size, it is downloaded only once, and a
        later run resumes a partial download.
        """
        name = _file_name(url) or "download"
        entry = self._directory / json_digest(without_login(url))
        with self._locked(entry.name, name):
            touch(entry)
            validators, _, sha256 = read_text_or_empty(entry / ".note").partition(" ")
            if not self._net.offline:
                now = json_digest(self._net.validators(url) or os.urandom(16).hex())
                if now != validators:
                    remove(entry)
                    validators, sha256 = now, ""
            if sha256 and (kept := self.kept(sha256)):
                return kept
            _write(entry / ".note", validators)
            self._net.transfer(url, partial := entry / ".partial", name=name)
            with publishing(path := self._directory / file_digest(partial) / name) as pending:
                partial.replace(pending)
            _write(entry / ".note", f"{validators} {path.parent.name}")
        return path

    def from_index(self, project: str, sha256: str, *, name_has: str) -> Path:
        """Download a project's file from the package index, unless it is cached."""
        kept = self.kept(sha256)
        return kept or self.from_url(self.url_on_index(project, sha256, name_has=name_has), sha256)

    def url_on_index(self, project: str, sha256: str, *, name_has: str, index: str = PYPI) -> str:
        """Find a file's URL by its hash, or by `name_has` on an index that lists no hashes."""
        links = self.listed(project, index)
        urls = [link.url for link in links if link.sha256 == sha256]
        urls += [link.url for link in links if name_has in link.name]
        if not urls:
            page = self._net.mirrored(_page(index, project))
            raise FetchError(
                f"{redact(page)} lists no file of {project} with {name_has} in its name",
                hint="if this index is a mirror, it may be out of date",
            )
        return urls[0]

    def listed(self, project: str, index: str = PYPI, *, flat: bool = False) -> list[Link]:
        """List a project's files. A `flat` index has every project's on one page."""
        page = self._net.mirrored(index if flat else _page(index, project))
        directory = Index(page).path
        links = _links_in(directory) if directory else _parsed(*self._page(page))
        start = re.compile(
            canonicalize_name(project).replace("-", "[-_.]+") + r"-\d", re.IGNORECASE
        )
        return [link for link in links if not flat or start.match(link.name)]

    def _page(self, url: str) -> tuple[bytes, str]:
        """Fetch an index page and cache it, so that its files are found offline too."""
        kept = self._directory / json_digest(without_login(url)) / ".page"
        if self._net.offline and kept.is_file():
            address, _, text = read_text_or_empty(kept).partition("\n")
            return text.encode(), address
        body, address = self._net.get(url, headers={"Accept": "text/html"})
        with suppress(OSError):
            _write(kept, f"{without_login(address)}\n{decode(body)}")
        return body, address

    def _locked(self, key: str, name: str) -> AbstractContextManager[None]:
        what = f"the download of {name}"
        return locked(self._directory / f"{key}.lock", what, self._net.emit, self._net.deadline)


def _write(path: Path, text: str) -> None:
    with publishing(path) as pending:
        pending.write_text(text, encoding="utf-8")


def _links_in(directory: Path) -> list[Link]:
    if (page := directory if directory.is_file() else directory / "index.html").is_file():
        return _parsed(page.read_bytes(), page.as_uri())
    return [Link(path.name, path.as_uri(), None, False) for path in directory.glob("*")]


def _parsed(body: bytes, address: str) -> list[Link]:
    parser = _Links(address)
    parser.feed(decode(body))
    return parser.links


class _Links(HTMLParser):
    def __init__(self, address: str) -> None:
        super().__init__()
        self.links: list[Link] = []
        self._address = address

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            url, fragment = urldefrag(urljoin(self._address, link))
            kind, _, digest = fragment.partition("=")
            sha256 = digest if kind == "sha256" else None
            url = _with_credentials_of(self._address, url)
            self.links.append(Link(_file_name(url), url, sha256, "data-yanked" in dict(attrs)))


def _with_credentials_of(page: str, url: str) -> str:
    """A private mirror may link to its own files by their whole address."""
    known, linked = urlsplit(page), urlsplit(url)
    same = (known.scheme, known.netloc.rpartition("@")[2]) == (linked.scheme, linked.netloc)
    return linked._replace(netloc=known.netloc).geturl() if same else url


def _page(index: str, project: str) -> str:
    return f"{index.rstrip('/')}/{canonicalize_name(project)}/"


def _file_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name.lstrip(".")
