"""Package indexes. PyPI is used where no stack owns a name, and a mirror can stand in for it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

PYPI = "https://pypi.org/simple"
PYTHONS = "https://github.com/astral-sh/python-build-standalone/releases/download"
# They serve builds for other GPUs, and old copies of ordinary packages.
_FOR_CUDA = re.compile(
    r"https?://(download\.pytorch\.org|pypi(\.ngc)?\.nvidia\.com|data\.pyg\.org|flashinfer\.ai)(/|$)"
)


@dataclass(frozen=True, slots=True)
class Index:
    """A `flat` one is a single page or directory of files. uv finds credentials by the `name`."""

    url: str
    flat: bool = False
    default: bool = False
    name: str | None = None

    @property
    def path(self) -> Path | None:
        """Where it is, if it is on this machine."""
        return Path(unquote(urlsplit(self.url).path)) if self.url.startswith("file:") else None


def index_at(text: str, base: Path, *, flat: bool = False, default: bool = False) -> Index:
    """Make an index of a URL, or of a path from `base`."""
    url = text if "://" in text else (base / os.path.expanduser(text)).as_uri()  # noqa: PTH111
    return Index(url, flat, default)


def is_for_cuda(url: str) -> bool:
    return bool(_FOR_CUDA.match(url))
