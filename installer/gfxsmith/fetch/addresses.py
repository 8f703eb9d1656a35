"""Addresses as a lock may hold them, and as this machine must ask for them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from posixpath import commonpath
from urllib.parse import urlsplit

from gfxsmith.errors import UsageError
from gfxsmith.model.index import PYPI, expanded
from gfxsmith.redact import redact, without_login, without_secrets

_SSH_USER = re.compile(r"(?<=ssh://)[^/\s:]+@")
_LOCAL = re.compile(r"(?:^|[\s+])file:|@ [./]")


def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def refuse_unlockable(name: str, text: str) -> None:
    """`text` is a URL or a requirement, whose login is already gone."""
    text = _SSH_USER.sub("", text)
    if _LOCAL.search(text):
        origin = "a file of this machine"
    elif redact(text) != text:
        origin = "an address with a secret in it"
    else:
        return
    raise UsageError(
        f"{redact(name)} comes from {origin}, which a lock cannot hold",
        hint="serve it from an index or a plain URL, and keep logins in ~/.netrc",
    )


@dataclass(frozen=True, slots=True)
class Addresses:
    """`private` has the user's own URLs, whose secrets a lock leaves out.

    `variables` has the values of those that they name, as in ${TOKEN}.
    """

    mirrors: Mapping[str, str]
    private: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def portable(self, url: str) -> str:
        """PyPI has no files below its index, so its mirror's addresses have no counterpart."""
        url = without_login(url)
        for name, value in self.variables.items():
            url = url.replace(f"/{value}/", f"/${{{name}}}/")
        for original, mirror in self.mirrors.items():
            start = without_login(mirror)
            if url.startswith(f"{start}/") and (original != PYPI or start.startswith("file:")):
                return without_login(original) + url.removeprefix(start)
        return url

    def revealed(self, url: str) -> str:
        """Find the user's own address that a lock holds without its secrets."""
        return next((own for own in self.private if without_secrets(own) == url), url)

    def with_login(self, url: str) -> str:
        """That of the nearest address: one host may take another token for each repository."""
        parts = urlsplit(url := expanded(url, self.variables))
        known = map(urlsplit, (*self.mirrors.values(), *self.private))
        fitting = [
            each
            for each in known
            if "@" in each.netloc
            and (each.scheme, host_of(each.geturl())) == (parts.scheme, parts.netloc)
        ]
        if not fitting:
            return url
        nearest = max(
            fitting, key=lambda each: len(commonpath([each.path or "/", parts.path or "/"]))
        )
        return parts._replace(netloc=nearest.netloc).geturl()
