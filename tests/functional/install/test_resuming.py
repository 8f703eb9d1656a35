"""A package's download goes on where it stopped, though uv's own begins again."""

import random

import pytest

from tests.support.index import Index
from tests.support.locks import describe, edit
from tests.support.servers import file_server
from tests.support.user import python_says
from tests.support.world import gadget, venv

pytestmark = pytest.mark.long
WHEEL = "large-1.0-py3-none-any.whl"


@pytest.fixture
def mirror(user, tmp_path):
    with file_server(tmp_path / "mirror") as server:
        served = Index(server.folder, server.url, [])
        served.add("pip", "1.0")
        served.add("large", "1.0", {"large.py": "", "data": random.Random(0).randbytes(2**20)})
        page, metadata = server.folder / "large/index.html", "Metadata-Version: 2.1\n"
        edit(page, "<a ", '<a data-core-metadata="true" ')
        page.with_name(f"{WHEEL}.metadata").write_text(metadata + "Name: large\nVersion: 1.0\n")
        user.configure(mirrors={"pypi": server.url})
        user.environ["UV_HTTP_RETRIES"] = "0"
        gadget(user)
        describe(user, components=["split-qkv"], packages=["large"])
        yield server


@pytest.mark.parametrize("locked", [True, False])
def test_a_wheel_that_breaks_off_is_finished_by_a_later_run(user, mirror, tmp_path, locked):
    user.asks("lock")
    theirs = venv(tmp_path / "theirs")
    flags = ["--locked"] if locked else ["--into", theirs]
    mirror.fails("cut", WHEEL)
    assert (
        "download was interrupted"
        in user.asks("install", *flags, status=4).json["error"]["message"]
    )

    mirror.recovers()
    mirror.asked.clear()
    user.asks("install", *flags)
    starts = [start for _, path, start in mirror.asked if path.endswith(WHEEL)]
    assert 0 not in starts
    assert any(2**18 < start < 2**20 for start in starts)
    python_says(user.folder / ".gfxsmith" if locked else theirs, "import large")


def test_one_break_costs_no_second_run(user, mirror):
    user.asks("lock")
    mirror.fails("cut", WHEEL, times=2)
    assert "retrying with resume support" in user.asks("install", "--locked").err


def test_a_mirror_that_forbids_asks_for_credentials(user, mirror):
    mirror.fails(403)
    assert "credentials" in user.asks("install", status=4).json["error"]["hint"]
