"""Formats and prints text. Without a terminal, lines are never wrapped, so grep finds them."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence

import typer

from gfxsmith.base.errors import InstallError

_MIN_WIDTH = 30


def paint(text: str, colour: str | None = None, *, bold: bool = False) -> str:
    """Colour the text, unless NO_COLOR is set."""
    return text if os.environ.get("NO_COLOR") else typer.style(text, fg=colour, bold=bold or None)


def wrapped(text: str, *, lead: str = "") -> str:
    """Wrap the text after `lead`, with a hanging indent."""
    indent = _width(lead)
    lines = text.splitlines() or [""]
    if sys.stdout.isatty() and sys.stderr.isatty():
        width = max(shutil.get_terminal_size().columns - indent, _MIN_WIDTH)
        lines = [part for line in lines for part in _wrap_line(line, width)]
    return (lead + f"\n{' ' * indent}".join(lines)).rstrip()


def table(rows: Sequence[Sequence[str]], *, indent: str = "  ") -> Iterator[str]:
    """Align rows in columns. Only the last column wraps."""
    widths = [max(_width(cell) for cell in column) for column in zip(*rows, strict=True)]
    for *cells, last in rows:
        padded = (
            cell + " " * (width - _width(cell) + 2)
            for cell, width in zip(cells, widths, strict=False)
        )
        yield wrapped(last, lead=indent + "".join(padded))


def _wrap_line(line: str, width: int) -> list[str]:
    margin = " " * (len(line) - len(line.lstrip()))
    return textwrap.wrap(
        line, width, subsequent_indent=margin, break_long_words=False, break_on_hyphens=False
    ) or [""]


def _width(text: str) -> int:
    return len(re.sub(r"\x1b\[[0-9;]*m", "", text))


def say(text: str, *, err: bool = False) -> None:
    """Print a line. A closed pipe, as with `head`, changes neither outcome nor exit status."""
    try:
        typer.echo(text, err=err)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if err else sys.stdout).fileno())
        if not (err or isinstance(error, BrokenPipeError)):
            raise InstallError(
                f"cannot write the result: {error.strerror}",
                hint="check the space where standard output goes",
            ) from error


def open_closed_streams() -> None:
    """Open /dev/null for each closed standard stream, or the next file opened would become it."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
