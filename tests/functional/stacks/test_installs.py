"""Whole installs, against loopback servers."""

import json
import os
import platform
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from gfxsmith.operations.request import OWN_PYTHON
from tests.support.index import index, sha256, torch_files, wheel
from tests.support.machines import gpu_node, machine
from tests.support.user import python_says
from tests.support.world import TORCH, fill_like_amd, gadget, venv

pytestmark = pytest.mark.long

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
STAND_IN = Path(__file__).parents[2] / "recipes/components/stand_in/torch.py"
SILU_MUL = """
import numpy, torch

def silu_mul(gate, up):
    x = gate.double().array
    out = x / (1 + numpy.exp(-x)) * up.double().array
    return torch.Tensor(out.astype(up.array.dtype), "cuda")
"""


def test_an_override_lives_in_its_environment_alone_and_lasts(user, tmp_path):
    machine(user.sysroot, [gpu_node(100302)])
    gadget(user, env={"FOR": "{archs}"}, needs=["torch"])
    with index(tmp_path / "pytorch") as pytorch:
        version = "2.13.0+rocm7.2"
        pytorch.add("torch", version, torch_files(version, "7.2.53211", ["gfx1030"]))
        user.writes_recipe("torch", needs=["rocm"], **{"from-stack": True, "distribution": "torch"})
        mirror = {"https://download.pytorch.org/whl/rocm7.2": pytorch.url}
        user.configure(mirrors=user.settings["mirrors"] | mirror)
        refused = user.asks("install", "torch", "--stack", "7.2", status=3)
        assert "--gfx-override" in refused.json["error"]["hint"]
        ran = user.asks("install", "torch", "--stack", "7.2", "--gfx-override")
        assert ran.json["build_for"] == ["gfx1030"]
        assert "gfx1032 will run as gfx1030" in ran.err
        for words in ([], ["--arch", "gfx1032"]):
            later = user.asks("install", "gadget", *words)
            assert (later.json["stack"], later.json["build_for"]) == ("rocm-7.2", ["gfx1030"])
            assert OVERRIDE in later.err
            verified = user.asks("verify", *words)
            assert verified.checks["split_qkv", "gfx1030", "emulated"] == "passed"
            assert "this machine has" not in later.err + verified.err
    assert python_says(user.env, "from gadget.variables import *; print(SEEN['FOR'])") == "gfx1030"
    assert python_says(user.env, f"import os; print(os.environ['{OVERRIDE}'])") == "10.3.0"
    assert user.waits_for("run", "--", "printenv", OVERRIDE).out == "10.3.0\n"

    assert user.asks("install", "split-qkv", "--env", "other").json["build_for"] == ["gfx1032"]
    assert OVERRIDE not in user.asks("env", "--env", "other").json["variables"]


def test_a_release_and_an_arch_that_are_new_install_from_the_users_settings(user, tmp_path):
    with index(tmp_path / "next") as served:
        version = "3.0.0+rocm11.0.0"
        served.add("rocm", "11.0.0", {"rocm_sdk/__init__.py": ""}, extras=["device-gfx1251"])
        served.add("torch", version, torch_files(version, "8.0.1", ["gfx1251"]))
        packages = {"rocm": "rocm[{devices}]==11.0.0", "torch": f"torch=={version}"}
        stack = {"rocm": "11.0.0", "hip": "8.0", "index": "https://next.example.invalid/whl"}
        user.configure(
            stacks={"rocm-11": stack | {"packages": packages}},
            mirrors=user.settings["mirrors"] | {stack["index"]: served.url},
        )
        ran = user.asks("install", "torch", "--arch", "gfx1251")
    assert ran.json["stack"] == "rocm-11"
    assert ran.checks["torch", "gfx1251", "compiled"] == "passed"


def test_the_sdist_only_rocm_installs_without_torch(user, amd, pypi):
    fill_like_amd(amd)
    pypi.add("rocm", "99.0")
    user.asks("install", "rocm", "--arch", "gfx942")
    assert not any(amd.folder.glob("rocm/*.whl"))
    ours = json.loads((user.env / "gfxsmith.json").read_text())["ours"]
    assert ours["rocm"] == ours["rocm-sdk-device-gfx942"] == "10.1.0"
    assert "torch" not in ours
    assert not any("rocm-99" in path for path in pypi.asked)


def test_of_several_releases_on_amds_index_the_stacks_own_is_taken(user, amd, pypi):
    fill_like_amd(amd)
    for version in ("2.13.0+rocm10.0.0", "2.13.0+rocm10.2.0", "2.15.0+rocm10.2.0"):
        amd.add("torch", version, torch_files(version))
    amd.add("rocm-sdk-core", "10.2.0")
    pypi.add("torch", TORCH, {"torch/__init__.py": "raise SystemExit('from PyPI')"})
    user.asks("install", "torch", "--arch", "gfx942")
    assert python_says(user.env, "import torch; print(torch.__version__)") == TORCH
    assert python_says(user.env, "import rocm_sdk_core as c; print(c.VERSION)") == "10.1.0"


def pack_this_python(path):
    """In the layout of python-build-standalone."""
    base, stdlib = Path(sys.base_prefix), Path(sysconfig.get_path("stdlib"))
    unneeded = {"test", "site-packages", "__pycache__", "idlelib", "ensurepip", "tkinter"}

    def is_needed(member):
        name = Path(member.name).name
        return None if name in unneeded or name.startswith("config-3") else member

    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz", compresslevel=0, dereference=True) as archive:
        for name in ("python", "python3", f"python{OWN_PYTHON}"):
            archive.add(Path(sys.executable).resolve(), f"python/bin/{name}")
        archive.add(stdlib, f"python/lib/{stdlib.name}", filter=is_needed)
        for library in base.glob(f"lib/libpython{OWN_PYTHON}.so.*"):
            archive.add(library, f"python/lib/{library.name}")
    return path


def test_uv_provides_a_missing_python_through_a_mirror(user, tmp_path):
    upstream = "https://github.com/astral-sh/python-build-standalone/releases/download"
    major, minor, patch = sys.version_info[:3]
    with index(tmp_path / "pythons") as mirror:
        archive = pack_this_python(mirror.folder / "20260101/cpython.tar.gz")
        download = {"name": "cpython", "major": major, "minor": minor, "patch": patch}
        download |= {"os": "linux", "libc": "gnu", "arch": {"family": platform.machine()}}
        download |= {"url": f"{upstream}/20260101/{archive.name}", "sha256": sha256(archive)}
        (tmp_path / "downloads.json").write_text(json.dumps({"ours": download}))
        user.configure(mirrors=user.settings["mirrors"] | {"python": mirror.url})
        user.environ |= {
            "PATH": str(tmp_path / "nothing"),
            "UV_PYTHON_DOWNLOADS_JSON_URL": str(tmp_path / "downloads.json"),
            "UV_PYTHON_INSTALL_DIR": str(tmp_path / "managed"),
        }
        user.asks("install", "split-qkv", "--python", OWN_PYTHON)
    assert mirror.asked == ["/20260101/cpython.tar.gz"]
    assert (user.env / "bin/python").resolve().is_relative_to(tmp_path / "managed")


def test_one_torch_kernel_runs_before_a_build(user, tmp_path):
    machine(user.sysroot, [gpu_node(90402)])
    files = torch_files("2.9.1+rocm6.4") | {"torch/__init__.py": STAND_IN.read_text()}
    theirs = venv(tmp_path / "theirs", wheel(tmp_path, "torch", "2.9.1+rocm6.4", files))
    (site,) = theirs.glob("lib/*/site-packages")
    (site / "numpy.pth").write_text(sysconfig.get_path("purelib") + os.linesep)
    checks = {"script": "checks.py", "ops": ["silu_mul"]}
    keys = {"from-stack": True, "distribution": "torch", "needs": ["rocm"], "validate": checks}
    user.writes_recipe("torch", {"checks.py": SILU_MUL}, **keys)
    started = tmp_path / "build-started"
    gadget(user, needs=["torch"], before=f"open({str(started)!r}, 'w')")

    words = ["install", "gadget", "--into", theirs]
    ran = user.asks(*words, status=6, STAND_IN_ERROR="HIP error: invalid device function")
    assert "found no code for this GPU" in ran.json["error"]["message"]
    assert not started.exists()
    assert user.asks(*words).checks["silu_mul", "gfx942", "gpu"] == "passed"
    assert started.exists()
