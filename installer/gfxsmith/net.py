"""The only module that speaks HTTP: timeouts, retries, resumption, hashes and offline mode."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from gfxsmith.errors import FetchError
from gfxsmith.events import Downloading, Sink, discard
from gfxsmith.files import file_digest, publishing
from gfxsmith.redact import redact

if TYPE_CHECKING:
    import requests

ATTEMPTS = 4
CHUNK_BYTES = 2**16
MAX_PAGE_BYTES = 64 * 2**20
OFFLINE_HINT = "run once without --offline"
NETWORK_HINT = "check the network, or name a mirror under [mirrors] in gfxsmith.toml"


class HttpError(FetchError):
    """The server answered, with a refusal."""

    def __init__(self, url: str, status: int) -> None:
        hint = "check the credentials (in the URL or ~/.netrc)" if status in (401, 403) else ""
        super().__init__(f"{redact(url)} answered HTTP {status}", hint=hint or NETWORK_HINT)
        self.status = status


class Net:
    """`mirrors` maps the start of a URL to what replaces it."""

    def __init__(
        self,
        *,
        mirrors: Mapping[str, str] | None = None,
        offline: bool = False,
        emit: Sink = discard,
        timeout_s: float = 60,
        backoff_s: float = 0.5,
    ) -> None:
        self.mirrors = {old.rstrip("/"): new.rstrip("/") for old, new in (mirrors or {}).items()}
        self.offline = offline
        self._emit = emit
        self._timeout_s = timeout_s
        self._backoff_s = backoff_s

    def mirrored(self, url: str) -> str:
        for old in sorted(self.mirrors, key=len, reverse=True):
            if f"{url}/".startswith(f"{old}/"):
                return self.mirrors[old] + url[len(old) :]
        return url

    def get(self, url: str, *, headers: Mapping[str, str] | None = None) -> tuple[bytes, str]:
        """A small document, and the URL that it came from after redirects."""
        body = bytearray()
        with self._open(url, headers or {}) as response:
            for chunk in response.iter_content(CHUNK_BYTES):
                body += chunk
                if len(body) > MAX_PAGE_BYTES:
                    raise FetchError(f"{redact(url)} is over {MAX_PAGE_BYTES >> 20} MiB")
            return bytes(body), response.url

    def download(self, url: str, path: Path, *, sha256: str) -> None:
        """Make `path` hold exactly these bytes. A transfer that breaks goes on where it stopped."""
        with publishing(path) as pending:
            pending.touch()
            self._transfer(url, pending, path.name)
            if (found := file_digest(pending)) != sha256:
                raise FetchError(
                    f"{redact(url)} has sha256 {found}, not the expected {sha256}",
                    hint="the file was damaged or replaced; try again, or check the mirror",
                )

    def _transfer(self, url: str, path: Path, name: str) -> None:
        from requests import RequestException

        for attempts_left in reversed(range(ATTEMPTS)):
            done = path.stat().st_size
            headers = {"Accept-Encoding": "identity"} | (
                {"Range": f"bytes={done}-"} if done else {}
            )
            with self._open(url, headers) as response, path.open("r+b") as stream:
                done = stream.seek(stream.truncate(done if response.status_code == 206 else 0))
                length = response.headers.get("Content-Length", "")
                total = done + int(length) if length.isdecimal() else None
                try:
                    for chunk in response.iter_content(CHUNK_BYTES):
                        done += stream.write(chunk)
                        self._emit(Downloading(name, done, total))
                except RequestException:
                    if attempts_left:
                        continue
                    raise
            self._emit(Downloading(name, done, total, finished=True))
            return

    @contextmanager
    def _open(self, url: str, headers: Mapping[str, str]) -> Iterator["requests.Response"]:
        from requests import RequestException

        url = self.mirrored(url)
        if self.offline:
            raise FetchError(
                f"{redact(url)} is needed, and is not in the cache",
                hint=OFFLINE_HINT,
            )
        try:
            with self._session.get(
                url, headers=headers, stream=True, timeout=self._timeout_s
            ) as response:
                if not response.ok:
                    raise HttpError(url, response.status_code)
                yield response
        except RequestException as error:
            message = redact(f"cannot fetch {url}: {_root_cause(error)}")
            raise FetchError(message, hint=NETWORK_HINT) from error

    @cached_property
    def _session(self) -> "requests.Session":
        import requests  # a tenth of a second, which most commands never need
        from requests.adapters import HTTPAdapter, Retry

        retry = Retry(
            total=ATTEMPTS - 1,
            backoff_factor=self._backoff_s,
            status_forcelist=(408, 429, 500, 502, 503, 504),
            raise_on_status=False,
        )
        session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry))
        return session


def _root_cause(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
