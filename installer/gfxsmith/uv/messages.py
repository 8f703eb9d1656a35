"""Reads what uv prints."""

import re

from packaging.utils import canonicalize_name

from gfxsmith.errors import FetchError, GfxsmithError, InstallError, ResolveError
from gfxsmith.events import Downloading
from gfxsmith.net import OFFLINE_HINT, hint_for
from gfxsmith.uv.order import PROJECT

NO_WHEELS = re.compile(r"Wheels are required for `([\w.-]+)")
_NOT_CACHED = re.compile(r"there (is|are) no versions? of|not found in the cache|(is|was) disabled")
_NETWORK_FAILURE = re.compile(
    r"Failed to (fetch|download)|Hash mismatch|could not be queried|Request failed after"
    r"|error sending request|an upstream reader returned|HTTP status \w+ error"
    r"|Failed to read from zip file"
)
_NOT_ON_INDEX = re.compile(r"there is no version of|not found in the package registry")
_BEGUN = re.compile(r"^Downloading (\S+) \(([\d.]+)([KMG])iB\)$", re.MULTILINE)
_DONE = re.compile(r"^ Downloaded (\S+)$", re.MULTILINE)
_FAILED_FILE = re.compile(
    r"Failed to download `([\w.-]+)|Failed to (?:read metadata: \S*/|unzip wheel: )([\w.]+)-\d"
)
_NEVER_BEGAN = re.compile(r"HTTP status|Hash mismatch|error sending request|disabled")
_FORBIDDEN = re.compile(r"\b40[13] (Unauthorized|Forbidden)")
_MOST_LINES = 20


def downloads(output: str) -> Downloading | None:
    """uv names a large file when it starts and when it has it, so this moves a file at a time."""
    sizes = {
        name: int(float(number) * 1024 ** ("KMG".index(unit) + 1))
        for name, number, unit in _BEGUN.findall(output)
    }
    if not sizes:
        return None
    done = sizes.keys() & _DONE.findall(output)
    finished = len(done) == len(sizes)
    names = sorted(sizes if finished else sizes.keys() - done, key=sizes.__getitem__, reverse=True)
    title = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
    return Downloading(title, sum(sizes[name] for name in done), sum(sizes.values()), finished)


def broken_download(message: str) -> str | None:
    """The package whose file began to arrive, and broke off."""
    failed = _FAILED_FILE.search(message)
    if not failed or _NEVER_BEGAN.search(message):
        return None
    return canonicalize_name(failed[1] or failed[2])


def failure(purpose: str, output: str, *, offline: bool) -> GfxsmithError:
    _, marker, rest = output.partition("error: ")
    lines = (rest if marker else output).replace(PROJECT, "this install").splitlines()
    message = f"cannot {purpose}: " + "\n".join(
        [line for line in lines if line.strip()][:_MOST_LINES]
    )
    if offline and _NOT_CACHED.search(output):
        return FetchError(message, hint=OFFLINE_HINT)
    if _FORBIDDEN.search(output):
        return FetchError(message, hint=hint_for("HTTP 403"))
    if _NETWORK_FAILURE.search(output):
        return FetchError(message, hint=hint_for(output))
    if _NOT_ON_INDEX.search(output):
        return ResolveError(message, hint="check that name and version, or try another --stack")
    if "No solution found" in output:
        hint = "change or uninstall the package that is in the way, or use a new --env"
        return ResolveError(message, hint=hint)
    if "No interpreter found" in output or "No download found" in output:
        kind = FetchError if offline else ResolveError
        return kind(message, hint="install that Python, or name another with --python")
    return InstallError(message, hint="mend the cause above and run the command again")
