import shutil
import subprocess
import tomllib

import pytest
from packaging.pylock import Pylock
from uv import find_uv_bin

from tests.support.git import commit, git
from tests.support.index import index, torch_files, wheel
from tests.support.locks import FILES, edit, texts
from tests.support.user import python_says
from tests.support.world import TORCH, gadget, source_files, venv

pytestmark = [pytest.mark.long, pytest.mark.needs("git")]
VERSIONS = (
    "import mine, listed, gadget.tool\n"
    "print(mine.VERSION, listed.VERSION, gadget.tool.V, gadget.ANSWER)"
)


def everything_moves_on(pypi, repository):
    for name in ("mine", "listed", "tool"):
        pypi.add(name, "2.0")
    return commit(repository, source_files("ANSWER = 43\n"))


def test_locks_are_whole_stable_and_free_of_secrets_and_paths(team, pypi, repository, tmp_path):
    private = {
        k: v.replace("//127", "//me:hunter2@127") for k, v in team.settings["mirrors"].items()
    }
    team.configure(mirrors=private)
    said = team.asks("lock")
    pylock, own = first = texts(team)
    assert "hunter2" not in pylock + own + said.out + said.err
    assert str(tmp_path) not in pylock + own

    packages = {p.name: p for p in Pylock.from_dict(tomllib.loads(pylock)).packages}
    assert {"mine", "listed", "pip", "rocm", "amd-torch-device-gfx942"} <= packages.keys()
    assert not {"gadget", "tool", "amd-torch-device-gfx1100"} & packages.keys()
    assert packages["torch"].wheels[0].url.startswith("https://stable.repo.amd.com/rocm/whl-next/")
    (step,) = (step for step in tomllib.loads(own)["component"] if step["name"] == "gadget")
    assert step["commit"] == git(repository, "rev-parse", "HEAD")
    assert step["build-requires"][0]["wheels"][0]["hashes"]["sha256"]

    everything_moves_on(pypi, repository)
    again = team.asks("lock").json
    assert (again["written"], again["changes"], texts(team)) == ([], [], first)


def test_a_locked_install_takes_the_pins_and_upgrade_moves_only_what_it_names(
    team, pypi, amd, repository
):
    team.asks("lock")
    old, new = git(repository, "rev-parse", "HEAD"), everything_moves_on(pypi, repository)
    pypi.asked.clear()
    amd.asked.clear()
    assert team.asks("install", "--locked").actions["gadget"] == "built"
    assert python_says(team.env, VERSIONS) == "1.0 1.0 1.0 42"
    assert not [path for path in pypi.asked + amd.asked if path.endswith("/")], "an index was asked"
    assert set(team.asks("install", "--locked").actions.values()) == {"present"}

    assert team.asks("lock", "--upgrade", "Mine").json["changes"] == ["mine: 1.0 -> 2.0"]
    changes = team.asks("lock", "--upgrade", "gadget").json["changes"]
    assert changes == [f"gadget's commit: {old} -> {new}"]
    assert team.asks("install", "--locked").actions["torch"] == "present"
    assert python_says(team.env, VERSIONS) == "2.0 1.0 1.0 43"
    changes = team.asks("lock", "--upgrade-all").json["changes"]
    assert changes == ["listed: 1.0 -> 2.0", "gadget's tool: 1.0 -> 2.0"]
    assert "did you mean mine?" in team.asks("lock", "--upgrade", "mien", status=2).err


def test_a_stale_lock_is_refused_with_what_changed(team):
    team.asks("lock")
    manifest, recipe = team.folder / "gfxsmith.toml", team.folder / "recipes/gadget/recipe.toml"
    for path, old, new, expected in (
        (manifest, '["mine"]', '["mine>=1"]', "package mine>=1 was added"),
        (manifest, '"torch", ', '"torch", "triton", ', "component triton was added"),
        (manifest, "gfx942", "gfx1100", "the archs: gfx942 -> gfx1100"),
        (manifest, "arch =", 'stack = "rocm-10.0"\narch =', "the stack: rocm-10.1 -> rocm-10.0"),
        (manifest, "arch =", "options.gadget.fast = true\narch =", "gadget.fast: false -> true"),
        (recipe, '"main"', '"other"', "gadget's recipe has changed"),
        (team.folder / "pylock.toml", '"mine"', '"yours"', "is not the one that was written"),
    ):
        edit(path, old, new)
        for words in (["install", "--locked"], ["lock", "--check"]):
            assert expected in team.asks(*words, "--offline", status=3).json["error"]["message"]
        edit(path, new, old)
    assert not team.env.exists()

    edit(recipe, "For a test", "Only its summary differs")
    for name in FILES:  # as a checkout on another system leaves them
        path = team.folder / name
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    team.asks("lock", "--check", "--offline")


def test_flags_are_remembered_and_a_requirements_file_is_covered(team, pypi):
    pypi.add("extra", "1.0")
    (team.folder / "gfxsmith.toml").write_text('recipes = "recipes"\n')
    (team.folder / "requirements.txt").write_text("extra\n")
    flags = [
        "--arch",
        "RX 7900 XTX",
        "--set",
        "gadget.fast=yes",
        "--requirements",
        "requirements.txt",
    ]
    assert "extra" in team.asks("lock", "gadget", *flags).json["packages"]
    planned = team.asks("plan", "--locked").json
    assert planned["build_for"] == ["gfx1100"]
    assert [step["options"] for step in planned["steps"] if step["options"]] == [{"fast": True}]
    (team.folder / "requirements.txt").write_text("extra\nmine\n")
    assert "package mine was added" in team.asks("lock", "--check", status=3).err


def test_a_models_needs_are_in_the_lock(user, amd, pypi, tmp_path):
    rules = {"options": {"head-dims": "head-dims"}}
    gadget(user, options={"head-dims": {"default": [32]}}, model=rules)
    config = tmp_path / "config.json"
    config.write_text('{"model_type": "llama", "hidden_size": 512, "num_attention_heads": 4}')
    user.asks("lock", "gadget", "--for-model", config)
    assert str(tmp_path) not in "".join(texts(user))
    config.unlink()
    assert user.asks("plan", "--locked").json["steps"][0]["options"] == {"head-dims": [128]}
    assert user.asks("lock").json["written"] == []


def test_a_file_that_was_replaced_on_the_index_is_refused(team, pypi):
    team.asks("lock")
    wheel(pypi.folder / ".made", "mine", "1.0", {"mine.py": "TAMPERED = True"})
    assert "Hash mismatch" in team.asks("install", "--locked", status=4).err
    assert not (team.env / "bin").exists()


def test_another_mirror_serves_the_same_lock(team, colleague, pypi, tmp_path):
    team.asks("lock")
    with index(tmp_path / "elsewhere") as mirror:
        for path in (pypi.folder / ".made").iterdir():
            mirror.publish(path.name.partition("-")[0], path)
        node = colleague(mirrors=team.settings["mirrors"] | {"pypi": mirror.url}).has_clang()
        pypi.asked.clear()
        node.asks("install", "--locked")
        assert not pypi.asked
        assert node.asks("lock").json["written"] == []


def test_what_left_the_lock_goes_and_the_users_own_stays(team, pypi, tmp_path):
    team.asks("lock")
    team.asks("install", "--locked")
    own = wheel(tmp_path, "own", "1.0", requires=["listed"])
    install = [find_uv_bin(), "pip", "install", "-q", "--no-cache", "--no-deps", own]
    subprocess.run([*install, "--python", team.env / "bin/python"], check=True)
    (team.folder / "gfxsmith.toml").write_text('components = ["torch"]\n')
    assert "component gadget was removed" in team.asks("lock").json["changes"]
    assert "not in the lock: own" in team.asks("install", "--locked").err
    code = "from importlib.util import find_spec as f; print([n for n in %r if f(n)])"
    assert python_says(team.env, code % ["own", "listed", "mine", "gadget"]) == "['own', 'listed']"


def test_pinned_wheels_come_from_the_shared_cache_with_no_compiler(team, colleague, tmp_path):
    shared = tmp_path / "shared"
    built = team.asks("lock", "--build", "--cache", shared).json["components"]
    assert [step["name"] for step in built if step["wheel"]] == ["gadget", "split-qkv"]
    assert team.asks("lock").json["written"] == []

    node = colleague()
    ran = node.asks("install", "--locked", "--cache", shared, "--require", "emulated")
    assert (ran.actions["gadget"], ran.actions["split-qkv"]) == ("cached", "cached")
    assert not [name for name in ("toolchains", "git") if (node.home / "cache" / name).exists()]

    # With the cache gone, a build must give the pinned bytes. This recipe's never does.
    shutil.rmtree(shared)
    other = colleague("other").has_clang()
    assert "a new build differs" in other.asks("install", "--locked", status=5).err

    steps = team.asks("lock", "--set", "gadget.fast=true").json["components"]
    assert [step["name"] for step in steps if step["wheel"]] == ["split-qkv"]


def test_a_lock_around_an_environments_own_torch(team, amd, tmp_path):
    def image(name, version):
        return venv(tmp_path / name, wheel(tmp_path, "torch", version, torch_files(version)))

    (team.folder / "gfxsmith.toml").write_text('components = "gadget"\nrecipes = "recipes"\n')
    locked = team.asks("lock", "--arch", "gfx942", "--into", image("one", "2.9.0+rocm6.4")).json
    assert "torch" not in locked["packages"]
    same = image("two", "2.9.0+rocm6.4")
    assert team.asks("install", "--locked", "--into", same).actions["gadget"] == "built"
    assert not amd.asked
    other = image("three", "2.9.2+rocm6.4")
    assert (
        "2.9.0+rocm6.4 -> 2.9.2" in team.asks("install", "--locked", "--into", other, status=3).err
    )
    assert "--into" in team.asks("install", "--locked", status=3).json["error"]["hint"]


def test_a_managed_lock_installs_into_a_venv(team, tmp_path):
    team.asks("lock")
    team.asks("install", "--locked", "--into", target := venv(tmp_path / "venv"))
    assert python_says(target, "import torch, gadget; print(torch.__version__)") == TORCH
    assert set(team.asks("install", "--locked", "--into", target).actions.values()) == {"present"}


def test_bad_locks_and_unlockable_packages_are_named(user, tmp_path):
    assert "gfxsmith lock" in user.asks("install", "--locked", status=2).err
    (user.folder / "pylock.toml").write_text('created-by = "pdm"\n')
    assert "would be lost" in user.asks("lock", "split-qkv", status=2).err
    (user.folder / "pylock.toml").unlink()
    (user.folder / "gfxsmith.lock").write_text("schema = 2\n")
    assert "newer gfxsmith" in user.asks("install", "--locked", status=2).err
    (user.folder / "gfxsmith.lock").write_text("<<<<<<< HEAD\n")
    assert "one commit" in user.asks("lock", "split-qkv", status=2).err
    (user.folder / "gfxsmith.lock").unlink()
    local = wheel(tmp_path, "local", "1.0").as_uri()
    (user.folder / "gfxsmith.toml").write_text(f'packages = ["local @ {local}"]\n')
    assert "a local file" in user.asks("lock", "split-qkv", status=2).err
    assert not (user.folder / "gfxsmith.lock").exists()
