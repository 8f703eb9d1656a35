import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.index import index
from tests.support.paths import CHECKOUT, DOWNLOADS, RIG_DATA
from tests.support.user import User


def pytest_runtest_setup(item):
    needed = (program for marker in item.iter_markers("needs") for program in marker.args)
    if missing := [program for program in needed if not shutil.which(program)]:
        pytest.skip(f"needs {', '.join(missing)}")


def _required(path, how):
    if not path.exists():
        pytest.fail(f"{path} is missing: {how}")
    return path


@pytest.fixture(scope="session")
def field_data():
    folder = Path(os.environ.get("FIELD_DATA", CHECKOUT.parent / "shared" / "field"))
    if "FIELD_DATA" in os.environ:
        return _required(folder, "correct FIELD_DATA")
    if not folder.is_dir():
        pytest.skip("needs the field data: name its directory in FIELD_DATA")
    return folder


@pytest.fixture(scope="session")
def rocm_torch_python():
    """A Python whose torch builds ROCm extensions. Tests must not change it."""
    return _required(RIG_DATA / "rocm-torch/bin/python", "run tests/rig/prepare")


@pytest.fixture(scope="session")
def rocm_torch_wheel(rocm_torch_python):
    return next((RIG_DATA / "wheels").glob("torch-*.whl"))


@pytest.fixture(scope="session")
def cpu_torch_python():
    """A Python with CPU torch and Triton. Tests must not change it."""
    return _required(RIG_DATA / "cpu-torch/bin/python", "run tests/rig/prepare")


@pytest.fixture(scope="session")
def other_python():
    """One of another minor version than runs the tests, from conda-forge."""
    version = "3.13" if sys.version_info.minor == 12 else "3.12"
    if not (python := DOWNLOADS / f"python-{version}/bin/python").exists():
        mamba = ["micromamba", "--root-prefix", DOWNLOADS / "conda", "create", "-q", "-y"]
        options = ["--override-channels", "-c", "conda-forge", "--no-pyc", "-p", python.parents[1]]
        subprocess.run([*mamba, *options, f"python={version}"], check=True)
    return python


@pytest.fixture
def pypi(tmp_path):
    """Stands in for PyPI, with what every environment gets."""
    with index(tmp_path / "pypi") as served:
        served.add("pip", "1.0")
        served.add("numpy", "2.0")
        served.add("sympy", "2.0")
        served.add("fsspec", "2.0")
        yield served


@pytest.fixture
def amd(tmp_path, user):
    """Stands in for AMD's index: no hashes, upload times or metadata files. It starts empty."""
    with index(tmp_path / "amd", missing=403, hashes=False) as served:
        mirror = {"https://stable.repo.amd.com/rocm/whl-next": served.url}
        user.configure(mirrors=user.settings["mirrors"] | mirror)
        yield served


@pytest.fixture
def user(tmp_path, pypi):
    return User(tmp_path, pypi).has_clang()
