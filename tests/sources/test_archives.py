import gzip
import io
import os
import random
import tarfile
import zipfile
from contextlib import suppress

import pytest

from gfxsmith.base.errors import FetchError
from gfxsmith.sources.archives import unpack

FILE, LINK, HARD, DEVICE = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.CHRTYPE


def tar(path, *members):
    """Each is a name, a type, and the bytes or the link's target."""
    with tarfile.open(path, "w:gz") as archive:
        for name, kind, value in members:
            member = tarfile.TarInfo(name)
            member.type = kind
            member.size, member.linkname = (len(value), "") if kind == FILE else (0, value)
            archive.addfile(member, io.BytesIO(value) if kind == FILE else None)
    return path


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


def assert_refused(archive, told):
    with pytest.raises(FetchError, match=told):
        unpack(archive, archive.parent / "source", ["skipped"], limit_bytes=2**20)
    assert list(archive.parent.iterdir()) == [archive]


@pytest.mark.parametrize(
    ("members", "told"),
    [
        ([("top/../../outside", FILE, b"")], "outside its directory"),
        ([("up", LINK, "..")], "outside"),
        ([("here", LINK, "."), ("./here/file", FILE, b"")], "through a link"),
        ([("a", FILE, b""), ("b", LINK, "a"), ("b", FILE, b"")], "through a link"),
        ([("a", FILE, b""), ("b", LINK, "a"), ("c", HARD, "b")], "through a link"),
        ([("same", HARD, "../a.tar.gz")], "outside its directory"),
        ([("same", HARD, "missing")], "missing"),
        ([("device", DEVICE, "")], "special file"),
        ([("a", FILE, b""), ("a/b", FILE, b"")], "directory"),
        ([("top/skipped/big", FILE, bytes(2**21))], "over 1 MiB"),
        ([("n" * 2**21, FILE, b"")], "a header claims"),
    ],
    ids=range(11),
)
def test_a_tar_archive_is_refused(tmp_path, members, told):
    assert_refused(tar(tmp_path / "a.tar.gz", *members), told)


def test_a_zip_archive_is_refused(tmp_path):
    for name in ("../outside", f"{tmp_path}/outside"):
        assert_refused(zipped(tmp_path / "a.zip", {name: ""}), "outside its directory")
    assert_refused(zipped(tmp_path / "a.zip", {"big": bytes(2**21)}), "over 1 MiB")


def test_links_and_programs_survive(tmp_path):
    members = [("top/lib/a", FILE, b"a"), ("top/bin/b", LINK, "../lib/a")]
    unpack(tar(tmp_path / "a.tgz", *members, ("top/c", HARD, "top/lib/a")), tmp_path / "tar")
    assert (tmp_path / "tar/bin/b").read_text() == (tmp_path / "tar/c").read_text() == "a"
    program = zipfile.ZipInfo("top/configure")
    program.external_attr = 0o100755 << 16
    unpack(zipped(tmp_path / "a.ZIP", {program: ""}), tmp_path / "zip")
    assert os.access(tmp_path / "zip/configure", os.X_OK)


def test_damage_gives_an_error_or_the_files_and_never_a_crash(tmp_path):
    chance, text = random.Random(1), b"some text " * 50
    whole = tar(tmp_path / "a.tar", ("top/a", FILE, text)).read_bytes()
    samples = {"b.tar.gz": whole, "b.tar": gzip.decompress(whole)[:1024]}
    samples["b.zip"] = zipped(tmp_path / "a.zip", {"top/a": text}).read_bytes()
    for number in range(150):
        name, data = chance.choice(list(samples.items()))
        at = chance.randrange(len(data))
        (tmp_path / name).write_bytes(data[:at] + chance.randbytes(1) + data[at + 1 :])
        with suppress(FetchError):
            unpack(tmp_path / name, tmp_path / str(number))
    assert not any(tmp_path.glob("*.unpacking"))
