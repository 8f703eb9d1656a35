"""flash-attention's CK backend: its source, upstream's own build commands, and our recipe's job."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
import zipfile
from collections import defaultdict
from pathlib import Path

from backports import tarfile

from gfxsmith.base.events import discard
from gfxsmith.base.proc import Limits
from gfxsmith.engine.run import compile_units
from tests.support.code_objects import code_objects
from tests.support.downloads import pypi_wheel, sdist
from tests.support.engine import make_job
from tests.support.paths import RECIPES
from tests.support.toolchains import system

RECIPE = RECIPES / "flash-attention"
CK = "csrc/composable_kernel"
FMHA = "example/ck_tile/01_fmha"
APIS = ("fwd", "fwd_appendkv", "fwd_splitkv", "bwd")
ONE_MODEL = {
    "head-dims": (128,),
    "dtypes": ("bf16",),
    "backward": False,
    "alibi": False,
    "dropout": False,
}
# Runs setup.py as pip would, and stops it where torch would start ninja.
UNTIL_NINJA = """
import runpy, sys, torch.utils.cpp_extension as extension
extension._run_ninja_build = lambda *args, **kwargs: sys.exit(0)
sys.argv = ["setup.py", "build_ext", "--build-temp", "objects"]
runpy.run_path("setup.py", run_name="__main__")
"""


def unpack(folder):
    """A fresh, patched copy of the release, without the large parts that no ROCm build reads."""
    unused = re.compile(rf"[^/]+/(csrc/cutlass|{CK}/(library/src|test|profiler|client_example))/")
    with tarfile.open(sdist("flash-attention")) as archive:
        members = (member for member in archive if not unused.match(member.name))
        archive.extractall(folder, members, filter="data")
    source = next(Path(folder).glob("flash_attn-*"))
    env = {**os.environ, "GIT_CEILING_DIRECTORIES": str(source.absolute().parent)}
    for patch in tomllib.loads((RECIPE / "recipe.toml").read_text())["variant"][0]["source"][
        "patches"
    ]:
        subprocess.run(["git", "apply", RECIPE / patch], cwd=source, env=env, check=True)
    return source


def unpack_newer_ck(folder):
    """A CK of 2025-11, with the generator that takes --targets. For tests only."""
    root = "aiter_meta/3rdparty/composable_kernel"
    with zipfile.ZipFile(pypi_wheel("amd-aiter==0.1.7.post2.dev18")) as wheel:
        wanted = (f"{root}/include/ck_tile/", f"{root}/{FMHA}/")
        wheel.extractall(folder, [name for name in wheel.namelist() if name.startswith(wanted)])
    return Path(folder, root)


def generate(ck, out, *arguments):
    """The files that setup.py has the generator in `ck` write."""
    script = [sys.executable, "-B", ck / FMHA / "generate.py", "--output_dir", out]
    options = ["-d", ",".join(APIS), "--receipt", "2", "--optdim", "32,64,128,256", *arguments]
    subprocess.run([*script, *options], check=True)
    return sorted(Path(out).glob("fmha_*wd*.cpp"))


def build_env(python, toolchain=None):
    path = os.pathsep.join([str(Path(python).parent), os.environ["PATH"]])
    recipe = tomllib.loads((RECIPE / "recipe.toml").read_text())["build"]["env"]
    recipe = {name: value.format(label="test") for name, value in recipe.items()}
    return {"HOME": str(Path.home()), **(toolchain or system()).env, "PATH": path, **recipe}


def upstream_commands(source, python, archs, *, tiles="32,64,128,256", as_written=False):
    """{file stem: argv} for all that upstream compiles, read from the ninja file that torch writes.

    This generates and hipifies in `source`. Each argv has absolute paths, and "-o OBJECT". Unless
    `as_written`, it lacks the two inlining options that only AMD's compiler survives.
    """
    env = build_env(python) | {"GPU_ARCHS": ";".join(archs), "OPT_DIM": tiles}
    run = {"cwd": source, "env": env, "check": True, "stdout": subprocess.PIPE}
    subprocess.run([python, "-B", "-c", UNTIL_NINJA], **run)
    listing = subprocess.run(["ninja", "-C", "objects", "-t", "compdb"], **run).stdout
    commands = {}
    for entry in json.loads(listing):
        command = entry["command"]
        if not (as_written or system().from_amd):
            command = re.sub(r" -mllvm -amdgpu-(early-inline-all|function-calls)=\w+", "", command)
        Path(entry["output"]).parent.mkdir(parents=True, exist_ok=True)
        commands[Path(entry["file"]).stem] = shlex.split(command)
    return commands


def kind_of(stem):
    """The kind of an upstream file: "glue", "dispatch", or a kernel's, such as "fwd_splitkv"."""
    if not stem.startswith("fmha_"):
        return "glue"
    return "dispatch" if stem.endswith("_api") else re.match(r"fmha_(\w+?)_d\d", stem)[1]


def by_kind(stems):
    kinds = defaultdict(list)
    for stem in sorted(stems):
        kinds[kind_of(stem)].append(stem)
    return dict(kinds)


def recipe_job(folder, python, *, archs=("gfx942",), options=ONE_MODEL, **fields):
    """A job for the recipe's hook, on a fresh copy of the release."""
    own = {
        "name": "flash-attention",
        "version": "2.8.3.post2+test",
        "label": "test",
        "hook": RECIPE / "build.py",
        "source": unpack(Path(folder, "upstream")),
        "python": Path(python),
        "env": build_env(python, fields.get("toolchain")),
        "archs": tuple(archs),
        "options": options,
        "toolchain": system(),
    }
    return make_job(folder, **own | fields)


def compile_some(job, description, keep):
    """Compile the units that `keep` accepts, each group as one batch. Returns the objects."""
    some = description.model_copy(update={"units": tuple(filter(keep, description.units))})
    cache = job.work / "cache"
    return compile_units(some, job, limits=Limits(jobs=1), objects_dir=cache, emit=discard)


def disassemble(path, arch):
    """{kernel: its instructions}, without addresses and without the padding at the end."""
    objdump = subprocess.check_output([*system().clang, "-print-prog-name=llvm-objdump"], text=True)
    kernels = {}
    for code in code_objects(Path(path), arch):
        listing = subprocess.check_output([objdump.strip(), "-d", "-"], input=code.data).decode()
        functions = dict(re.findall(r"^\w+ <(\w+)>:\n((?:\t.*\n)+)", listing, re.MULTILINE))
        for name in code.kernels():
            body = re.sub(r"\s*//.*", "", functions[name].rpartition("s_endpgm")[0])
            kernels[name] = [line.strip() for line in body.strip().splitlines()]
    return kernels
