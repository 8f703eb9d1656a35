import pytest

from gfxsmith.base import proc
from tests.support.user import User


@pytest.fixture
def admin(tmp_path, monkeypatch):
    """Looks at a recorded machine. Should anything be run after all, the test fails."""
    monkeypatch.setattr(proc, "run_attended", lambda argv, **_: pytest.fail(f"it ran {argv}"))
    user = User(tmp_path)
    user.environ["USER"] = "tester"
    return user
