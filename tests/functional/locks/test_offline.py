import shutil
import subprocess
import sys

import pytest

from tests.support.index import torch_files, wheel
from tests.support.locks import describe
from tests.support.toolchains import embedded_wheel
from tests.support.user import User, contents, python_says
from tests.support.world import TORCH, venv

pytestmark = [pytest.mark.long, pytest.mark.needs("git")]
CODE = "import torch, rocm_sdk, mine, listed, gadget; print(torch.__version__, gadget.ANSWER)"


def with_no_route(user, *words):
    """A new network namespace has only a loopback device, which is down."""
    argv = ["unshare", "--net", sys.executable, "-m", "gfxsmith", *map(str, words)]
    done = subprocess.run(argv, env=user.environ, cwd=user.folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.root
@pytest.mark.parametrize("prebuilt", [True, False])
def test_a_bundle_installs_on_a_machine_with_no_route(team, pypi, tmp_path, prebuilt):
    if prebuilt:
        team.asks("lock", "--build")
    else:
        pypi.publish("ziglang", embedded_wheel())
    team.asks("fetch", "--bundle", "a bündle")
    assert (team.folder / "a bündle/git").exists() != prebuilt

    node = User(tmp_path / "node")
    carried = shutil.move(team.folder / "a bündle", tmp_path / "carried")
    said = with_no_route(node, "install", "--bundle", carried, "--recipes", team.folder / "recipes")
    assert f"{'cached' if prebuilt else 'built'} gadget" in " ".join(said.split())
    assert python_says(node.env, CODE) == f"{TORCH} 42"


@pytest.mark.parametrize("locked", [["--locked"], []])
def test_fetch_prepares_an_offline_build(team, pypi, amd, repository, locked):
    if locked:
        team.asks("lock")
    assert "fetch" in team.asks("install", "--offline", *locked, status=4).json["error"]["hint"]
    team.asks("fetch", *locked)
    assert not (team.env / "bin").exists()
    shutil.rmtree(repository)
    pypi.asked.clear()
    amd.asked.clear()
    assert team.asks("install", "--offline", *locked).actions["gadget"] == "built"
    assert python_says(team.env, CODE) == f"{TORCH} 42"
    assert not pypi.asked + amd.asked


def test_a_damaged_or_missing_bundle_is_named(team, tmp_path):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/thesis.tex").touch()
    assert "not a bundle" in team.asks("fetch", "--bundle", tmp_path / "taken", status=2).err
    assert "not a bundle" in team.asks("install", "--bundle", tmp_path / "taken", status=2).err
    team.asks("lock", "--build")
    team.asks("fetch", "--bundle", bundle := tmp_path / "bundle")
    next(bundle.glob("downloads/*/mine-*")).write_bytes(b"damaged")
    assert "mine 1.0 is needed" in team.asks("install", "--bundle", bundle, status=4).err
    team.asks("fetch", "--bundle", bundle)
    team.asks("install", "--bundle", bundle)


def test_what_was_once_installed_needs_no_fetch(plain, pypi, tmp_path):
    describe(plain, packages=["mine"])
    plain.asks("lock")
    plain.asks("install", "--locked")
    plain.asks("install", "--locked", "--offline", "--env", tmp_path / "second")
    assert python_says(tmp_path / "second", "import mine; print(mine.VERSION)") == "1.0"


def test_fetch_goes_by_what_the_environment_records(team):
    (team.folder / "gfxsmith.toml").write_text('recipes = "recipes"\n')
    team.asks("install", "split-qkv", "--arch", "gfx942")
    assert team.asks("fetch", "gadget").json["build_for"] == ["gfx942"]
    assert team.asks("install", "gadget", "--offline").actions["gadget"] == "built"


def test_fetch_prepares_an_offline_build_and_install_into(team, tmp_path):
    torch = wheel(tmp_path, "torch", "2.9.0+rocm6.4", torch_files("2.9.0+rocm6.4"))
    into = ["--into", venv(tmp_path / "theirs", torch, wheel(tmp_path, "listed", "1.5"))]
    team.asks("fetch", *into)
    assert team.asks("build", "--offline", "--out", "dist", *into).actions["gadget"] == "built"
    team.asks("install", "--offline", *into)
    assert python_says(into[1], "import gadget, mine, listed; print(listed.VERSION)") == "1.5"


def test_a_bundle_outlives_a_refresh_that_was_cut_short_and_is_only_read(plain, pypi, tmp_path):
    describe(plain, packages=["mine"])
    plain.asks("lock", "--build")
    plain.asks("fetch", "--bundle", bundle := tmp_path / "bundle")
    newer = pypi.add("mine", "2.0")
    plain.asks("lock", "--upgrade", "mine")
    newer.unlink()
    plain.asks("fetch", "--bundle", bundle, status=4)

    node, before = User(tmp_path / "node"), contents(bundle)
    node.asks("install", "--bundle", bundle, "--recipes", plain.folder / "recipes")
    assert contents(bundle) == before
    shutil.rmtree(bundle)
    assert python_says(node.env, "import mine; print(mine.VERSION)") == "1.0"
