"""A build hook whose wheel compiles two tiny kernels at first use. Each returns a number."""

import json
import sys
import zipfile
from pathlib import Path

PACKAGE = """
import ctypes
from . import loader

def call(name):
    if name in HELD:
        return "held"
    path = loader.library(ARCHIVE, name, f"toy was built without {name}.")
    return ctypes.CDLL(path).answer()
"""
step, request = sys.argv[1], json.loads(Path(sys.argv[2]).read_bytes())
source, options = Path(request["source"]), request["options"]
reply = {"schema": 1}
if step == "describe" and options["kernels"] == "first-use":
    flags = ["-x", "hip", "-fPIC", "-nogpuinc", "-nogpulib", "-Iinclude"]
    flags += [f"--offload-arch={arch}" for arch in request["archs"]]
    trees = {"include": str(source / "include")}
    reply["groups"] = {"all": {"compiler": "hipcc", "flags": flags, "trees": trees}}
    reply["first_use"] = [
        {"source": str(path), "group": "all", "header": str(source / "common.h")}
        for path in sorted(source.glob("*.hip"))
    ]
elif step == "assemble":
    reply["wheel"] = f"{request['out']}/toy-{request['version']}-py3-none-any.whl"
    info, files = f"toy-{request['version']}.dist-info", request.get("first_use")
    archive = Path(files["archive"]).name if files else ""
    with zipfile.ZipFile(reply["wheel"], "w") as wheel:
        wheel.writestr("toy/__init__.py", f"ARCHIVE, HELD = {archive, options['called']}{PACKAGE}")
        if files:
            wheel.write(files["archive"], f"toy/{archive}")
        wheel.writestr("toy/loader.py", Path(files["loader"]).read_text() if files else "")
        metadata = f"Metadata-Version: 2.1\nName: toy\nVersion: {request['version']}\n"
        wheel.writestr(f"{info}/METADATA", metadata)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{name},,\n" for name in wheel.namelist()))
Path(sys.argv[3]).write_text(json.dumps(reply))
