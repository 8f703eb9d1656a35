"""AMD's index as it is: no hashes, upload times or metadata files."""

import random
import shutil
from collections import Counter

import pytest

from tests.support.index import Index, wheel
from tests.support.locks import describe, locked, texts
from tests.support.servers import file_server
from tests.support.user import python_says
from tests.support.world import PREBUILT, fill_like_amd, sdist_of

pytestmark = pytest.mark.long
AMD = "https://stable.repo.amd.com/rocm/whl-next"


def downloads(index):
    counted = Counter(path for path in index.asked if not path.endswith("/"))
    index.asked.clear()
    return counted


def test_lock_downloads_each_file_once_and_nothing_when_nothing_has_changed(user, amd, pypi):
    fill_like_amd(amd)
    describe(user, components=["torch"], recipes=[], rocm="pip")
    user.asks("lock")
    assert set(downloads(amd).values()) == {1}
    assert amd.url not in "".join(texts(user))
    describe(user, components=["torch"], recipes=[], rocm="pip", packages=["fsspec>=2"])
    user.asks("lock", "--upgrade-all")
    describe(user, components=["torch"], recipes=[])
    (user.folder / "gfxsmith.lock").unlink()
    user.asks("lock")
    user.asks("install", "--locked")
    assert not downloads(amd)
    for name in ("downloads", "uv"):
        shutil.rmtree(user.home / "cache" / name)
    assert user.asks("lock").json["written"] == []
    assert not downloads(amd)


@pytest.mark.parametrize("command", ["install", "lock"])
def test_a_download_that_breaks_goes_on_in_a_later_run(user, tmp_path, command):
    with file_server(tmp_path / "amd") as server:
        amd = Index(server.folder, server.url, [], hashes=False)
        fill_like_amd(amd)
        large = {"core.py": "", "data": random.Random(0).randbytes(2**21)}
        name = wheel(amd.folder / ".made", "rocm-sdk-core", "10.1.0", large).name
        user.configure(mirrors=user.settings["mirrors"] | {AMD: amd.url})
        user.environ["UV_HTTP_RETRIES"] = "0"
        server.fails("cut", name)
        assert (
            "download was interrupted"
            in user.asks(command, "torch", status=4).json["error"]["message"]
        )
        server.recovers()
        server.asked.clear()
        user.asks(command, "torch")
        starts = [
            start
            for verb, path, start in server.asked
            if (verb, path[-len(name) :]) == ("GET", name)
        ]
        assert starts and 0 not in starts


@pytest.mark.parametrize("command", ["install", "lock"])
def test_exclude_newer_does_not_hide_the_stack(user, amd, pypi, command):
    fill_like_amd(amd)
    for page in pypi.folder.glob("*/index.html"):
        page.write_text(
            page.read_text().replace("<a ", '<a data-upload-time="2020-01-01T00:00:00Z" ')
        )
    user.asks(command, "torch", UV_EXCLUDE_NEWER="7 days")


def test_a_lock_pins_the_tools_that_build_an_sdist(user, pypi, tmp_path):
    def publish_tools(version):
        for name in ("declared", "asked"):
            mark = tmp_path / f"ran-{name}-{version}"
            pypi.add(name, version, {f"{name}.py": f"open({str(mark)!r}, 'w')"})

    publish_tools("1.0")
    backend = PREBUILT.replace("    (wheel,)", "    import declared, asked\n    (wheel,)")
    backend += "def get_requires_for_build_wheel(config_settings=None): return ['asked']"
    built = wheel(tmp_path, "source", "1.0")
    pypi.publish("source", sdist_of(built, "source", "1.0", backend, requires=["declared"]))
    describe(user, components=["split-qkv"], recipes=[], packages=["source"])
    user.asks("lock")
    (tools,) = locked(user)["build-tools"].values()
    assert [pin["name"] for pin in tools] == ["asked", "declared"]

    publish_tools("2.0")
    shutil.rmtree(user.home / "cache/uv")
    assert user.asks("lock").json["written"] == []
    user.asks("install", "--locked")
    python_says(user.folder / ".gfxsmith", "import source")
    assert not list(tmp_path.glob("ran-*-2.0"))
