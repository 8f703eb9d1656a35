"""Two builds in other directories, at other times, and under another umask and time zone."""

import json
import os
import subprocess
import time
import zipfile

import pytest
from uv import find_uv_bin

from tests.support.user import User
from tests.support.world import venv

CIRCUMSTANCES = [("one", 0o022, "UTC"), ("another/longer.folder", 0o077, "Asia/Tokyo")]
SMALLEST = ["head-dims=32", "dtypes=bf16", "backward=false", "alibi=false", "dropout=false"]


def build_in(user, umask, zone, *words):
    before = os.umask(umask)
    try:
        user.waits_for("build", *words, "--out", "wheels", TZ=zone)
    finally:
        os.umask(before)
    return {wheel.name: wheel for wheel in (user.folder / "wheels").glob("*.whl")}


def assert_same(first, second):
    def members(wheel):
        with zipfile.ZipFile(wheel) as archive:
            return [(m.filename, m.CRC, m.date_time, m.external_attr) for m in archive.infolist()]

    assert first.keys() == second.keys() != set()
    for name in first:
        assert members(first[name]) == members(second[name])
        assert first[name].read_bytes() == second[name].read_bytes()


@pytest.mark.long
def test_the_smoke_kernel(tmp_path, pypi):
    built = []
    for folder, umask, zone in CIRCUMSTANCES:
        time.sleep(2 * len(built))  # the step of a zip file's clock
        user = User(tmp_path / folder, pypi).has_clang()
        built.append(build_in(user, umask, zone, "split-qkv", "--arch", "gfx942,gfx1100"))
    assert_same(*built)


@pytest.mark.slow
def test_a_slice_of_ck(tmp_path, rocm_torch_wheel):
    options = [f"--set=flash-attention.{text}" for text in (*SMALLEST, "kv-cache=false")]
    request = ["flash-attention[ck]", "--arch=gfx942", "--jobs=1", "--memory=8G", *options]
    built, layouts = [], []
    for folder, umask, zone in CIRCUMSTANCES:
        user = User(tmp_path / folder)
        del user.environ["GFXSMITH_SYSROOT"]
        target = venv(user.folder / "venv")
        install = [find_uv_bin(), "pip", "install", "-q", "--python", target, rocm_torch_wheel]
        subprocess.run(install, check=True)
        built.append(build_in(user, umask, zone, *request, "--into", target))
        manifests = sorted(user.home.glob("cache/wheels/*/manifest.json"))
        layouts.append([json.loads(path.read_bytes())["layout"] for path in manifests])
    assert_same(*built)
    assert layouts[0] == layouts[1]
    assert any(layouts[0])
