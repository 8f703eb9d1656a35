"""URLs: redacting their secrets, naming package indexes, and storing them in a lock."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from posixpath import commonpath
from typing import Any
from urllib.parse import quote, unquote, urlsplit, urlunsplit

from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import publishing

HIDDEN = "****"
_URL = re.compile(r"\b((?:https?|s3)://(?:[^/\s]+@)?)([^/\s\"'`<>]+)(/[^\s?#\"'`<>]*)")
# The user name of an ssh address is no secret, and it cannot do without it.
_LOGIN = re.compile(r"(?<=://)(?<!ssh://)[^/\s]+@|(?<=ssh://)[^/\s]*:[^/\s]*@")
_CODE = re.compile(r"(?=.*\d.*[A-Za-z].*\d)(?:[\w-]*[A-Za-z\d]{12}[\w-]*)")
# What comes before a token in a path. So does a path's first part /t/, as at anaconda.org.
_BEFORE_TOKEN = ("token", "tokens", "secret", "private-token")
# The words of which the paths of common index servers are made.
_PLAIN = frozenset(
    {"simple", "pypi", "index", "api", "artifactory", "repository", "repo", "remote", "proxy"}
    | {"virtual", "local", "all", "public", "private", "internal", "mirror", "root", "packages"}
    | {"python", "web", "whl", "wheels", "next", "rocm", "amd", "pytorch", "group", "groups"}
    | {"hosted", "projects", "nightly", "stable", "multi", "arch", "github", "cache", "gfxsmith"}
)
# By host, the parts of paths that may be tokens. It only grows, and decides nothing but hiding.
_private: dict[str, set[str]] = {}
# Up to the last @ of the host part, as people do not always escape the @ in a password.
_USER_INFO = re.compile(r"(?<=://)(?!git@)[^/\s]+@")
# Such as token=, private_token=, X-Amz-Signature= and Azure's sig=.
_SIGNED = re.compile(
    r"([?&][\w-]{0,40}(?:token|signature|sig|credential|key|secret|password)=)[^&#\s'\"`)]+",
    re.IGNORECASE,
)
_KNOWN_TOKEN = re.compile(r"(?:hf_|gh[pousr]_|github_pat_|glpat-|pypi-Ag|sk-|AKIA)[\w-]{16,}")
_ASSIGNED = re.compile(
    r"((?:TOKEN|SECRET|PASSWORD|(?:API|ACCESS|SECRET)_KEY)[\"'\]]*\s*[=:]\s*[\"'])[^\s\"'{$]{6,}"
)
_SECRET = re.compile(
    r"(?i)((?:token|secret|passw(?:or)?d|(?:api|access|secret)[_-]?key|signature|credential)s?"
    r"[\"']?(?:=|: ?(?=[\"']))[\"']?|authorization[\"']?: [\"']?(?:\w+ )?|bearer "
    r"|--(?:token|password|api-key) |[A-Z]_(?:TOKEN|KEY|SECRET|PASSWORD)(?:=|: ))[^\s\"'&]+"
    rf"|\b{_KNOWN_TOKEN.pattern}"
)
PYPI = "https://pypi.org/simple"
PYTHONS = "https://github.com/astral-sh/python-build-standalone/releases/download"
# They serve builds for other GPUs or another stack, and old copies of ordinary packages.
_VENDORS = re.compile(
    r"https?://(download\.pytorch\.org|pypi(\.ngc)?\.nvidia\.com|data\.pyg\.org|flashinfer\.ai"
    r"|(\w+\.)?repo\.(amd|radeon)\.com|rocm\.\w+\.amd\.com)(/|$)"
)
_PYPI = re.compile(r"https?://pypi\.(python\.)?org/(simple|pypi)/?")
VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SSH_USER = re.compile(r"(?<=ssh://)[^/\s:]+@")
_LOCAL = re.compile(r"(?:^|[\s+])file:|@ [./]")


def conceal(url: str, *, but: Collection[str] = ()) -> None:
    """Register one of the user's own URLs, so that possible tokens in its path are redacted."""
    if found := _URL.search(url):
        parts = (part for part in found[3].split("/") if not (_is_plain(part) or part in but))
        _private.setdefault(found[2], set()).update(parts)


def conceal_tokens(url: str) -> None:
    """Register a URL that a project shares, in which only a long code counts as a token."""
    conceal(url, but=[part for part in url.split("/") if not _CODE.fullmatch(part)])


def redact(text: str) -> str:
    """Hide the login of every URL in the text, and the secrets in its path and query."""
    return redact_query(_URL.sub(_without_tokens, _USER_INFO.sub(f"{HIDDEN}@", text)))


def redacted(value: Any) -> Any:
    """Redact every text in a value of the kinds that JSON has."""
    if isinstance(value, Mapping):
        return {name: redacted(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(redacted, value))
    return redact(value) if isinstance(value, str) else value


def redact_query(text: str) -> str:
    """Hide the tokens and signatures in the query strings of a text."""
    return _SIGNED.sub(rf"\1{HIDDEN}", text)


def without_login(text: str) -> str:
    return _LOGIN.sub("", text)


def without_secrets(text: str) -> str:
    """Make a URL safe to store: no login, and no token in its path."""
    return _URL.sub(_without_tokens, without_login(text))


def without_literal_secrets(source: str) -> str:
    """Hide the secrets that a recipe or a script spells out, and leave the rest of it as it is."""
    source = _ASSIGNED.sub(rf"\1{HIDDEN}", re.sub(rf"\b{_KNOWN_TOKEN.pattern}", HIDDEN, source))
    return re.sub(r"\b[\w+]+://[^\s\"']+", lambda u: redact_query(without_secrets(u[0])), source)


def redact_file(path: Path) -> None:
    """Redact a log that other programs have written."""
    with (
        suppress(OSError),
        path.open("rb") as stream,
        publishing(path) as pending,
        pending.open("wb") as redacted,
    ):
        for line in stream:
            redacted.write(os.fsencode(redact(os.fsdecode(line))) if b"://" in line else line)


def _is_plain(part: str) -> bool:
    words = re.split(r"[-_.+]|(?<=[a-z])(?=\d)", part)
    return all(not word or word in _PLAIN or re.fullmatch(r"[a-z]|\d{1,3}", word) for word in words)


def _without_tokens(url: re.Match[str]) -> str:
    known, parts = _private.get(url[2], ()), url[3].split("/")
    announced = {part for before, part in pairwise(parts[:-1]) if before in _BEFORE_TOKEN}
    announced.update(parts[2:3] if parts[1] == "t" and parts[3:] else ())
    shown = (
        HIDDEN if part and (part in known or part in announced or _looks_random(part)) else part
        for part in parts[1:]
    )
    return "/".join([url[1] + url[2], *shown])


def _looks_random(part: str) -> bool:
    """A token changes between small letters, capitals and digits far more often than a name."""
    if _KNOWN_TOKEN.fullmatch(part):
        return True
    if not (len(part) >= 16 and part.isalnum() and part not in (part.lower(), part.upper())):
        return False
    kinds = [(letter.isdigit(), letter.isupper()) for letter in part]
    return sum(a != b for a, b in pairwise(kinds)) > len(part) / 2


def redact_tokens(text: str) -> str:
    """Redact another program's text, including whatever is labelled or shaped like a secret."""
    return _SECRET.sub(lambda secret: f"{secret[1] or ''}****", redact(text))


# Package indexes. PyPI is used where no stack owns a name, and a mirror can stand in for it.


@dataclass(frozen=True, slots=True)
class Index:
    """A package index. A `flat` one is a single page or directory of files."""

    url: str
    flat: bool = False
    default: bool = False

    @property
    def path(self) -> Path | None:
        """Its path, if it is on this machine."""
        return Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file:") else None


def index_at(text: str, base: Path, *, flat: bool = False, default: bool = False) -> Index:
    """Make an index of a URL, or of a path from `base`."""
    url = text if "://" in text else (base / os.path.expanduser(text)).as_uri()  # noqa: PTH111
    return Index(url, flat, default)


def is_vendor_index(url: str) -> bool:
    """Tell whether an index is a GPU vendor's or PyTorch's, and so no mirror of PyPI."""
    return bool(_VENDORS.match(url))


def is_pypi(url: str) -> bool:
    return bool(_PYPI.fullmatch(url))


def expand_variables(url: str, variables: Mapping[str, str]) -> str:
    """Substitute the value of each ${NAME}, as pip does in a requirements file."""
    return VARIABLE.sub(lambda found: variables.get(found[1]) or found[0], url)


def name_and_url(text: str) -> tuple[str, str]:
    """Split uv's NAME=URL, where the name may be left out."""
    name, equals, url = text.partition("=")
    return (name, url) if equals and "/" not in name else ("", text)


def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def refuse_unlockable(name: str, text: str) -> None:
    """Raise UsageError for a local file or a URL with a secret, which a lock cannot record.

    `text` is a URL or a requirement, with its login already removed.
    """
    text = _SSH_USER.sub("", text)
    if _LOCAL.search(text):
        origin = "a local file"
    elif redact(text) != text:
        origin = "a URL that contains a secret"
    else:
        return
    raise UsageError(
        f"{redact(name)} comes from {origin}, which cannot be recorded in a lock",
        hint="serve it from an index or a plain URL, and keep logins in ~/.netrc",
    )


@dataclass(frozen=True, slots=True)
class Addresses:
    """Translates URLs between a lock's form and this machine's mirrors and credentials.

    `private` has the user's own URLs, whose secrets a lock leaves out. `variables` has the values
    of those that they name, as in ${TOKEN}.
    """

    mirrors: Mapping[str, str]
    private: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)

    def portable(self, url: str) -> str:
        """Return a URL as a lock records it, without mirror or login.

        PyPI has no files below its index, so its mirror's addresses have no counterpart.
        """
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
        """Add the login of the closest known URL, as a host may have a token per repository."""
        parts = urlsplit(url := expand_variables(url, self.variables))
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


def public_url(url: str | None) -> str | None:
    """Strip a URL's login, query and fragment. Return None for a file on this machine."""
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return None
    if not parts.netloc or parts.scheme.rpartition("+")[2] in ("", "file"):
        return None
    path = quote(parts.path, safe="/%+@:~=,")
    return urlunsplit((parts.scheme, parts.netloc.rpartition("@")[2], path, "", ""))
