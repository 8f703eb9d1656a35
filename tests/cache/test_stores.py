"""What holds for a directory, a web server and a bucket alike."""

import hashlib
import json
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gfxsmith.base.errors import TimeLimitReached
from gfxsmith.base.events import Started
from gfxsmith.cache import shared

KEY, OTHER = "a" * 64, "b" * 64
ENTRY = f"gfxsmith-v1/wheels/{KEY}"


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_a_store_keeps_files(place, tmp_path):
    store, large = place.store, random.Random(1).randbytes(9 * 2**20)  # S3 takes it in parts
    assert store.read("a/absent") is None
    assert not store.download("a/absent", tmp_path / "copy", "")
    (tmp_path / "large").write_bytes(large)
    store.write("a/b/large", tmp_path / "large")
    assert store.download("a/b/large", tmp_path / "copy", "")
    assert (tmp_path / "copy").read_bytes() == large
    assert store.create("a/small", b"first")
    assert not store.create("a/small", b"second")
    assert store.read("a/small") == b"first"
    if place.kind != "http":
        sizes = {item.name: item.size_bytes for item in store.list("a")}
        assert sizes == {"a/b/large": len(large), "a/small": 5}
    store.delete("a/small")
    store.delete("a/small")
    assert store.read("a/small") is None


def test_a_wheel_serves_another_machine_and_is_then_kept_there(place, machine):
    built = machine(place).builds(KEY)
    node = machine(place)
    assert node.wheels.get(OTHER) is None
    taken = node.wheels.get(KEY)
    assert (taken.name, taken.read_bytes()) == (built.name, b"wheel")
    place.store.delete(f"{ENTRY}/{sha256(b'wheel')}.whl")
    assert node.wheels.get(KEY, sha256(b"wheel")) == taken
    assert node.cautions == []


def test_a_pin_gives_its_own_bytes_whatever_else_was_built(place, machine):
    machine(place).builds(KEY, b"pinned")
    node = machine(place)
    node.builds(KEY, b"later")
    assert node.wheels.get(KEY, sha256(b"pinned")).read_bytes() == b"pinned"
    assert node.wheels.get(KEY).read_bytes() == b"later"
    assert node.wheels.get(KEY, sha256(b"never built")) is None
    assert node.cautions == []


def test_an_earlier_build_is_shared_when_it_is_used_and_displaces_none(place, machine):
    machine(place).builds(KEY, b"theirs")
    earlier = machine()
    earlier.builds(KEY, b"mine")
    assert type(earlier)(earlier.home, place).wheels.get(KEY).read_bytes() == b"mine"
    assert machine(place).wheels.get(KEY, sha256(b"mine")).read_bytes() == b"mine"
    assert machine(place).wheels.get(KEY).read_bytes() == b"theirs"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (f"{sha256(b'wheel')}.whl", b"whee"),
        (f"{sha256(b'wheel')}.whl", None),
        ("manifest.json", b"<html>Please log in</html>"),
        (
            "manifest.json",
            json.dumps(
                {"format": 1, "wheel": "../x.whl", "sha256": sha256(b"wheel"), "inputs": {}}
            ).encode(),
        ),
    ],
    ids=["cut", "gone", "no-manifest", "a-path-for-a-name"],
)
def test_a_damaged_wheel_is_noticed_once_and_mended_by_the_next_build(
    place, machine, name, content
):
    machine(place).builds(KEY)
    name = f"{ENTRY}/{name}"
    place.store.write(name, content) if content else place.store.delete(name)
    node = machine(place)
    assert node.wheels.get(KEY) is node.wheels.get(KEY) is None
    (caution,) = node.cautions
    assert "is damaged in the shared cache" in caution
    assert not list(node.home.rglob("*.whl"))
    node.builds(KEY, b"again")
    assert machine(place).wheels.get(KEY).read_bytes() == b"again"


def test_read_only_takes_and_never_gives(place, machine):
    machine(place).builds(KEY)
    node = machine(place, GFXSMITH_CACHE_READ_ONLY="1")
    assert node.wheels.get(KEY)
    with node.wheels.building(OTHER, "toy"):
        assert place.store.read(f"gfxsmith-v1/wheels/{OTHER}/claim") is None
        node.builds(OTHER)
    assert node.cautions == []
    assert machine(place).wheels.get(OTHER) is None


def test_a_machine_that_never_built_explains_its_miss(place, machine):
    machine(place).builds(KEY, torch={"version": "2.8.0"}, archs=["gfx942"])
    wanted = {"recipe": {"name": "toy"}, "torch": {"version": "2.9.0"}, "archs": ("gfx942",)}
    wheels = machine(place).wheels
    assert wheels.explain_miss(wanted) == "torch differs (was 2.8.0, now 2.9.0)"
    assert wheels.explain_miss(wanted | {"recipe": {"name": "another"}}) is None


def build_once(node, builds, seconds):
    with node.wheels.building(KEY, "toy"):
        if not node.wheels.get(KEY):
            builds.append(node)
            time.sleep(seconds)
            node.builds(KEY)
    return node.wheels.get(KEY).read_bytes()


def test_of_eight_machines_one_builds(place, machine):
    nodes, builds = [machine(place) for _ in range(8)], []
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda node: build_once(node, builds, 0.2), nodes)) == {b"wheel"}
    assert len(builds) == 1
    assert place.store.read(f"{ENTRY}/claim") is None
    assert not any(node.cautions for node in nodes)


@pytest.mark.long
def test_a_claim_lasts_while_its_holder_lives(place, machine, monkeypatch):
    monkeypatch.setattr(shared, "BEAT_S", 0.05)
    monkeypatch.setattr(shared, "SILENCE_S", 1.5)
    builds, first, second = [], machine(place), machine(place)
    building = threading.Thread(target=build_once, args=[first, builds, 3])
    building.start()
    while not builds:
        time.sleep(0.01)
    with pytest.raises(TimeLimitReached), second.wheels.building(KEY, "toy", time.monotonic()):
        pass
    build_once(second, builds, 0)
    building.join()
    assert builds == [first]
    assert any(
        isinstance(each, Started) and "which builds" in each.subject for each in second.events
    )


@pytest.mark.long
@pytest.mark.parametrize("here", [True, False])
def test_the_claim_of_a_dead_build_is_taken_over(place, machine, monkeypatch, here):
    monkeypatch.setattr(shared, "SILENCE_S", 600 if here else 0.3)
    with subprocess.Popen([sys.executable, "-IS", "-c", ""]) as ended:
        pass
    claim = {"host": "a", "pid": ended.pid, "processes": shared._process_space() if here else "x"}
    place.store.write(f"{ENTRY}/claim", json.dumps(claim).encode())
    node, builds = machine(place), []
    build_once(node, builds, 0)
    assert builds == [node]
    assert (
        any(isinstance(each, Started) and "which" in each.subject for each in node.events) != here
    )
    assert place.store.read(f"{ENTRY}/claim") is None
