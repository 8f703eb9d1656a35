import shutil
from types import SimpleNamespace

import psutil
import pytest

from tests.support.world import gadget

pytestmark = pytest.mark.long
LONG = [{"cpu-seconds": 600}]


def with_free_disk(monkeypatch, megabytes):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=megabytes << 20))


def test_a_big_install_stops_before_the_download_unless_uv_has_it(user, pypi, monkeypatch):
    pypi.add("big", "1.0")
    user.writes_recipe("big", package="big==1.0", **{"size-mb": 3072})
    install = ("install", "big", "--recipes", "recipes")
    with_free_disk(monkeypatch, 100)
    error = user.asks(*install, status=5).json["error"]
    assert "installing big needs about 3.0 GB" in error["message"]
    assert "100 MB is free" in error["message"]
    assert not pypi.asked
    assert "needs about 3.0 GB" in user.asks(*install, "--yes").err
    assert "needs about" not in user.asks(*install, "--env", "second").err


def test_a_long_build_needs_disk_and_a_cached_one_does_not(user, monkeypatch):
    gadget(user, cost=LONG, build={"job-memory-gb": 0.01})
    with_free_disk(monkeypatch, 100)
    assert "building gadget needs about 1.0 GB in" in user.asks("install", "gadget", status=5).err
    with_free_disk(monkeypatch, 900)
    assert "900 MB is free" in user.asks("install", "gadget").err
    with_free_disk(monkeypatch, 100)
    assert user.asks("install", "gadget", "--env", "second").actions["gadget"] == "cached"


def test_a_long_build_needs_memory_for_one_compiler(user):
    everything = psutil.virtual_memory().total + psutil.swap_memory().total
    gadget(user, cost=LONG, build={"job-memory-gb": 3 * everything / 2**30})
    assert "of memory for one compiler" in user.asks("install", "gadget", status=5).err
