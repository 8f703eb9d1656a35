"""Whatever stops an install, the environment that worked still works, and the next run finishes."""

import os
import random
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache
from unittest import mock

import pytest

from gfxsmith.base import filelocks, proc
from gfxsmith.cli.app import execute
from gfxsmith.environment.external import recover
from gfxsmith.validate import run, smoke
from tests.support.kills import forked, kill_at, points_of
from tests.support.upgrade import Upgrade

SEED = int(os.environ.get("KILL_SEED", 6))
KILLS = int(os.environ.get("KILLS", 100))
PARTS = max(KILLS // 25, 1)  # so that several cores can share them
both_kinds = pytest.mark.parametrize("into", [False, True], ids=["managed", "into"])


@pytest.fixture(autouse=True)
def emulate_each_kernel_once(monkeypatch):
    """Every round reads the smoke kernel again, and the same bytes give the same result."""
    monkeypatch.setattr(run, "check_emulated", cache(smoke.check_emulated))


def sample(points, count):
    """A quarter while uv writes, and the rest spread evenly over gfxsmith's own changes."""
    chance = random.Random(SEED)
    own, in_uv = [p for p in points if not p.inside], [p for p in points if p.inside]
    chosen = chance.sample(in_uv, min(count // 4, len(in_uv)))
    parts = count - len(chosen)
    assert len(own) >= parts and len(chosen) >= count // 10
    bounds = [len(own) * part // parts for part in range(parts + 1)]
    return chosen + [chance.choice(own[bounds[n] : bounds[n + 1]]) for n in range(parts)]


@pytest.mark.long
@both_kinds
@pytest.mark.parametrize(
    "part", [0, *(pytest.param(n, marks=pytest.mark.extended) for n in range(1, PARTS))]
)
def test_an_install_that_is_killed(tmp_path, pypi, into, part):
    upgrade = Upgrade(tmp_path / "world", pypi, into=into)
    points = points_of(upgrade.install, upgrade.folders)
    found = Counter()
    for point in sample(points, KILLS)[::-1][part::PARTS]:
        print(point)
        upgrade.reset()
        assert kill_at(point, upgrade.install, upgrade.folders) == -signal.SIGKILL
        found["half changed"] += upgrade.state() not in (upgrade.old, upgrade.new)
        found[upgrade.check_it_is_whole()] += 1
        upgrade.check_the_next_run_finishes()
    print(len(points), "points;", found)
    if PARTS > 1:  # a quick look has too few points to meet every state
        assert found["old"] and (into or not found["half changed"])
        assert found["new"] or part  # the first part has the latest point


@pytest.mark.long
def test_a_kill_while_files_move_in_is_undone_by_the_next_python(tmp_path, pypi):
    upgrade = Upgrade(tmp_path / "world", pypi, into=True)
    site = str(next(upgrade.env.glob("lib/*/site-packages")))
    moves = [p for p in points_of(upgrade.install, upgrade.folders) if f" {site}/" in p.what]
    half_changed = 0
    for point in random.Random(SEED).sample(moves, min(len(moves), max(KILLS // 10, 3))):
        upgrade.reset()
        kill_at(point, upgrade.install, upgrade.folders)
        half_changed += upgrade.state() not in (upgrade.old, upgrade.new)
        upgrade.check_it_is_whole()
    assert half_changed


@pytest.mark.long
def test_an_undo_that_is_killed_too(tmp_path, pypi):
    upgrade = Upgrade(tmp_path / "world", pypi, into=True)
    points = points_of(upgrade.install, upgrade.folders)
    opened = max(p.step for p in points if re.match(r"os.rename .*/journal.json", p.what))
    closings = (p for p in points if re.fullmatch(r"os.remove .*/journal.json", p.what))
    commit = next(p for p in closings if p.step > opened)
    upgrade.reset()
    kill_at(commit, upgrade.install, upgrade.folders)
    upgrade.save(tmp_path / "killed")

    def look():
        recover(upgrade.env, print)

    points = points_of(look, [upgrade.env])
    for point in random.Random(SEED).sample(points, min(len(points), max(KILLS // 5, 1))):
        upgrade.reset()
        assert kill_at(point, look, [upgrade.env]) == -signal.SIGKILL
        assert upgrade.check_it_is_whole() == "old", point


@pytest.mark.long
@both_kinds
def test_an_install_that_is_interrupted(tmp_path, pypi, into):
    upgrade = Upgrade(tmp_path / "world", pypi, into=into)

    def install():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
        proc.end_children_on_signals()
        upgrade.install(status=130)

    points = points_of(upgrade.install, upgrade.folders)
    for number, point in enumerate(sample(points, max(KILLS // 12, 1))):
        upgrade.reset()
        sent = (signal.SIGINT, signal.SIGTERM)[number % 2]
        assert kill_at(point, install, upgrade.folders, sent) == 0, point
        assert upgrade.state() in (upgrade.old, upgrade.new), point
        upgrade.check_the_next_run_finishes()


@pytest.fixture
def disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def leave_room(disk, *, blocks=2**15, inodes=2**15):
    now = os.statvfs(disk)
    size = (now.f_blocks - now.f_bfree + blocks) * now.f_frsize
    options = f"remount,size={size},nr_inodes={now.f_files - now.f_ffree + inodes}"
    subprocess.run(["mount", "-o", options, disk], check=True)


def install_with_scratch_in(folder, upgrade, log):
    tempfile.tempdir = str(folder)
    environ = upgrade.user.environ | {"TMPDIR": str(folder)}
    with (
        mock.patch.dict(os.environ, environ, clear=True),
        chdir(upgrade.user.folder),
        log.open("w") as stream,
        redirect_stdout(stream),
        redirect_stderr(stream),
    ):
        return execute(["install", "gadget", *map(str, upgrade.flags)])


@pytest.mark.root
def test_rollback_needs_no_free_block(disk, pypi, monkeypatch):
    monkeypatch.setattr(filelocks, "_LOCAL", set())  # so that it tries to write a lease too
    upgrade = Upgrade(disk / "world", pypi, into=False)
    leave_room(disk, blocks=0)
    assert upgrade.user.asks("rollback").json["generation"] == 2


@pytest.mark.root
@both_kinds
@pytest.mark.parametrize("scarce", ["blocks", pytest.param("inodes", marks=pytest.mark.extended)])
def test_an_install_that_fills_the_disk(tmp_path, disk, pypi, into, scarce):
    """The disk holds the environment, the caches and the temporary files."""
    upgrade = Upgrade(disk / "world", pypi, into=into)
    (disk / "tmp").mkdir()
    log, room, failures = tmp_path / "log", 0, 0
    while True:
        upgrade.reset()
        leave_room(disk, **{scarce: room})
        status = forked(lambda: install_with_scratch_in(disk / "tmp", upgrade, log))
        print(room, status, log.read_text(), file=sys.stderr)
        assert upgrade.state() == (upgrade.old if status else upgrade.new)
        if status == 0:
            break
        assert status == 5
        assert "space" in log.read_text().partition("error:")[2]
        assert upgrade.check_it_is_whole() == "old"  # while the disk is still full
        leave_room(disk)
        upgrade.check_the_next_run_finishes()
        room, failures = room * 3 // 2 + 1 + SEED % 3, failures + 1
    assert failures >= 8
