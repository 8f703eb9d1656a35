"""Recognizes a hang by how a log ends, whatever program wrote it.

A program that hangs prints no error. Its log ends with a complaint about time, with the same line
over and over, or in a step that nothing finishes.
"""

import re
from collections.abc import Sequence

from gfxsmith.diagnose.errors import is_excused, is_quoted
from gfxsmith.diagnose.search import Hit

_REPEATS = 3
_FINISHED = re.compile(
    r"(?i)(?<!not )(?<!n't )(?<!never )(?<!to )(?<!to be )(?<!become )"
    r"\b(?:done|complete[d]?|finished|succe\w+|ready|passed|ok|took|saved|listening|executed in)\b"
    r"|\b100(?:\.0+)?%|\b(?:running|serving) on\b|\bidle\b|https?://\S+:\d+/?$"
    r"|waiting for (?:new |incoming )?(?:requests|connections|changes|input|jobs|tasks)"
)
_STALLED = re.compile(
    r"(?i)(?<![\w/=-])(?:hang(?:s|ing)?|hung|dead-?lock(?:ed)?|stuck|stall(?:s|ed)|frozen|froze"
    r"|unresponsive|timed out|time(?:out| limit) (?:expired|exceeded|reached|after|waiting)"
    r"|no (?:progress|response|heartbeat|output|reply)|(?:not|stopped) respond\w*|giving up"
    r"|still (?:wait|runn|load|pend|block)\w+|(?:not|n't|never) (?:yet )?(?:\w+ )?(?:in|within|"
    r"after) \d+ ?(?:s|sec\w*|min\w*))(?![\w/=-])"
    r"|throughput: 0\.0 tokens/s, Running: [1-9]|\^C|^Terminated$"
)
# Advice and settings mention hangs that have not happened.
_SUPPOSED = re.compile(r"(?i)\b(?:if|may|might|can|could|avoid|prevent|otherwise|when)\b")
_WAITING = re.compile(
    r"(?i)\b(?:wait(?:s|ed|ing)?|awaiting|blocked|polling|retrying|pending|not (?:yet )?ready)\b"
)
_UNDER_WAY = re.compile(
    r"(?i)(?:\.\.\.|…)$|\b\d\d?(?:\.\d+)?%(?:\|| Completed)"
    r"|(?:^|[\]:] )(?:start(?:ing)? (?:to )?)?(?:loading|capturing|compiling|initiali[sz]ing"
    r"|warming|connecting|acquiring|synchroni[sz]ing|profiling|(?:auto)?tuning)\b"
    # The last words before RCCL connects, a kernel is built, or a model goes to the GPU.
    r"|is using [nr]ccl==|\b[NR]CCL (?:INFO|version)|\bstart build \[|^load_tensors: "
    r"|^Requested to load |Init torch distributed begin|Capture cuda graph begin"
)
_CLOCK = re.compile(r"\d+(?::\d\d)+(?:[.,]\d+)?|\d+(?:\.\d+)? ?(?:m?s|sec\w*|min\w*)\b")


def stalled_at(ending: Sequence[Hit]) -> Hit | None:
    """Return the line among a log's last at which the program stopped making progress."""
    since: list[Hit] = []
    for hit in ending:
        if _STALLED.search(hit.text) and not (is_quoted(hit.text) or _SUPPOSED.search(hit.text)):
            since.append(hit)
        elif _FINISHED.search(hit.text):
            since.clear()
    if since or not ending:
        return next(iter(since), None)
    last = ending[-1]
    if _FINISHED.search(last.text) or is_quoted(last.text):
        return None
    is_open = _WAITING.search(last.text) or _UNDER_WAY.search(last.text) or _repeats(ending)
    return last if is_open and not _SUPPOSED.search(last.text) else None


def _repeats(ending: Sequence[Hit]) -> bool:
    """Tell whether the last lines differ in their clocks and in nothing else."""
    lines = {hit.text for hit in ending[-_REPEATS:]}
    return (
        len(lines) == _REPEATS
        and len({_CLOCK.sub("", line) for line in lines}) == 1
        and not is_excused(ending[-1].text)
    )
