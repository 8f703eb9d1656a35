"""--into a ROCm torch that no stack pins, and torch's companions."""

import re

import pytest

from tests.support.index import index, torch_files, wheel
from tests.support.pips import site_of, uv_installs
from tests.support.user import python_says
from tests.support.world import TORCH, fill_like_amd, gadget, venv

NEWER = "2.14.0+rocm10.1.0"


def venv_with_torch(tmp_path, version, hip, files=None, **metadata):
    files = torch_files(version, hip) | (files or {})
    return venv(tmp_path / "theirs", wheel(tmp_path, "torch", version, files, **metadata))


def version_of(prefix, name):
    return python_says(prefix, f"import {name}; print({name}.VERSION)")


@pytest.fixture
def timm(user, pypi):
    pypi.add("torchvision", "0.29.2")
    pypi.add("timm", "1.0", requires=["torchvision"])
    user.configure(packages=["timm"])


@pytest.mark.long
def test_amds_gets_its_own_torchvision_and_its_device_code(user, amd, timm, tmp_path):
    fill_like_amd(amd)
    device = {"requires": [f'amd-torch-device-gfx942=={NEWER}; extra == "device-gfx942"']}
    theirs = venv_with_torch(tmp_path, NEWER, "7.16.1", extras=["device-gfx942"], **device)
    amd.add("amd-torch-device-gfx942", NEWER)
    for version in ("0.29.0a0+rocm10.1.0", "0.29.0+rocm10.2.0"):
        amd.add("torchvision", version, requires=["torch"])
    user.asks("install", "torch", "--into", theirs, "--arch", "gfx942")
    assert version_of(theirs, "torchvision") == "0.29.0a0+rocm10.1.0"
    assert version_of(theirs, "amd_torch_device_gfx942") == NEWER
    assert not [path for path in amd.asked if path.startswith("/torch/")]


@pytest.mark.long
@pytest.mark.parametrize(
    ("torch", "url", "vision"),
    [
        ("2.5.1+rocm6.2", "https://download.pytorch.org/whl/rocm6.2", "0.20.1+rocm6.2"),
        ("2.6.0+rocm6.2.4", "https://download.pytorch.org/whl/rocm6.2.4", "0.21.0+rocm6.2.4"),
        (
            "2.9.1+rocm7.2.0.lw.git7e1940d4",
            "https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2",
            "0.24.0+rocm7.2.0.gitb919bd0c",
        ),
    ],
)
def test_older_ones_get_theirs_from_their_publisher(user, timm, tmp_path, torch, url, vision):
    theirs = venv_with_torch(tmp_path, torch, "6.2.41133")
    with index(tmp_path / "publisher", missing=403) as publisher:
        for version in (vision, "0.20.0+rocm6.2", "0.25.0+rocm6.2"):
            publisher.add("torchvision", version)
        page = f"{publisher.url}/torchvision" if "radeon" in url else publisher.url
        user.configure(mirrors=user.settings["mirrors"] | {url: page})
        user.asks("install", "torch", "--into", theirs)
    assert version_of(theirs, "torchvision") == vision


@pytest.mark.long
def test_one_of_unknown_origin_never_gets_pypis(user, timm, tmp_path):
    theirs = venv_with_torch(tmp_path, "2.8.0+git1234567", "6.4.1")
    assert "no index is known" in user.asks("install", "torch", "--into", theirs, status=3).err


@pytest.mark.parametrize("version", ["2.12.0+rocm7.14.0", "2.14.1+rocm7.14", "2.9.1+rocm7.13.0"])
def test_a_compiler_of_its_hip_release_is_found(user, tmp_path, version):
    theirs = venv_with_torch(tmp_path, version, re.sub(r".*rocm(7\.\d+).*", r"\1.60850", version))
    gadget(user, needs=["torch"], build={"compiler": "hip"})
    assert user.asks("plan", "gadget", "--into", theirs).json["compiler"]["provider"] == "pip"


def follow_the_advice(user, theirs, arch):
    ran = user.asks("verify", "--into", theirs, "--arch", arch, status=6)
    advice = re.search(r"run `gfxsmith (.+?)`", ran.json["error"]["message"])[1]
    user.asks(*advice.split(), "--arch", arch)
    user.asks("verify", "--into", theirs)
    return ran.json["error"]["message"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "files", "fault"),
    [
        ("torchvision", {"torchvision/version.py": "__version__ = '9+cu132'"}, "a CUDA build"),
        ("torchaudio", {"torchaudio/lib/x.so": "needs libcudart.so.13"}, "a CUDA build"),
        ("torchvision", {}, "not a ROCm build"),
        ("triton", {}, "not the build that this torch needs"),
        ("torch", torch_files("2.16.0", None), "not a ROCm build"),
    ],
)
def test_verify_fails_a_cuda_build_and_its_advice_works(user, amd, tmp_path, name, files, fault):
    fill_like_amd(amd)
    amd.add("torchaudio", "2.11.0.3+rocm10.1.0")
    theirs = venv(tmp_path / "theirs")
    user.asks("install", "torch", "--into", theirs, "--arch", "gfx942")
    uv_installs(theirs, wheel(tmp_path, name, "9.0", {f"{name}/__init__.py": ""} | files))
    assert fault in follow_the_advice(user, theirs, "gfx942")
    assert not any(site_of(theirs).glob(f"{name}-9.0*"))


@pytest.mark.long
def test_archives_that_break_an_mi200_are_found_and_set_aside(user, amd, tmp_path):
    fill_like_amd(amd)
    archive = "torch/.kpack/torch_gfx90a:xnack+.kpack"
    files = torch_files(TORCH, "7.16.1", ["gfx90a"]) | {archive: "theirs"}
    theirs = venv_with_torch(tmp_path, TORCH, "7.16.1", files)
    found = user.asks("doctor", "--into", theirs, "--arch", "gfx90a", status=6).json["findings"]
    assert any("xnack" in each["evidence"] for each in found)
    assert "xnack" in follow_the_advice(user, theirs, "gfx90a")
    assert (site_of(theirs) / f"{archive}.disabled").read_text() == "theirs"
