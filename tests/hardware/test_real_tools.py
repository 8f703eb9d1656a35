"""The tables and readers against the rig's own lspci, pci.ids, amdgpu.ids and rocminfo."""

import os
import re
import struct
from pathlib import Path

import pytest

from gfxsmith.base import proc
from gfxsmith.hardware.arch import load_archs
from gfxsmith.hardware.sysfs import arch_of_code_name, chip_of_id
from gfxsmith.hardware.tool_output import read_output

pytestmark = pytest.mark.rig

# vendor, device, class, arch
BUS = [
    (0x1002, 0x1479, 0x0604, None),
    (0x1002, 0x744C, 0x0300, "gfx1100"),
    (0x1002, 0xAB30, 0x0403, None),
    (0x10DE, 0x2204, 0x0300, None),
    (0x1002, 0x67DF, 0x0300, "gfx803"),
    (0x1002, 0x740C, 0x0380, "gfx90a"),
    (0x1002, 0x74B5, 0x1200, "gfx942"),
    (0x1002, 0x75A3, 0x1200, "gfx950"),
    (0x1002, 0x75B0, 0x1200, "gfx950"),
    (0x1002, 0x15D8, 0x0300, "gfx902"),
    (0x1002, 0x150E, 0x0380, "gfx1150"),
    (0x1002, 0x1586, 0x0380, "gfx1151"),
]


def read(*argv):
    return read_output(proc.run(argv, env=os.environ).output, load_archs(), source=argv[0])


@pytest.mark.parametrize(
    "flags", ["-b", "-n", "-nn", "-Dnn", "-v", "-vvnn", "-mm", "-mmn", "-mmnn", "-vm", "-vmmnn"]
)
def test_every_layout_of_lspci(tmp_path, flags):
    dump = ""
    for bus, (vendor, device, kind, _) in enumerate(BUS):
        config = struct.pack("<HH4xBxH32xHH16x", vendor, device, 0xC1, kind, 0x1002, 0x73BF)
        rows = [f"{at:02x}: {config[at : at + 16].hex(' ')}\n" for at in range(0, 64, 16)]
        dump += f"{bus:02x}:00.0 device\n{''.join(rows)}\n"
    (tmp_path / "dump").write_text(dump)
    survey = read("lspci", "-F", tmp_path / "dump", flags)
    assert [gpu.arch for gpu in survey.gpus] == [arch for *_, arch in BUS if arch]


def test_every_gpu_of_a_known_chip_in_pci_ids_has_that_chips_arch():
    text = Path("/usr/share/misc/pci.ids").read_text()
    amd = re.search(r"^1002 .*?^(?=[0-9a-f])", text, re.M | re.S)[0]
    expected = {
        int(device, 16): arch_of_code_name(name)
        for device, name in re.findall(r"^\t([0-9a-f]{4})  (.*)", amd, re.M)
        if arch_of_code_name(name) and not re.search("Audio|Port|USB|Bridge|Coprocessor", name)
    }
    assert len(expected) > 100
    assert {device: getattr(chip_of_id(device), "arch", None) for device in expected} == expected


def test_product_names_agree_with_libdrm():
    text = Path("/usr/share/libdrm/amdgpu.ids").read_text()
    pairs = [
        (name, chip.arch, archs)
        for device, name in re.findall(r"^([0-9A-F]{4}),\s*\w+,\s*(.*)", text, re.M)
        if (chip := chip_of_id(int(device, 16))) and (archs := load_archs().archs_of_product(name))
    ]
    assert len(pairs) > 150
    assert [(name, arch) for name, arch, archs in pairs if arch not in archs] == []


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has the driver")
def test_rocminfo_with_no_driver():
    survey = read("rocminfo")
    assert survey.gpus == ()
    assert "rocminfo says" in survey.why_none
