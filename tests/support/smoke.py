"""Real builds of the smoke kernel, with or without a planted fault, and subjects that hold them."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from gfxsmith.hardware.arch import Default, Known, load_archs
from gfxsmith.hardware.host import Detection, Gpu
from gfxsmith.validate.run import validate
from gfxsmith.validate.subject import Subject
from tests.support.paths import RECIPES

RECIPE = RECIPES / "split-qkv"
# One arch for each way in which the compilers write this kernel.
GENERATIONS = ["gfx900", "gfx90a", "gfx942", "gfx1010", "gfx1030", "gfx1151", "gfx1201"]
# Edits of src/split_qkv.hip, as (old, new).
FAULTS = {
    "swapped": ("    split(qkv, q, k, v, meta);", "    split(qkv, q, v, k, meta);"),
    "off-by-one": ("column - v_start)]", "column - v_start + 1)]"),
    "last-token-lost": ("token >= extent(meta, QKV, ROWS)", "token + 1 >= extent(meta, QKV, ROWS)"),
    "stride-ignored": ("token * strides[ROWS]", "token * extent(meta, tensor, COLUMNS)"),
    "no-bounds-check": (" || column >= extent(meta, QKV, COLUMNS)", ""),
    "f32-cut-to-16-bits": ("typedef unsigned int b32;", "typedef unsigned short b32;"),
}


def run_hook(folder, archs, toolchain, fault=None):
    """The reply of the recipe's hook to `assemble`."""
    source = shutil.copytree(RECIPE / "src", folder / "source")
    if fault:
        old, new = FAULTS[fault]
        text = (source / "split_qkv.hip").read_text()
        assert old in text
        (source / "split_qkv.hip").write_text(text.replace(old, new))
    request = {
        "version": "1.0+test",
        "source": str(source),
        "out": str(folder),
        "archs": list(archs),
        "toolchain": {
            "clang": toolchain.clang,
            "lld": toolchain.lld,
            "hipcc": toolchain.hipcc and str(toolchain.hipcc),
            "clang_version": toolchain.clang_version,
        },
    }
    asked, answered = folder / "request.json", folder / "reply.json"
    asked.write_text(json.dumps(request))
    argv = [sys.executable, "-B", RECIPE / "build.py", "assemble", asked, answered]
    subprocess.run(argv, env={**os.environ, **toolchain.env}, check=True)
    return json.loads(answered.read_text())


def build_kernel(folder, archs, toolchain, fault=None):
    """The unpacked package of the wheel."""
    with zipfile.ZipFile(run_hook(folder, archs, toolchain, fault)["wheel"]) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site/gfxsmith_split_qkv"


def rehash(package):
    """Make the manifest agree with files that a test has changed."""
    manifest = json.loads((package / "manifest.json").read_text())
    for arch, hashes in manifest["sha256"].items():
        for key, suffix in (("code", "hsaco"), ("text", "s")):
            hashes[key] = hashlib.sha256((package / f"{arch}.{suffix}").read_bytes()).hexdigest()
    (package / "manifest.json").write_text(json.dumps(manifest))


def gpu(arch, index=0, **changes):
    facts = {"name": f"Card {arch}", "integrated": False, "visible": True, "runs_as": arch}
    return Gpu(arch=arch, hip_index=index, **facts | changes)


def make_subject(kernel, scratch, archs=("gfx1100",), gpus=(), **changes):
    build_for = tuple(sorted({gpu.runs_as for gpu in gpus if gpu.visible}))
    arch = Known(build_for[0]) if build_for else Default()
    fields = {
        "python": Path(sys.executable),
        "env": {"PATH": os.environ["PATH"]},
        "site": (),
        "components": (),
        "detection": Detection(tuple(gpus), build_for or ("gfx1100",), arch, "a test"),
    }
    return Subject(archs=tuple(archs), kernel=kernel, scratch=scratch, **fields | changes)


def checked(subject, events=None):
    """The report, and its checks by (name, arch, level)."""
    report = validate(subject, load_archs(), ([] if events is None else events).append)
    checks = {(check.name, check.arch, str(check.level)): check for check in report.checks}
    assert len(checks) == len(report.checks)
    return report, checks
