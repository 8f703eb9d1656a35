"""Every wait ends, and a stream that cannot be written gives no traceback."""

import subprocess
import sys
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

import pytest

from gfxsmith.base.filelocks import locked
from gfxsmith.cache import shared
from gfxsmith.cache.store import HttpStore
from gfxsmith.environment import managed
from tests.support.index import serving
from tests.support.world import gadget


class Trickle(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", "100000")
        self.end_headers()
        with suppress(OSError):
            for _ in range(150):
                self.wfile.write(b" ")
                time.sleep(0.2)

    def log_message(self, *arguments):
        pass


def test_the_time_limit_ends_the_wait_for_an_environment(user):
    with locked(managed.claim(user.env), "it", print):
        ran = user.waits_for("install", "split-qkv", "--time-limit", "0.2s", status=7)
    assert f"held {user.env}" in ran.err


@pytest.mark.long
def test_the_time_limit_ends_the_wait_for_a_cache_that_trickles(user):
    gadget(user)
    with serving(Trickle) as url:
        ran = user.waits_for("install", "gadget", "--cache", url, "--time-limit", "1s", status=7)
    assert "request timed out" in ran.err


def test_a_cache_that_trickles_is_given_up_with_no_time_limit_too(monkeypatch):
    monkeypatch.setattr(shared, "PATIENCE_S", 0.1)
    said = []
    with serving(Trickle) as url:
        cache = shared.SharedCache(HttpStore(url, None, print), url, said.append)
        assert cache.read("name") is None
    assert "request timed out" in said[0].text and not cache.readable


@pytest.mark.parametrize(
    ("line", "status"),
    [
        ("features gfx942 >&-", 0),
        ("features nothing 2>&-", 2),
        ("features nothing 2>/dev/full", 2),
        ("features gfx942 >/dev/full", 5),
        ("features gfx942 --json >/dev/full", 5),
        ("--help >/dev/full", 5),
    ],
)
def test_a_closed_or_full_stream(line, status):
    script = f'"$0" -m gfxsmith {line}'
    done = subprocess.run(["sh", "-c", script, sys.executable], capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr, "Exception" in done.stderr) == (
        status,
        0,
        0,
    )


def test_a_chain_of_needs_has_a_limit(user):
    for number in range(70):
        user.writes_recipe(f"r{number}", needs=[f"r{number + 1}" if number < 69 else "wandb"])
    assert "more than 64" in user.asks("plan", "r0", "--recipes", "recipes", status=2).err


def test_a_no_break_space_in_toml_reads_as_a_space(user):
    text = 'components\u00a0=\u00a0["split-qkv"]\u00a0# it\'s\narch = "RX\u00a07900 XTX"\n'
    (user.folder / "gfxsmith.toml").write_text(text)
    assert user.asks("plan").json["build_for"] == ["gfx1100"]
