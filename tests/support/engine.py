"""A small C project for the compile engine, and a build.py that links it into a library."""

import ctypes
import json
import os
import shlex
import sys
import tempfile
import time
import zipfile
from pathlib import Path

from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import build_with_hook
from gfxsmith.engine.objects import ObjectManifest
from gfxsmith.engine.units import BuildJob
from gfxsmith.toolchain.toolchain import host_identity

HOOK = """
import json, pathlib, subprocess, sys, zipfile
step, request, reply = sys.argv[1], json.load(open(sys.argv[2])), pathlib.Path(sys.argv[3])
if step == "describe":
    reply.write_text(pathlib.Path("description.json").read_text())
else:
    library, wheel = request["work"] + "/library.so", request["out"] + "/toy.whl"
    objects = [each["path"] for each in request["objects"]]
    subprocess.run(["cc", "-shared", "-o", library, *objects], check=True)
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.write(library, "library.so")
    reply.write_text(json.dumps({"schema": 1, "wheel": wheel}))
"""


def make_job(folder, **changes):
    """A job in a fresh directory below this one."""
    folder.mkdir(parents=True, exist_ok=True)
    run = Path(tempfile.mkdtemp(dir=folder))
    for name in ("work", "out"):
        (run / name).mkdir()
    env = {"PATH": os.environ["PATH"]}
    fields = {
        "name": "toy",
        "version": "1.0+test",
        "label": "test",
        "hook": folder / "build.py",
        "source": folder,
        "work": run / "work",
        "out": run / "out",
        "python": Path(sys.executable),
        "env": env,
        "archs": ("gfx942",),
        "options": {},
        "toolchain": None,
        "torch_identity": "torch 1",
        "host_identity": host_identity(env),
        "log": run / "build.log",
    }
    return BuildJob(**fields | changes)


def manifests(objects_dir):
    return {
        path.parent: ObjectManifest.model_validate_json(path.read_bytes())
        for path in objects_dir.glob("v1/*/[0-9a-f]*/manifest.json")
    }


def object_digests(objects_dir):
    return {manifest.names: manifest.sha256 for manifest in manifests(objects_dir).values()}


class Project:
    """`add("f", 3)` writes a unit whose function `f` returns 3 times the header's SCALE."""

    def __init__(self, folder, objects_dir):
        self.folder, self.objects_dir = folder, objects_dir
        self.shared = None
        self.header = folder / "include/scale.h"
        self.header.parent.mkdir(parents=True)
        self.header.write_text("#define SCALE 10\nconst static char *header = __FILE__;\n")
        (folder / "build.py").write_text(HOOK)
        self.groups, self.units, self.events = {}, [], []
        self.group("kernels", concatenate=True, cpu_s=0.1)

    def group(self, name, **fields):
        self.groups[name] = {
            "compiler": "c++",
            "flags": ["-x", "c", "-g", "-fPIC", "-Iinclude"],
            "trees": {"include": str(self.header.parent)},
            "memory_bytes": 2**25,
        } | fields

    def add(self, name, value=1, *, group="kernels", text="", **fields):
        path = self.folder / f"{name}.c"
        once = '#ifndef SCALE\n#include "scale.h"\n#endif'
        path.write_text(f"{once}\n{text}\nint {name}(void) {{ return {value} * SCALE; }}")
        self.units.append({"source": str(path), "group": group, "cpu_s": 0.01} | fields)

    def add_many(self, names, **fields):
        for value, name in enumerate(names):
            self.add(name, value, **fields)

    def prepare(self, **changes):
        description = {"schema": 1, "groups": self.groups, "units": self.units}
        (self.folder / "description.json").write_text(json.dumps(description))
        self.job = make_job(self.folder, **changes)
        return self.job

    def build(self, limits=None, *, on_event=None, **changes):
        """Returns the library. `compiled` then has the units of each object that is new."""
        job = self.prepare(**changes)
        self.events = []

        def emit(event):
            self.events.append(event)
            if on_event:
                on_event(event)

        limits = limits or Limits(jobs=1)
        try:
            wheel = build_with_hook(
                job, limits=limits, objects_dir=self.objects_dir, emit=emit, shared=self.shared
            )
        finally:
            made = {path.stem for path in job.work.glob("objects/*.o")}
            self.compiled = sorted(
                [Path(name).stem for name in manifest.names]
                for entry, manifest in manifests(self.objects_dir).items()
                if entry.name[:32] in made
            )
        return ctypes.CDLL(zipfile.ZipFile(wheel).extract("library.so", job.out))

    def said(self, kind):
        return [event.text for event in self.events if isinstance(event, kind)]


# Stands before the real compiler, and does what comments in the batch ask for.
UNRULY = """
import os, re, signal, sys, time
text = "" if "--version" in sys.argv else open(sys.argv[-3]).read()
asked = lambda word: re.findall(rf"// {word} (.*)", text)
held = b"x" * (sum(map(int, asked("hold"))) * 2**20)
for path in asked("sign"):
    with open(path, "a") as signatures:
        print(os.getpid(), os.getppid(), file=signatures)
time.sleep(max(map(float, asked("sleep")), default=0))
while time.process_time() < max(map(float, asked("spin")), default=0):
    pass
while not all(map(os.path.exists, asked("await"))):
    time.sleep(0.02)
if sum(map(int, asked("weigh"))) > 2:
    os.kill(os.getpid(), signal.SIGKILL)
os.execvp("c++", ["c++", *sys.argv[1:]])
"""


def unruly_env(folder):
    (folder / "unruly.py").write_text(UNRULY)
    compiler = shlex.join([sys.executable, "-IS", str(folder / "unruly.py")])
    return {"PATH": os.environ["PATH"], "CXX": compiler}


def signatures(path):
    """The (compiler, parent) process ids of the runs that signed this file."""
    lines = path.read_text().splitlines() if path.exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def eventually(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value
