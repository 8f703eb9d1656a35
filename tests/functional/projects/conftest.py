import pytest

from tests.support.index import torch_files
from tests.support.world import fill_like_amd


@pytest.fixture
def user(user, pypi):
    """On a gfx942, with PyPI's CUDA torch within reach, and the tools that extensions get."""
    user.environ["GFXSMITH_ARCH"] = "gfx942"
    pypi.add("torch", "2.13.0", torch_files("2.13.0", hip=None))
    for name in ("setuptools", "packaging", "ninja"):
        pypi.add(name, "1.0")
    return user


@pytest.fixture
def rocm(amd):
    fill_like_amd(amd)
    return amd
