import pytest

from gfxsmith.config.load import load_settings
from gfxsmith.operations.plan import plan
from tests.support.user import User


@pytest.fixture
def planner(tmp_path):
    """A user with no index and no other Python, whose `plans` gives the Plan itself."""
    user = User(tmp_path)
    user.environ = {k: v for k, v in user.environ.items() if k.startswith("GFXSMITH")}
    user.environ |= {"PATH": str(tmp_path / "bin"), "HOME": str(tmp_path)}

    def plans(*components, **flags):
        flags = {"components": components} | flags
        return plan(load_settings(flags, environ=user.environ, cwd=user.folder)).plan

    user.plans = plans
    return user
