"""Downloaded files, kept under their sha256."""

from html.parser import HTMLParser
from pathlib import Path, PurePosixPath
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

from packaging.utils import canonicalize_name

from gfxsmith.errors import FetchError
from gfxsmith.files import decode, file_digest
from gfxsmith.model.index import PYPI
from gfxsmith.net import Net
from gfxsmith.redact import redact


class Downloads:
    def __init__(self, folder: Path, net: Net) -> None:
        self._folder = folder
        self._net = net

    def from_url(self, url: str, sha256: str) -> Path:
        if kept := self._kept(sha256):
            return kept
        path = self._folder / sha256 / (_file_name(url) or "download")
        self._net.download(url, path, sha256=sha256)
        return path

    def from_index(self, project: str, sha256: str, *, name_has: str) -> Path:
        """A file of a project on the package index.

        It is found by its hash; on an index that lists no hashes, by `name_has` in its name.
        """
        if kept := self._kept(sha256):
            return kept
        page = f"{PYPI}/{canonicalize_name(project)}/"
        body, address = self._net.get(page, headers={"Accept": "text/html"})
        parser = _Links()
        parser.feed(decode(body))
        links = [urldefrag(urljoin(address, link)) for link in parser.links]
        urls = [url for url, fragment in links if fragment == f"sha256={sha256}"]
        urls += [url for url, _ in links if name_has in _file_name(url)]
        if not urls:
            raise FetchError(
                f"{redact(address)} lists no file of {project} with {name_has} in its name",
                hint="if this index is a mirror, it may be out of date",
            )
        return self.from_url(urls[0], sha256)

    def _kept(self, sha256: str) -> Path | None:
        files = (self._folder / sha256).glob("[!.]*")
        return next((path for path in files if file_digest(path) == sha256), None)


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.links: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.links.append(link)


def _file_name(url: str) -> str:
    return PurePosixPath(unquote(urlsplit(url).path)).name.lstrip(".")
