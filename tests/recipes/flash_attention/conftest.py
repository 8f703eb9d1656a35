import sys

import pytest

from tests.support import ck

sys.path.insert(0, str(ck.RECIPE))  # as it is for build.py


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The unpacked release. Tests must not change it."""
    return ck.unpack(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def generated(release, tmp_path_factory):
    return ck.generate(release / ck.CK, tmp_path_factory.mktemp("generated"))
