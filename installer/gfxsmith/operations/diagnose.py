"""`diagnose`: the cause of a failure, from its log."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.errors import (
    BuildError,
    FetchError,
    GfxsmithError,
    InstallError,
    UsageError,
    ValidationError,
)
from gfxsmith.diagnose.diagnosis import Diagnosis, diagnose_text
from gfxsmith.diagnose.findings import Finding
from gfxsmith.diagnose.search import read_log
from gfxsmith.hardware.arch import load_archs
from gfxsmith.operations.knowledge import KNOWLEDGE


def diagnose(log: Path) -> Diagnosis:
    """Find the causes of failure in a log. `-` is standard input."""
    return diagnose_text(read_log(log), load_archs(), KNOWLEDGE)


def explain(error: GfxsmithError) -> tuple[Finding, ...]:
    """Find the causes of one of gfxsmith's own failures, in its log or else in its message."""
    if not isinstance(error, FetchError | BuildError | InstallError | ValidationError):
        return ()
    found: Sequence[Finding] = ()
    if error.log:
        with suppress(UsageError):  # a log that is gone must not hide the failure
            found = _findings(read_log(error.log))
    return tuple(found or (replace(each, line=None) for each in _findings([error.message])))


def _findings(pieces: Iterable[str]) -> list[Finding]:
    """Without the advice to run the command that has just failed."""
    return [
        replace(each, commands=tuple(c for c in each.commands if "gfxsmith install" not in c))
        for each in diagnose_text(pieces, load_archs(), KNOWLEDGE).findings
    ]
