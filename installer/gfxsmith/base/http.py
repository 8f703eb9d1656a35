"""HTTP requests with mirrors, retries and resumption, and TLS settings shared with uv and git."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from ipaddress import ip_address
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import urlsplit

from gfxsmith.base.errors import FetchError
from gfxsmith.base.events import Downloading, Sink, discard
from gfxsmith.base.files import file_digest, publishing
from gfxsmith.base.urls import redact

if TYPE_CHECKING:
    import requests


CHUNK_BYTES = 2**16
MAX_PAGE_BYTES = 64 * 2**20
Headers = Mapping[str, str]
_READING = ("GET", "HEAD")
OFFLINE_HINT = (
    "run gfxsmith fetch with the same components where there is a network, or leave out --offline"
)
NETWORK_HINT = "check the network, or name a mirror under [mirrors] in gfxsmith.toml"
_HINTS = {
    r"certificate verif|UnknownIssuer|peer certificate|SSL certificate problem|CA certificate": (
        "if your network uses its own CA certificate, set SSL_CERT_FILE to its PEM file"
    ),
    r"(HTTP|error:|\()\s*407\b|\bproxy\b|\btunnel\b": "check HTTPS_PROXY, HTTP_PROXY and NO_PROXY",
    r"(HTTP|error:|\()\s*40[13]\b|could not read Username|Authentication failed": (
        "check the credentials (in the URL or ~/.netrc)"
    ),
    r"(HTTP|error:|\()\s*(429|503)\b": "the server is busy; run the same command again later",
    r"Hash mismatch": "the file was damaged or replaced; try again, or check the mirror",
}
_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE")
# Of Debian and Arch, of Fedora and RHEL, and of SUSE. OpenSSL's own default is of no use in a
# Python that was built elsewhere, such as conda's.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
)
STALL_S = 60


@dataclass(frozen=True, slots=True)
class Tls:
    """pip's TLS settings: extra certificate authorities, a client certificate, trusted hosts."""

    authorities: str = ""
    client: str = ""
    trusted_hosts: tuple[str, ...] = ()

    def joined(self, environ: Mapping[str, str], store: Path) -> "Tls":
        """Merge the default CA bundle with pip's, since AMD's servers need the default one."""
        usual = certificates(environ)
        if self.authorities == usual or not Path(self.authorities).is_file():
            return replace(self, authorities="")
        files = (Path(name) for name in (usual, self.authorities) if name)
        both = b"\n".join(path.read_bytes() for path in files if path.is_file())
        if not (path := store / f"{hashlib.sha256(both).hexdigest()}.pem").exists():
            with publishing(path) as pending:
                pending.write_bytes(both)
        return replace(self, authorities=str(path))

    def verifies(self, url: str) -> bool:
        """Tell whether the certificate of this URL's host is to be verified."""
        parts = urlsplit(url)
        return {parts.hostname, f"{parts.hostname}:{parts.port}"}.isdisjoint(self.trusted_hosts)

    def for_uv(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that give uv these settings."""
        wanted = {
            "SSL_CERT_FILE": self.authorities,
            "SSL_CLIENT_CERT": environ.get("SSL_CLIENT_CERT") or self.client,
            "UV_INSECURE_HOST": " ".join(
                [*environ.get("UV_INSECURE_HOST", "").split(), *self.trusted_hosts]
            ),
        }
        return {name: value for name, value in wanted.items() if value}


def certificates(environ: Mapping[str, str]) -> str | None:
    """Return the CA file or directory to trust: the one a variable names, or the system's."""
    system = next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)
    return _named_bundle(environ) or system


def is_secure(url: str) -> bool:
    """Tell whether a token may be sent to a URL: over TLS, or to this machine."""
    parts = urlsplit(url)
    try:
        return parts.scheme == "https" or ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"


def for_uv(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add for uv, which by itself trusts only its built-in CAs."""
    trusted = certificates(environ)
    if not trusted or os.path.isdir(trusted):  # noqa: PTH112 - never raises
        return {}
    return {"SSL_CERT_FILE": _absolute(environ.get("SSL_CERT_FILE") or trusted)}


def for_git(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add for git, which by itself waits for ever on a silent server."""
    wanted = {
        "GIT_SSL_CAINFO": (bundle := _named_bundle(environ)) and _absolute(bundle),
        "http_proxy": environ.get("HTTP_PROXY"),  # curl reads this one in lower case alone
        "GIT_HTTP_LOW_SPEED_LIMIT": "1",
        "GIT_HTTP_LOW_SPEED_TIME": str(STALL_S),
    }
    return {name: value for name, value in wanted.items() if value and not environ.get(name)}


def _named_bundle(environ: Mapping[str, str]) -> str | None:
    return next(filter(None, map(environ.get, _BUNDLE_VARIABLES)), None)


def _absolute(path: str) -> str:
    """uv and git run in other directories than the user's."""
    return os.path.abspath(path)  # noqa: PTH100


class Net:
    """An HTTP client with mirrors, retries and an offline mode.

    `mirrors` maps the start of a URL to what replaces it. A wait for another process's download
    ends at `deadline`.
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
        """Rewrite a URL with the longest mirror prefix that matches."""
        for old in sorted(self.mirrors, key=len, reverse=True):
            if f"{url}/".startswith(f"{old}/"):
                return self.mirrors[old] + url[len(old) :]
        return url

    def get(self, url: str, *, headers: Headers | None = None) -> tuple[bytes, str]:
        """Fetch a small document, and return it with its URL after redirects."""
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
        """Download a file to `path` and verify its hash. The caller must be the only writer.

        An interrupted transfer resumes where it stopped, also in a later run.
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
        """Download the rest of a file into `path`.

        An attempt that makes progress does not count against the retries.
        """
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

        from gfxsmith.base.http_session import credentials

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
                message = redact(
                    f"cannot fetch {url}: the download was interrupted ({root_cause(error)})"
                )
                raise BrokenTransfer(message, hint="run the same command to resume") from error

    @cached_property
    def _session(self) -> "requests.Session":
        from gfxsmith.base.http_session import new_session

        return new_session(self._attempts, self._backoff_s)


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def hint_for(output: str, *, otherwise: str = NETWORK_HINT) -> str:
    """Choose the hint that fits a network error's text."""
    words = re.sub(r"\w+://\S+", "", output)  # a mirror may well have "proxy" in its name
    found = (hint for pattern, hint in _HINTS.items() if re.search(pattern, words, re.IGNORECASE))
    return next(found, otherwise)


class HttpError(FetchError):
    """The server answered with an error status."""

    def __init__(self, url: str, status: int) -> None:
        super().__init__(f"{redact(url)} answered HTTP {status}", hint=hint_for(f"HTTP {status}"))
        self.status = status


class BrokenTransfer(FetchError):
    """The server began to send a file, and stopped or went silent."""


def root_cause(error: BaseException) -> BaseException:
    """Return the first exception in a chain of causes."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
