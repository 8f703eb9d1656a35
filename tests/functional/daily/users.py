import pytest

from tests.support.user import User


@pytest.fixture
def user(request, tmp_path):
    """Only the long tests install anything, so only they get an index and a compiler."""
    if request.node.get_closest_marker("long"):
        return User(tmp_path, request.getfixturevalue("pypi")).has_clang()
    alone = User(tmp_path)
    alone.environ["GFXSMITH_OFFLINE"] = "1"
    return alone
