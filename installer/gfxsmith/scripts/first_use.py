"""Finds the library of a kernel that is compiled at first use. A wheel carries a copy of this.

It takes no lock, so threads and forked processes may call it at any time.
"""

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

SETTINGS = "gfxsmith-first-use.json"  # in site-packages
LIBRARIES = "share/gfxsmith/kernels"  # in the environment
DIRECTORY_VARIABLE = "GFXSMITH_KERNEL_DIR"
_POLL_S = 0.05

with suppress(OSError):
    tempfile.gettempdir()  # its first call holds a lock, which a fork would never release


def directory_for(archive: Path, top: Path) -> Path:
    """An archive is named by its digest, so no library of another build is ever found."""
    return top / archive.name.partition(".")[0]


def settings_beside(archive: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / SETTINGS for folder in archive.parents)), None)


def library(archive_name: str, kernel: str, lacking: str) -> str:
    """Return the library's path. If there is none, raise an error that starts with `lacking`."""
    archive = Path(__file__).with_name(archive_name)
    top = Path(os.environ.get(DIRECTORY_VARIABLE) or Path(sys.prefix, LIBRARIES)).absolute()
    if os.access(path := directory_for(archive, top) / f"{kernel}.so", os.R_OK):
        return str(path)
    try:
        return _compiled(archive, kernel, top)
    except OSError as error:
        raise RuntimeError(f"{lacking}\nIt cannot be compiled now: {error}") from None


def _compiled(archive: Path, kernel: str, top: Path) -> str:
    if not archive.is_file():
        raise OSError("the package was replaced while this program ran; start it again")
    arguments = ["cache", "kernel", str(archive), kernel, "--out", str(top), "--json"]
    reason = "gfxsmith, which compiles it, is not on the PATH"
    for command in _commands(archive):
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            _run([*command, *arguments], out.fileno(), err.fileno())
            out.seek(0)
            try:
                answer = json.load(out)
            except ValueError:
                reason = f"{command[0]} gave no answer; put a working gfxsmith on the PATH"
                continue
        if error := answer.get("error"):
            raise OSError("; ".join(filter(None, map(error.get, ("message", "hint", "log")))))
        return str(answer["library"])
    raise OSError(reason)


def _run(argv: list[str], out: int, err: int) -> None:
    """Run a command in the environment's directory, and show its progress.

    subprocess would wait for ever on a pipe that another thread's fork has inherited.
    """
    env = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    streams = [(os.POSIX_SPAWN_DUP2, out, 1), (os.POSIX_SPAWN_DUP2, err, 2)]
    argv = [sys.executable, "-I", "-S", __file__, sys.prefix, *argv]
    pid, shown, has_ended = os.posix_spawn(argv[0], argv, env, file_actions=streams), 0, False
    try:
        while not has_ended:
            time.sleep(_POLL_S)
            try:
                has_ended = os.waitpid(pid, os.WNOHANG)[0] == pid
            except ChildProcessError:  # the program reaps its children itself
                has_ended = True
            for line in os.pread(err, 2**20, shown).split(b"\n")[:-1]:
                shown += len(line) + 1
                if not line.startswith((b"error:", b"hint:")):
                    with suppress(OSError, ValueError, AttributeError):
                        sys.stderr.write(f"gfxsmith: {line.decode(errors='replace')}\n")
                        sys.stderr.flush()
    finally:
        if not has_ended:
            os.kill(pid, signal.SIGTERM)


def _commands(archive: Path) -> Iterator[list[str]]:
    """The gfxsmith that installed the wheel, and then the one on the PATH."""
    if settings := settings_beside(archive):
        python = json.loads(settings.read_bytes())["python"]
        if os.access(python, os.X_OK):
            yield [python, "-E", "-P", "-m", "gfxsmith"]
    if found := shutil.which("gfxsmith"):
        yield [str(Path(found).absolute())]


if __name__ == "__main__":
    os.chdir(sys.argv[1])  # so that the gfxsmith.toml of another project does not count
    os.execv(sys.argv[2], sys.argv[2:])
