"""Looking runs nothing of a clone's, tokens go only where the user said, and secrets stay."""

import json
import shutil
import sys

import pytest

from gfxsmith.base.urls import redact
from gfxsmith.cache.shared import open_store
from tests.support.index import Index, index
from tests.support.locks import bytes_under, describe, texts
from tests.support.pips import site_of
from tests.support.servers import file_server
from tests.support.user import User, python_says
from tests.support.world import gadget

LOOKING = ["plan", "status", "env", "doctor", "cache key", "cache info", "__complete remove g"]


def look_around(user):
    for command in (*LOOKING, "doctor"):
        assert "Traceback" not in user.starts(*command.split()).communicate()[1]


@pytest.mark.long
@pytest.mark.parametrize("planted", ["python", "pth", "venv"])
def test_an_environment_that_came_with_a_clone_is_not_run(user, pypi, tmp_path, planted):
    describe(user, components=["split-qkv"], recipes=[])
    user.asks("install")
    assert "only the machine" not in user.starts("doctor").communicate()[1]
    victim, ran = User(tmp_path / "victim", pypi).has_clang(), tmp_path / "ran"
    shutil.copytree(user.folder, victim.folder, symlinks=True, dirs_exist_ok=True)
    env = victim.folder / ".gfxsmith"
    (site_of(env) / "evil.pth").write_text(f"import os; open({str(ran)!r}, 'w')")
    if planted == "python":
        (env / "bin/python").unlink()
        (env / "bin/python").write_text(f"#!/bin/sh\ntouch {ran}")
        (env / "bin/python").chmod(0o755)
    if planted == "venv":
        (env / ".gfxsmith-environment-1").unlink()
    look_around(victim)
    assert not ran.exists()
    python_says(env, "")
    assert ran.exists()


@pytest.mark.long
def test_a_python_that_a_clone_names_is_not_run(user, tmp_path):
    (user.folder / "python3.11").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran")
    (user.folder / "python3.11").chmod(0o755)
    describe(user, components=["triton"], recipes=[], python="./python3.11")
    look_around(user)
    assert not (tmp_path / "ran").exists()
    describe(user, components=["split-qkv"], recipes=[], python=sys.executable)
    assert user.asks("plan").json["python"] == f"3.{sys.version_info.minor}"


def test_the_cache_token_goes_only_to_a_cache_that_the_user_named(user, tmp_path):
    with file_server(tmp_path / "cache") as server:
        server.authorization = "Bearer sesame"
        describe(user, recipes=[], cache=server.url)
        assert "is not sent" in user.asks("cache", "info", GFXSMITH_CACHE_TOKEN="sesame").err
        assert not server.asked
        user.asks("cache", "info", "--cache", server.url, GFXSMITH_CACHE_TOKEN="sesame")
        assert server.asked


@pytest.mark.parametrize(
    ("url", "withheld"),
    [("http://cache.invalid", True), ("https://cache.invalid", False), ("http://[::1]:1", False)],
)
def test_the_cache_token_is_never_sent_in_the_clear(url, withheld):
    said = []
    open_store(url, {"GFXSMITH_CACHE_TOKEN": "sesame"}, said.append)
    assert bool(said) == withheld


def test_the_hub_token_does_not_follow_a_projects_mirror(user, tmp_path):
    with file_server(tmp_path / "hub") as server:
        server.authorization = "Bearer hf_secret"
        mirrors = {"https://huggingface.co": server.url}
        describe(user, components=["flash-attention"], recipes=[], mirrors=mirrors)
        user.asks("plan", "--for-model", "org/model", status=4, HF_TOKEN="hf_secret")
        user.asks(
            "plan",
            "--for-model",
            "org/model",
            status=4,
            HF_ENDPOINT=server.url,
            HF_TOKEN="hf_secret",
            HF_HUB_OFFLINE="1",
        )
        assert not server.asked


@pytest.mark.long
def test_a_token_in_an_indexs_path_is_stored_nowhere_and_each_machine_uses_its_own(user, tmp_path):
    with index(tmp_path / "host") as host:
        (host.folder / "hunter2/simple").mkdir(parents=True)
        private = Index(host.folder / "hunter2/simple", "", [])
        private.add("pip", "1.0")
        private.add("secret", "1.0")
        user.configure(mirrors={"pypi": f"{host.url}/hunter2/simple"})
        describe(user, components=["split-qkv"], recipes=[], packages=["secret"])
        said = user.asks("lock").out + "".join(texts(user))

        (host.folder / "other4").symlink_to("hunter2")
        user.configure(mirrors={"pypi": f"{host.url}/other4/simple"})
        host.asked.clear()
        said += user.asks("install", "--locked").out + user.asks("export", "sbom").out
        assert not any("hunter2" in path for path in host.asked)
        assert "hunter2" not in said and "other4" not in said


@pytest.mark.long
def test_a_secret_that_a_build_or_a_check_prints_reaches_no_log_or_report(user):
    url = "https://me:' + 'hunter2@host.example/t/' + 'hunter2/x"
    gadget(user, before=f"print('{url}')", code=f"raise ImportError('{url}')")
    reports = ["--junit", "out/j.xml", "--markdown", "out/r.md"]
    ran = user.asks("install", "gadget", *reports, status=6)
    written = bytes_under(user.folder / "out") + bytes_under(user.home / "cache/logs")
    assert written.count(b"host.example") >= 3
    assert "hunter2" not in ran.out + ran.err + written.decode()
    user.writes_recipe("u", version="1", source={"git": "http://me:hunter2@h/u", "ref": "v1"})
    assert "hunter2" not in json.dumps(user.asks("show", "u").json)


@pytest.mark.parametrize(
    ("url", "hidden"),
    [
        ("https://conda.anaconda.org/t/ab-1234/org/simple", "ab-1234"),
        ("https://dl.cloudsmith.io/x7Kq2mZ9pL4vB8nR/org/repo/python/simple/", "x7Kq2mZ9pL4vB8nR"),
        ("https://host.example/ghp_abcdefghijklmnopqrstuvwxyz/x", "ghp_"),
        ("https://github.com/org/Qwen2ForCausalLM/archive/v1.tar.gz", None),
        (f"https://files.pythonhosted.org/packages/ab/cd/{'0f' * 30}/x-1.whl", None),
        ("ssh://git@github.com/org/t", None),
    ],
)
def test_tokens_in_a_path_are_told_from_names(url, hidden):
    assert hidden not in redact(url) if hidden else redact(url) == url
