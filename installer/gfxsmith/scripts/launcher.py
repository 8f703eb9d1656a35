"""Starts an application. Its wheel holds this file, app.json and the folder `source`.

The source is replaced at each update, so all that the user makes goes into a data folder outside.
"""

import ctypes
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

HERE = Path(__file__).absolute().parent
# Lists the files that were ever copied in, so that one which the user deleted does not come back.
OFFERED = ".gfxsmith-offered-1"
GRACE_S = 10
PR_SET_CHILD_SUBREAPER = 36
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def data_folder(name: str) -> Path:
    """Beside a managed environment's generations. Any other is apt to be deleted and made anew."""
    if named := os.environ.get("GFXSMITH_APP_DATA"):
        return Path(named).expanduser().absolute() / name
    for folder in HERE.parents:
        if (folder / ".gfxsmith-environment-1").is_file():
            return folder / "data" / name
    shared = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "gfxsmith"
    return Path(os.environ.get("GFXSMITH_HOME") or shared).expanduser().absolute() / "data" / name


def furnish(data: Path, source: Path, folders: list[str]) -> None:
    """Copy in the source's samples and presets. Nothing that is there is ever replaced."""
    data.mkdir(parents=True, exist_ok=True)
    with (data / OFFERED).open("a+", encoding="utf-8") as record:
        record.seek(0)
        offered = set(record.read().splitlines())
        for folder in folders:
            (data / folder).mkdir(parents=True, exist_ok=True)
            for path in sorted((source / folder).rglob("*")):
                inside = path.relative_to(source)
                if path.is_dir() or "__pycache__" in inside.parts or str(inside) in offered:
                    continue
                if not os.path.lexists(data / inside):
                    (data / inside).parent.mkdir(parents=True, exist_ok=True)
                    pending = (data / inside).with_name(f".pending-{os.getpid()}")
                    shutil.copy(path, pending)
                    pending.replace(data / inside)
                print(inside, file=record)


def descendants(pid: int) -> list[int]:
    found = []
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def supervise(commands: list[list[str]]) -> NoReturn:
    """When one ends, all do. They stay in this process group, so that Ctrl-C reaches them."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that no orphan is lost
    for number in STOPS:
        signal.signal(number, lambda number, frame: sys.exit(128 + number))
    try:
        children = [subprocess.Popen(command) for command in commands]
        while (ended := os.wait())[0] not in (child.pid for child in children):
            pass
        status = os.waitstatus_to_exitcode(ended[1])
        sys.exit(status if status >= 0 else 128 - status)
    finally:
        end_descendants()


def end_descendants() -> None:
    """It looks again until none is left, since one may start another just as it is told to end."""
    signal.pthread_sigmask(signal.SIG_BLOCK, STOPS)
    deadline, told = time.monotonic() + GRACE_S, set()
    with suppress(ChildProcessError):
        while (late_s := time.monotonic() - deadline) < GRACE_S:
            for pid in descendants(os.getpid()):
                if late_s > 0 or pid not in told:
                    told.add(pid)
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL if late_s > 0 else signal.SIGTERM)
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.02)


def main() -> NoReturn:
    app = json.loads((HERE / "app.json").read_text(encoding="utf-8"))
    name, source = app["name"], HERE / "source"
    data = data_folder(name)
    values = {"python": sys.executable, "source": str(source), "data": str(data)}

    def fill(text: str) -> str:
        return re.sub(r"\{(python|source|data)\}", lambda match: values[match[1]], text)

    try:
        furnish(data, source, app["data"])
    except OSError as error:
        sys.exit(f"{name}: cannot keep its data in {data}: {error}\nSet GFXSMITH_APP_DATA.")
    print(f"{name} keeps its data in {data}", file=sys.stderr, flush=True)
    for variable, text in app["env"].items():
        os.environ.setdefault(variable, fill(text))
    command = [*map(fill, app["command"]), *sys.argv[1:]]
    try:
        if app["cwd"]:
            os.chdir(fill(app["cwd"]))
        if app["beside"]:
            supervise([*([*map(fill, other)] for other in app["beside"]), command])
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"{name}: cannot start: {error.filename or command[0]}: {error.strerror}")


if __name__ == "__main__":
    main()
