"""The progress protocol, the text of progress events, and plain lines for logs."""

import math
import threading
import time
from typing import Protocol

from gfxsmith.base.events import Compiling, Downloading, Started
from gfxsmith.base.text import format_duration, format_size
from gfxsmith.cli.text import say

Work = Started | Downloading | Compiling
HEARTBEAT_S = 30.0


class Progress(Protocol):
    def show(self, work: Work) -> None: ...
    def say(self, text: str) -> None: ...
    def close(self) -> None: ...


def describe(work: Work) -> str:
    """Format a progress event as one line."""
    match work:
        case Started():
            return f"{work.activity.capitalize()} {work.subject}"
        case Downloading(finished=True):
            return f"Downloaded {work.name}"
        case Downloading():
            total = f" of {format_size(work.total_bytes)}" if work.total_bytes else ""
            return f"{work.name}: {format_size(work.done_bytes)}{total}"
        case Compiling(finished=True, kernels_total=0):
            return f"{work.recipe}: compiled"
        case Compiling(finished=True):
            return f"{work.recipe}: {work.kernels_done} of {work.kernels_total} kernels"
        case Compiling():
            text = f"{work.recipe}: {math.floor(100 * work.share_done)}%"
            if work.seconds_left is not None:
                text += f", about {format_duration(work.seconds_left)} left"
            counts = f"{work.kernels_done} of {work.kernels_total} kernels done"
            counts += f", {work.kernels_running} under way"
            memory = format_size(work.memory_bytes)
            return f"{text} ({counts}, {memory})" if work.kernels_total else f"{text} ({memory})"


class PlainProgress:
    """Prints a line per stage, and a heartbeat in between, so that CI sees the job is alive."""

    def __init__(self, heartbeat_s: float | None = None) -> None:
        self._stage = self._latest = ""
        self._since = time.monotonic()
        self._closed = threading.Event()
        threading.Thread(target=self._beat, args=[heartbeat_s or HEARTBEAT_S], daemon=True).start()

    def show(self, work: Work) -> None:
        text = self._latest = describe(work)
        if isinstance(work, Started):
            self._stage, self._since = text, time.monotonic()
            self.say(text)
        elif work.finished:
            self._latest = self._stage
            self.say(text)

    def say(self, text: str) -> None:
        say(text, err=True)

    def close(self) -> None:
        self._closed.set()

    def _beat(self, every_s: float) -> None:
        while not self._closed.wait(every_s):
            self.say(f"  [{format_duration(time.monotonic() - self._since)}] {self._latest}")
