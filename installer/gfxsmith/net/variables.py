"""One set of proxies and certificates for our requests, uv and git, which each read their own."""

import os
from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

_BUNDLE_VARIABLES = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE")
# Of Debian and Arch, of Fedora and its kin, and of SUSE. OpenSSL's own default is of no use in a
# Python that was built elsewhere, such as conda's.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/ssl/ca-bundle.pem",
)
STALL_S = 60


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
