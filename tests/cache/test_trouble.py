"""A shared cache in trouble costs one warning and a build."""

import errno
import fcntl
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.cache import shared as shared_module
from gfxsmith.cache.shared import SharedCache
from gfxsmith.cache.store import HttpStore
from gfxsmith.cache.wheels import WheelCache
from tests.support.servers import basic, nobody_home
from tests.support.stores import PASSWORD, Place, allowed_only

KEY, OTHER = "a" * 64, "b" * 64
long = pytest.mark.long


def installs(node, *keys):
    """As the builder does it. Returns the keys that had to be built."""
    built = []
    for key in keys:
        if not node.wheels.get(key):
            with node.wheels.building(key, "toy"):
                if not node.wheels.get(key):
                    node.wheels.explain_miss({"recipe": {"name": "toy"}})
                    built.append(key)
                    assert node.builds(key).read_bytes() == b"wheel"
    return built


def test_a_folder_that_is_not_one(tmp_path, machine):
    (tmp_path / "file").touch()
    node = machine(Place("folder", str(tmp_path / "file/cache")))
    assert installs(node, KEY, OTHER) == [KEY, OTHER]
    (caution,) = node.cautions
    assert "cannot be read: Not a directory" in caution


def test_a_folder_needs_no_flock_and_no_links_and_stays_open_to_its_group(
    folder, machine, monkeypatch
):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "not here")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(os, "link", refuse)
    (root := Path(folder.url)).mkdir()
    root.chmod(0o2775)
    assert folder.store.create("a/b/claim", b"1") and not folder.store.create("a/b/claim", b"2")
    umask = os.umask(0o077)
    try:
        machine(folder).builds(KEY)
    finally:
        os.umask(umask)
    assert machine(folder).wheels.get(KEY)
    assert {path.stat().st_mode & 0o7777 for path in root.rglob("*")} == {0o2775, 0o664}


def test_a_folder_that_is_only_read_must_be_there(folder, machine):
    node = machine(folder, GFXSMITH_CACHE_READ_ONLY="1")
    assert installs(node, KEY) == [KEY]
    assert "No such file" in node.cautions[0]


def test_credentials_in_a_recipe_are_not_shared(folder, machine):
    source = {"git": f"https://me:{PASSWORD}@example.org/x?token={PASSWORD}"}
    (node := machine(folder)).builds(KEY, source=source)
    manifests = [*Path(folder.url).rglob("*.json"), *node.home.rglob("*.json")]
    assert not any(PASSWORD in path.read_text() for path in manifests)
    assert node.wheels.explain_miss({"recipe": {"name": "toy"}, "source": source}) is None


@long
def test_an_upload_is_sent_whole_the_second_time(http, machine):
    http.server.fails(503, ".whl", times=1, methods=("PUT",))
    machine(http).builds(KEY)
    assert machine(http).wheels.get(KEY).read_bytes() == b"wheel"


@long
@pytest.mark.parametrize("how", [200, 503, "silent"])
def test_an_s3_endpoint_that_misbehaves(s3, http, machine, how):
    from gfxsmith.cache.s3 import S3Store

    http.server.authorization = None
    http.server.fails(how, methods=("GET", "HEAD", "PUT", "DELETE"))
    node = machine()
    environ = s3.environ | {"AWS_ENDPOINT_URL": http.server.url}
    store = S3Store(s3.url, environ, node.events.append, timeout_s=0.3)
    shared = SharedCache(store, s3.url, node.events.append)
    assert shared.entries("wheels") == []
    node.wheels = WheelCache(node.home / "wheels", node.events.append, shared)
    assert installs(node, KEY) == [KEY]
    assert len(node.cautions) == 1


@long
@pytest.mark.parametrize("how", [429, 500, 503, 401, "drop", "silent"])
def test_a_server_that_is_down_is_asked_once(http, machine, how):
    http.server.fails(how)
    node = machine()
    store = HttpStore(http.url, "sesame", node.events.append, timeout_s=0.3)
    shared = SharedCache(store, http.url, node.events.append)
    node.wheels = WheelCache(node.home / "wheels", node.events.append, shared)
    assert installs(node, KEY, OTHER) == [KEY, OTHER]
    assert len(node.cautions) == 1
    assert len(http.server.asked) <= 2


@long
@pytest.mark.parametrize("kind", ["http", "s3"])
def test_nobody_listens(s3, machine, kind):
    with nobody_home() as url:
        secret = url.replace("//", f"//me:{PASSWORD}@")
        node = machine(s3, AWS_ENDPOINT_URL=url) if kind == "s3" else machine(Place(kind, secret))
        assert installs(node, KEY, OTHER) == [KEY, OTHER]
    (caution,) = node.cautions
    assert "Connection refused" in caution and PASSWORD not in caution


@long
def test_a_server_that_comes_back_gets_the_end_of_a_long_build(http, machine, monkeypatch):
    monkeypatch.setattr(shared_module, "PAUSE_S", 0.1)
    http.server.fails(503, times=2)
    node = machine(http)
    assert node.wheels.get(KEY) is None
    time.sleep(0.1)
    node.builds(KEY)
    assert machine(http).wheels.get(KEY)


@long
@pytest.mark.parametrize("how", ["cut", "truncate", "wrong"])
def test_a_transfer_that_goes_wrong_is_resumed_or_not_used(http, machine, how):
    machine(http).builds(KEY, content := os.urandom(400_000))
    http.server.fails(how, ".whl", times=1)
    node = machine(http)
    wheel = node.wheels.get(KEY)
    assert wheel.read_bytes() == content if how == "cut" else wheel is None
    assert (http.server.asked[-1][2] > 0) == (how == "cut") == (not node.cautions)


@long
@pytest.mark.parametrize("status", [403, 405, 507, 302])
def test_a_server_that_takes_nothing_still_gives(http, machine, status):
    machine(http).builds(KEY)
    http.server.fails(status, methods=("PUT", "DELETE"))
    node = machine(http)
    assert installs(node, OTHER, KEY, "c" * 64) == [OTHER, "c" * 64]
    (caution,) = node.cautions
    assert "cannot be written" in caution


@long
def test_a_bucket_behind_http_says_forbidden_for_what_it_lacks(http, machine):
    machine(http).builds(KEY)
    http.server.fails(403, f"{OTHER}/manifest.json")
    node = machine(http, GFXSMITH_CACHE_READ_ONLY="yes")
    assert installs(node, OTHER, KEY) == [OTHER]
    assert node.cautions == []


@long
def test_a_plain_server_with_no_conditions_and_no_delete(http, machine):
    http.server.conditional = False
    http.server.fails(405, methods=("DELETE",))
    failing = machine(http)
    with pytest.raises(ZeroDivisionError), failing.wheels.building(KEY, "toy"):
        raise ZeroDivisionError
    nodes = [machine(http) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        assert any(pool.map(lambda node: installs(node, KEY), nodes))
    assert machine(http).wheels.get(KEY)
    assert not any(node.cautions for node in [failing, *nodes])


@long
@pytest.mark.parametrize("actions", [["s3:GetObject"], ["s3:GetObject", "s3:ListBucket"]])
def test_a_bucket_that_may_only_be_read(s3, machine, actions):
    machine(s3).builds(KEY)
    node = machine(replace(s3, environ=allowed_only(s3.environ, *actions)))
    assert installs(node, OTHER, KEY) == [OTHER]
    (caution,) = node.cautions
    assert "cannot be written: it answered AccessDenied" in caution
    assert node.wheels.shared.entries("wheels") == [KEY]


@long
def test_a_wrong_secret_and_a_missing_bucket_are_named(s3, machine):
    wrong = machine(s3, AWS_SECRET_ACCESS_KEY="hunter2")
    missing = machine(replace(s3, url="s3://no-such-bucket"))
    for node, told in ((wrong, "SignatureDoesNotMatch"), (missing, "NoSuchBucket")):
        assert installs(node, KEY) == [KEY]
        (caution,) = node.cautions
        assert told in caution and "hunter2" not in caution


@long
def test_netrc_serves_and_a_token_or_the_url_overrules_it(http, machine, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password from-netrc\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    machine(http).builds(KEY)
    for password, url in [
        ("from-netrc", http.url),
        ("p@ss é", http.url.replace("//", "//me:p%40ss%20%C3%A9@")),
    ]:
        http.server.authorization = basic("me", password)
        assert machine(Place("http", url)).wheels.get(KEY)


@long
def test_offline_uses_a_folder_and_no_server(http, folder, machine):
    machine(folder).builds(KEY)
    assert machine(folder, GFXSMITH_OFFLINE="1").wheels.get(KEY)
    assert installs(machine(http, GFXSMITH_OFFLINE="1"), KEY) == [KEY]
    assert http.server.asked == []


@pytest.mark.parametrize(
    "url",
    [
        "ftp://me:hunter2@host/x",
        "http://",
        "s3://",
        "http://me:hunter2/x@host",
        "http://h/?sig=hunter2",
    ],
)
def test_an_address_that_cannot_be_a_cache_is_refused(machine, url):
    with pytest.raises(UsageError) as refused:
        machine(Place("?", url))
    assert "s3://BUCKET" in refused.value.hint and "hunter2" not in refused.value.message
