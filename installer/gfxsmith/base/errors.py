"""Every expected failure, with the exit status that it gives."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any


class GfxsmithError(Exception):
    """The base of all expected errors.

    It says what failed (`message`), what to do next (`hint`), and where the details are (`log`).
    """

    exit_code = 1
    # Further keys of the command's JSON object. From `gfxsmith.call`, the whole object.
    document: Mapping[str, Any] | None = None

    def __init__(self, message: str, *, hint: str = "", log: Path | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.log = log


class UsageError(GfxsmithError):
    """Bad usage or input."""

    exit_code = 2


class ResolveError(GfxsmithError):
    """No plan meets the request."""

    exit_code = 3


class RelaxableError(ResolveError):
    """Pins cannot be met. `relax` names those whose moving would help, each with what it takes."""

    def __init__(self, message: str, *, hint: str, relax: Mapping[str, str]) -> None:
        super().__init__(message, hint=hint)
        self.relax = relax


class FetchError(GfxsmithError):
    """A source or package could not be downloaded or found."""

    exit_code = 4


class BuildError(GfxsmithError):
    """A build failed."""

    exit_code = 5


class InstallError(GfxsmithError):
    """An environment could not be changed."""

    exit_code = 5


class ValidationError(GfxsmithError):
    """A check ran and failed, or a required level was not reached.

    `result` is what the command would have returned, with every check in it.
    """

    exit_code = 6

    def __init__(
        self, message: str, *, hint: str = "", log: Path | None = None, result: object = None
    ) -> None:
        super().__init__(message, hint=hint, log=log)
        self.result = result


class TimeLimitReached(GfxsmithError):
    """The build stopped at its time limit, and resumes when it is run again."""

    exit_code = 7


def did_you_mean(text: str, known: Iterable[str], *, otherwise: str) -> str:
    """Return a hint that names the closest known word, or `otherwise` if none is close."""
    nearest = get_close_matches(text.lower(), list(known), n=1)
    return f"did you mean {nearest[0]}? Otherwise {otherwise}" if nearest else otherwise
