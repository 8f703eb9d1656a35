"""Package indexes. PyPI is used where no stack owns a name, and a mirror can stand in for it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

PYPI = "https://pypi.org/simple"
PYTHONS = "https://github.com/astral-sh/python-build-standalone/releases/download"
# They serve builds for other GPUs or another stack, and old copies of ordinary packages.
_VENDORS = re.compile(
    r"https?://(download\.pytorch\.org|pypi(\.ngc)?\.nvidia\.com|data\.pyg\.org|flashinfer\.ai"
    r"|(\w+\.)?repo\.(amd|radeon)\.com|rocm\.\w+\.amd\.com)(/|$)"
)
_PYPI = re.compile(r"https?://pypi\.(python\.)?org/(simple|pypi)/?")
VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")


@dataclass(frozen=True, slots=True)
class Index:
    """A `flat` one is a single page or directory of files."""

    url: str
    flat: bool = False
    default: bool = False

    @property
    def path(self) -> Path | None:
        """Where it is, if it is on this machine."""
        return Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file:") else None


def index_at(text: str, base: Path, *, flat: bool = False, default: bool = False) -> Index:
    """Make an index of a URL, or of a path from `base`."""
    url = text if "://" in text else (base / os.path.expanduser(text)).as_uri()  # noqa: PTH111
    return Index(url, flat, default)


def is_vendor_index(url: str) -> bool:
    return bool(_VENDORS.match(url))


def is_pypi(url: str) -> bool:
    return bool(_PYPI.fullmatch(url))


def expanded(url: str, variables: Mapping[str, str]) -> str:
    """Put in the value of each ${NAME}, as pip does in a requirements file."""
    return VARIABLE.sub(lambda found: variables.get(found[1]) or found[0], url)


def name_and_url(text: str) -> tuple[str, str]:
    """Split uv's NAME=URL, where the name may be left out."""
    name, equals, url = text.partition("=")
    return (name, url) if equals and "/" not in name else ("", text)
