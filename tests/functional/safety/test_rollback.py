import os
import signal

import pytest

from gfxsmith.environment import managed
from tests.support.kills import kill_at, points_of
from tests.support.user import python_says
from tests.support.world import gadget, venv

pytestmark = pytest.mark.long


def install(user, answer, **keys):
    gadget(user, code=f"ANSWER = {answer}\n", **keys)
    user.asks("install", "gadget")


def answer(user):
    return int(python_says(user.env, "import gadget; print(gadget.ANSWER)"))


def generations(user):
    return [folder.name for folder in managed.kept(user.env)]


def test_back_forth_and_on_from_there(user):
    install(user, 1)
    assert "no generation before 1" in user.asks("rollback", status=2).err
    install(user, 2)
    install(user, 3, run={"requires": ["sympy"]})

    back = user.asks("rollback").json
    assert (back["from"], back["generation"], answer(user)) == (3, 2, 2)
    assert back["changes"] == [{"name": "sympy", "from": "2.0", "to": None}]
    user.asks("verify")
    assert "sympy 2.0 is back" in user.types("rollback", "--to", "3").out
    assert "rollback --to 3" in user.types("rollback", "--to", "1").out
    assert "2, 3" in user.asks("rollback", "--to", "7", status=2).json["error"]["hint"]

    install(user, 4)  # under a new number, since a program may still run from the third
    assert generations(user) == ["1", "3", "4"]
    assert user.asks("rollback").json["generation"] == answer(user) == 1


def test_a_broken_generation_can_be_left_and_a_rejected_one_is_never_entered(user):
    install(user, 1)
    install(user, 2)
    gadget(user, code="raise ImportError")
    user.asks("install", "gadget", "--keep-failed", status=6)
    assert "not kept" in user.asks("rollback", "--to", "3", status=2).err

    (user.env / "current/gfxsmith.json").write_text("{")
    (user.env / "current/bin/python").unlink()
    points = points_of(lambda: user.asks("rollback"), [user.env])
    for point in points:
        (user.env / "current").unlink()
        (user.env / "current").symlink_to("generations/2")
        status = kill_at(point, lambda: user.asks("rollback"), [user.env])
        assert status in (0, -signal.SIGKILL)
        assert os.readlink(user.env / "current") in ("generations/1", "generations/2")  # noqa: PTH115
        user.asks("rollback", "--to", "1")
    assert answer(user) == 1
    assert "is gone" in user.asks("rollback", "--to", "2", status=2).err


def test_only_a_managed_environment_has_generations(user, tmp_path):
    assert "no environment" in user.asks("rollback", status=2).err
    assert not user.env.exists()
    theirs = venv(tmp_path / "theirs")
    for flag in ("--into", "--env"):
        assert "no generations" in user.asks("rollback", flag, theirs, status=2).err
