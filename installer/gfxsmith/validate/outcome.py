"""A result that has no name yet, and how several become one check."""

from collections.abc import Iterable
from dataclasses import dataclass

from gfxsmith.model.report import Check, Level, Status

_WORST_FIRST = (Status.FAILED, Status.SKIPPED, Status.PASSED)


@dataclass(frozen=True, slots=True)
class Outcome:
    status: Status
    detail: str

    def as_check(self, name: str, arch: str, level: Level) -> Check:
        return Check(name, arch, level, self.status, self.detail)


def passed(detail: str) -> Outcome:
    return Outcome(Status.PASSED, detail)


def failed(detail: str) -> Outcome:
    return Outcome(Status.FAILED, detail)


def skipped(detail: str) -> Outcome:
    return Outcome(Status.SKIPPED, detail)


def fold(outcomes: Iterable[Outcome]) -> Outcome:
    """The whole is as bad as its worst part, whose words come first."""
    parts = sorted(outcomes, key=lambda part: _WORST_FIRST.index(part.status))
    return Outcome(parts[0].status, "; ".join(dict.fromkeys(part.detail for part in parts)))
