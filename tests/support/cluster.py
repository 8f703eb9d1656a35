"""A Dask scheduler and workers on loopback, started as a user starts them."""

import json
import os
import sys
from contextlib import ExitStack

from distributed import Client

from gfxsmith.base import proc
from tests.support.engine import eventually

LOOPBACK_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def tls_settings(folder):
    """Dask's settings for one self-signed certificate that every party holds and trusts."""
    folder.mkdir(exist_ok=True)
    key, certificate = str(folder / "key.pem"), str(folder / "certificate.pem")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    made = proc.run([*request.split(), "-keyout", key, "-out", certificate], env=os.environ)
    assert made.ok, made.output
    tls = {role: {"key": key, "cert": certificate} for role in ("scheduler", "worker", "client")}
    comm = {"require-encryption": True, "tls": {"ca-file": certificate, **tls}}
    return {"distributed": {"comm": comm}}


class LoopbackCluster(ExitStack):
    def __init__(self, folder, settings=None):
        super().__init__()
        self.folder, self.workers = folder, {}
        folder.mkdir(exist_ok=True)
        (folder / "dask.json").write_text(json.dumps(settings or {}))
        self._contact = ["--scheduler-file", folder / "contact.json"]
        self._contact += ["--protocol", "tls" if settings else "tcp"]
        self._start("scheduler", "scheduler", ["--port", "0"], {})

    @property
    def address(self):
        contact = self.folder / "contact.json"
        eventually(lambda: contact.exists() and contact.read_text().endswith("}"))
        return json.loads(contact.read_text())["address"]

    def add_worker(self, name, *, memory="auto", env=None):
        flags = ["--name", name, "--no-nanny", "--nthreads", "1", "--memory-limit", memory]
        flags += ["--local-directory", self.folder / name]
        self.workers[name] = self._start("worker", name, flags, env or {})

    def wait_for(self, count):
        with Client(self.address, set_as_default=False) as client:
            eventually(lambda: len(client.nthreads()) == count)

    def _start(self, role, name, flags, env):
        argv = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK_ONLY]
        env = {**os.environ, "DASK_CONFIG": str(self.folder / "dask.json"), **env}
        log = self.folder / f"{name}.log"
        child = proc.Child([*argv, *self._contact, *flags], env=env, cwd=self.folder, log=log)
        return self.enter_context(child)
