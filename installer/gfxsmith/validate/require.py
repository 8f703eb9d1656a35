"""Decides --require: was the smoke kernel checked at least that far, in this run?"""

from collections.abc import Iterable, Iterator

from gfxsmith.environment.report import Check, Level, Report, Status
from gfxsmith.validate.smoke import NAME

# `interpreted` says nothing of gfx code, so it is not ranked.
_LEVELS = (Level.RESOLVED, Level.COMPILED, Level.EMULATED, Level.SIMULATED, Level.GPU)


def unmet(report: Report, level: Level, archs: Iterable[str]) -> str | None:
    """Say why the requirement is not met, or return None if it is.

    An environment may be built for more archs than one machine has. `gpu` then holds for those that
    it has, and there must be one.
    """
    archs = tuple(archs)
    if level is Level.GPU:
        archs = tuple(arch for arch in archs if arch in report.gpu_archs) or archs
    reasons = [reason for arch in archs for reason in _shortfalls(report, level, arch)]
    if not reasons:
        return None
    more = f" (and {len(reasons) - 1} more)" if reasons[1:] else ""
    return f"the level {level} is required, but {reasons[0]}{more}"


def _shortfalls(report: Report, level: Level, arch: str) -> Iterator[str]:
    far_enough = _LEVELS[_LEVELS.index(level) :]
    checks = [check for check in report.checks if check.arch == arch and check.level in far_enough]
    checks.sort(key=lambda check: far_enough.index(check.level))
    smoke = [check for check in checks if check.name == NAME]
    if not any(map(_counts, smoke)):
        yield _why_not(smoke[0]) if smoke else f"{NAME} was not checked that far on {arch}"
    elif level in (Level.SIMULATED, Level.GPU):
        # Two components may have checks of one name, and one's pass is nothing to the other.
        short = [check for check in checks if not (_counts(check) or check.waived)]
        whole = {(c.name, c.level) for c in checks} - {(c.name, c.level) for c in short}
        met = {name for name, _ in whole}
        first = {check.name: check for check in reversed(short) if check.name not in met}
        yield from map(_why_not, reversed(first.values()))


def _counts(check: Check) -> bool:
    return check.status is Status.PASSED and not check.stored


def _why_not(check: Check) -> str:
    if check.stored:
        return f"{check.name} on {check.arch} has only a stored result; run `gfxsmith verify`"
    verb = "failed" if check.status is Status.FAILED else "was skipped"
    return f"{check.name} on {check.arch} {verb}: {check.detail}"
