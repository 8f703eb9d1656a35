"""Masks and overrides. The expected values follow ROCr's, libhsakmt's and ROCclr's sources."""

import pytest

from gfxsmith.hardware.arch import Known, load_archs
from gfxsmith.hardware.detect import detect
from gfxsmith.hardware.selection import apply_masks
from tests.support.machines import CPU, WITHHELD, gpu_node, machine

UUIDS = ["GPU-0a1b2c3d4e5f6071", "GPU-0a1bffffffffffff", None, "GPU-deadbeefdeadbeef"]
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def run(root, **environ):
    return detect(load_archs(), environ=environ, sysroot=root)


@pytest.mark.parametrize(
    ("value", "rocr", "hip"),
    [
        ("3,0", (3, 0), (3, 0)),
        ("", (), ()),
        ("-1", (), ()),
        ("all", (), ()),
        ("1,", (1,), (1,)),
        ("0,9,1", (0,), (0,)),
        ("0,-1,1", (0,), (0,)),
        ("1,1,2", (1,), (1, 2)),
        ("0, 1", (0, 1), (0,)),
        ("01,0x2", (1, 2), ()),
        ("1x", (), ()),
        ('"1,2"', (), (1, 2)),
        ("GPU-deadbeefdeadbeef,1", (3, 1), (3, 1)),
        ("gpu-DEAD", (3,), ()),
        ("GPU-0a1b", (), (0,)),
        ("GPU-a1b2c3d4e5f6071", (), ()),
        ("GPU-XX", (), (2,)),
        ("9" * 5000, (), ()),
    ],
    ids=lambda value: str(value)[:24],
)
def test_each_runtime_reads_its_mask_in_its_own_way(value, rocr, hip):
    assert apply_masks(UUIDS, {"ROCR_VISIBLE_DEVICES": value}).order == rocr
    assert apply_masks(UUIDS, {"HIP_VISIBLE_DEVICES": value}).order == hip
    assert apply_masks(UUIDS, {"CUDA_VISIBLE_DEVICES": value}).order == hip


def test_hip_counts_within_what_rocr_left_and_wins_over_cuda():
    environ = {
        "ROCR_VISIBLE_DEVICES": "3,1",
        "HIP_VISIBLE_DEVICES": "1",
        "CUDA_VISIBLE_DEVICES": "0",
    }
    visible = apply_masks(UUIDS, environ)
    assert visible.order == (1,)
    assert "differ" in visible.warnings[0]


def test_a_mask_that_ends_early_is_announced():
    [warning] = apply_masks(UUIDS, {"HIP_VISIBLE_DEVICES": "0, 1"}).warnings
    assert "' 1'" in warning


def test_a_mask_renumbers_and_can_pick_the_integrated_gpu(tmp_path):
    root = machine(tmp_path, [CPU, gpu_node(110000), gpu_node(100306, unique_id=0xABC)])
    assert not run(root).masked
    assert [gpu.hip_index for gpu in run(root, HIP_VISIBLE_DEVICES="1,0").gpus] == [1, 0]
    found = run(root, ROCR_VISIBLE_DEVICES="GPU-0000000000000abc")
    assert (found.build_for, found.masked) == (("gfx1036",), True)


def test_hidden_gpus_rank_between_the_build_variables_and_default(tmp_path):
    root = machine(tmp_path, [CPU, gpu_node(90402), gpu_node(100306)])
    found = run(root, HIP_VISIBLE_DEVICES="-1")
    assert (found.arch, found.build_for) == (Known("gfx942"), ("gfx942",))
    assert not any(gpu.visible for gpu in found.gpus)
    assert "hidden by HIP_VISIBLE_DEVICES='-1'" in found.warnings[0]
    assert run(root, HIP_VISIBLE_DEVICES="-1", GPU_ARCHS="gfx950").build_for == ("gfx950",)


@pytest.mark.parametrize("value", ["10.3.0", " 10.3.0", "\t10. 3. 0", "+10.03.0"])
def test_an_override_changes_what_is_built_but_not_what_is_reported(tmp_path, value):
    found = run(machine(tmp_path, [CPU, gpu_node(100302)]), **{OVERRIDE: value})
    assert (found.gpus[0].arch, found.gpus[0].runs_as) == ("gfx1032", "gfx1030")
    assert (found.arch, found.build_for) == (Known("gfx1030"), ("gfx1030",))
    assert OVERRIDE in found.warnings[0]


@pytest.mark.parametrize(
    "value",
    [
        *["", "10.3", "10.3.0 ", "10.3.0\r", "10.3.0.0", "gfx1030", '"10.3.0"', "9.0.a"],
        *["103.0.0", "10.30.0", "10.3.9", "0.0.0"],
    ],
)
def test_an_override_that_the_runtime_rejects_is_ignored(tmp_path, value):
    found = run(machine(tmp_path, [CPU, gpu_node(100302)]), **{OVERRIDE: value})
    assert found.build_for == ("gfx1032",)
    assert "ignored" in found.warnings[0]


def test_an_override_is_decimal_and_one_across_families_is_called_unsafe(tmp_path):
    found = run(machine(tmp_path, [CPU, gpu_node(90006)]), **{OVERRIDE: "9.0.10"})
    assert found.build_for == ("gfx90a",)
    assert "crashes" in found.warnings[0]


def test_a_per_node_override_wins_and_counts_the_nodes_that_the_runtime_can_open(tmp_path):
    root = machine(tmp_path, [CPU, WITHHELD, gpu_node(110002), gpu_node(100301)])
    found = run(root, **{OVERRIDE: "11.0.0", f"{OVERRIDE}_2": "10.3.0"})
    assert [gpu.runs_as for gpu in found.gpus] == ["gfx1100", "gfx1030"]


def test_an_overridden_integrated_gpu_is_still_integrated(tmp_path):
    root = machine(tmp_path, [CPU, gpu_node(100305), gpu_node(120001)])
    assert run(root, **{f"{OVERRIDE}_1": "10.3.0"}).build_for == ("gfx1201",)


def test_an_override_makes_no_gpu(tmp_path):
    assert run(tmp_path, **{OVERRIDE: "10.3.0"}).build_for == ("gfx1100",)
