"""Requests, through mirrors and with retries."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING

from gfxsmith.errors import FetchError
from gfxsmith.events import Downloading, Sink, discard
from gfxsmith.files import file_digest
from gfxsmith.net.failures import OFFLINE_HINT, BrokenTransfer, HttpError, hint_for, root_cause
from gfxsmith.net.variables import STALL_S, Tls, certificates
from gfxsmith.redact import redact

if TYPE_CHECKING:
    import requests

CHUNK_BYTES = 2**16
MAX_PAGE_BYTES = 64 * 2**20
Headers = Mapping[str, str]
_READING = ("GET", "HEAD")


class Net:
    """`mirrors` maps the start of a URL to what replaces it.

    A wait for another process's download ends at `deadline`.
    """

    def __init__(
        self,
        *,
        mirrors: Mapping[str, str] | None = None,
        offline: bool = False,
        emit: Sink = discard,
        timeout_s: float = STALL_S,
        backoff_s: float = 0.5,
        attempts: int = 4,
        deadline: float | None = None,
        tls: Tls | None = None,
    ) -> None:
        self.tls = tls or Tls()
        self.deadline = deadline
        self.mirrors = {old.rstrip("/"): new.rstrip("/") for old, new in (mirrors or {}).items()}
        self.offline = offline
        self.emit = emit
        self._timeout_s = timeout_s
        self._backoff_s = backoff_s
        self._attempts = attempts

    def mirrored(self, url: str) -> str:
        for old in sorted(self.mirrors, key=len, reverse=True):
            if f"{url}/".startswith(f"{old}/"):
                return self.mirrors[old] + url[len(old) :]
        return url

    def get(self, url: str, *, headers: Headers | None = None) -> tuple[bytes, str]:
        """A small document, and the URL that it came from after redirects."""
        attempts_left = self._attempts
        while True:
            try:
                return self._page(url, headers or {})
            except BrokenTransfer:
                if not (attempts_left := attempts_left - 1):
                    raise

    def validators(self, url: str) -> list[str]:
        """Ask for the headers that change when a file does. Empty if the server gives none."""
        with suppress(HttpError), self._open("HEAD", url, {}) as response:
            marks = [response.headers.get(name, "") for name in ("ETag", "Last-Modified")]
            return [*marks, response.headers.get("Content-Length", "")] if any(marks) else []
        return []

    def send(self, method: str, url: str, body: bytes | IO[bytes], *, headers: Headers) -> None:
        with self._open(method, url, headers, body):
            pass

    def download(self, url: str, path: Path, *, sha256: str) -> None:
        """Make `path` hold exactly these bytes. The caller is the only one to write there.

        A transfer that breaks goes on where it stopped, also in a later run.
        """
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(".partial")
        for _ in range(2):  # the fault may lie in one answer, or in what an earlier run left
            self.transfer(url, partial, name=path.name)
            if (found := file_digest(partial)) == sha256:
                partial.replace(path)
                return
            partial.unlink()
        raise FetchError(
            f"{redact(self.mirrored(url))} has sha256 {found}, not the expected {sha256}",
            hint=hint_for("Hash mismatch"),
        )

    def transfer(self, url: str, path: Path, *, name: str, headers: Headers | None = None) -> None:
        """Add to `path` what it lacks of the file. An attempt that gets further is not counted."""
        attempts_left, furthest = self._attempts, _size(path)
        while True:
            try:
                return self._append(url, path, name, headers or {})
            except HttpError as error:
                if error.status != 416 or not _size(path):
                    raise
                return None  # nothing is left to send
            except BrokenTransfer:
                if _size(path) > furthest:
                    attempts_left, furthest = self._attempts, _size(path)
                elif not (attempts_left := attempts_left - 1):
                    raise

    def _page(self, url: str, headers: Headers) -> tuple[bytes, str]:
        body = bytearray()
        with self._open("GET", url, headers) as response:
            for chunk in response.iter_content(CHUNK_BYTES):
                body += chunk
                if len(body) > MAX_PAGE_BYTES:
                    raise FetchError(f"{redact(url)} is over {MAX_PAGE_BYTES >> 20} MiB")
            return bytes(body), response.url

    def _append(self, url: str, path: Path, name: str, headers: Headers) -> None:
        done = _size(path)
        asked = {**headers, "Accept-Encoding": "identity"}
        asked |= {"Range": f"bytes={done}-"} if done else {}
        with self._open("GET", url, asked) as response, path.open("ab") as stream:
            done = stream.truncate(done if response.status_code == 206 else 0)
            length = response.headers.get("Content-Length", "")
            total = done + int(length) if length.isdecimal() else None
            for chunk in response.iter_content(CHUNK_BYTES):
                done += stream.write(chunk)
                self.emit(Downloading(name, done, total))
        self.emit(Downloading(name, done, total, finished=True))

    @contextmanager
    def _open(
        self, method: str, url: str, headers: Headers, body: bytes | IO[bytes] | None = None
    ) -> Iterator["requests.Response"]:
        url = self.mirrored(url)
        if self.offline:
            message = f"{redact(url)} is needed, and is not in the cache"
            raise FetchError(message, hint=OFFLINE_HINT)
        from requests import RequestException
        from requests.exceptions import ProxyError

        from gfxsmith.net.session import credentials

        authorities = self.tls.authorities or certificates(os.environ)
        try:
            response = self._session.request(
                method,
                url,
                headers=headers,
                data=body,
                auth=credentials(url, headers.get("Authorization")),
                verify=self.tls.verifies(url) and (authorities or True),
                cert=self.tls.client or None,
                stream=True,
                timeout=self._timeout_s,
                allow_redirects=method in _READING,  # a redirected PUT would come back as a GET
            )
        except (OSError, ValueError) as error:  # the roots of all that requests raises
            through = " through the proxy" if isinstance(error, ProxyError) else ""
            verb = "fetch" if method in _READING else "send to"
            message = redact(f"cannot {verb} {url}{through}: {root_cause(error)}")
            raise FetchError(message, hint=hint_for(message)) from error
        with response:
            if response.status_code >= 300:
                raise HttpError(url, response.status_code)
            try:
                yield response
            except RequestException as error:
                message = redact(f"cannot fetch {url}: it broke off ({root_cause(error)})")
                raise BrokenTransfer(message, hint="run the same command to go on") from error

    @cached_property
    def _session(self) -> "requests.Session":
        from gfxsmith.net.session import new_session

        return new_session(self._attempts, self._backoff_s)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
