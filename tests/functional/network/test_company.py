"""A proxy, a certificate of its own and a private mirror: for our requests, uv and git alike."""

import os
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from gfxsmith.base import http
from gfxsmith.base.errors import GfxsmithError
from gfxsmith.base.events import discard
from gfxsmith.base.http import Net
from gfxsmith.config.load import load_settings
from gfxsmith.operations.services import Services
from gfxsmith.packages.uv import InstallSpec
from gfxsmith.sources.git import Git
from tests.support.index import Index, sha256
from tests.support.servers import basic, company_certificate, file_server, proxy_to
from tests.support.user import User
from tests.support.world import gadget, source_files, venv

pytestmark = [pytest.mark.long, pytest.mark.needs("git", "openssl")]
PASSWORD = "hunter2"
clients = pytest.mark.parametrize("client", ["ours", "uv", "git"])


@pytest.fixture(scope="module")
def company(tmp_path_factory):
    folder = tmp_path_factory.mktemp("company")
    (served := folder / "served").mkdir()
    mirror = Index(served, "", [])
    mirror.add("pip", "1.0")
    wheel = mirror.add("thing", "1.0")
    for name, text in source_files().items():
        (served / "tool.git" / name).parent.mkdir(parents=True, exist_ok=True)
        (served / "tool.git" / name).write_text(text)
    git = ["git", "-C", served / "tool.git", "-c", "user.name=t", "-c", "user.email=t@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "One"]):
        subprocess.run([*git, *words], check=True)
    commit = subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()
    authority = company_certificate(folder / "certificates")
    with file_server(served) as plain, file_server(served, authority) as tls:
        yield SimpleNamespace(plain=plain, tls=tls, ca=str(authority), wheel=wheel, commit=commit)


@pytest.fixture
def fetches(company, tmp_path, monkeypatch):
    """Fetches one thing from a server that mirrors all, with only these variables set."""
    company.plain.authorization = company.tls.authorization = None
    python = venv(tmp_path / "venv") / "bin/python"
    monkeypatch.setitem(Net.__init__.__kwdefaults__, "backoff_s", 0)
    attempts = iter(range(99))

    def fetch(client, url, **given):
        home = tmp_path / f"home{next(attempts)}"
        environ = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "GFXSMITH_HOME": str(home)}
        environ |= {"UV_DEFAULT_INDEX": url, "UV_HTTP_RETRIES": "0", **given}
        with mock.patch.dict(os.environ, environ, clear=True):
            tools = Services(load_settings(cwd=tmp_path), discard)
            if client == "ours":
                tools.downloads.from_index("thing", sha256(company.wheel), name_has=".whl")
            elif client == "uv":
                tools.uv.install_exactly(python, InstallSpec(["thing"]))
            else:
                git = Git(home / "git", tools.net, environ)
                git.export(f"{url}/tool.git", company.commit, [], home / "source")

    return fetch


def refused(fetch, *arguments, **given):
    with pytest.raises(GfxsmithError) as raised:
        fetch(*arguments, **given)
    assert raised.value.exit_code == 4, raised.value.message
    return raised.value


@clients
def test_a_certificate_is_refused_until_it_is_named(company, fetches, client):
    assert "SSL_CERT_FILE" in refused(fetches, client, company.tls.url).hint
    for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        fetches(client, company.tls.url, **{name: company.ca})


@pytest.mark.parametrize("client", ["ours", "uv"])  # git reads the system's store by itself
def test_the_systems_certificates_are_trusted(company, fetches, client, monkeypatch):
    monkeypatch.setattr(http, "_SYSTEM_BUNDLES", ("/absent", company.ca))
    fetches(client, company.tls.url)


@pytest.mark.parametrize("client", ["ours", "uv"])
def test_pips_certificate_and_trusted_host_hold(company, fetches, client):
    fetches(client, company.tls.url, PIP_CERT=company.ca)
    fetches(client, company.tls.url, PIP_TRUSTED_HOST="127.0.0.1")
    refused(fetches, client, company.tls.url, PIP_TRUSTED_HOST="elsewhere.example")


@clients
@pytest.mark.parametrize("name", ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY"])
def test_a_proxy_with_a_password(company, fetches, client, name):
    url = (company.tls if name == "HTTPS_PROXY" else company.plain).url
    trusting = {"SSL_CERT_FILE": company.ca}
    with proxy_to(url, basic("me", PASSWORD)) as (proxy, carried):
        right, wrong = (proxy.replace("//", f"//{who}:{PASSWORD}@") for who in ("me", "you"))
        fetches(client, url, **trusting, **{name: right, "NO_PROXY": "127.0.0.1"})
        assert not carried
        error = refused(fetches, client, url, **trusting, **{name: wrong})
        assert "HTTPS_PROXY" in error.hint and PASSWORD not in error.message
        fetches(client, url, **trusting, **{name: right})
        assert carried


@clients
def test_a_private_mirror(company, fetches, client, tmp_path):
    url = company.plain.url
    company.plain.authorization = basic("me", f"{PASSWORD}@/")
    assert "netrc" in refused(fetches, client, url).hint
    fetches(client, url.replace("//", f"//me:{PASSWORD}%40%2F@"))
    (tmp_path / ".netrc").write_text(f"machine 127.0.0.1\nlogin me\npassword {PASSWORD}@/\n")
    (tmp_path / ".netrc").chmod(0o600)
    fetches(client, url)


def test_git_gives_up_on_a_silent_server(company, fetches, monkeypatch):
    monkeypatch.setattr(http, "STALL_S", 1)
    company.plain.fails("silent", "refs", times=1)
    assert "too slow" in refused(fetches, "git", company.plain.url).message


def test_an_install_behind_all_three_shows_and_stores_no_password(company, tmp_path):
    server = company.tls
    server.authorization = basic("me", PASSWORD)
    url = server.url.replace("//", f"//me:{PASSWORD}@")
    user = User(tmp_path, SimpleNamespace(url=url)).has_clang()
    user.configure(mirrors={"pypi": url, f"{server.url}/public": url})
    source = {"git": f"{server.url}/public/tool.git", "commit": company.commit}
    gadget(user, source=source, run={"requires": ["thing"]})
    request = ("install", "gadget", "--arch", "gfx942", "--python", sys.executable)
    with proxy_to(server.url, basic("me", PASSWORD)) as (proxy, carried):
        user.environ.pop("REQUESTS_CA_BUNDLE", None)
        user.environ |= {"SSL_CERT_FILE": company.ca, "UV_HTTP_RETRIES": "0"}
        user.environ["HTTPS_PROXY"] = proxy.replace("//", f"//me:{PASSWORD}@")
        runs = []
        for ending in ("/pip/", "refs"):
            server.fails(401, ending)
            runs.append(user.asks(*request, status=4))
        server.recovers()
        runs.append(user.asks(*request, "--cache", f"{url}/cache"))
    assert carried and any(method == "PUT" for method, _, _ in server.asked)
    assert not any(PASSWORD in ran.out + ran.err for ran in runs)
    written = [*user.home.rglob("*"), *(server.folder / "cache").rglob("*")]
    files = [path for path in written if path.is_file() and not path.is_symlink()]
    holding = [path for path in files if PASSWORD.encode() in path.read_bytes()]
    assert holding == [user.home / "gfxsmith.toml"]
