"""Runs a Dockerfile's commands with no container engine. A stage is an overlay on a Debian root.

It knows only the instructions that gfxsmith writes, and fails on any other.
"""

import json
import re
import shlex
import subprocess
from dataclasses import dataclass
from pathlib import Path
from string import Template

from tests.support.roots import base_root

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_APART = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "sh", "-euc"]


def instructions(text):
    lines = text.replace("\\\n", "").splitlines()
    return [line.split(" ", 1) for line in lines if line and not line.startswith("#")]


def run_parts(rest):
    """A RUN's mounts, and its argv."""
    flags, command = re.fullmatch(r"((?:--mount=\S+\s+)*)(.*)", rest).groups()
    pairs = (flag.removeprefix("--mount=").split(",") for flag in flags.split())
    mounts = [dict(pair.split("=") for pair in each) for each in pairs]
    return mounts, json.loads(command) if command.startswith("[") else ["sh", "-c", command]


@dataclass
class Stage:
    """`layers` are directories, its own first."""

    layers: list[Path]
    env: dict[str, str]
    cwd: str = "/"

    @property
    def files(self):
        return self.layers[0]

    def at(self, path):
        return self.files / str(Path(self.cwd, path)).lstrip("/")

    def run(self, *argv, binds=(), variables=None, status=0):
        folder = self.files.parent
        below = ":".join(map(str, self.layers[1:]))
        lines = [f"mount -t overlay overlay -o lowerdir={below},upperdir=files,workdir=work root"]
        lines += ["mount -t proc proc root/proc", f"mkdir -p root{self.cwd}"]
        stubs = ["true"]
        for source, target in [*((Path(p), p) for p in ("/etc/hosts", "/etc/resolv.conf")), *binds]:
            make = "mkdir -p" if source.is_dir() else "install -D /dev/null"
            lines.append(f"test -e root{target} || {make} root{target}")
            lines.append(f"mount --bind {source} root{target}")
            if source.is_file():  # a mount leaves nothing behind
                stubs.append(f"umount root{target}; test -s root{target} || rm root{target}")
        env = [f"{name}={value}" for name, value in ((variables or {}) | self.env).items()]
        enter = shlex.join(["chroot", "root", "env", "-i", "-C", self.cwd, *env, *argv])
        script = "\n".join([*lines, f"status=0; {enter} || status=$?", *stubs, "exit $status"])
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run([*_APART, script], cwd=folder, stdin=subprocess.DEVNULL, **pipes)
        assert done.returncode == status, f"{argv}\n{done.stdout[-6000:]}"
        return done.stdout


class Engine:
    """`caches` holds the cache mounts. `secrets` are files by id."""

    def __init__(self, folder, context, secrets):
        self._folder, self._context, self._secrets = folder, context, secrets
        self.caches, self.stages = folder / "caches", {}

    def build(self, text):
        for word, rest in instructions(text):
            if word == "FROM":
                stage, arguments = self._start(*rest.split(" AS ")), {}
            elif word == "ARG":
                arguments |= dict([rest.split("=")] if "=" in rest else [])
            elif word == "ENV":
                stage.env |= dict(
                    p.split("=") for p in Template(rest).substitute(stage.env).split()
                )
            elif word == "WORKDIR":
                stage.cwd = rest
            elif word == "COPY":
                self._copy(stage, rest)
            elif word == "RUN":
                mounts, argv = run_parts(rest)
                binds = [(self._source(mount), mount.get("target")) for mount in mounts]
                stage.run(*argv, binds=[bind for bind in binds if bind[0]], variables=arguments)
            else:
                assert word == "CMD"
        return stage

    def _start(self, image, name="final"):
        assert image in (*self.stages, "debian:12-slim")
        parent = self.stages.get(image) or Stage([base_root()], {"PATH": _PATH, "HOME": "/root"})
        for part in ("files", "work", "root"):
            (self._folder / name / part).mkdir(parents=True)
        layers = [self._folder / name / "files", *parent.layers]
        self.stages[name] = Stage(layers, dict(parent.env), parent.cwd)
        return self.stages[name]

    def _source(self, mount):
        if mount["type"] == "secret":
            return self._secrets.get(mount["id"])
        if mount["type"] == "bind":
            return self.stages[mount["from"]].at(mount["source"])
        (folder := self.caches / mount["target"].replace("/", "_")).mkdir(
            parents=True, exist_ok=True
        )
        return folder

    def _copy(self, stage, rest):
        name, paths = re.fullmatch(r"(?:--from=(\S+) )?(.*)", rest).groups()
        source, target = json.loads(paths) if paths.startswith("[") else paths.split()
        source = self.stages[name].at(source) if name else self._context / source
        stage.at(target).parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cp", "-aT", source, stage.at(target)], check=True)
