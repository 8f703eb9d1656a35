"""gfxsmith bench, from its command line."""

import json
import sys

import pytest

from gfxsmith.cli.app import execute

QUICK = ("--device", "cpu", "--quick", "--warmup", "1", "--repeats", "3")


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("GFXSMITH_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)

    def run(python, *words):
        status = execute(["bench", "--into", str(python), "--sysroot", str(tmp_path), *words])
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((), "there is no AMD GPU to time"),
        (("--device", "3"), "there is no device '3'"),
        (("--device", "cpu"), "has nothing to time"),
        (("--repeats", "1"), "--repeats"),
        (("--compare", "gone.json"), "cannot read gone.json"),
    ],
)
def test_bad_usage(bench, words, said):
    status, out, _ = bench(sys.executable, "--json", *words)
    assert status == 2
    assert said in json.loads(out)["error"]["message"]


@pytest.mark.torch
def test_a_run_is_saved_and_a_regression_fails(bench, cpu_torch_python, tmp_path):
    status, out, _ = bench(cpu_torch_python, *QUICK, "--json", "--save", "base.json")
    document, base = json.loads(out), tmp_path / "base.json"
    assert status == 0
    assert document["device"]["arch"] == ""
    assert "say nothing of ROCm" in document["warnings"][0]
    measured = {row["name"] for row in document["results"] if row["status"] == "measured"}
    assert measured == {"copy", "gemm", "sdpa"}
    assert json.loads(base.read_text())["results"] == document["results"]

    # A baseline in which the copy was a million times faster, and all else as much slower.
    for row in filter(lambda row: row["rate"], document["results"]):
        factor = 1e6 if row["name"] == "copy" else 1e-6
        row["rate"] = {key: value * factor for key, value in row["rate"].items()}
    base.write_text(json.dumps(document))
    status, out, err = bench(
        cpu_torch_python, *QUICK, "--compare", "base.json", "--save", "base.json"
    )
    assert status == 6
    assert err.count("regression:") == 1
    assert "regression: copy 16 MiB fell by" in err
    assert "vs saved" in out and "GB/s" in out
    assert json.loads(base.read_text()) == document

    status, _, err = bench(cpu_torch_python, "--device", "cpu", "--compare", "base.json")
    assert status == 2
    assert "add --quick" in err
