import os

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.hardware.arch import Default, Known, load_archs
from gfxsmith.hardware.detect import detect
from tests.support.machines import CPU, NODES, WITHHELD, gpu_node, machine, pci_card


def run(root, **environ):
    return detect(load_archs(), environ=environ, sysroot=root)


def archs(found):
    return [gpu.arch for gpu in found.gpus]


def warned(found, *words):
    return any(all(word in warning for word in words) for warning in found.warnings)


@pytest.mark.parametrize(
    ("version", "arch"),
    [(80003, "gfx803"), (90010, "gfx90a"), (90012, "gfx90c"), (110501, "gfx1151")],
)
def test_the_stepping_is_hexadecimal(tmp_path, version, arch):
    found = run(machine(tmp_path, [CPU, gpu_node(version)]))
    assert (found.arch, found.build_for, found.warnings) == (Known(arch), (arch,), ())


def test_a_gpu_carries_its_name_and_what_the_driver_reports(tmp_path):
    [gpu] = run(
        machine(tmp_path, [CPU, gpu_node(90402, device_id=0x74A1, wave_front_size=64)])
    ).gpus
    assert (gpu.name, gpu.hip_index, gpu.visible) == ("AMD Instinct MI300X", 0, True)
    assert gpu.reported["wave_front_size"] == 64


def test_nodes_are_sorted_as_numbers(tmp_path):
    root = machine(tmp_path, [*[CPU] * 9, gpu_node(110000), gpu_node(100300)])
    assert archs(run(root)) == ["gfx1100", "gfx1030"]


def test_an_old_apu_is_one_node_with_cores_and_simds(tmp_path):
    node = gpu_node(0, cpu_cores_count=8, device_id=0x15DD)
    assert archs(run(machine(tmp_path, [node]))) == ["gfx902"]


def test_an_npu_or_another_vendors_node_is_no_gpu(tmp_path):
    others = [{"simd_count": 0, "device_id": 0x17F0}, gpu_node(90208, vendor_id=0x1D94)]
    assert archs(run(machine(tmp_path, [CPU, *others, gpu_node(110500)]))) == ["gfx1150"]


def test_an_arch_newer_than_the_table_is_known_and_announced(tmp_path):
    found = run(machine(tmp_path, [CPU, gpu_node(130001)]))
    assert found.arch == Known("gfx1301")
    assert warned(found, "gfx1301", "new")


@pytest.mark.parametrize("integrated", [100306, 110003, 110501, 110700])
def test_an_integrated_gpu_yields_to_a_discrete_one(tmp_path, integrated):
    found = run(machine(tmp_path, [CPU, gpu_node(integrated), gpu_node(110002)]))
    assert (found.arch, found.build_for) == (Known("gfx1102"), ("gfx1102",))
    assert [(gpu.integrated, gpu.visible) for gpu in found.gpus] == [(True, True), (False, True)]
    assert "is ignored" in found.why


def test_a_withheld_or_empty_node_takes_no_index_and_pci_does_not_bring_it_back(tmp_path):
    cards = [pci_card(0x73BF, driver="amdgpu"), pci_card(0x744C, driver="amdgpu")]
    root = machine(tmp_path, [CPU, WITHHELD, CPU, gpu_node(110000)], cards=cards)
    (root / NODES / "2/properties").write_text("")
    found = run(root, ROCR_VISIBLE_DEVICES="0")
    assert (archs(found), found.gpus[0].visible, found.warnings) == (["gfx1100"], True, ())


def test_a_gpu_without_its_render_node_takes_no_index(tmp_path):
    root = machine(tmp_path, [CPU, gpu_node(110000), gpu_node(100300)], render=[129])
    for found in (run(root), run(root, HIP_VISIBLE_DEVICES="0")):
        assert [gpu.hip_index for gpu in found.gpus] == [None, 0]
        assert found.build_for == ("gfx1030",)


def test_with_no_devices_passed_in_the_topology_still_counts(tmp_path):
    root = machine(tmp_path, [CPU, gpu_node(90010)], render=[])
    (root / "dev/kfd").unlink()
    found = run(root)
    assert found.gpus[0].visible
    assert warned(found, "--device /dev/kfd")


@pytest.mark.skipif(os.geteuid() == 0, reason="root may open any file")
def test_a_forbidden_device_names_the_groups(tmp_path):
    root = machine(tmp_path, [CPU, gpu_node(90010)])
    (root / "dev/kfd").chmod(0)
    assert warned(run(root), "render,video")


def test_a_card_that_the_driver_refused_beside_one_that_it_took(tmp_path):
    cards = [pci_card(0x7550), pci_card(0x164E, driver="amdgpu")]
    found = run(machine(tmp_path, [CPU, gpu_node(100306)], cards=cards))
    assert found.build_for == ("gfx1036",)
    assert warned(found, "gfx1201", "is ignored")


@pytest.mark.parametrize(
    ("device", "kind", "arch"),
    [
        (0x67DF, 0x030000, "gfx803"),
        (0x1435, 0x030000, "gfx1033"),
        (0x7410, 0x038000, "gfx90a"),
        (0x74B9, 0x120000, "gfx942"),
        (0x75B3, 0x120000, "gfx950"),
        (0x7461, 0x038000, "gfx1101"),
        (0x1114, 0x038000, "gfx1152"),
        (0x7590, 0x030000, "gfx1200"),
    ],
)
def test_pci_ids_name_a_card_with_no_driver(tmp_path, device, kind, arch):
    audio = pci_card(0xAB30, kind=0x040300)
    found = run(machine(tmp_path, cards=[audio, pci_card(device, kind=kind)]))
    assert (archs(found), found.arch) == ([arch], Known(arch))
    assert (found.gpus[0].visible, found.gpus[0].hip_index) == (True, None)
    assert warned(found, "driver is not loaded")


@pytest.mark.parametrize(
    ("nodes", "driver", "cause"),
    [
        ([], "vfio-pci", "vfio-pci"),
        ([CPU], "amdgpu", "dmesg"),
        ([CPU, WITHHELD], "amdgpu", "no access to the card"),
    ],
)
def test_the_pci_fallback_says_why_it_was_needed(tmp_path, nodes, driver, cause):
    assert warned(run(machine(tmp_path, nodes, cards=[pci_card(0x744C, driver=driver)])), cause)


def test_an_unknown_id_is_left_out_by_name(tmp_path):
    found = run(machine(tmp_path, cards=[pci_card(0x6611)]))
    assert (found.gpus, found.arch) == ((), Default())
    assert warned(found, "1002:6611")


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({}, "no PCI bus"),
        ({"nodes": [CPU]}, "driver lists none"),
        ({"nodes": [CPU, WITHHELD]}, "may not read"),
        ({"cards": [pci_card(0x2330, vendor=0x10DE, kind=0x030200)]}, "NVIDIA"),
        ({"files": {"dev/dxg": ""}}, "WSL"),
    ],
)
def test_default_comes_with_its_reason(tmp_path, parts, reason):
    found = run(machine(tmp_path, **parts), CUDA_VISIBLE_DEVICES="0")
    assert (found.arch, found.build_for) == (Default(), ("gfx1100",))
    assert reason in found.why
    assert found.warnings == (found.why,)


@pytest.mark.parametrize(
    ("environ", "build_for", "source"),
    [
        ({"GPU_ARCHS": "gfx942;gfx90a;"}, ("gfx90a", "gfx942"), "GPU_ARCHS"),
        ({"GPU_ARCHS": "gfx950", "PYTORCH_ROCM_ARCH": "gfx908"}, ("gfx950",), "GPU_ARCHS"),
        ({"GPU_ARCHS": "native", "PYTORCH_ROCM_ARCH": "gfx908"}, ("gfx908",), "PYTORCH_ROCM_ARCH"),
        ({"GPU_ARCHS": "", "PYTORCH_ROCM_ARCH": '"gfx1100"'}, ("gfx1100",), "PYTORCH_ROCM_ARCH"),
        ({"GPU_ARCHS": "gfx90a:xnack+ gfx90a:xnack-"}, ("gfx90a",), "GPU_ARCHS"),
    ],
)
def test_build_variables_stand_in_for_a_gpu(tmp_path, environ, build_for, source):
    found = run(tmp_path, **environ)
    assert (found.arch, found.build_for) == (Known(build_for[0]), build_for)
    assert found.why.endswith(source)


def test_a_gpu_wins_over_the_build_variables(tmp_path):
    assert run(machine(tmp_path, [gpu_node(90010)]), GPU_ARCHS="junk").build_for == ("gfx90a",)


def test_a_malformed_build_variable_is_an_error_not_default(tmp_path):
    with pytest.raises(UsageError, match="PYTORCH_ROCM_ARCH: 'gxf942'") as raised:
        run(tmp_path, PYTORCH_ROCM_ARCH="gxf942")
    assert "did you mean gfx942" in raised.value.hint


def test_damaged_files_do_not_crash(tmp_path):
    root = machine(tmp_path, [CPU, CPU], cards=[pci_card(0x744C)], files={f"{NODES}/x": ""})
    (root / NODES / "1/properties").write_bytes(b"\xff\0 simd_count -1\nsimd_count " + b"9" * 9000)
    (root / "sys/bus/pci/devices/0000:00:00.0/class").write_text("junk")
    assert run(root).arch == Default()


def test_a_sysroot_must_be_a_folder(tmp_path):
    with pytest.raises(UsageError, match="not a directory"):
        run(tmp_path / "absent")
