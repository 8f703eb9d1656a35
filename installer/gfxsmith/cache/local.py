"""This machine's cache folder, while a command uses it."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.base.files import remove
from gfxsmith.config.settings import Settings
from gfxsmith.packages.interpreter import Interpreter

RUNNING = "running"
BEAT_S = 20
SILENCE_S = 120
# What is only ever read once it is there, and so serves from a folder that cannot be written.
_FINISHED = (
    "wheels/[0-9a-f]*/",
    "objects/v1/*/[0-9a-f]*/",
    "downloads/*/[!.]*",
    "git/[0-9a-f]*/",
    "toolchains/[!.]*/",
    "model-configs/*/*/[!.]*",
)
VARIABLE = "PYTHONPYCACHEPREFIX"


@contextmanager
def using_cache(settings: Settings, emit: Sink) -> Iterator[Settings]:
    """Yield settings whose cache folder can be written. Meanwhile `prune` spares what is used."""
    settings = with_writable_cache(settings, emit)
    mark = settings.cache_dir / RUNNING / f"{int(time.time())}-{os.urandom(8).hex()}"
    over = threading.Event()

    def beat() -> None:
        while not over.wait(BEAT_S):
            touch(mark)

    with suppress(OSError):  # a full disk is for the first real write to report
        mark.parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield settings
    finally:
        over.set()
        with suppress(OSError):
            mark.unlink()


def with_writable_cache(settings: Settings, emit: Sink) -> Settings:
    if _writable(settings.cache_dir):
        return settings
    return replace(settings, cache_dir=_stand_in(settings, emit))


def busy_since(cache_dir: Path) -> float | None:
    """When the oldest command began that uses the cache now, on any machine that mounts it."""
    starts = []
    for mark in (cache_dir / RUNNING).glob("[0-9]*-*"):
        with suppress(OSError, ValueError):
            if time.time() - mark.stat().st_mtime < SILENCE_S:
                starts.append(float(mark.name.partition("-")[0]))
            else:
                remove(mark)
    return min(starts, default=None)


def touch(entry: Path) -> None:
    """An entry's time is that of its last use."""
    with suppress(OSError):
        os.utime(entry)


def _writable(folder: Path) -> bool:
    """The folders inside count too: one run under sudo leaves some to root."""
    nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    if not (nearest.is_dir() and os.access(nearest, os.R_OK | os.W_OK | os.X_OK)):
        return False
    return all(
        os.access(inner, os.W_OK) for inner in folder.glob("*/") if inner.name != "lost+found"
    )


def _stand_in(settings: Settings, emit: Sink) -> Path:
    """A second cache, with a link to each finished entry of the first."""
    first, second = settings.cache_dir, settings.data_dir / "spare-cache"
    if not _writable(second):
        second = _private_folder()
    emit(WarningEvent(f"the cache {first} cannot be written; what is new is kept in {second}"))
    for pattern in _FINISHED:
        with suppress(OSError):
            for entry in first.glob(pattern):
                link = second / entry.relative_to(first)
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(entry)
    return second


def _private_folder() -> Path:
    """Compilers are run from it, so one that somebody else has made is not taken."""
    folder = Path(tempfile.gettempdir(), f"gfxsmith-cache-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    facts = folder.lstat()
    if facts.st_uid == os.getuid() and not facts.st_mode & 0o077:
        return folder
    return Path(tempfile.mkdtemp(prefix=f"{folder.name}-"))


# Byte code for an environment that has none, and that gfxsmith must not write to.
#
# uv installs without it, and compiling torch's source then costs seconds in every process.


def kept_in_cache(env: Mapping[str, str], python: Interpreter, cache_dir: Path) -> dict[str, str]:
    """`env`, changed so that Python keeps its byte code in the cache, if that saves time."""
    if not python.torch or any((site / "torch/__pycache__").is_dir() for site in python.site):
        return dict(env)
    writing = {name: value for name, value in env.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return writing | {VARIABLE: str(cache_dir / "bytecode")}


def forget(folder: Path, cache_dir: Path) -> None:
    """Drop the byte code of a folder that is about to go."""
    remove(cache_dir / "bytecode" / folder.relative_to(folder.anchor))
