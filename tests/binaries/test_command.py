import json

import pytest

from gfxsmith.cli.app import execute
from tests.support import binaries as make

FILES = {
    "lib/ops.so": make.library(make.bundle("gfx1100", "gfx942:xnack-"), make.bundle("gfx1100")),
    "lib/split.so": make.split_library("split.so", "ops_@GFXARCH@.kpack"),
    "lib/kernels/a.co": make.code_object("gfx1100"),
    "lib/kernels/b.co": make.code_object("gfx90a"),
}


@pytest.fixture
def inspect(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GFXSMITH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    make.write_tree(tmp_path / "env", FILES)

    def run(*arguments):
        return execute(["inspect", *arguments]), capsys.readouterr().out

    return run


def test_text(inspect):
    status, text = inspect("env", "--arch", "MI300X")
    assert status == 0
    assert text.splitlines() == [
        "targets: gfx1100 gfx90a gfx942",
        "",
        "lib/kernels",
        "  2 kernel files  gfx1100 gfx90a",
        "  gfx942          no",
        "",
        "lib/ops.so",
        "  2 bundles     gfx1100 gfx942:xnack-",
        "  in every one  gfx1100",
        "  gfx942        partly: only in mode xnack-, in 1 of its 2 bundles",
        "",
        "lib/split.so",
        "  external  the device code is in kpack archives: none at ops_@GFXARCH@.kpack",
        "  gfx942    external",
    ]


def test_json_with_modes(inspect):
    _, text = inspect("env/lib/ops.so", "--json", "--arch", "GFX942:xnack+,gfx1100")
    document = json.loads(text)
    assert (document["schema"], document["targets"]) == (1, ["gfx1100", "gfx942"])
    (file,) = document["files"]
    fits = {arch: verdict["fit"] for arch, verdict in file["runs_on"].items()}
    assert (file["path"], fits) == ("ops.so", {"gfx1100": "yes", "gfx942:xnack+": "no"})


def test_only_the_current_generation_of_a_managed_environment_counts(inspect, tmp_path):
    generations = {f"generations/{n}/k.co": make.code_object(f"gfx110{n}") for n in (1, 2)}
    (make.write_tree(tmp_path / "managed", generations) / "current").symlink_to("generations/2")
    assert json.loads(inspect("managed", "--json")[1])["targets"] == ["gfx1102"]


def test_a_damaged_file_fails_the_command_and_the_rest_is_shown(inspect, tmp_path):
    (tmp_path / "env/cut.so").write_bytes(FILES["lib/ops.so"][:100])
    status, text = inspect("env", "--json")
    document = json.loads(text)
    assert (status, len(document["files"])) == (2, 4)
    assert "cut.so is truncated or damaged" in document["error"]["message"]
