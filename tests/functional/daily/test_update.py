import subprocess

import pytest

from tests.functional.daily.test_remove import pip_install
from tests.support.index import index, torch_files, wheel
from tests.support.user import python_says
from tests.support.world import gadget, source_files, venv

long = pytest.mark.long
OLD, NEW = "2.9.0+rocm6.4", "2.10.0+rocm7.1"


def changes(ran):
    return {each["name"]: (each["from"], each["to"]) for each in ran.json["changes"]}


def versions(user, *names):
    code = f"from importlib.metadata import version; print(*map(version, {names}))"
    return python_says(user.env, code).split()


def test_there_must_be_an_environment(user):
    assert "no environment" in user.types("update", status=2).err
    assert not user.env.exists()


@long
def test_packages_move_as_previewed_and_only_with_consent(user, pypi):
    for name in ("one", "two", "dep"):
        pypi.add(name, "1", requires=["dep"] * (name == "one"))
    user.writes_recipe("one", package="one<3")
    user.writes_recipe("two", package="two")
    user.types("install", "one", "two", "--recipes", "recipes")
    pip_install(user.env, pypi.add("mine", "1"))
    assert "up to date" in user.types("update").out
    for name, version in (("one", "2"), ("one", "3"), ("two", "2"), ("dep", "2"), ("mine", "2")):
        pypi.add(name, version, requires=["dep"] * (name == "one"))

    newer = dict.fromkeys(("one", "two", "dep"), ("1", "2"))
    assert changes(user.asks("update", "--dry-run", "--yes")) == newer
    refused = user.types("update", status=2)
    assert "one  1 -> 2" in refused.out
    assert "--yes" in refused.err
    assert user.asks("status").json["generation"] == 1

    assert list(changes(user.asks("update", "two", "--yes"))) == ["two"]
    assert versions(user, "one", "two", "dep") == ["1", "2", "1"]
    assert user.asks("update", "--yes").json["updated"]
    assert versions(user, "one", "two", "dep", "mine") == ["2", "2", "2", "1"]
    assert {c["state"] for c in user.asks("status").json["components"]} == {"installed"}


@long
def test_a_changed_recipe_is_built_again_with_its_options_unless_that_fails(user):
    def write(code):
        gadget(user, "base", code, options={"size": 1}, env={"SIZE": "{options.size}"})

    write("ANSWER = 1")
    gadget(user, "app", needs=["base"])
    user.types("install", "app", "--set", "base.size=7")
    write("raise ImportError")
    assert user.asks("update", "--yes", status=6).json["updated"] is False
    write("ANSWER = 2")
    assert list(changes(user.asks("update", "--yes"))) == ["base", "app"]
    code = "import base, base.variables as v; print(base.ANSWER, v.SEEN['SIZE'])"
    assert python_says(user.env, code) == "2 7"
    asked = {c["name"]: c["asked"] for c in user.asks("status").json["components"]}
    assert asked == {"base": None, "app": "app", "split-qkv": None}


@long
@pytest.mark.needs("git")
def test_a_ref_that_has_moved_shows_both_commits(user, tmp_path):
    repository = tmp_path / "repository"

    def git(*words):
        argv = ["git", "-C", repository, "-c", "user.name=t", "-c", "user.email=t@example.com"]
        return subprocess.run([*argv, *words], check=True, capture_output=True, text=True).stdout

    def commit(code):
        for name, text in source_files(code).items():
            (repository / name).write_text(text)
        git("add", ".")
        git("commit", "-m", "A change")
        return f"1.0 at {git('rev-parse', 'HEAD')[:12]}"

    (repository / "payload").mkdir(parents=True)
    git("init", "-b", "main")
    first = commit("ANSWER = 1")
    gadget(user, source={"git": repository.as_uri(), "ref": "main"})
    user.types("install", "gadget")
    assert not changes(user.asks("update"))
    second = commit("ANSWER = 2")
    assert changes(user.asks("update", "--yes")) == {"gadget": (first, second)}
    assert python_says(user.env, "import gadget; print(gadget.ANSWER)") == "2"


@pytest.fixture
def stacks(user, tmp_path):
    """Two of the user's own, `old` and `new`. Gives the wheel of the old one's torch."""
    with index(tmp_path / "stacks") as served:
        tables, wheels = {}, {}
        for name, version in (("old", OLD), ("new", NEW)):
            wheels[name] = wheel(tmp_path / "wheels", "torch", version, torch_files(version))
            served.publish("torch", wheels[name])
            tables[name] = {"rocm": version[-3:], "index": served.url, "bundled": ["rocm"]}
            tables[name]["packages"] = {"torch": f"torch=={version}"}
        user.configure(stacks=tables, arch="gfx942")
        yield wheels["old"]


@long
def test_another_stack_moves_torch_and_all_that_is_built_on_it(user, pypi, stacks):
    pypi.add("helper", "1")
    user.writes_recipe("helper", package="helper")
    older = {"needs": ["torch", "helper"], "when": {"torch": "<2.10"}}
    gadget(user, "ext", needs=["torch"], variant=[older, {}])
    user.types("install", "ext", "--stack", "old")
    assert not changes(user.asks("update"))

    ran = user.asks("update", "--stack", "new", "--yes")
    assert changes(ran) == {"stack": ("old", "new"), "ext": ("1.0", "1.0"), "torch": (OLD, NEW)}
    assert ran.json["changes"][1]["why"] == "built again for the new stack"
    assert ran.actions["ext"] == "built"
    assert versions(user, "torch") == [NEW]
    assert "helper 1 (nothing needs it any more)" in " ".join(user.types("status").out.split())
    assert not changes(user.asks("update"))
    user.types("rollback")
    assert versions(user, "torch") == [OLD]
    assert user.asks("status").json["stack"] == "old"


@long
def test_into_moves_what_gfxsmith_installed_and_keeps_the_torch(user, pypi, stacks, tmp_path):
    user.env = venv(tmp_path / "venv", stacks, wheel(tmp_path / "wheels", "mine", "1"))
    into = ("--into", user.env)
    pypi.add("one", "1")
    user.writes_recipe("one", package="one", needs=["torch"])
    user.types("install", "one", "--recipes", "recipes", *into)
    for name in ("one", "mine"):
        pypi.add(name, "2")
    assert "keeps a ROCm torch" in user.types("update", "--stack", "new", *into, status=3).err
    assert changes(user.asks("update", "--yes", *into)) == {"one": ("1", "2")}
    assert versions(user, "one", "mine", "torch") == ["2", "1", OLD]
    assert not changes(user.asks("update", *into))
