"""Servers that misbehave during an install: for our downloads, and for uv's."""

import random
from types import SimpleNamespace

import pytest

from gfxsmith.base.http import Net
from tests.support.index import index, sha256, tarball
from tests.support.servers import file_server
from tests.support.user import User, python_says
from tests.support.world import gadget, source_files

pytestmark = pytest.mark.long
FAULTS = ["drop", "cut", "stall", "truncate", "wrong", 429, 503]
BALLAST = random.Random(1).randbytes(600_000)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """One environment for all the tests. Each adds a component to it, and may take it away."""
    folder = tmp_path_factory.mktemp("world")
    with index(folder / "pypi") as pypi, file_server(pypi.folder) as server:
        pypi.add("pip", "1.0")
        pypi.url = server.url
        user = User(folder, pypi).has_clang()
        user.environ |= {"UV_HTTP_TIMEOUT": "1", "UV_HTTP_RETRIES": "1"}
        user.types("install", "split-qkv", "--arch", "gfx942")
        yield SimpleNamespace(user=user, pypi=pypi, server=server)


@pytest.fixture(autouse=True)
def impatient(monkeypatch, world):
    monkeypatch.setitem(Net.__init__.__kwdefaults__, "timeout_s", 1)
    monkeypatch.setitem(Net.__init__.__kwdefaults__, "backoff_s", 0)
    world.server.recovers()
    world.server.asked.clear()


def from_a_url(world, name):
    files = source_files() | {"ballast": BALLAST, "name": name}
    archive = tarball(world.pypi.folder / f"{name}.tar.gz", {f"x/{k}": v for k, v in files.items()})
    url = f"{world.server.url}/{archive.name}"
    gadget(world.user, name, source={"url": url, "sha256": sha256(archive)})
    return archive.name


def from_the_index(world, name):
    wheel = world.pypi.add(name, "1.0", {f"{name}/__init__.py": "", f"{name}/ballast": BALLAST})
    world.user.writes_recipe(name, package=f"{name}==1.0", validate={"imports": [name]})
    world.user.environ["GFXSMITH_RECIPES"] = str(world.user.folder / "recipes")
    return wheel.name


@pytest.mark.parametrize("recipe", [from_a_url, from_the_index])
@pytest.mark.parametrize("how", FAULTS)
def test_the_old_environment_stays_and_the_next_run_finishes(world, recipe, how):
    user, name = world.user, f"{recipe.__name__}_{how}".replace("_", "")
    current = (user.env / "current").readlink()
    world.server.fails(how, recipe(world, name))
    error = user.asks("install", name, status=4).json["error"]
    assert name in error["message"] and error["hint"]
    assert (user.env / "current").readlink() == current
    assert user.asks("verify").checks["split_qkv", "gfx942", "emulated"] == "passed"

    world.server.recovers()
    user.types("install", name)
    python_says(user.env, f"import {name}")
    if recipe is from_a_url and how in ("cut", "stall"):
        assert world.server.asked[-1][2] > 200_000  # it went on from where the first run stopped
    user.types("rollback")


@pytest.mark.parametrize("recipe", [from_a_url, from_the_index])
@pytest.mark.parametrize("how", ["cut", 503])
def test_a_passing_fault_costs_only_a_retry(world, recipe, how):
    name = f"{recipe.__name__}_{how}_once".replace("_", "")
    world.server.fails(how, recipe(world, name), times=1)
    world.user.types("install", name)
    world.user.types("rollback")
