"""Installs into an environment that gfxsmith did not make, and cannot swap.

Everything is built and checked in a preview of it. The files then move in under a journal.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gfxsmith.base.errors import InstallError
from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.base.filelocks import locked
from gfxsmith.base.files import SCRIPTS_DIR, json_digest, remove, remove_empty_parents
from gfxsmith.environment import relocating
from gfxsmith.environment.preview import Preview
from gfxsmith.environment.transaction import ConcurrentChange
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.packages.uv import Uv
from gfxsmith.scripts.journal import HOOK, Journal, UnreadableJournal

_JOURNAL = ".gfxsmith-journal"
_LOCK = ".gfxsmith-lock"


@contextmanager
def locked_environment(
    python: Interpreter, emit: Sink, deadline: float | None = None
) -> Iterator[None]:
    """Take the environment's write lock, and undo any interrupted install.

    The lock is in the environment, where every user and machine that can change it will look.
    """
    prefix = python.prefix
    if os.access(prefix, os.W_OK):
        with locked(prefix / _LOCK, str(prefix), emit, deadline):
            recover(prefix, emit)
            for name in (HOOK, f"{HOOK}.gfxsmith-partial"):
                (python.purelib / name).unlink(missing_ok=True)
            yield
    else:
        if has_open_journal(prefix):
            emit(
                WarningEvent(
                    f"an install into {prefix} has not finished, and you cannot write there"
                )
            )
        yield


def has_open_journal(prefix: Path) -> bool:
    """Tell whether an install is changing the environment, or was killed while it did."""
    return Journal(prefix / _JOURNAL).is_open


def wait_or_recover(python: Interpreter, emit: Sink, deadline: float | None) -> bool:
    """For readers: wait for a running install, or undo a killed one. True if there was either."""
    if not has_open_journal(python.prefix):
        return False
    with locked_environment(python, emit, deadline):
        return True


def recover(prefix: Path, emit: Sink) -> None:
    """Undo what a killed install left. The caller holds the lock."""
    journal = Journal(prefix / _JOURNAL)
    by_hand = f"move {journal.folder} away, and install the components again by name"
    try:
        names = journal.overtaken() if journal.is_open else []
    except UnreadableJournal as error:
        if error.is_newer:
            message = f"{journal.file} is from a newer gfxsmith"
            raise InstallError(message, hint="upgrade gfxsmith") from error
        message = f"{journal.file} is damaged, so an unfinished install cannot be undone"
        raise InstallError(message, hint=by_hand) from error
    if names:
        raise InstallError(
            f"an install into {prefix} was interrupted, and undoing it would damage what "
            f"another tool has installed since: {', '.join(names)}",
            hint=by_hand,
        )
    if journal.is_open:
        emit(WarningEvent(f"an install into {prefix} was interrupted; undoing its changes"))
    journal.undo()


@contextmanager
def journalled(
    python: Interpreter,
    uv: Uv,
    cache_dir: Path,
    *,
    while_in_use: bool = False,
    keep_at: Path | None = None,
) -> Iterator[Preview]:
    """Yield a preview, and make its changes in the environment if the block succeeds.

    Unless `while_in_use`, no file is taken from a running program. With `keep_at` the journal is
    kept there, for `undo`.
    """
    settings = (python.prefix / "pip.conf", python.scripts / "activate")
    journal, before = _new_journal(python), packages_digest(python, settings)
    try:
        yield (preview := Preview(python, uv, journal.scratch, cache_dir))
        for staged in preview.added.values():
            if staged.parent == preview.python.parent and relocating.interpreter_of(staged):
                relocating.repoint_script(staged, python.executable)
        if not while_in_use:
            _refuse_while_in_use(python, preview)
        if packages_digest(python, settings) != before:
            raise ConcurrentChange(python.prefix)
        with journal.guarding(python.purelib):
            journal.make_way(sorted(preview.deleted))
            remove_empty_parents(preview.deleted, python.purelib)
            journal.put(preview.added)
            if keep_at:
                remove(journal.scratch)
                remove(keep_at)
                journal.folder.rename(keep_at)
            journal.close()
    finally:
        journal.undo()


def undo(python: Interpreter, kept: Path) -> None:
    """Undo the changes of a journal that was kept. If this is killed, the next Python finishes."""
    journal = Journal(python.prefix / _JOURNAL)
    kept.rename(journal.folder)
    with journal.guarding(python.purelib):
        journal.undo()


def packages_digest(python: Interpreter, more: Iterable[Path] = ()) -> str:
    """Return a digest that changes when any installer has been at work, or one of `more`."""
    listed = [*python.purelib.glob("*-info"), *python.prefix.glob("conda-meta/*.json")]
    listed += filter(Path.exists, more)
    return json_digest(sorted((path.name, path.lstat().st_mtime_ns) for path in listed))


def _new_journal(python: Interpreter) -> Journal:
    journal = Journal(python.prefix / _JOURNAL)
    try:
        journal.folder.mkdir()
    except OSError as error:
        raise InstallError(
            f"cannot write to {python.prefix}: {error.strerror}",
            hint="make a venv with --system-site-packages from that Python, and install into it",
        ) from error
    return journal


def _refuse_while_in_use(python: Interpreter, preview: Preview) -> None:
    """A program that went on to import from another version would mix the two."""
    lost = (
        path
        for path in sorted(preview.deleted)
        if path.suffix not in (".pyc", ".pth") and ".dist-info/" not in str(path)
        if not (path in preview.added and filecmp.cmp(path, preview.added[path], shallow=False))
    )
    if preview.deleted and (pids := _programs_of(python)) and (example := next(lost, None)):
        verb = "replace" if example in preview.added else "delete"
        raise InstallError(
            f"this would {verb} {example} while process {', '.join(map(str, pids))} runs there",
            hint="nothing was changed; run the command again when that has ended, or add --yes",
        )


def _programs_of(python: Interpreter) -> list[int]:
    """Find the running Pythons of this environment, less gfxsmith and its callers."""
    import psutil

    me, found = psutil.Process(), []
    waiting = {me, *me.parents()}
    for process in psutil.process_iter():
        with suppress(psutil.Error, ValueError):
            if process not in waiting and Path(process.exe()).name.startswith("python"):
                word, *arguments = process.cmdline()
                if str(SCRIPTS_DIR / "watchdog.py") in arguments:
                    continue
                if "/" not in word:
                    word = shutil.which(word, path=process.environ().get("PATH")) or "/"
                if Path(process.cwd(), word).parent.resolve() == python.executable.parent.resolve():
                    found.append(process.pid)
    return found
