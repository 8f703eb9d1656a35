"""For an application's checks: starts it with scratch data, and talks to it over loopback.

Its wheel holds this file beside the launcher.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

POLL_S = 0.1


class Server:
    def __init__(self, process: "subprocess.Popen[bytes]", log: Path) -> None:
        self._process, self._log = process, log
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(self, port: int, path: str = "/", body: bytes | None = None) -> tuple[int, bytes]:
        """The status and body of the answer. It waits for the port; the check has a time limit."""
        headers = {"Content-Type": "application/json"} if body else {}
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body, headers)
        while self._process.poll() is None:
            try:
                with self._opener.open(request) as answer:
                    return answer.status, answer.read()
            except urllib.error.HTTPError as error:
                return error.code, error.read()
            except OSError:
                time.sleep(POLL_S)
        last = " ".join(self._log.read_text(errors="replace").strip().splitlines()[-3:])
        raise ChildProcessError(f"it ended with status {self._process.returncode}: {last}")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def started(*arguments: object, **variables: object) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as folder:
        log = Path(folder, "log")
        env = {**os.environ, "GFXSMITH_APP_DATA": folder, "PYTHONDONTWRITEBYTECODE": "1"}
        env |= {name: str(value) for name, value in variables.items()}
        argv = [sys.executable, str(Path(__file__).with_name("launcher.py")), *map(str, arguments)]
        with log.open("wb") as stream:
            process = subprocess.Popen(argv, env=env, stdout=stream, stderr=stream)
        try:
            yield Server(process, log)
        finally:
            process.terminate()
            process.wait()
