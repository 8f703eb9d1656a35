"""Chooses a base image that the lock's wheels load on, or checks the one that the user named."""

import re
from collections.abc import Sequence

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.binaries.glibc import beyond
from gfxsmith.planner.plan import PinnedWheel

# image: its own Python
_DEFAULTS = {"debian:12-slim": "3.11", "debian:13-slim": "3.13"}
# distribution, release, code name: its glibc, as github.com/mayeut/pep600_compliance lists it
_GLIBCS = {
    ("debian", "11", "bullseye"): "2.31",
    ("debian", "12", "bookworm"): "2.36",
    ("debian", "13", "trixie"): "2.41",
    ("ubuntu", "20.04", "focal"): "2.31",
    ("ubuntu", "22.04", "jammy"): "2.35",
    ("ubuntu", "24.04", "noble"): "2.39",
    ("ubuntu", "25.04", "plucky"): "2.41",
    ("ubuntu", "25.10", "questing"): "2.42",
}


def glibc_of(image: str) -> str | None:
    """Return an image's glibc, if its name tells the release, as rocm/dev-ubuntu-24.04 does."""
    name = _short_name(image)
    found = {
        glibc
        for (distribution, release, code_name), glibc in _GLIBCS.items()
        if re.search(
            rf"(?<![a-z])({distribution}[:_-]?{re.escape(release)}(?!\d)|{code_name}(?![a-z]))",
            name,
        )
    }
    return found.pop() if len(found) == 1 else None


def choose_base(python: str, wheels: Sequence[PinnedWheel]) -> str:
    """Pick the base image. One that has the environment's Python saves a download."""
    fitting = [image for image in _DEFAULTS if not _too_new(wheels, image)]
    if not fitting:
        newest = list(_DEFAULTS)[-1]
        raise _refusal(_too_new(wheels, newest)[0], newest)
    return min(fitting, key=lambda image: _DEFAULTS[image] != python)


def check_base(image: str, wheels: Sequence[PinnedWheel], emit: Sink) -> None:
    """Refuse an image that a wheel cannot load on, and warn where its name does not tell."""
    later = "the install in the image will check that"
    if not (glibc := glibc_of(image)):
        for wheel in (wheel for wheel in wheels if wheel.glibc):
            text = f"{wheel.name} needs glibc {wheel.glibc}, and the glibc of {image} is not known"
            emit(WarningEvent(f"{text}; {later}"))
        return
    is_plain = _short_name(image).startswith(("debian:", "ubuntu:"))
    for wheel in _too_new(wheels, image):
        unmet = beyond(wheel.needs, glibc)
        if is_plain or not unmet or any(need.is_glibc_release for need in unmet):
            raise _refusal(wheel, image)
        # An image that is made from a release may add a newer libstdc++.
        emit(WarningEvent(f"{wheel.describe_needs(unmet)}, and {image} has glibc {glibc}; {later}"))


def _short_name(image: str) -> str:
    """Drop the registry, the namespace and the digest."""
    return image.partition("@")[0].rpartition("/")[2].lower()


def _too_new(wheels: Sequence[PinnedWheel], image: str) -> list[PinnedWheel]:
    return [wheel for wheel in wheels if wheel.is_newer_than(glibc_of(image))]


def _refusal(wheel: PinnedWheel, image: str) -> ResolveError:
    glibc = glibc_of(image)
    assert glibc is not None
    return ResolveError(
        f"{wheel.describe_needs(beyond(wheel.needs, glibc))}, and {image} has glibc {glibc}",
        hint=f"give --base a newer image, or {wheel.remedy}",
    )
