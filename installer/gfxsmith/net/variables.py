"""One set of proxies and certificates for our requests, uv and git, which each read their own."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from gfxsmith.files import publishing

_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE")
# Of Debian and Arch, of Fedora and its kin, and of SUSE. OpenSSL's own default is of no use in a
# Python that was built elsewhere, such as conda's.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
)
STALL_S = 60


@dataclass(frozen=True, slots=True)
class Tls:
    """What pip is set up with: more authorities, a client's certificate, and unverified hosts."""

    authorities: str = ""
    client: str = ""
    trusted_hosts: tuple[str, ...] = ()

    def joined(self, environ: Mapping[str, str], store: Path) -> "Tls":
        """Put the usual authorities in one file with pip's, since AMD's servers need them."""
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
        parts = urlsplit(url)
        return {parts.hostname, f"{parts.hostname}:{parts.port}"}.isdisjoint(self.trusted_hosts)

    def for_uv(self, environ: Mapping[str, str]) -> dict[str, str]:
        wanted = {
            "SSL_CERT_FILE": self.authorities,
            "SSL_CLIENT_CERT": environ.get("SSL_CLIENT_CERT") or self.client,
            "UV_INSECURE_HOST": " ".join(
                [*environ.get("UV_INSECURE_HOST", "").split(), *self.trusted_hosts]
            ),
        }
        return {name: value for name, value in wanted.items() if value}


def certificates(environ: Mapping[str, str]) -> str | None:
    """The file or folder of authorities to trust: the one that is named, or else the system's."""
    system = next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)
    return _named_bundle(environ) or system


def is_secure(url: str) -> bool:
    """Tell whether a token may go there: over TLS, or to this machine."""
    parts = urlsplit(url)
    try:
        return parts.scheme == "https" or ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"


def for_uv(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to add for uv, which by itself trusts only the authorities built into it."""
    trusted = certificates(environ)
    if not trusted or os.path.isdir(trusted):  # noqa: PTH112 - never raises
        return {}
    return {"SSL_CERT_FILE": _absolute(environ.get("SSL_CERT_FILE") or trusted)}


def for_git(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables to add for git, which by itself waits for ever on a server that is silent."""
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
    """uv and git run in other folders than the user's."""
    return os.path.abspath(path)  # noqa: PTH100
