"""Packages that link CUDA's libraries, or the system's."""

from pathlib import Path

import pytest

from gfxsmith.system.facts import load_facts
from gfxsmith.system.needs import SearchPaths, is_installed
from tests.support.doctoring import findings, plant, plant_torch, shared_library

pytestmark = pytest.mark.long


def plant_linking(prefix, tmp_path, package, soname):
    stub = shared_library(tmp_path / "stubs" / soname, "", f"-Wl,-soname,{soname}")
    built = shared_library(tmp_path / "core.so", "", stub)
    plant(prefix, package, "1", {f"{package}/core.so": built.read_bytes()})
    return stub


def test_a_cuda_build_of_a_component(owner, prefix, tmp_path):
    plant_torch(prefix)
    plant_linking(prefix, tmp_path, "cupy", "libcudart.so.12")
    found = findings(owner, "--into", prefix, status=0)["cuda-build"]
    assert found["evidence"] == "cupy/core.so links libcudart.so.12"
    assert "gfxsmith install cupy" in found["fix"]


def test_a_system_library_that_is_missing(owner, prefix, tmp_path):
    here = SearchPaths(Path("/"), {}, "")
    rows = load_facts().prerequisites.items()
    absent = [(name, row) for name, row in rows if row.libraries and not is_installed(row, here)]
    if not absent:
        pytest.skip("this machine has every library of system.toml")
    name, row = absent[0]
    stub = plant_linking(prefix, tmp_path, "viewer", row.libraries[0])
    found = findings(owner, "--into", prefix, status=0)["missing-system-library"]
    assert found["commands"] == [f"gfxsmith system {name}"]
    assert not findings(owner, "--into", prefix, status=0, LD_LIBRARY_PATH=str(stub.parent))
