"""Progress as a live bar, for terminals."""

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column
from rich.text import Text

from gfxsmith.base.events import Compiling, Downloading, Started
from gfxsmith.cli.progress import Work, describe


class Bars:
    """A `Progress` that draws a live bar on standard error."""

    def __init__(self) -> None:
        self._progress = Progress(
            BarColumn(bar_width=10),
            TimeElapsedColumn(),
            TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True)),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
        )
        self._task = self._progress.add_task("", total=None)
        self._progress.start()

    def show(self, work: Work) -> None:
        if isinstance(work, Started) or work.finished:
            self.say(describe(work))
            self._progress.remove_task(self._task)
            self._task = self._progress.add_task("", total=None)
        elif isinstance(work, Downloading):
            self._update(work, work.done_bytes, work.total_bytes)
        elif isinstance(work, Compiling):
            self._update(work, work.share_done, 1)

    def say(self, text: str) -> None:
        self._progress.console.print(Text.from_ansi(text), soft_wrap=True)

    def close(self) -> None:
        self._progress.stop()

    def _update(self, work: Work, done: float, total: int | None) -> None:
        self._progress.update(self._task, description=describe(work), completed=done, total=total)
