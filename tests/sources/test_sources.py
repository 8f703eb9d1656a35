import pytest

from gfxsmith.base.errors import FetchError
from gfxsmith.sources.archives import unpack
from tests.support.git import commit, git
from tests.support.index import sha256, tarball
from tests.support.user import python_says
from tests.support.world import gadget, source_files

PATCH = """\
--- a/payload/__init__.py
+++ b/payload/__init__.py
@@ -1 +1 @@
-ANSWER = 42
+ANSWER = 43
"""


def answer(user):
    return python_says(user.env, "import gadget; print(gadget.ANSWER)")


@pytest.fixture
def sdist(pypi, tmp_path):
    files = {f"gadget-1.0/{name}": text for name, text in source_files().items()}
    path = pypi.publish("gadget", tarball(tmp_path / "gadget-1.0.tar.gz", files))
    return {"sdist": "gadget", "sha256": sha256(path)}


@pytest.mark.needs("git")
def test_an_sdist_is_patched_and_rewritten_also_inside_a_work_tree(user, sdist):
    git(user.home, "init")
    rewrite = {"file": "payload/__init__.py", "old": "43", "new": "44"}
    source = sdist | {"patches": ["a.patch"]}
    gadget(user, source=source, files={"a.patch": PATCH}, build={"rewrite": [rewrite]})
    user.asks("install", "gadget")
    assert answer(user) == "44"


@pytest.mark.needs("git")
def test_a_patch_that_does_not_apply_stops_the_build(user, sdist):
    stale = PATCH.replace("42", "41")
    gadget(user, source=sdist | {"patches": ["a.patch"]}, files={"a.patch": stale})
    assert "a.patch does not apply" in user.asks("install", "gadget", status=5).err


def test_a_wrong_hash_is_status_4(user, sdist):
    gadget(user, source=sdist | {"sha256": "0" * 64})
    assert sdist["sha256"] in user.asks("install", "gadget", status=4).err


@pytest.mark.parametrize("digits", [40, 12])
@pytest.mark.needs("git")
def test_git_gives_the_pinned_commit_and_its_submodule(user, tmp_path, digits):
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    commit(inner, {"__init__.py": "ANSWER = 'pinned'\n"})
    commit(outer, {k: v for k, v in source_files().items() if "payload" not in k})
    git(outer, "submodule", "add", inner.as_uri(), "lib")
    pinned = commit(outer, {})
    commit(inner, {"__init__.py": "ANSWER = 'later'\n"})
    commit(outer, {"backend.py": "raise SystemExit('later')"})
    source = {"git": "https://git.example.invalid/outer", "commit": pinned[:digits]}
    user.configure(
        mirrors=user.settings["mirrors"] | {"https://git.example.invalid": tmp_path.as_uri()}
    )
    use_submodule = "os.mkdir('payload'); os.rename('lib/__init__.py', 'payload/__init__.py')"
    gadget(user, source=source | {"submodules": ["lib"]}, before=use_submodule)
    user.asks("install", "gadget")
    assert answer(user) == "pinned"

    gadget(user, source=source | {"commit": "0" * digits})
    user.asks("install", "gadget", status=4)


@pytest.mark.parametrize(
    ("files", "told"), [({"../outside": "x"}, "outside"), ({"big": "x" * 2**21}, "over 1 MiB")]
)
def test_an_archive_stays_in_its_folder_and_its_bounds(tmp_path, files, told):
    archive = tarball(tmp_path / "a.tar.gz", files)
    with pytest.raises(FetchError, match=told):
        unpack(archive, tmp_path / "source", limit_bytes=2**20)
    assert list(tmp_path.iterdir()) == [archive]


def test_skipped_folders_are_not_unpacked(tmp_path):
    archive = tarball(tmp_path / "a.tar.gz", {"top/lib/a": "", "top/library/b": ""})
    unpack(archive, tmp_path / "source", ["lib"])
    assert [path.name for path in (tmp_path / "source").iterdir()] == ["library"]
