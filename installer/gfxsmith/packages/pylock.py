"""Packages as pylock.toml (PEP 751) has them."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

Pin = dict[str, Any]


def pylock_of(pins: Sequence[Pin], python: str | None = None) -> dict[str, object]:
    heading = {"lock-version": "1.0", "created-by": "gfxsmith"}
    if python:
        heading["requires-python"] = f"=={python}.*"
    return {**heading, "packages": list(pins)}


def files_of(pin: Pin) -> Iterator[dict[str, Any]]:
    """The tables that each have a `url` and `hashes`."""
    yield from pin.get("wheels", ())
    yield from (pin[kind] for kind in ("sdist", "archive") if kind in pin)


def sha256_of(file: dict[str, Any]) -> str:
    return str(file["hashes"]["sha256"])


def file_name(file: dict[str, Any]) -> str:
    return unquote(urlsplit(str(file["url"])).path.rpartition("/")[2])


def identity_of(pin: Pin) -> list[str]:
    """What stays the same on any mirror."""
    commits = [pin["vcs"]["commit-id"]] if "vcs" in pin else []
    return sorted([*map(sha256_of, files_of(pin)), *commits])


def versions_of(pins: Iterable[Pin]) -> dict[str, str]:
    """What came from git or a URL goes by its commit or hash."""
    return {
        pin["name"]: identity_of(pin)[0] if is_direct(pin) else pin.get("version", "")
        for pin in pins
    }


def is_direct(pin: Pin) -> bool:
    return "vcs" in pin or "archive" in pin


def is_source(pin: Pin) -> bool:
    """Tell whether it must be built."""
    return not any(file_name(file).endswith(".whl") for file in files_of(pin))


def source_key(pin: Pin) -> str:
    return f"{pin['name']}-{identity_of(pin)[0][:12]}"


def whole(pin: Pin) -> Pin:
    """Raises ValueError for one that would be installed unchecked, or could not be at all."""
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
