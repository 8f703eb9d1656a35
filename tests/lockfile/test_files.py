"""Lock files that were damaged by hand, and addresses as a lock holds them."""

from copy import deepcopy

import pytest
import tomli_w

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.base.files import json_digest
from gfxsmith.base.urls import Addresses, refuse_unlockable, without_login
from gfxsmith.lockfile.files import read_locks
from gfxsmith.packages.requirements import Listing, read_pip_file

FILE = {"url": "https://files.example.invalid/a-1-py3-none-any.whl", "hashes": {"sha256": "a" * 64}}
STEP = {
    "name": "gadget",
    "recipe": "0",
    "wheel": {"name": "gadget-1-py3-none-any.whl", "key": "b" * 64, "sha256": "c" * 64},
    "build-requires": [{"name": "a", "version": "1", "wheels": [FILE]}],
}
NEED = {"library": "libc.so.6", "version": "GLIBC_2.25", "glibc": "2.25"}
LOCK = {"schema": 1, "components": ["gadget"], "archs": ["gfx942"], "machine": "x86_64"}
LOCK |= {"python": "3.12", "pylock": json_digest([]), "component": [STEP]}


def written(folder, lock):
    (folder / "gfxsmith.lock").write_text(tomli_w.dumps(lock))
    return folder


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("build-requires", [{"name": "a", "version": "1"}]),
        ("build-requires", [{"wheels": [FILE]}]),
        ("build-requires", [{"name": "a", "wheels": [FILE | {"hashes": {}}]}]),
        ("build-requires", [{"name": "a", "wheels": "none"}]),
        ("build-requires", [{"name": "a", "vcs": {"url": "x", "commit-id": "main"}}]),
        ("wheel", STEP["wheel"] | {"sha256": "../elsewhere"}),
        ("wheel", STEP["wheel"] | {"glibc": "new"}),
        ("wheel", STEP["wheel"] | {"needs": [NEED | {"glibc": "new"}]}),
        ("wheel", STEP["wheel"] | {"needs": [NEED | {"library": "../libc.so.6"}]}),
    ],
)
def test_a_pin_that_pins_nothing_is_refused(tmp_path, key, value):
    assert read_locks(written(tmp_path, LOCK)).lock.built_with("gadget") == {"a": "1"}
    lock = deepcopy(LOCK)
    lock["component"][0][key] = value
    with pytest.raises(UsageError, match=rf"component\.0\.{key}"):
        read_locks(written(tmp_path, lock))


def test_another_tools_pylock_never_passes_for_the_locks_own(tmp_path):
    written(tmp_path, LOCK | {"pylock": ""})
    with pytest.raises(ResolveError, match="is missing"):
        read_locks(tmp_path)
    (tmp_path / "pylock.toml").write_text("[[packages]]\nupload-time = 2026-01-01T00:00:00Z\n")
    with pytest.raises(ResolveError, match="is not the one"):
        read_locks(tmp_path)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("a @ git+https://git:p@ss@host/a@v1", "a @ git+https://host/a@v1"),
        ("a @ git+ssh://deploy@host/a@v1", "a @ git+ssh://deploy@host/a@v1"),
        ("a @ git+ssh://deploy:secret@host/a", "a @ git+ssh://host/a"),
    ],
)
def test_only_an_ssh_user_name_stays(text, kept):
    assert without_login(text) == kept
    refuse_unlockable("a", kept)


def test_a_login_goes_back_only_where_it_belongs():
    addresses = Addresses({}, ["https://one@host/team/a.git", "https://two@host/team/b.git"])
    assert addresses.with_login("https://host/team/b.git") == "https://two@host/team/b.git"
    for url in ("http://host/team/b.git", "https://other/team/b.git"):
        assert addresses.with_login(url) == url


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_comment_in_a_requirements_file_ends_with_its_line(tmp_path, ending):
    (path := tmp_path / "requirements.txt").write_bytes(f"# ours{ending}mine{ending}".encode())
    read_pip_file(path, listing := Listing(), path.parent)
    assert [line.requirement for line in listing.lines] == ["mine"]
