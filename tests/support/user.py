"""Somebody at a terminal, on a machine with no GPU, and with a gfxsmith home of their own."""

import json
import os
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from io import StringIO
from pathlib import Path
from unittest import mock

import tomli_w

from gfxsmith.cli.app import execute
from tests.support.toolchains import embedded

_PASSED_ON = ("PATH", "HOME", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
_INDEX_SETTINGS = ("UV_DEFAULT_INDEX", "PIP_INDEX_URL", "HTTPS_PROXY", "NO_PROXY")


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def actions(self):
        return {step["name"]: step["action"] for step in self.json["steps"]}

    @property
    def checks(self):
        return {(c["name"], c["arch"], c["level"]): c["status"] for c in self.json["checks"]}


class User:
    def __init__(self, folder, pypi=None):
        self.folder = folder / "project"
        self.home = folder / "home"
        self.env = self.home / "envs/default"
        self.sysroot = folder / "sysroot"
        for path in (self.folder, self.home, self.sysroot):
            path.mkdir(parents=True)
        names = _PASSED_ON if pypi else (*_PASSED_ON, *_INDEX_SETTINGS)
        self.environ = {name: os.environ[name] for name in names if name in os.environ}
        self.environ |= {"GFXSMITH_HOME": str(self.home), "GFXSMITH_SYSROOT": str(self.sysroot)}
        if pypi:  # or the indexes that this machine's pip and uv are set up with would count too
            self.environ["XDG_CONFIG_HOME"] = str(folder / "config")
        self.settings = {"mirrors": {"pypi": pypi.url}} if pypi else {}
        self.configure()

    def configure(self, **tables):
        self.settings |= tables
        (self.home / "gfxsmith.toml").write_text(tomli_w.dumps(self.settings))

    def has_clang(self):
        """Spares the download."""
        zig = Path(embedded().clang[0]).parent
        (self.home / "cache/toolchains").mkdir(parents=True)
        (self.home / "cache/toolchains" / zig.name).symlink_to(zig)
        return self

    def types(self, *words, status=0, **variables):
        """Runs a command in this process, and checks its exit status."""
        out, err = StringIO(), StringIO()
        with (
            mock.patch.dict(os.environ, self.environ | variables, clear=True),
            chdir(self.folder),
            redirect_stdout(out),
            redirect_stderr(err),
        ):
            ran = Ran(execute(list(map(str, words))), out.getvalue(), err.getvalue())
        assert ran.status == status, ran.out + ran.err
        return ran

    def asks(self, *words, status=0, **variables):
        return self.types(*words, "--json", status=status, **variables)

    def starts(self, *words, **variables):
        argv = [sys.executable, "-m", "gfxsmith", *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(argv, env=self.environ | variables, cwd=self.folder, **pipes)

    def waits_for(self, *words, status=0, **variables):
        """Runs a command as a process of its own."""
        process = self.starts(*words, **variables)
        out, err = process.communicate()
        assert process.returncode == status, out + err
        return Ran(status, out, err)

    def writes_recipe(self, name, files=None, **keys):
        folder = self.folder / "recipes" / name
        recipe = {"schema": 1, "name": name, "summary": "For a test"} | keys
        for path, text in {"recipe.toml": tomli_w.dumps(recipe), **(files or {})}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        return folder


def python_says(prefix, code):
    argv = [prefix / "bin/python", "-B", "-c", code]
    return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()


def contents(folder):
    """Every name under a directory, with a file's bytes or a link's target."""

    def held(path):
        return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()

    return {path.relative_to(folder): held(path) for path in folder.rglob("*")}
