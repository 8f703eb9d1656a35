"""Packages from git, plain URLs, private servers and indexes that list poor hashes."""

import hashlib
import shutil
import tomllib

import pytest

from tests.support.git import commit
from tests.support.index import index, sha256, tarball, wheel
from tests.support.locks import bytes_under, describe, texts
from tests.support.servers import basic, file_server
from tests.support.user import User, python_says
from tests.support.world import BACKEND, gadget, sdist_of, source_files

pytestmark = [pytest.mark.long, pytest.mark.needs("git")]


@pytest.fixture
def private(tmp_path):
    with file_server(tmp_path / "private") as server:
        server.authorization = basic("me", "hunter2")
        yield server


def with_login(url, login="me:hunter2"):
    return url.replace("//", f"//{login}@")


def project(name, code, folder=""):
    backend = (
        f"import os\nos.environ.clear()\nos.environ.update(NAME={name!r}, LABEL='x')\n{BACKEND}"
    )
    files = source_files(code) | {"backend.py": backend}
    return {folder + path: text for path, text in files.items()}


def test_private_packages_of_every_kind_reach_a_bundle_without_their_login(
    plain, private, tmp_path
):
    repository = private.folder / "two.git"
    commit(repository, project("left", "N = 1", "l/") | project("right", "N = 2", "r/"))
    packed = {f"top/{path}": text for path, text in project("inner", "N = 3", "in/").items()}
    tarball(private.folder / "inner.tar.gz", packed)
    direct = wheel(private.folder, "direct", "1.0")
    commit(private.folder / "gadget.git", source_files())
    url = with_login(private.url)
    gadget(plain, source={"git": f"{url}/gadget.git", "ref": "main"})
    (plain.folder / "requirements.txt").write_text(
        f"left @ git+{url}/two.git@main#subdirectory=l\n"
        f"right @ git+{url}/two.git@main#subdirectory=r\n"
        f"inner @ {url}/inner.tar.gz#subdirectory=in\n"
        f"direct @ {with_login(private.url, '${LOGIN}')}/{direct.name}\n"
    )
    plain.environ["LOGIN"] = "me:hunter2"
    describe(plain, requirements="requirements.txt")
    plain.asks("lock")
    commit(repository, project("left", "N = 10", "l/"))
    assert plain.asks("lock").json["written"] == []

    code = "import left, right, inner, direct, gadget; print(left.N, right.N, inner.N)"
    shutil.rmtree(plain.home / "cache/uv")
    plain.asks("install", "--locked")
    assert python_says(plain.env, code) == "1 2 3"
    assert set(plain.asks("install", "--locked").actions.values()) == {"present"}
    assert b"hunter2" not in (plain.env / "current/gfxsmith.json").read_bytes()

    assert b"hunter2" not in bytes_under(plain.home / "cache/git")
    assert str(tmp_path) not in "".join(texts(plain))

    plain.asks("lock", "--build")
    plain.asks("fetch", "--bundle", bundle := tmp_path / "bundle")
    assert b"hunter2" not in bytes_under(bundle)
    node = User(tmp_path / "node")
    node.asks("install", "--bundle", bundle, "--recipes", plain.folder / "recipes")
    assert python_says(node.env, code) == "1 2 3"


@pytest.mark.parametrize(
    "text",
    [
        "mine @ file:///home/me/mine-1.0-py3-none-any.whl ; sys_platform == 'win32'",
        "mine @ https://files.example.invalid/mine-1.0-py3-none-any.whl?token=hunter2",
    ],
)
def test_a_path_or_secret_is_refused_before_anything_is_asked(plain, text):
    describe(plain, packages=[text])
    refused = plain.asks("lock", "--offline", status=2)
    assert "cannot be recorded in a lock" in refused.err
    assert "hunter2" not in refused.out + refused.err


def test_an_index_that_lists_only_md5_gives_a_sha256(plain, pypi):
    path = pypi.add("old", "1.0")
    link = f'<a href="{path.name}#md5={hashlib.md5(path.read_bytes()).hexdigest()}">old</a>'
    (pypi.folder / "old/index.html").write_text(link)
    describe(plain, packages=["old"])
    plain.asks("lock")
    pin = tomllib.loads(texts(plain)[0])["packages"][0]
    assert pin["wheels"][0]["hashes"] == {"sha256": sha256(path)}
    assert plain.asks("lock").json["written"] == []


def test_no_setting_of_uv_turns_the_hashes_off(plain, pypi, tmp_path):
    describe(plain, packages=["mine"])
    plain.asks("lock")
    wheel(pypi.folder / ".made", "mine", "1.0", {"mine.py": "TAMPERED = True"})
    (config := tmp_path / "uv.toml").write_text("[pip]\nverify-hashes = false\n")
    lax = {"UV_NO_VERIFY_HASHES": "1", "UV_CONFIG_FILE": str(config)}
    assert "Hash mismatch" in plain.asks("install", "--locked", status=4, **lax).err


def test_a_mirror_need_not_have_every_file(plain, pypi, tmp_path):
    made = pypi.add("both", "1.0")
    pypi.publish("both", sdist_of(made, "both", "1.0"))
    describe(plain, packages=["both"])
    plain.asks("lock")
    with index(tmp_path / "wheels-only") as mirror:
        mirror.publish("both", made)
        plain.configure(mirrors={"pypi": mirror.url})
        pypi.asked.clear()
        plain.asks("install", "--locked")
    assert pypi.asked == ["/pip/pip-1.0-py3-none-any.whl"]


def test_a_short_commit_is_pinned_whole_and_a_damaged_source_is_not_built(plain, tmp_path):
    whole = commit(repository := tmp_path / "upstream", source_files())
    gadget(plain, source={"git": repository.as_uri(), "commit": whole[:12]})
    assert plain.asks("lock").json["components"][0]["commit"] == whole
    plain.asks("fetch", "--locked")
    for path in plain.home.glob("cache/git/*/payload/__init__.py"):
        path.write_text("ANSWER = 0\n")
    assert "is damaged" in plain.asks("install", "--locked", "--offline", status=4).err
    plain.asks("install", "--locked")
    assert python_says(plain.env, "import gadget; print(gadget.ANSWER)") == "42"
