"""Pins: the package tables of pylock.toml (PEP 751)."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

Pin = dict[str, Any]


def pylock_of(pins: Sequence[Pin], python: str | None = None) -> dict[str, object]:
    """Return the pylock.toml document that holds these pins."""
    heading = {"lock-version": "1.0", "created-by": "gfxsmith"}
    if python:
        heading["requires-python"] = f"=={python}.*"
    return {**heading, "packages": list(pins)}


def files_of(pin: Pin) -> Iterator[dict[str, Any]]:
    """Yield a pin's file tables, each of which has a `url` and `hashes`."""
    yield from pin.get("wheels", ())
    yield from (pin[kind] for kind in ("sdist", "archive") if kind in pin)


def sha256_of(file: dict[str, Any]) -> str:
    return str(file["hashes"]["sha256"])


def file_name(file: dict[str, Any]) -> str:
    return unquote(urlsplit(str(file["url"])).path.rpartition("/")[2])


def identity_of(pin: Pin) -> list[str]:
    """Return a pin's hashes and commit, which are the same on any mirror."""
    commits = [pin["vcs"]["commit-id"]] if "vcs" in pin else []
    return sorted([*map(sha256_of, files_of(pin)), *commits])


def versions_of(pins: Iterable[Pin]) -> dict[str, str]:
    """Map names to versions. A package from git or a URL has its commit or hash instead."""
    return {
        pin["name"]: identity_of(pin)[0] if is_direct(pin) else pin.get("version", "")
        for pin in pins
    }


def is_direct(pin: Pin) -> bool:
    """Tell whether a pin is from git or a URL, and not from an index."""
    return "vcs" in pin or "archive" in pin


def is_source(pin: Pin) -> bool:
    """Tell whether a pin has no wheel, and must be built."""
    return not any(file_name(file).endswith(".whl") for file in files_of(pin))


def source_key(pin: Pin) -> str:
    """Return the key under which a source's build tools are locked."""
    return f"{pin['name']}-{identity_of(pin)[0][:12]}"


def validate_pin(pin: Pin) -> Pin:
    """Validate a pin: raise ValueError if it would be installed unverified, or not at all.

    packaging.pylock cannot do this. It accepts a branch as a commit and any text as a hash, and it
    rejects the .tar.bz2 and .tgz sdists that uv pins.
    """
    try:
        places = [*files_of(pin), *filter(None, [pin.get("vcs")])]
        texts = [pin["name"], pin.get("version", ""), pin.get("index", "")]
        texts += [place["url"] for place in places]
        digests = [re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", text) for text in identity_of(pin)]
    except (KeyError, TypeError):
        texts, digests = [], []
    if not (digests and all(digests) and all(isinstance(text, str) for text in texts)):
        raise ValueError("expected a name, and a url with a sha256 or a commit")
    return pin
