"""--into the kinds of Python that are not a venv. The tests change only copies of their own."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from gfxsmith.environment import external, torch_guard
from gfxsmith.packages.interpreter import read_venv
from tests.support.downloads import pypi_wheel
from tests.support.index import torch_files, wheel
from tests.support.paths import DOWNLOADS
from tests.support.user import User, contents, python_says
from tests.support.world import gadget, venv

pytestmark = pytest.mark.long
TORCH = "2.8.0+rocm6.4.vendor"
DEBIANS = Path("/usr/bin/python3")


def furnish(python, tmp_path, *more):
    torch = wheel(tmp_path, "torch", TORCH, torch_files(TORCH))
    uv = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--break-system-packages"]
    old = wheel(tmp_path, "gadget", "0.1")
    subprocess.run([*uv, "--python", python, torch, old, *more], check=True)


def check_into(user, pypi, prefix, python):
    """A failure changes nothing, torch is never fetched, and pip cannot replace it afterwards."""
    pypi.add("torch", "2.14.0", torch_files("2.14.0", None))
    pypi.add("modern", "1.0", requires=["torch>=2.14"])
    code = {"helper/__init__.py": "def main(): print('hello')"}
    pypi.add("helper", "1.0", code, requires=["torch"], scripts={"helper": "helper:main"})
    keys = {"needs": ["torch"], "run": {"requires": ["helper>=1"]}}

    def files():
        by_others = {"__pycache__", ".lock"}  # Python's and uv's
        return {k: v for k, v in contents(prefix).items() if by_others.isdisjoint(k.parts)}

    before = files()
    gadget(user, code="raise ImportError", **keys)
    user.asks("install", "gadget", "--into", python, status=6)
    assert files() == before

    gadget(user, **keys)
    assert user.asks("install", "gadget", "--into", python).actions["torch"] == "present"
    assert not any("torch" in path for path in pypi.asked)
    assert user.waits_for("run", "--into", python, "--", "helper").out == "hello\n"
    pip = [python, "-m", "pip", "install", "--break-system-packages", "--no-cache-dir"]
    said = subprocess.run([*pip, "-i", pypi.url, "modern"], env=user.environ, capture_output=True)
    assert f"=={TORCH}" in said.stdout.decode(), said.stderr


@pytest.mark.needs("micromamba")
def test_a_conda_environment(user, pypi, tmp_path):
    prefix = tmp_path / "conda"
    mamba = ["micromamba", "--root-prefix", DOWNLOADS / "conda"]
    create = ["create", "-q", "-y", "--override-channels", "-c", "conda-forge", "--no-pyc"]
    subprocess.run([*mamba, *create, "-p", prefix, "python=3.12", "pip"], check=True)
    furnish(prefix / "bin/python", tmp_path)
    check_into(user, pypi, prefix, prefix / "bin/python")
    said = subprocess.check_output([*mamba, "run", "-p", prefix, "printenv", torch_guard.VARIABLE])
    assert said.decode().split()[-1] == (prefix / torch_guard.PINS).as_uri()


@pytest.fixture
def container(tmp_path):
    """A copy of Debian's Python, which is externally managed and installs under local/."""
    name = DEBIANS.resolve().name
    if not Path(f"/usr/lib/{name}/EXTERNALLY-MANAGED").exists():
        pytest.skip("needs Debian's python3")
    prefix = tmp_path / "usr"
    unused = shutil.ignore_patterns("config-*", "sitecustomize.py")
    shutil.copytree(f"/usr/lib/{name}", prefix / "lib" / name, symlinks=True, ignore=unused)
    (prefix / "bin").mkdir()
    python = Path(shutil.copy(DEBIANS, prefix / "bin/python3"))
    (prefix / "bin/python").symlink_to("python3")
    where = python_says(prefix, "import sysconfig; print(sysconfig.get_path('purelib'))")
    assert where == f"{prefix}/local/lib/{name}/dist-packages"
    furnish(python, tmp_path, pypi_wheel("pip"))
    return prefix


def test_a_containers_own_python(user, pypi, container):
    check_into(user, pypi, container, container / "bin/python3")
    assert (container / "local/bin/helper").exists()


def test_a_venv_that_inherits_a_containers_torch(user, pypi, container, tmp_path):
    child = tmp_path / "child"
    make = [find_uv_bin(), "venv", "-q", "--system-site-packages"]
    subprocess.run([*make, "--python", container / "bin/python3", child], check=True)
    before = {path for path in contents(container) if "__pycache__" not in path.parts}
    check_into(user, pypi, child, child / "bin/python")
    assert {path for path in contents(container) if "__pycache__" not in path.parts} == before
    assert not any(child.glob("lib/*/site-packages/torch"))


def test_a_user_with_another_home_waits_for_the_first(user, pypi, tmp_path):
    theirs = venv(tmp_path / "theirs")
    other = User(tmp_path / "other", pypi).has_clang()
    with external.locked_environment(read_venv(theirs), print):
        process = other.starts("install", "split-qkv", "--into", theirs)
        said = next(line for line in process.stderr if "Waiting" in line)
        assert f"pid {os.getpid()}" in said
        assert not (theirs / "gfxsmith.json").exists()
    process.communicate()
    assert process.returncode == 0
