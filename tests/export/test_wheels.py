"""Wheels for others: the label in every version, and the index."""

import shlex
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from wheel.wheelfile import WheelFile

from gfxsmith.base.errors import BuildError
from gfxsmith.builder import wheel as builder
from gfxsmith.builder.backends import labelled
from gfxsmith.cli import progress
from gfxsmith.operations.build import write_index
from tests.support.index import serving, sha256, wheel
from tests.support.world import gadget

LABEL = "rocm6.4.torch2.13.gfx942.hd128"


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("1.0", f"1.0+{LABEL}"),
        ("1.0.post1+g1a2b", f"1.0.post1+g1a2b.{LABEL}"),
        (f"1.0+{LABEL}0", f"1.0+{LABEL}0.{LABEL}"),
        (f"1.0+{'x' * 215}", f"1.0+{LABEL}"),
    ],
)
def test_a_wheel_is_relabelled_whole(tmp_path, version, expected):
    files = {"a_b/__init__.py": "Version: 1", f"a_b-{version}.data/scripts/run": "#!python"}
    files[f"a_b-{version}.dist-info/RECORD.jws"] = "a signature of the old files"
    made = labelled(wheel(tmp_path, "a-b", version, files), LABEL, tmp_path)
    assert made.name == f"a_b-{expected}-py3-none-any.whl"
    with WheelFile(made) as archive:  # which checks each file against RECORD
        held = {name: archive.read(name).decode() for name in archive.namelist()}
    info = f"a_b-{expected}.dist-info"
    assert list(held) == [
        f"a_b-{expected}.data/scripts/run",
        "a_b/__init__.py",
        *(f"{info}/{name}" for name in ("METADATA", "WHEEL", "RECORD")),
    ]
    assert f"\nVersion: {expected}\n" in held[f"{info}/METADATA"]
    assert held["a_b/__init__.py"] == "Version: 1"
    assert labelled(made, LABEL, tmp_path) is made


def test_the_bytes_do_not_depend_on_upstreams_dates_order_or_umask(tmp_path):
    def made(year, order, modes):
        path = wheel(tmp_path / str(year), "a", "1.0")
        with zipfile.ZipFile(path, "a") as archive:
            for name in order:
                member = zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0))
                member.external_attr = modes[name] << 16
                archive.writestr(member, name)
        return labelled(path, LABEL, path.parent)

    first = made(2020, "xy", {"x": 0o755, "y": 0o644})
    assert first.read_bytes() == made(2021, "yx", {"x": 0o700, "y": 0o600}).read_bytes()
    with zipfile.ZipFile(first) as archive:
        assert [archive.getinfo(n).external_attr >> 16 & 0o777 for n in "xy"] == [0o755, 0o644]


def test_what_is_no_wheel_is_a_failed_build(tmp_path):
    (path := tmp_path / "a-1.0-py3-none-any.whl").write_text("no zip")
    with pytest.raises(BuildError, match="not a valid wheel"):
        labelled(path, LABEL, tmp_path)
    assert list(tmp_path.iterdir()) == [path]


def test_the_index_follows_the_folder(tmp_path):
    gone, kept = wheel(tmp_path, "gone", "1.0"), wheel(tmp_path, "A.b", "1.0+x")
    (tmp_path / "broken-1.0-py3-none-any.whl").write_text("")
    events = []
    write_index(tmp_path, events.append)
    assert ["broken-1.0" in event.text for event in events] == [True]
    gone.unlink()
    root = write_index(tmp_path, events.append)
    assert sorted(path.name for path in root.iterdir()) == ["a-b", "index.html"]
    assert "gone" not in (root / "index.html").read_text()
    link = f'"../../A.b-1.0%2Bx-py3-none-any.whl#sha256={sha256(kept)}"'
    assert link in (root / "a-b/index.html").read_text()


def test_another_tools_index_is_left_alone(tmp_path):
    wheel(tmp_path, "a", "1.0")
    (page := tmp_path / "simple/theirs/index.html").parent.mkdir(parents=True)
    page.write_text("theirs")
    events = []
    assert write_index(tmp_path, events.append) is None
    assert "left alone" in events[0].text
    assert [path for path in page.parents[1].rglob("*") if path.is_file()] == [page]


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def pip_installs(folder, *words):
    pip = [sys.executable, "-m", "pip", "--isolated", "--disable-pip-version-check", "install"]
    argv = [*pip, "--no-cache-dir", "--no-compile", "--target", folder, *words]
    return subprocess.run(argv, capture_output=True, text=True)


@pytest.mark.long
def test_pip_installs_from_the_index_what_upstream_did_not_label(user, tmp_path, monkeypatch):
    options = {"fast": {"default": False, "label": "fast"}}
    gadget(user, env={"LABEL": "upstream"}, options=options)
    out = user.folder / "the wheels"
    wheel(out, "earlier", "2.0")
    words = ["build", "gadget", "--arch", "gfx942", "--out", out]
    with monkeypatch.context() as patch:  # a wheel that an earlier release left in the cache
        patch.setattr(builder, "labelled", lambda made, *others: made, raising=False)
        assert user.asks(*words).json["index"] == str(out / "simple")
    assert (out / "gadget-1.0+upstream.gfxsmith-py3-none-any.whl").is_file()
    ran = user.types(*words, "--set", "gadget.fast=true")
    fast = "gadget-1.0+upstream.gfxsmith.fast"
    assert any((user.home / "cache/wheels").glob(f"*/{fast}-*.whl"))

    *_, url, pin = shlex.split(ran.out.splitlines()[-1])
    done = pip_installs(tmp_path / "a", "--index-url", url, pin, "earlier")
    assert done.returncode == 0, done.stderr
    assert {p.stem for p in (tmp_path / "a").glob("*.dist-info")} == {fast, "earlier-2.0"}

    moved = shutil.move(out, tmp_path / "served")
    with serving(partial(Quiet, directory=moved)) as url:
        index = ["--index-url", f"{url}/simple/"]
        done = pip_installs(tmp_path / "b", *index, "gadget==1.0+upstream.gfxsmith")
        assert (tmp_path / "b/gadget-1.0+upstream.gfxsmith.dist-info").is_dir(), done.stderr
        wheel(moved, "earlier", "2.0", {"earlier.py": "changed"})
        assert "DO NOT MATCH THE HASHES" in pip_installs(tmp_path / "c", *index, "earlier").stderr


@pytest.mark.long
def test_a_silent_backend_has_a_heartbeat_in_plain_lines(user, monkeypatch):
    monkeypatch.setattr(progress, "HEARTBEAT_S", 0.1)
    gadget(user, before="import time; time.sleep(1)")
    ran = user.types("build", "gadget", "--arch", "gfx942", "--out", "wheels")
    beats = [line for line in ran.err.splitlines() if line.endswith("] Building gadget 1.0")]
    assert len(beats) >= 3
    assert not {"\r", "\x1b"} & set(ran.out + ran.err)
