"""The shipped stack rocm-10.1, with mirrors standing in for AMD's index and for PyPI."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from tests.support.index import index, torch_files, wheel
from tests.support.user import python_says
from tests.support.world import TORCH, fill_like_amd, sdist_of, venv


def installed(user):
    code = "import importlib.metadata as m; print({d.name: d.version for d in m.distributions()})"
    return eval(python_says(user.env, code))


@pytest.fixture
def impostors(pypi, tmp_path):
    """PyPI has other packages under the same names. The file is made if one's sdist ever runs."""
    pypi.add("torch", "2.16.0", torch_files("2.16.0", hip=None))
    for name in ("triton", "torchvision", "amd-torch-device-gfx942"):
        pypi.add(name, "99.0")
    ran = tmp_path / "impostor-ran"
    for name in ("rocm", "rocm-sdk-core"):
        built = wheel(tmp_path / "impostors", name, "10.1.0")
        pypi.publish(name, sdist_of(built, name, "10.1.0", f"open({str(ran)!r}, 'w')"))
    return ran


def test_owned_names_come_from_the_stack_and_all_others_from_pypi(user, amd, pypi, impostors):
    fill_like_amd(amd)
    pypi.add("timm", "1.0", requires=["torchvision"])
    (user.folder / "gfxsmith.toml").write_text(
        'components = ["pytorch"]\narch = "MI300X"\npackages = ["timm"]\n'
    )
    user.env = user.folder / ".gfxsmith"
    ran = user.asks("install")
    assert ran.json["stack"] == "rocm-10.1"
    from_the_stack = dict.fromkeys(["rocm", "torch", "torchvision"], "installed")
    assert ran.actions == from_the_stack | {"split-qkv": "built"}
    assert ran.checks["torch", "gfx942", "compiled"] == "passed"
    versions = installed(user)
    assert versions["torch"] == versions["amd-torch-device-gfx942"] == TORCH
    assert versions["torchvision"] == "0.28.0+rocm10.1.0"
    assert versions["rocm-sdk-device-gfx942"] == "10.1.0"
    assert versions["numpy"] == versions["sympy"] == "2.0"
    assert not any("gfx1100" in name or "devel" in name for name in versions)
    assert not impostors.exists()
    assert not any(user.env.glob("lib/*/site-packages/torch/.kpack/*"))
    assert user.asks("env").json["variables"]["ROCPROFILER_QUEUE_INTERPOSITION"] == "0"

    amd.asked.clear()
    assert set(user.asks("install").actions.values()) == {"present"}
    assert not amd.asked
    user.asks("install", "--arch", "gfx1100")
    assert installed(user)["amd-torch-device-gfx1100"] == TORCH


def test_an_owned_name_that_the_stack_lacks_is_not_taken_from_pypi(user, amd, pypi, impostors):
    fill_like_amd(amd)
    (amd.folder / "rocm-sdk-core").rename(amd.folder / "gone")
    ran = user.asks("install", "torch", "--arch", "gfx942", status=3)
    assert "rocm-sdk-core" in ran.json["error"]["message"]
    assert not impostors.exists()


def test_a_torch_with_no_code_for_the_arch_fails_validation(user, tmp_path):
    with index(tmp_path / "own") as own:
        own.add("torch", "2.9.1+rocm6.4", torch_files("2.9.1+rocm6.4", archs=["gfx1030"]))
        stack = {"rocm": "6.4", "index": own.url, "bundled": "rocm"}
        user.configure(stacks={"own": stack | {"packages": {"torch": "torch==2.9.1+rocm6.4"}}})
        ran = user.asks("install", "torch", "--arch", "gfx1032", status=6)
    assert "no code for gfx1032" in ran.json["error"]["message"]


def test_a_change_of_stack_takes_the_old_ones_packages_away(user, amd, pypi, tmp_path):
    fill_like_amd(amd)
    user.asks("install", "torch", "--arch", "gfx942")
    user_installs(user, wheel(tmp_path, "torchvision", "0.28"), wheel(tmp_path, "rocm-docs", "1"))
    pypi.add("triton", "99.0")
    pypi.add("liger", "1.0", requires=["triton"])
    user.configure(packages=["liger"])
    with index(tmp_path / "pytorch") as pytorch:
        triton = {"triton/__init__.py": "WHOSE = 'pytorch'"}
        pytorch.add("pytorch-triton-rocm", "3.5.1", triton)
        pytorch.add("torchvision", "0.24.1+rocm6.4")
        version = "2.9.1+rocm6.4"
        pytorch.add("torch", version, torch_files(version), requires=["pytorch-triton-rocm"])
        mirror = {"https://download.pytorch.org/whl/rocm6.4": pytorch.url}
        user.configure(mirrors=user.settings["mirrors"] | mirror)
        ran = user.asks("install", "torch", "--stack", "6.4")
    assert "from stack rocm-10.1 to rocm-6.4" in ran.err
    assert {name for name in installed(user) if "rocm" in name or "triton" in name} == {
        "pytorch-triton-rocm",
        "rocm-docs",
    }
    assert installed(user)["torchvision"] == "0.24.1+rocm6.4"
    assert python_says(user.env, "import triton; print(triton.WHOSE)") == "pytorch"


def test_an_index_that_is_down_is_status_4_and_shows_no_password(user):
    mirror = {"https://stable.repo.amd.com/rocm/whl-next": "http://me:hunter2@127.0.0.1:9"}
    user.configure(mirrors=user.settings["mirrors"] | mirror)
    ran = user.asks("install", "torch", status=4, UV_HTTP_RETRIES="0")
    assert "hunter2" not in ran.out + ran.err


def test_offline_with_an_empty_cache_is_status_4(user, amd):
    assert "--offline" in user.asks("install", "torch", "--offline", status=4).err
    assert not amd.asked


def user_installs(user, *wheels):
    install = [find_uv_bin(), "pip", "install", "-q", "--no-deps", "--python", user.env, *wheels]
    subprocess.run(install, check=True)


def test_install_torch_mends_what_pip_did_to_it(user, amd, tmp_path):
    fill_like_amd(amd)
    user.asks("install", "torch", "--arch", "gfx942")
    user_installs(
        user,
        wheel(tmp_path, "torch", "2.16.0", torch_files("2.16.0", hip=None)),
        wheel(tmp_path, "torchvision", "0.31.0", requires=["torch==2.16.0"]),
        wheel(tmp_path, "triton-rocm", "3.7.1", {"triton/__init__.py": "VERSION = 'rival'"}),
        wheel(tmp_path, "timm", "1.0", requires=["torchvision"]),
    )
    user.asks("verify", status=6)
    user.asks("install", "torch")
    versions = installed(user)
    assert (versions["torch"], versions["torchvision"]) == (TORCH, "0.28.0+rocm10.1.0")
    assert "timm" in versions
    assert "triton-rocm" not in versions
    assert python_says(user.env, "import triton; print(triton.VERSION)").endswith("rocm10.1.0")

    (library,) = user.env.glob("lib/*/site-packages/torch/lib/libtorch_hip.so")
    library.unlink()
    user.asks("verify", status=6)
    assert user.asks("install", "torch").actions["torch"] == "installed"
    assert library.exists()


def test_a_second_arch_adds_device_code_to_a_torch_that_is_kept(user, amd, tmp_path):
    fill_like_amd(amd)
    user.env = venv(tmp_path / "theirs")
    user.asks("install", "torch", "--into", user.env, "--arch", "gfx942")
    user.asks("install", "torch", "--into", user.env, "--arch", "gfx1100")
    assert {"amd-torch-device-gfx1100", "rocm-sdk-device-gfx1100"} <= installed(user).keys()


def test_packages_follow_the_manifest(user, amd, pypi):
    fill_like_amd(amd)
    pypi.add("rocm-docs-core", "1.0")
    pypi.add("other", "1.0")
    user.configure(packages=["rocm-docs-core"])
    user.asks("install", "torch", "--arch", "gfx942")
    assert installed(user)["rocm-docs-core"] == "1.0"
    user.configure(packages=["other"])
    amd.asked.clear()
    user.asks("install", "torch")
    assert json.loads((user.env / "gfxsmith.json").read_text())["packages"] == ["other"]
    assert not amd.asked
