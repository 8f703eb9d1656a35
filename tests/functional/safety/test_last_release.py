"""What the last release makes, when it is really installed and run, opens whole."""

import shutil
import subprocess
import sys

import pytest

from gfxsmith.catalog.load import BUNDLED
from gfxsmith.environment import managed
from tests.support.locks import describe, edit, locked, texts
from tests.support.paths import CHECKOUT
from tests.support.pips import site_of
from tests.support.toolchains import embedded_wheel
from tests.support.user import User, python_says
from tests.support.world import fill_like_amd, gadget, venv

pytestmark = pytest.mark.long
RELEASE = "62166bf"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Its source, which runs on this checkout's dependencies."""
    folder = tmp_path_factory.mktemp("release")
    argv = [
        "git",
        "-c",
        "safe.directory=*",
        "-C",
        CHECKOUT,
        "archive",
        RELEASE,
        "installer",
        "recipes",
    ]
    if (archive := subprocess.run(argv, capture_output=True)).returncode:
        pytest.skip(f"needs commit {RELEASE}, which this checkout lacks")
    subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run(source, user, *words, status=0):
    start = (
        f"import sys; sys.path.insert(0, {str(source / 'installer')!r}); import gfxsmith.__main__"
    )
    argv = [sys.executable, "-c", start, *map(str, words)]
    done = subprocess.run(argv, env=user.environ, cwd=user.folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def test_an_environment_and_its_cache(release, user, pypi):
    code = {"tool.py": "import sys\ndef main(): print(sys.prefix)"}
    pypi.add("tool", "1.0", code, scripts={"tool": "tool:main"})
    gadget(user, code="ANSWER = 1", run={"requires": ["tool", "sympy"]})
    run(release, user, "install", "gadget")
    first = user.env / "generations/1"
    assert run(release, user, "run", "tool").strip() == str(first)
    for name in ("src/checkout/work.py", "share/notes"):  # where that release's pip put them
        (first / name).parent.mkdir(parents=True)
        (first / name).write_text("1")
    gadget(user, code="ANSWER = 2", run={"requires": ["tool", "sympy"]})
    run(release, user, "install", "gadget")
    (first / "src/checkout/later.py").write_text("")
    (first / "share/later").write_text("")
    with (site_of(user.env) / "sympy/__init__.py").open("a") as source:
        source.write("EDITED = True\n")  # which reaches that release's package cache

    assert user.asks("status").json["generation"] == 2
    assert user.waits_for("run", "tool").out.strip() == str(user.env)
    assert set(user.asks("install", "gadget").actions.values()) == {"present"}
    assert set(user.asks("install", "gadget", "--env", "second").actions.values()) == {"cached"}
    assert "EDITED" not in (site_of(user.folder / "second") / "sympy/__init__.py").read_text()
    assert (site_of(user.env) / "tool.py").stat().st_nlink == 1
    user.asks("rollback", "--to", "1")
    assert python_says(user.env, "import gadget; print(gadget.ANSWER)") == "1"
    for answer in range(3, 7):
        gadget(user, code=f"ANSWER = {answer}")
        user.asks("install", "gadget")
    assert first not in managed.kept(user.env)
    assert python_says(first, "import gadget; print(gadget.ANSWER)") == "6"
    assert (first / "src/checkout/later.py").exists() and (user.env / "share/later").exists()


def test_an_environment_of_the_users_own(release, user, amd, tmp_path):
    fill_like_amd(amd)
    gadget(user, needs=["torch"])
    theirs = venv(tmp_path / "theirs")
    run(release, user, "install", "gadget", "--into", theirs)
    assert set(user.asks("install", "gadget", "--into", theirs).actions.values()) == {"present"}
    assert "torchvision==" in (theirs / "gfxsmith-constraints.txt").read_text()
    user.asks("verify", "--into", theirs)
    user.asks("remove", "gadget", "--into", theirs)


def with_other_recipes(source, folder):
    """The same gfxsmith, from a time when the shipped recipes and the stack said something else."""
    for name in ("installer", "recipes"):
        shutil.copytree(source / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    with (folder / "recipes/split-qkv/src/split_qkv.hip").open("a") as kernel:
        kernel.write("// as it was then\n")
    edit(folder / "recipes/torch/recipe.toml", '["numpy"]', '["numpy", "fsspec"]')
    edit(folder / "recipes/stacks.toml", "torchaudio==2.11.0.3+rocm10.1.0", "torchaudio==2.11.0.2")
    return folder


@pytest.mark.parametrize("maker", ["release", "today"])
def test_locks_and_bundles_outlive_the_recipes_they_were_made_with(
    release, user, amd, pypi, tmp_path, maker
):
    fill_like_amd(amd)
    then = with_other_recipes(release if maker == "release" else BUNDLED.parent, tmp_path / "then")
    describe(user, components=["torch"], recipes=[])
    run(then, user, "lock")
    if maker == "today":
        user.asks("lock", "--check")
        assert user.asks("install", "--locked").actions["split-qkv"] == "built"
    else:
        assert "recipe has changed" in user.asks("install", "--locked", status=3).err
    run(then, user, "lock", "--build")
    run(then, user, "fetch", "--bundle", tmp_path / "bundle")
    user.asks("install", "--locked", "--env", "locked")
    node = User(tmp_path / "node", pypi)
    assert node.asks("install", "--bundle", tmp_path / "bundle").actions["split-qkv"] == "cached"

    pypi.add("sympy", "3.0")
    pins = texts(user)[0]
    user.asks("lock")
    assert texts(user)[0] == pins
    assert locked(user)["recipe"].keys() == {"rocm", "torch", "split-qkv"}
    user.asks("install", "--locked")


@pytest.mark.parametrize("flags", [[], ["--build"]])
def test_a_bundle_carries_the_users_own_recipe_and_stack(user, amd, pypi, tmp_path, flags):
    fill_like_amd(amd)
    pypi.publish("ziglang", embedded_wheel())
    gadget(user, needs=["torch"], run={"env": {"GADGET": "on"}})
    stack = {"rocm": "10.1.0", "index": amd.url, "owns": ["rocm*"], "bundled": ["rocm"]}
    stack["packages"] = {"torch": "torch", "triton": "triton"}
    describe(user, stack="mine", stacks={"mine": stack})
    user.asks("lock", *flags)
    assert "backend.py" not in texts(user)[1]
    user.asks("fetch", "--bundle", tmp_path / "bundle")
    node = User(tmp_path / "node", pypi)
    node.asks("install", "--bundle", tmp_path / "bundle")
    shutil.rmtree(tmp_path / "bundle")
    assert python_says(node.env, "import gadget, os; print(os.environ['GADGET'])") == "on"
    assert node.asks("verify").checks["gadget", "gfx942", "resolved"] == "passed"
