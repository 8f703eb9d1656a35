import hashlib
import random
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

import pytest

from gfxsmith.base.errors import FetchError
from gfxsmith.base.events import Downloading
from gfxsmith.base.http import Net
from gfxsmith.cache.downloads import Downloads
from tests.support.index import serving

BODY = random.Random(1).randbytes(400_000)
SHA256 = hashlib.sha256(BODY).hexdigest()


@contextmanager
def server(*behaviours):
    """Answers each request in the next way; yields its URL and the offsets that were asked for."""
    script, offsets = list(behaviours), []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            how = script.pop(0) if script else "whole"
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            offsets.append(start)
            if isinstance(how, int):
                return self.send_error(how)
            start = 0 if how == "no-ranges" else start
            body = BODY[start:][::-1] if how == "wrong" else BODY[start:]
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body[: len(body) // 2] if how == "drop" else body)

        def log_message(self, *arguments):
            pass

    with serving(Handler) as url:
        yield f"{url}/file.tar.gz", offsets


def downloads(folder, **options):
    return Downloads(folder, Net(backoff_s=0, **options))


@pytest.mark.parametrize("trouble", [[503, 429], ["drop", "drop"], ["drop", "no-ranges"]])
def test_a_download_outlasts_trouble(tmp_path, trouble):
    events = []
    with server(*trouble) as (url, offsets):
        assert downloads(tmp_path, emit=events.append).from_url(url, SHA256).read_bytes() == BODY
    assert (offsets[-1] > 0) == ("drop" in trouble)
    assert events[-1] == Downloading("file.tar.gz", len(BODY), len(BODY), finished=True)


@pytest.mark.parametrize(
    ("trouble", "told"),
    [(["wrong"] * 2, "sha256"), ([404], "404"), ([503] * 9, "503"), (["drop"] * 9, "cannot fetch")],
)
def test_a_failed_download_leaves_no_file_and_shows_no_password(tmp_path, trouble, told):
    with server(*trouble) as (url, _), pytest.raises(FetchError, match=told) as raised:
        downloads(tmp_path).from_url(url.replace("//", "//me:hunter2@"), SHA256)
    assert "hunter2" not in raised.value.message
    assert not [path for path in tmp_path.glob("*/[!.]*") if path.is_file()]


def test_a_kept_file_serves_offline_unless_it_is_damaged(tmp_path):
    with server() as (url, offsets):
        path = downloads(tmp_path).from_url(url, SHA256)
        assert downloads(tmp_path, offline=True).from_url(url, SHA256) == path
        path.write_bytes(b"damaged")
        with pytest.raises(FetchError, match="not in the cache"):
            downloads(tmp_path, offline=True).from_url(url, SHA256)
        assert downloads(tmp_path).from_url(url, SHA256).read_bytes() == BODY
    assert len(offsets) == 2


def test_a_mirror_replaces_whole_path_segments_only():
    net = Net(mirrors={"https://a.example/rocm7.1/": "http://m/x", "https://a.example": "http://n"})
    assert net.mirrored("https://a.example/rocm7.1/torch/") == "http://m/x/torch/"
    assert net.mirrored("https://a.example/rocm7.14") == "http://n/rocm7.14"
