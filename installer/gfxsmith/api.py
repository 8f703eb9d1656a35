"""The public functions: `call` runs any command, and `fused_op_caps` reads stored results."""

import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gfxsmith.base import errors, proc
from gfxsmith.environment.record import read_record
from gfxsmith.environment.report import FusedOpCaps

_ERRORS = {
    kind.exit_code: kind
    for kind in (
        *(errors.UsageError, errors.ResolveError, errors.FetchError),
        *(errors.BuildError, errors.ValidationError, errors.TimeLimitReached),
    )
}
_POLL_S = 0.05


def call(
    *words: str | os.PathLike[str],
    cwd: str | os.PathLike[str] | None = None,
    environ: Mapping[str, str] | None = None,
    progress: Callable[[str], None] | None = None,
) -> dict[str, Any]:
    """Run a command as `gfxsmith WORDS --json` would, and return its JSON object.

    It runs in a process of its own, and asks no question. `progress` gets each line of its
    standard error. A failure raises `GfxsmithError`, whose `document` is the JSON object.
    """
    argv = [*(os.fspath(word) for word in words), "--json"]
    if not words or argv[0] == "run" or {"--", "-h", "--help"} & set(argv):
        hint = 'name a command that has JSON, as in call("plan", "torch")'
        raise errors.UsageError(f"call cannot run {' '.join(argv[:-1])!r}", hint=hint)
    env = os.environ if environ is None else environ
    directory = Path(cwd) if cwd else None
    with proc.Child(
        [sys.executable, "-P", "-m", "gfxsmith", *argv], env=env, cwd=directory
    ) as child:
        done = _wait_with_progress(child, progress) if progress else child.wait()
    try:
        document: dict[str, Any] = json.loads(done.stdout)
    except ValueError as error:
        raise errors.GfxsmithError(f"gfxsmith ended with no result: {done.stderr}") from error
    if done.ok:
        return document
    details = document.get("error", {})
    failure = _ERRORS.get(done.status, errors.GfxsmithError)(
        details.get("message", done.stderr),
        hint=details.get("hint", ""),
        log=Path(details["log"]) if "log" in details else None,
    )
    failure.exit_code, failure.document = done.status, document
    raise failure


def _wait_with_progress(child: proc.Child, progress: Callable[[str], None]) -> proc.Finished:
    reported = 0
    while True:
        done = child.poll()
        lines = (done.stderr if done else child.stderr_so_far()).split("\n")[:-1]
        for line in lines[reported:]:
            progress(line)
        reported = len(lines)
        if done:
            return done
        time.sleep(_POLL_S)


def fused_op_caps(environment: str | Path = sys.prefix) -> FusedOpCaps:
    """Return the fused ops that an environment passed at its last validation.

    It runs nothing. Without a record, all are false.
    """
    record = read_record(Path(environment))
    return record.caps if record else FusedOpCaps()
