"""This machine's cache: old entries, misses, and pruning."""

import hashlib
import json
import os
import shutil
import time

import pytest

from gfxsmith.base.events import discard
from gfxsmith.cache.manifest import WheelManifest
from gfxsmith.cache.prune import Lifetime, PruneRule, local_entries, prune_local
from gfxsmith.cache.wheels import explain_miss
from gfxsmith.operations.services import using_cache

KEYS = [letter * 64 for letter in "abc"]
DAY = 86400


def age(path, days):
    os.utime(path, (time.time() - days * DAY,) * 2)


def test_an_entry_of_the_first_release_is_read_and_shared(machine, folder):
    node = machine(folder)
    (entry := node.settings.cache_dir / "wheels" / KEYS[0]).mkdir(parents=True)
    (entry / "toy-1.0-py3-none-any.whl").write_bytes(b"old")
    manifest = {"format": 1, "wheel": "toy-1.0-py3-none-any.whl", "inputs": {"format": 1}}
    manifest["sha256"] = hashlib.sha256(b"old").hexdigest()
    (entry / "manifest.json").write_text(json.dumps(manifest))
    assert node.wheels.get(KEYS[0]) == entry / manifest["wheel"]
    assert machine(folder).wheels.get(KEYS[0]).read_bytes() == b"old"


@pytest.mark.parametrize("name", ["*.whl", "manifest.json"])
def test_a_damaged_entry_is_replaced_from_the_shared_cache(machine, folder, name):
    node = machine(folder)
    next(node.builds(KEYS[0]).parent.glob(name)).write_bytes(b"[]")
    assert node.wheels.get(KEYS[0]).read_bytes() == b"wheel"
    assert "damaged" in node.cautions[0]


def test_a_damaged_entry_that_cannot_be_deleted_is_not_taken_again(machine, folder, monkeypatch):
    node = machine(folder)
    node.builds(KEYS[0]).write_bytes(b"rot")
    monkeypatch.setattr(shutil, "rmtree", lambda *_, **__: None)  # as when root owns its files
    assert node.wheels.get(KEYS[0]).read_bytes() == b"wheel"


@pytest.mark.parametrize(
    "name", ["../a.whl", "a.tar.gz", "a.whk", "é" * 200 + ".whl", "a\ud800.whl"]
)
def test_a_manifest_names_a_wheel_beside_it(name):
    assert WheelManifest.parse(WheelManifest("a-1+x.y-py3-none-any.whl", KEYS[0], {}).encoded())
    assert not WheelManifest.parse(WheelManifest(name, KEYS[0], {}).encoded())


THEN = {
    "recipe": {"name": "toy", "files": {"build.py": KEYS[0]}},
    "torch": {"version": "2.8.0", "git_version": "1"},
    "archs": ["gfx942"],
    "options": {"backward": True},
    "toolchain": KEYS[0],
    "variables": {},
}


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({}, None),
        (
            {"torch": {"version": "2.9.0", "git_version": "2"}},
            "torch differs (was 2.8.0, now 2.9.0)",
        ),
        (
            {"archs": ("gfx90a", "gfx942")},
            "the list of archs differs (was gfx942, now gfx90a,gfx942)",
        ),
        ({"options": {"backward": False}}, "the option backward differs (was true, now false)"),
        ({"toolchain": KEYS[1]}, "the GPU compiler differs"),
        ({"variables": {"CFLAGS": "-g"}}, "CFLAGS differs (was unset, now -g)"),
        (
            {"recipe": {"name": "toy", "files": {"build.py": KEYS[1]}}},
            "the recipe's build.py differs",
        ),
    ],
)
def test_a_miss_is_explained_by_the_nearest_build(change, told):
    far = THEN | {"python": "cp39", "host": KEYS[2], "format": 0}
    assert explain_miss(THEN | change, [far, THEN] if change else [THEN]) == told


@pytest.fixture
def stocked(machine):
    """Three wheels of 10 kB, last used 30, 20 and 10 days ago."""
    node = machine()
    for key, days in zip(KEYS, (30, 20, 10), strict=True):
        age(node.builds(key, bytes(10_000)).parent, days)
    return node


def left(node):
    return sorted(entry.name[0] for entry, _ in node.wheels.entries())


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        (PruneRule(older_than_s=25 * DAY), "bc"),
        (PruneRule(max_bytes=15_000), "c"),
        (PruneRule(max_bytes=10**6, older_than_s=15 * DAY), "c"),
        (PruneRule(everything=True), ""),
        (PruneRule(everything=True, dry_run=True), "abc"),
    ],
)
def test_prune_takes_what_was_used_longest_ago(stocked, rule, kept):
    prune_local(stocked.settings.cache_dir, rule)
    assert left(stocked) == list(kept)


def test_use_makes_an_entry_young(stocked):
    stocked.wheels.get(KEYS[0])
    prune_local(stocked.settings.cache_dir, PruneRule(older_than_s=DAY))
    assert left(stocked) == ["a"]


def test_prune_spares_what_a_running_command_uses(stocked):
    cache = stocked.settings.cache_dir
    for name in ("builds/toy-0123456789ab", "uv"):
        (cache / name).mkdir(parents=True)
        age(cache / name, 40)
    with using_cache(stocked.settings, discard):
        stocked.wheels.get(KEYS[0])
        spared = prune_local(cache, PruneRule(everything=True)).spared
    assert sorted(entry.kind for entry in spared) == ["leftovers", "packages", "wheels"]
    assert left(stocked) == ["a"]
    (killed := cache / "running" / f"{int(time.time()) - DAY}-0").touch()
    age(killed, 0.5)
    prune_local(cache, PruneRule(everything=True))
    assert list(local_entries(cache, *Lifetime)) == []


def test_prune_leaves_what_is_not_ours_or_is_needed(stocked, tmp_path):
    cache = stocked.settings.cache_dir
    names = [
        "notes.txt",
        "wheels/mine.whl",
        f"wheels/{KEYS[0]}.lock",
        "builds/mine/x",
        "logs/my.log",
    ]
    names += ["toolchains/rocm-0123/root.txt", "model-configs/v1/a/b.json", "uv/archive/torch.so"]
    kept = [*(cache / name for name in names), tmp_path / "elsewhere/file"]
    for path in kept:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (cache / "wheels" / ("d" * 64)).symlink_to(tmp_path / "elsewhere")
    prune_local(cache, PruneRule(everything=True), packages_are_linked=True)
    assert all(path.exists() for path in kept)
    assert left(stocked) == []
