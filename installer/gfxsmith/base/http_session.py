"""The requests session. Importing it takes a tenth of a second, and few commands need it."""

import warnings
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from requests.auth import AuthBase, HTTPBasicAuth
from requests.utils import get_auth_from_url

RETRIED = (408, 429, 500, 502, 503, 504)
# Only a host that the user has named in pip's trusted-host goes unverified.
warnings.filterwarnings("ignore", "Unverified HTTPS request")


def new_session(attempts: int, backoff_s: float) -> requests.Session:
    """Create a session that retries with backoff."""
    longest_wait_s = 60 * backoff_s

    class CappedRetry(Retry):
        def get_retry_after(self, response: Any) -> float | None:
            """Cap Retry-After: a server may ask for hours, or send an invalid value."""
            asked = response.headers.get("Retry-After", "").strip()
            return min(int(asked), longest_wait_s) if asked.isdecimal() else None

    retry = CappedRetry(
        total=attempts - 1,
        backoff_factor=backoff_s,
        status_forcelist=RETRIED,
        raise_on_status=False,
    )
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry))
    return session


class _Header(AuthBase):
    def __init__(self, value: str) -> None:
        self._value = value

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self._value
        if not self._value:
            del request.headers["Authorization"]
        return request


def credentials(url: str, header: str | None) -> AuthBase | None:
    """Return the credentials in the header or the URL. By default requests prefers netrc.

    An empty header means that no credentials are sent.
    """
    if header is not None:
        return _Header(header)
    if (user := urlsplit(url).username) is None:
        return None
    user, password = get_auth_from_url(url) if urlsplit(url).password else (user, "")
    return HTTPBasicAuth(user.encode(), password.encode())
