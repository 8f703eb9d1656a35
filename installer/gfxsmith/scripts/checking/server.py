"""Starts a server as a user would, and talks to it over loopback."""

import json
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

HOST = "127.0.0.1"
_POLL_S, _GRACE_S = 0.2, 10
_LOADING = 503
_ERROR = re.compile(r"\w*(?:Error|Exception): .*|error\b.*: .*|Memory access fault.*")


class Server:
    """A server that is starting or running. The check's time limit ends a wait for it."""

    def __init__(self, process: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
        self._process, self._port, self._log = process, port, log
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    @property
    def output(self) -> str:
        return self._log.read_text(errors="replace")

    def ask(self, path: str, document: object = None) -> Any:
        """GET, or POST a JSON document, as soon as the server is ready. Return its JSON answer."""
        body = None if document is None else json.dumps(document).encode()
        headers = {"Content-Type": "application/json"}
        request = urllib.request.Request(f"http://{HOST}:{self._port}{path}", body, headers)
        while self._process.poll() is None:
            try:
                with self._opener.open(request) as answer:
                    return json.load(answer)
            except urllib.error.HTTPError as error:
                if error.code != _LOADING:
                    said = f"{error.read().decode(errors='replace')[:200]} {self._errors()}"
                    raise ConnectionError(f"{path} answered {error.code}: {said}") from error
            except OSError:
                pass
            time.sleep(_POLL_S)
        said = self._errors() or " ".join(self.output.strip().splitlines()[-3:])
        raise ChildProcessError(f"the server ended with status {self._process.returncode}: {said}")

    def _errors(self) -> str:
        """The cause is seldom last: the front end goes on to say only that its worker died."""
        lines = (line for line in self.output.splitlines() if "WARNING" not in line)
        errors = dict.fromkeys(found[0] for found in map(_ERROR.search, lines) if found)
        return "; ".join(list(errors)[-3:])


@contextmanager
def serving(argv: Sequence[object], variables: Mapping[str, str] = {}) -> Iterator[Server]:
    """Run a command that takes --host and --port, and stop it after the block."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    words, log = [*map(str, argv), "--host", HOST, "--port", str(port)], Path("server.log")
    env = {**os.environ, "HF_HUB_OFFLINE": "1", "PYTHONUNBUFFERED": "1", **variables}
    with log.open("wb") as stream:
        process = subprocess.Popen(words, env=env, stdout=stream, stderr=stream)
    try:
        yield Server(process, port, log)
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_S)
        process.kill()
        process.wait()
