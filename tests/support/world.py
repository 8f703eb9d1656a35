"""Indexes shaped like PyPI and AMD's, and recipes that build in a moment."""

import shutil
import subprocess
import sys

from uv import find_uv_bin

from tests.support.index import tarball, torch_files, wheel
from tests.support.paths import RECIPES
from tests.support.smoke import FAULTS

TORCH = "2.13.0+rocm10.1.0"
ARCHS = ("gfx942", "gfx1100")
# A build backend that needs nothing. It packs the directory `payload` with the given label.
BACKEND = """
import os, pathlib, zipfile

def build_wheel(out, config_settings=None, metadata_directory=None):
    exec(os.environ.get("BEFORE", ""))
    name, version = os.environ["NAME"], "1.0+" + os.environ["LABEL"]
    info = f"{name}-{version}.dist-info"
    files = {f"{name}/{p.name}": p.read_bytes() for p in pathlib.Path("payload").iterdir()}
    files[f"{name}/variables.py"] = f"SEEN = {dict(os.environ)!r}"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n"
    files[f"{info}/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[f"{info}/RECORD"] = "".join(f"{path},,\\n" for path in [*files, f"{info}/RECORD"])
    wheel = f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(out, wheel), "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)
    return wheel
"""
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
PREBUILT = """
import pathlib, shutil

def build_wheel(out, config_settings=None, metadata_directory=None):
    (wheel,) = pathlib.Path().glob("*.whl")
    shutil.copy(wheel, out)
    return wheel.name
"""


def source_files(code="ANSWER = 42\n"):
    return {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "payload/__init__.py": code}


def gadget(user, name="gadget", code="ANSWER = 42\n", before="", env=None, **keys):
    """A recipe that builds a pure-Python wheel. The build runs `before` first."""
    variables = {"NAME": name, "LABEL": "{label}", "BEFORE": before} | (env or {})
    keys = {"source": {"path": "src"}, "validate": {"imports": [name]}} | keys
    keys["build"] = {"env": variables} | keys.get("build", {})
    files = {f"src/{path}": text for path, text in source_files(code).items()}
    user.environ["GFXSMITH_RECIPES"] = str(user.folder / "recipes")
    return user.writes_recipe(name, files | keys.pop("files", {}), version="1.0", **keys)


def faulty_kernel(user, fault):
    folder = shutil.copytree(RECIPES / "split-qkv", user.folder / fault / "split-qkv")
    source = folder / "src/split_qkv.hip"
    source.write_text(source.read_text().replace(*FAULTS[fault]))
    return folder.parent


def sdist_of(built, name, version, backend=PREBUILT, requires=()):
    project = PYPROJECT.replace("[]", repr(list(requires)), 1)
    files = {"pyproject.toml": project, "backend.py": backend, built.name: built.read_bytes()}
    top = f"{name.replace('-', '_')}-{version}"
    return tarball(built.with_name(f"{top}.tar.gz"), {f"{top}/{k}": v for k, v in files.items()})


def fill_like_amd(amd, sdk="", hip="7.16.26385"):
    """Device extras, local versions, a `rocm` that is only an sdist, and a stale numpy."""
    devices = [f"device-{arch}" for arch in ARCHS]
    parts = [*devices, "libraries", "devel"]
    for part in ("core", *parts):
        amd.add(f"rocm-sdk-{part}", "10.1.0")
    requires = ["rocm-sdk-core==10.1.0"]
    requires += [f'rocm-sdk-{part}==10.1.0; extra == "{part}"' for part in parts]
    files = {"rocm_sdk/__init__.py": "", "rocm_sdk/__main__.py": sdk}
    built = wheel(amd.folder / ".made", "rocm", "10.1.0", files, requires, parts)
    amd.publish("rocm", sdist_of(built, "rocm", "10.1.0"))
    for device in devices:
        amd.add(
            f"amd-torch-{device}", TORCH, {f"torch/.kpack/torch_gfx90a:xnack+{device}.kpack": ""}
        )
    triton = "3.8.0+git669b31ac.rocm10.1.0"
    amd.add("triton", triton)
    requires = ["rocm[libraries]==10.1.0", f"triton=={triton}", "sympy>=2", "fsspec"]
    requires += [f'amd-torch-{device}=={TORCH}; extra == "{device}"' for device in devices]
    amd.add("torch", TORCH, torch_files(TORCH, hip), requires=requires, extras=devices)
    amd.add("torchvision", "0.28.0+rocm10.1.0", requires=["torch"], extras=devices)
    amd.add("numpy", "1.0")
    amd.add("sympy", "1.0")


def venv(folder, *wheels):
    uv = find_uv_bin()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
    if wheels:
        install = [uv, "pip", "install", "-q", "--no-cache", "--no-deps", "--python", folder]
        subprocess.run([*install, *wheels], check=True)
    return folder
