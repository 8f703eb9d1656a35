import os
from pathlib import Path

import pytest

from tests.support.paths import CHECKOUT, RIG_DATA


def _required(path, how):
    if not path.exists():
        pytest.fail(f"{path} is missing: {how}")
    return path


@pytest.fixture(scope="session")
def field_data():
    folder = Path(os.environ.get("FIELD_DATA", CHECKOUT.parent / "shared" / "field"))
    return _required(folder, "set FIELD_DATA")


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
