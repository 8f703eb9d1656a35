import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from gfxsmith.base.errors import FetchError, UsageError
from gfxsmith.base.http import Net
from gfxsmith.modelconfig.read import fetch_config


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        allowed = self.headers.get("Authorization") == "Bearer secret"
        status, body = {
            "/org/open/resolve/main/config.json": (307, b""),
            "/stored/config.json": (200, b'{"from": "main"}'),
            "/org/open/resolve/refs%2Fpr%2F1/config.json": (200, b'{"from": "pr"}'),
            "/org/gated/resolve/main/config.json": (200, b"{}") if allowed else (401, b""),
            "/org/portal/resolve/main/config.json": (200, b"<html>"),
        }.get(self.path, (404, b""))
        self.send_response(status)
        self.send_header("Location", "/stored/config.json")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def fetch(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def fetch(reference, offline=False, **environ):
            environ["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}/"
            environ["HF_HOME"] = str(tmp_path)
            net = Net(offline=offline)
            return fetch_config(reference, net=net, cache_dir=tmp_path, environ=environ).read_text()

        yield fetch
        server.shutdown()


def test_each_revision_is_downloaded_once(fetch):
    for offline in (False, True):
        assert fetch("org/open", offline) == '{"from": "main"}'
        assert fetch("org/open@refs/pr/1", offline) == '{"from": "pr"}'


def test_offline_without_a_copy(fetch):
    with pytest.raises(FetchError, match="org/open has not been downloaded"):
        fetch("org/open", offline=True)


def test_a_gated_model(fetch):
    with pytest.raises(FetchError, match="gated") as refusal:
        fetch("org/gated")
    assert "set HF_TOKEN" in refusal.value.hint
    assert fetch("org/gated", HF_TOKEN="secret\n") == "{}"


def test_the_token_of_a_login(fetch, tmp_path):
    (tmp_path / "token").write_text("secret\n")
    assert fetch("org/gated") == "{}"


def test_a_garbled_token_is_not_shown(fetch):
    with pytest.raises(UsageError) as error:
        fetch("org/gated", HF_TOKEN="secret\nmore")
    assert "secret" not in error.value.message + error.value.hint


def test_a_missing_model(fetch):
    with pytest.raises(FetchError, match=r"no config\.json for org/absent at main"):
        fetch("org/absent")


def test_an_answer_that_is_no_json_is_not_kept(fetch, tmp_path):
    with pytest.raises(FetchError, match="did not answer with JSON"):
        fetch("org/portal")
    assert not list(tmp_path.rglob("*.json"))
