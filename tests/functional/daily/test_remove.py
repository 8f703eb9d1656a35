import subprocess
from unittest.mock import Mock

import pytest
from uv import find_uv_bin

from gfxsmith.environment import activation, managed, preview
from tests.functional.daily.terminal import exit_status, terminal
from tests.support.user import contents, python_says
from tests.support.world import fill_like_amd, gadget, venv

long = pytest.mark.long


def installed(prefix):
    found = prefix.glob("lib/*/site-packages/*.dist-info")
    return {path.name.partition("-")[0] for path in found} - {"pip", "gfxsmith_split_qkv"}


def states(user, *words):
    return {c["name"]: c["state"] for c in user.asks("status", *words).json["components"]}


def pip_install(prefix, wheel):
    argv = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--no-deps", "--python"]
    subprocess.run([*argv, prefix / "bin/python", wheel], check=True)


@pytest.fixture
def recipes(user, pypi):
    """app needs base. app and other share a package, and app's own has an extra."""
    pypi.add("deep", "1")
    pypi.add("shared", "1")
    pypi.add("only", "1", requires=['deep; extra == "more"'], extras=["more"])
    gadget(user, "base")
    gadget(
        user, "app", needs=["base"], run={"requires": ["only[more]", "shared"], "env": {"A": "1"}}
    )
    user.writes_recipe("other", package="other", run={"env": {"B": "2"}})
    pypi.add("other", "1", requires=["shared"])


@long
def test_it_takes_what_only_the_component_needed_and_can_be_undone(user, recipes):
    user.types("install", "app", "other")
    everything = {"app", "base", "only", "deep", "shared", "other"}
    assert "base cannot be removed: app needs it" in user.types("remove", "base", status=3).err
    assert "did you mean other?" in user.types("remove", "othr", status=2).err
    assert "ordinary package" in user.types("remove", "deep", status=2).err
    user.types("remove", "split-qkv", status=3)
    foreseen = user.asks("remove", "app", "--dry-run").json
    assert installed(user.env) == everything

    done = user.asks("remove", "App", "--offline").json
    assert (done["removed"], done["packages"]) == (["base", "app"], foreseen["packages"])
    assert installed(user.env) == {"other", "shared"}
    assert python_says(user.env, "import os; print(os.getenv('A'), os.getenv('B'))") == "None 2"
    status = user.asks("status").json
    assert (status["generation"], status["packages"]) == (2, [])
    assert not {check["name"] for check in status["checks"]} & {"app", "base"}
    assert set(user.asks("install", "other").actions.values()) == {"present"}
    user.types("rollback")
    assert installed(user.env) == everything


@long
def test_the_users_own_packages_stay_with_all_that_they_need(user, recipes, pypi):
    user.types("install", "app", "other")
    pip_install(user.env, pypi.add("mine", "1", requires=["deep", "base", "other"]))
    assert [each["name"] for each in user.asks("status").json["packages"]] == ["mine"]
    assert "your package mine needs it" in user.types("remove", "other", status=3).err
    assert "base stays: your package mine needs it" in user.types("remove", "app").out
    assert installed(user.env) == {"mine", "deep", "base", "other", "shared"}

    pip_install(user.env, pypi.add("other", "2", requires=["shared"]))
    assert states(user)["other"] == "replaced"
    assert "other stays" in user.types("remove", "other").out
    assert installed(user.env) == {"mine", "deep", "base", "other", "shared"}
    assert list(states(user)) == ["base", "split-qkv"]


@long
def test_a_profiles_member_can_go_alone_and_one_that_was_asked_for_outlives_it(user, recipes):
    user.writes_recipe("bundle", wants=["base", "other", "app"])
    user.types("install", "bundle", "base")
    user.types("remove", "app")
    assert "up to date" in user.types("update").out
    user.types("remove", "bundle")
    assert installed(user.env) == {"base"}


@long
def test_the_stack_goes_with_its_last_user_and_so_does_its_pin(user, amd):
    fill_like_amd(amd)
    gadget(user, needs=["torch"])
    user.types("install", "gadget", "--arch", "gfx942", "--stack", "rocm-10.1")
    gadget(user, "second", needs=["torch"])
    user.types("install", "second")
    before = installed(user.env)
    user.types("remove", "gadget")
    assert installed(user.env) == before - {"gadget"} >= {"amd_torch_device_gfx942", "triton"}
    user.types("remove", "second")
    assert installed(user.env) == set()
    assert user.asks("status").json["stack"] is None
    assert "torch==" not in (user.env / "gfxsmith-constraints.txt").read_text()


@long
def test_into_is_journalled_and_leaves_what_was_there(user, recipes, pypi, tmp_path, monkeypatch):
    own = venv(tmp_path / "own", pypi.folder / "shared/shared-1-py3-none-any.whl")
    user.types("install", "app", "--into", own)
    before = contents(own)
    with monkeypatch.context() as patched:
        patched.setattr(preview.Preview, "write", Mock(side_effect=KeyboardInterrupt))
        user.types("remove", "app", "--into", own, status=130)
    assert contents(own) == before
    user.types("remove", "app", "split-qkv", "--into", own)
    assert installed(own) == {"shared"}
    assert states(user, "--into", own) == {}


@pytest.fixture
def made(user):
    """The layout of an environment, with a Python that is gone."""
    managed.claim(user.env)
    (user.env / "generations/1/bin").mkdir(parents=True)
    (user.env / "current").symlink_to("generations/1")
    (user.env / "bin").symlink_to("current/bin")
    user.environ["HOME"] = str(user.folder)
    return user.env


def test_an_environment_goes_only_with_consent_and_takes_its_line_along(user, made):
    rc = user.folder / ".bashrc"
    activation.put_line(rc, activation.eval_line(["python", "--env", str(made)], "bash"))
    activation.put_line(user.folder / ".zshrc", "python --env /another ")
    assert "--all" in user.types("remove", "--yes", status=2).err
    assert "--yes" in user.types("remove", "--all", status=2).err
    user.types("remove", "--all", "--yes", "--dry-run")
    assert (made / "bin").is_dir()
    assert user.asks("remove", "--env", made, "--yes").json["deleted"]
    assert (made.exists(), rc.read_text()) == (False, "")
    assert activation.line_in(user.folder / ".zshrc")
    assert user.asks("status").json["exists"] is False


def test_data_and_whatever_else_gfxsmith_did_not_make_stay(user, made, tmp_path):
    (made / "data/app").mkdir(parents=True)
    (tmp_path / "outside").mkdir()
    files = [made / "data/app/model", made / "notes.txt", tmp_path / "outside/file"]
    for file in files:
        file.touch()
    (made / "generations/1/link").symlink_to(tmp_path / "outside")
    assert f"{made}/data (yours" in user.types("remove", "--all", "--yes").out
    assert all(file.exists() for file in files)
    assert not (made / "generations").exists()
    managed.check_is_free(made)


@pytest.mark.parametrize("words", [("--env", "mine"), ("--into", "mine"), ("a", "--env", "absent")])
def test_what_gfxsmith_did_not_make_is_left_alone(user, words):
    (user.folder / "mine/generations/1").mkdir(parents=True)
    before = contents(user.folder)
    user.types("remove", *words, "--yes", status=2)
    assert contents(user.folder) == before


@long
def test_on_a_terminal_it_asks(user, made):
    for answer, status in (("", 2), ("y", 0)):
        assert made.exists()
        with terminal(user, "gfxsmith", "remove", "--all") as child:
            child.expect("cannot be undone")
            child.sendline(answer)
            assert exit_status(child) == status
    assert not made.exists()


@pytest.mark.parametrize("variable", ["GFXSMITH_ENV", "GFXSMITH_INTO"])
def test_a_variable_does_not_make_a_bare_remove_mean_everything(user, made, variable):
    assert "--all" in user.types("remove", "--yes", status=2, **{variable: str(user.env)}).err
    assert user.env.exists()
