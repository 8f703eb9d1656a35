"""A command's output: results go to standard output, and all else to standard error."""

import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

import typer

from gfxsmith.base.errors import (
    BuildError,
    FetchError,
    GfxsmithError,
    InstallError,
    ValidationError,
)
from gfxsmith.base.events import Event, Note, WarningEvent
from gfxsmith.base.urls import redact, redacted
from gfxsmith.cli.progress import PlainProgress, Progress
from gfxsmith.cli.text import paint, say, wrapped


class Output:
    """Prints events, results and errors. With `json`, `close` prints them as one object."""

    def __init__(self, *, json: bool = False) -> None:
        self.json = json
        self._document: dict[str, Any] = {}
        self._warnings: list[str] = []
        self._progress: Progress | None = None

    def event(self, event: Event) -> None:
        """Show a warning (only once), a note or progress."""
        if isinstance(event, WarningEvent):
            if (text := redact(event.text)) not in self._warnings:
                self._warnings.append(text)
                self._say(wrapped(text, lead=paint("warning:", "yellow") + " "))
        elif isinstance(event, Note):
            self._say(wrapped(redact(event.text)))
        else:
            self._progress = self._progress or _progress()
            self._progress.show(event)

    def result(
        self, document: Mapping[str, Any], lines: Iterable[str], *, verbatim: bool = False
    ) -> None:
        """Report a result: `document` with --json, and `lines` otherwise.

        Secrets are redacted, unless it is for a program that needs them `verbatim`.
        """
        self._end_progress()
        self._document.update(document if verbatim else redacted(document))
        if not self.json:
            for line in lines:
                say(line if verbatim else redact(line))

    @property
    def is_attended(self) -> bool:
        """Whether a person is waiting. A CI job may have a terminal too."""
        streams = (sys.stdin, sys.stderr, *[sys.stdout] * self.json)
        return all(stream.isatty() for stream in streams) and not os.environ.get("CI")

    def confirm(self, question: str) -> bool:
        """Ask a yes/no question. Without a terminal, or with --json, the answer is no."""
        if self.json or not (sys.stdin.isatty() and sys.stderr.isatty()):
            return False
        self._end_progress()
        return typer.confirm(question, err=True)

    def error(self, error: GfxsmithError) -> None:
        """Print an error with its hint, its log and any known cause."""
        self._end_progress()
        message, hint = redact(error.message), redact(error.hint)
        self._document.update(redacted(error.document or {}))
        self._document["error"] = {"message": message, "hint": hint}
        self._say(wrapped(message, lead=paint("error:", "red") + " "))
        if hint:
            self._say(wrapped(hint, lead=paint("hint:", "cyan") + " "))
        if error.log:
            self._document["error"]["log"] = str(error.log)
            self._say(f"log: {error.log}")
        if isinstance(error, FetchError | BuildError | InstallError | ValidationError):
            self._explain(error)

    def close(self) -> None:
        """Stop the progress display, and print the JSON object if there is one."""
        self._end_progress()
        if self.json and self._document:
            document = {"schema": 1, **self._document}
            document.setdefault("warnings", self._warnings)
            say(json.dumps(document, indent=2, default=os.fspath))

    def _explain(self, error: GfxsmithError) -> None:
        from gfxsmith.cli.findings import findings_json, findings_lines
        from gfxsmith.operations.diagnose import explain

        if findings := explain(error):
            self._document.setdefault("findings", findings_json(findings))
            for line in ("", *findings_lines(findings)):
                self._say(line)

    def _say(self, text: str) -> None:
        if self._progress:
            self._progress.say(text)
        else:
            say(text, err=True)

    def _end_progress(self) -> None:
        if self._progress:
            self._progress.close()
            self._progress = None


def _progress() -> Progress:
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from gfxsmith.cli.bars import Bars

        return Bars()
    return PlainProgress()
