"""gfxsmith cache, and installs that share a cache."""

import os
import shutil
import subprocess
import sys

import pytest

from gfxsmith.engine.objects import ObjectCache
from tests.support.engine import Project
from tests.support.servers import nobody_home
from tests.support.user import Ran, User, contents, python_says
from tests.support.world import gadget

KEY, OTHER = "a" * 64, "b" * 64
long = pytest.mark.long
ARCH = ("--arch", "gfx942")


def user_of(node, tmp_path):
    user = User(tmp_path / f"user-{node.home.name}")
    user.environ |= node.settings.environ
    return user


@long
@pytest.mark.needs("cc", "c++")
def test_push_info_pull_and_prune(place, machine, tmp_path):
    built = machine()
    built.builds(KEY, recipe="split-qkv")
    built.builds(OTHER, recipe="flash-attention")
    project = Project(tmp_path / "toy", built.settings.cache_dir / "objects")
    project.add("a")
    project.build()
    giver = user_of(type(built)(built.home, place), tmp_path)
    assert len(giver.asks("cache", "push", "flash-attn").json["wheels"]) == 1
    assert "Pushed 1 wheel and 1 object to" in giver.types("cache", "push").out
    assert "Pushed 0 wheels and 0 objects" in giver.types("cache", "push").out
    assert "Pushed 2 wheels and 1 object" in giver.types("cache", "push", "--force").out

    taker = user_of(node := machine(place), tmp_path)
    kinds = taker.asks("cache", "info").json["shared"]["kinds"]
    assert {kind: each["entries"] for kind, each in kinds.items()} == {"wheels": 2, "objects": 1}
    assert taker.asks("cache", "pull", "split-qkv").json["objects"] == 0
    assert "Pulled 1 wheel and 1 object" in taker.types("cache", "pull").out
    assert "split-qkv-1.0+x-py3-none-any.whl" in taker.types("cache", "info").out
    project.objects_dir = node.settings.cache_dir / "objects"
    assert ObjectCache(project.objects_dir).commands()
    assert (project.build().a(), project.compiled) == (10, [])

    prune = ("cache", "prune", "--shared", "--all")
    if place.kind == "http":
        assert "cannot be listed" in taker.types(*prune, "--yes", status=2).err
        return
    place.store.write("gfxsmith-v1/wheels/notes/mine.txt", b"mine")
    assert "--yes" in taker.types(*prune, status=2).err
    assert "Nothing" in taker.types("cache", "prune", "--shared", "--older-than", "1d").out
    with machine(place).wheels.building("c" * 64, "toy"):
        assert taker.asks(*prune, "--yes").json["spared"] == 1
    names = [item.name.partition("/")[2] for item in place.store.list("gfxsmith-v1")]
    assert [name for name in names if not name.endswith("index.json")] == ["wheels/notes/mine.txt"]
    assert node.wheels.shared.index("wheels") == {}


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("push", "no shared cache"),
        ("push --cache x --cache-read-only", "read-only"),
        ("pull --cache http://127.0.0.1 --offline", "needs the network"),
        ("prune", "needs to be told what to delete"),
        ("prune --older-than 30", "has no unit"),
        ("prune --max-size lots", "such as 16G"),
    ],
)
def test_a_request_that_cannot_be_met(tmp_path, words, told):
    assert told in User(tmp_path).types("cache", *words.split(), status=2).err


@long
def test_push_fails_where_info_only_warns(machine, tmp_path):
    (node := machine()).builds(KEY)
    with nobody_home() as url:
        secret = url.replace("//", "//me:hunter2@")
        user = user_of(node, tmp_path)
        runs = [user.asks("cache", "push", "--cache", secret, status=4)]
        runs += [user.asks("cache", "info", "--cache", secret)]
    assert runs[1].json["shared"]["reachable"] is False
    assert not any("hunter2" in ran.out + ran.err for ran in runs)


def test_the_key_follows_the_request_and_not_the_place(tmp_path):
    def key(folder, *words, lock=""):
        user = User(tmp_path / folder)
        if lock:
            (user.folder / "gfxsmith.lock").write_bytes(lock)
        request = ("cache", "key", "flash-attention[ck]", "--offline", *(words or ARCH))
        return user.asks(*request, PATH="").json

    plain = key("a")
    assert plain["key"].startswith(plain["prefix"]) and "gfx942" in plain["prefix"]
    assert plain["key"] == key("b")["key"]
    others = [key("c", "--arch", "gfx90a"), key("d", *ARCH, "--set=flash-attention.backward=false")]
    others.append(key("e", lock=b"a\nb\n"))
    assert len({each["key"] for each in [plain, *others]}) == 4
    assert key("f", lock=b"a\r\nb\r\n")["key"] == others[-1]["key"]


def counting(user, tally):
    gadget(user, before=f"print(file=open({str(tally)!r}, 'a'))")
    return user


@long
@pytest.mark.parametrize("homes", [1, 8])
def test_eight_installs_at_once_build_each_wheel_once(tmp_path, pypi, homes):
    users = [User(tmp_path / str(number), pypi).has_clang() for number in range(homes)]
    users = [counting(user, tmp_path / "tally") for user in users] * (8 // homes)
    shared = ("--cache", tmp_path / "shared") if homes > 1 else ()
    started = [
        user.starts("install", "gadget", *ARCH, "--json", "--env", tmp_path / f"env{n}", *shared)
        for n, user in enumerate(users)
    ]
    runs = [Ran(0, *process.communicate()) for process in started]
    assert [process.returncode for process in started] == [0] * 8, [ran.err for ran in runs]
    for name in ("gadget", "split-qkv"):
        assert sorted(ran.actions[name] for ran in runs) == ["built", *["cached"] * 7]
    assert (tmp_path / "tally").read_text() == "\n"
    assert not any("cache" in text for ran in runs for text in ran.json["warnings"])


@long
def test_a_miss_is_told_and_a_cache_that_is_down_is_one_warning(user, tmp_path, pypi):
    user.types("install", "split-qkv", *ARCH, "--cache", tmp_path / "shared")
    other = User(tmp_path / "other", pypi).has_clang()
    ran = other.types("install", "split-qkv", "--arch", "gfx90a", "--cache", tmp_path / "shared")
    assert "the list of archs differs (was gfx942, now gfx90a)" in ran.err
    gadget(other)
    with nobody_home() as url:
        ran = other.asks("install", "gadget", *ARCH, "--cache", url)
    assert ran.actions["gadget"] == ran.actions["split-qkv"] == "built"
    assert len([text for text in ran.json["warnings"] if "shared cache" in text]) == 1


@long
def test_an_environment_outlives_the_whole_cache(user):
    gadget(user)
    key = user.types("cache", "key", "gadget", *ARCH).out
    user.types("install", "gadget", *ARCH)
    assert user.types("cache", "key", "gadget", *ARCH).out == key
    assert {"wheels", "packages"} <= user.asks("cache", "prune", "--all").json["removed"].keys()
    user.types("verify")
    gadget(user, "second")
    assert user.asks("install", "second").actions["gadget"] == "present"
    assert python_says(user.env, "import gadget, second; print(gadget.ANSWER)") == "42"


@long
@pytest.mark.needs("setpriv")
def test_caches_that_cannot_be_written_still_serve(user, tmp_path):
    gadget(user)
    user.types("install", "split-qkv", *ARCH)
    folders = [user.home / "cache", tmp_path / "shared"]
    folders[1].mkdir()
    for top in folders:
        for path, _, _ in os.walk(top):
            os.chmod(path, 0o555)  # noqa: PTH101
    before = list(map(contents, folders))
    # Root writes whatever the modes say, unless it gives that up.
    mortal = [shutil.which("setpriv"), "--bounding-set=-dac_override", "--inh-caps=-all"]
    argv = [
        *mortal[: 3 * (os.getuid() == 0)],
        sys.executable,
        "-m",
        "gfxsmith",
        "install",
        "gadget",
    ]
    argv += [*ARCH, "--json", "--env", tmp_path / "new", "--cache", folders[1]]
    done = subprocess.run(argv, env=user.environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    ran = Ran(0, done.stdout, done.stderr)
    assert (ran.actions["split-qkv"], ran.actions["gadget"]) == ("cached", "built")
    assert len([text for text in ran.json["warnings"] if "cannot be written" in text]) == 2
    assert list(map(contents, folders)) == before
    user.types("verify")
