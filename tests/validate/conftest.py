import shutil

import pytest

from tests.support.smoke import build_kernel
from tests.support.toolchains import embedded


@pytest.fixture(scope="session")
def kernel(tmp_path_factory):
    """The smoke kernel's package for gfx1100 and gfx942. Tests must not change it."""
    return build_kernel(tmp_path_factory.mktemp("kernel"), ["gfx1100", "gfx942"], embedded())


@pytest.fixture
def own_kernel(kernel, tmp_path):
    return shutil.copytree(kernel, tmp_path / kernel.name)
