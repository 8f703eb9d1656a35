"""Undoing a killed install changes nothing but what that install changed."""

import shutil
import time

import pytest

from gfxsmith.base.errors import InstallError
from gfxsmith.base.files import publishing
from gfxsmith.environment import external
from gfxsmith.scripts.journal import Journal
from tests.support.binaries import write_tree
from tests.support.user import contents

OLD = {"pkg.py": b"old", "pkg-1.dist-info/RECORD": b""}


@pytest.fixture
def prefix(tmp_path):
    """Where the move from version 1 to 2 was killed before it became final."""
    prefix = write_tree(tmp_path / "venv", OLD)
    journal = Journal(prefix / ".gfxsmith-journal")
    new = {"pkg.py": b"new", "pkg-2.dist-info/RECORD": b""}
    write_tree(journal.scratch, new)
    journal.make_way(prefix / name for name in OLD)
    journal.put({prefix / name: journal.scratch / name for name in new})
    return prefix


def test_a_copy_is_undone_and_its_original_is_left_alone(prefix, tmp_path):
    copy, before = shutil.copytree(prefix, tmp_path / "copy"), contents(prefix)
    external.recover(copy, print)
    assert (copy / "pkg.py").read_bytes() == b"old"
    assert contents(prefix) == before


@pytest.mark.parametrize("version", [2, 3])
def test_what_pip_has_installed_since_is_kept(prefix, version):
    time.sleep(0.02)  # a tick of the file system's clock
    write_tree(prefix, {"pkg.py": b"by pip", f"pkg-{version}.dist-info/RECORD": b""})
    before = contents(prefix)
    with pytest.raises(InstallError, match=f"since: pkg-{version}"):
        external.recover(prefix, print)
    assert contents(prefix) == before


def test_a_link_that_cannot_replace_a_folder_is_not_taken_for_published(tmp_path):
    """As `current` is, in an environment that was copied without its links."""
    write_tree(tmp_path, {"current/file": b"", "next/file": b""})
    with pytest.raises(IsADirectoryError), publishing(tmp_path / "current") as pending:
        pending.symlink_to("next")
