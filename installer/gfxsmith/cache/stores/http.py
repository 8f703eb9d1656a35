"""A store on a web server: GET to read, PUT to write, and DELETE where it is offered."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gfxsmith.cache.stores.base import ATTEMPTS, TIMEOUT_S, Denied
from gfxsmith.events import Sink
from gfxsmith.net import HttpError, Net

SETTLE_S = 0.3
_DENIED = (401, 403, 405, 501)


class HttpStore:
    def __init__(
        self, url: str, token: str | None, emit: Sink, timeout_s: float = TIMEOUT_S
    ) -> None:
        """With no `token`, the URL's login or netrc is used. With an empty one, nothing is."""
        self._url = url.rstrip("/")
        # Manifests and claims change, and a proxy on the way must not answer from memory.
        self._headers = {"Cache-Control": "no-cache"}
        self._headers |= {} if token is None else {"Authorization": token and f"Bearer {token}"}
        self._net = Net(timeout_s=timeout_s, attempts=ATTEMPTS, backoff_s=0.05)
        self._shown = Net(timeout_s=timeout_s, attempts=ATTEMPTS, backoff_s=0.05, emit=emit)
        # A server may say nothing for long while it stores a large file.
        self._patient = Net(timeout_s=3 * timeout_s, attempts=ATTEMPTS, backoff_s=0.05)

    def read(self, name: str) -> bytes | None:
        with _unless(404):
            return self._net.get(f"{self._url}/{name}", headers=self._headers)[0]
        return None

    def download(self, name: str, path: Path, title: str) -> bool:
        net = self._shown if title else self._net
        with _unless(404):
            net.transfer(f"{self._url}/{name}", path, name=title, headers=self._headers)
            return True
        return False

    def write(self, name: str, content: bytes | Path) -> None:
        with _unless():
            if isinstance(content, bytes):
                self._net.send("PUT", f"{self._url}/{name}", content, headers=self._headers)
            else:
                with content.open("rb") as stream:
                    self._patient.send("PUT", f"{self._url}/{name}", stream, headers=self._headers)

    def create(self, name: str, content: bytes) -> bool:
        """Many servers ignore If-None-Match. There, the last to write is the one who has it."""
        if self.read(name) is not None:
            return False
        with _unless(412):
            headers = self._headers | {"If-None-Match": "*"}
            self._net.send("PUT", f"{self._url}/{name}", content, headers=headers)
            time.sleep(SETTLE_S)
            return self.read(name) in (content, None)
        return False

    def delete(self, name: str) -> None:
        with _unless(404):
            self._net.send("DELETE", f"{self._url}/{name}", b"", headers=self._headers)

    def list(self, folder: str) -> None:
        return None


@contextmanager
def _unless(expected: int | None = None) -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        if error.status in _DENIED:
            hint = "give credentials in GFXSMITH_CACHE_TOKEN or ~/.netrc"
            raise Denied(f"it answered HTTP {error.status}", hint=hint) from error
        if error.status != expected:
            raise
