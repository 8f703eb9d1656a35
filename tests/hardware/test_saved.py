import json
import random

import pytest

from gfxsmith.base.errors import UsageError
from gfxsmith.hardware.arch import Default, Known, load_archs
from gfxsmith.hardware.detect import detect_from

ATI = "Advanced Micro Devices, Inc. [AMD/ATI]"
ROCMINFO = """\x1b[37mROCk module is loaded\x1b[0m
HSA Agents
Agent 1
  Name:                    AMD Ryzen 7 7840U w/ Radeon 780M Graphics
  Marketing Name:          AMD Ryzen 7 7840U w/ Radeon 780M Graphics
  Chip ID:                 0(0x0)
Agent 2
  Name:                    gfx1102
  Marketing Name:          AMD Radeon RX 7700S
  Vendor Name:             AMD
  Chip ID:                 29824(0x7480)
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx1102
    ISA 2
      Name:                    amdgcn-amd-amdhsa--gfx11-generic
Agent 3
  Name:                    gfx1103
  Marketing Name:          AMD Radeon 780M
  Chip ID:                 5567(0x15bf)
      Name:                    amdgcn-amd-amdhsa--gfx1103
Agent 4
  Name:                    aie2
  Marketing Name:          AIE-ML
  Chip ID:                 0(0x0)
"""
ASIC = {"market_name": "AMD Instinct MI355X", "target_graphics_version": "gfx950"}


def grep(text, word):
    return "".join(line for line in text.splitlines(keepends=True) if word in line)


# name: (text, the archs in it)
OUTPUTS = {
    "an early gfx1250": ("  Name:    gfx1250-strict\n", "gfx1250"),
    "rocminfo": (ROCMINFO, "gfx1102 gfx1103"),
    "rocminfo | grep gfx": (grep(ROCMINFO, "gfx"), "gfx1102 gfx1103"),
    "rocminfo | grep amdgcn": (grep(ROCMINFO, "amdgcn"), "gfx1102 gfx1103"),
    "rocminfo, then lspci": (ROCMINFO + "03:00.0 0300: 1002:7480\n", "gfx1102 gfx1103"),
    "rocminfo in an image build": ("#7 0.412   Name:   gfx90a\n", "gfx90a"),
    "rocminfo in a CI log": ("2026-01-05T10:00:00.1234567Z   Name: gfx942\n", "gfx942"),
    "enumerator": ("$ rocm_agent_enumerator\ngfx000\ngfx1151\ngfx11-generic\n", "gfx1151"),
    "enumerator -name": ("gfx90a:sramecc+:xnack-\n" * 2, "gfx90a gfx90a"),
    "offload-arch": ("sm_86\ngfx1030\n", "gfx1030"),
    "offload-arch -v": ("gfx906 VEGA20 1002:66AF amdgcn-amd-amdhsa\n", "gfx906"),
    "hipInfo": ("device# 0\nName:  AMD Radeon RX 9070\ngcnArchName:  gfx1201\n", "gfx1201"),
    "torch": (
        "_CudaDeviceProperties(name='MI210', major=9, minor=0, gcnArchName='gfx90a:xnack-')\n",
        "gfx90a",
    ),
    "AMD's clinfo": (
        "Number of platforms:\t1\n  Platform Name:\tAMD Accelerated Parallel Processing\n"
        "  Board name:\t\tAMD Radeon VII\n  Name:\t\tgfx906+sram-ecc\n",
        "gfx906",
    ),
    "clinfo": (
        "  Device Name     gfx1010:xnack-\n  Device Board Name (AMD)    AMD Radeon RX 5700\n"
        "  Device Name     AMD Radeon RX 5700 (radeonsi, navi10, LLVM 19.1.7, DRM 3.61)\n"
        "NULL platform behavior\n    Device Name     gfx1010:xnack-\n",
        "gfx1010",
    ),
    "clinfo -l": (
        "Platform #0: AMD\n +-- Device #0: gfx1100\n `-- Device #1: gfx1036\n",
        "gfx1100 gfx1036",
    ),
    "clinfo, Mesa only": (
        "  Device Name   AMD Radeon (radeonsi, navi22, LLVM 18, DRM 3)\n",
        "gfx1031",
    ),
    "amd-smi static": (
        "GPU: 0\n    ASIC:\n        MARKET_NAME: AMD Radeon Graphics\n        DEVICE_ID: 0x164e\n"
        "        TARGET_GRAPHICS_VERSION: N/A\n\n"
        "GPU: 1\n    ASIC:\n        DEVICE_ID: 0x7fff\n        TARGET_GRAPHICS_VERSION: gfx1250\n"
        "AI_NIC: 0\n        VENDOR_ID: 0x1dd8\n        DEVICE_ID: 0x1506\n",
        "gfx1036 gfx1250",
    ),
    "amd-smi static | grep": ("  TARGET_GRAPHICS_VERSION: gfx942\n" * 2, "gfx942 gfx942"),
    "amd-smi --json": (
        "WARNING: User is missing the following required groups: render\n"
        + json.dumps({"gpu_data": [{"gpu": n, "asic": ASIC} for n in range(2)]}),
        "gfx950 gfx950",
    ),
    "amd-smi --csv": (
        'gpu,market_name,vendor_name,device_id\n0,Aqua Vanjaram,"AMD, Inc.",0x74b5\n',
        "gfx942",
    ),
    "amd-smi --csv, saved again": ('"device_id"; "gpu"\n"0x740f";"0"\n', "gfx90a"),
    "rocm-smi --csv": ("device,Card Series,Card Model\ncard0,N/A,0x7550\n", "gfx1201"),
    "amd-smi": (
        "| BDF                        GPU-Name | Mem-Uti   Temp   UEC       Power-Usage |\n"
        "| 0000:05:00.0 ... Instinct MI300X VF | 0 %      41 °C   0           138/750 W |\n"
        "|   0       0       7        SPX/NPS1 | 0 %        N/A           283/196592 MB |\n",
        "gfx942",
    ),
    "rocm-smi -a": (
        "GPU[0]\t\t: Device ID: \t\t0x7408\nGPU[1]\t\t: Device ID: \t\t0x7408\n=====\n"
        "GPU[0]\t\t: GFX Version: \t\tgfx9010\nGPU[1]\t\t: GFX Version: \t\tgfx9010\n",
        "gfx90a gfx90a",
    ),
    "rocm-smi, decimal": (
        "GPU[0] : GFX Version: gfx9010\nGPU[1] : GFX Version: gfx11001\n",
        "gfx90a gfx1101",
    ),
    "rocm-smi 4": ("GPU[0]\t: Card series: \t0x738c\nGPU[0]\t: Card model: \t0xc34\n", "gfx908"),
    "rocm-smi 5": (
        "GPU[0]\t: Card series: \tNavi 21 [Radeon RX 6800/6800 XT]\n"
        "GPU[0]\t: Card model: \t0x0e3a\n",
        "gfx1030",
    ),
    "rocm-smi --json": (json.dumps({"card0": {"Device ID": "0x1900"}, "system": {}}), "gfx1103"),
    "rocm-smi": (
        "Device  Node  IDs              Temp\n              (DID,     GUID)  (Edge)\n"
        "0       1     0x744c,   55924  38.0°C\n1       2     0x164e,   1234   40.0°C\n",
        "gfx1100 gfx1036",
    ),
    "rocm-smi --showhw": (
        "GPU  DID   GFX RAS\n0    66af  N/A\n1    0x73bf  N/A\n",
        "gfx906 gfx1030",
    ),
    "lspci -vnn": (
        f"03:00.0 VGA compatible controller [0300]: {ATI} Device [1002:7550] (rev c0)\n"
        f"\tSubsystem: {ATI} Device [1002:744c]\n"
        f"03:00.1 Audio device [0403]: {ATI} Navi 31 HDMI/DP Audio [1002:ab30]\n",
        "gfx1201",
    ),
    "lspci -Dn": ("0002:00:00.0 1200: 1002:74b5\n0002:00:01.0 0300: 1234:1111\n", "gfx942"),
    "lspci": (
        f"03:00.0 VGA compatible controller: {ATI} Navi 23 WKS-XL [Radeon PRO W6600]\n"
        f"c4:00.0 Display controller: {ATI} Strix Halo [Radeon Graphics] (rev c1)\n"
        f"c5:00.0 Processing accelerators: {ATI} Aqua Vanjaram [Instinct MI355X]\n"
        f"c6:00.0 Display controller: {ATI} Device 150e (rev c1)\n",
        "gfx1032 gfx1151 gfx950 gfx1150",
    ),
    "lspci -mmn": ('03:00.0 "0300" "1002" "747e" -rc8 -p00 "1002" "744c"\n', "gfx1101"),
    "lspci -vmmn": ("Slot:\t03:00.0\nClass:\t0380\nVendor:\t1002\nDevice:\t740f\n", "gfx90a"),
    "Windows": ("PCI\\VEN_10DE&DEV_2684&REV_A1\nPCI\\VEN_1002&DEV_744C&REV_C8\\6&1\n", "gfx1100"),
}
NO_GPU = [
    "",
    "gfx000\n",
    "ROCk module is NOT loaded, possibly no GPU devices\n",
    "ROCk module is loaded\nhsa api call failure at: rocminfo.cc:1282\n",
    "Failed to get device count\n",
    "ERROR:root:Driver not initialized (amdgpu not found in modules)\n",
    "bash: rocminfo: command not found\n",
    "Number of platforms                               0\n",
    "00:02.0 VGA compatible controller [0300]: Intel Corporation Device [8086:4680]\n",
    ROCMINFO[: ROCMINFO.index("Agent 2")],
]


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **environ):
        (tmp_path / "saved.txt").write_bytes(text.encode(encoding))
        return detect_from(load_archs(), tmp_path / "saved.txt", environ=environ)

    return read


@pytest.mark.parametrize("name", OUTPUTS)
def test_each_tool_as_people_save_it(read, name):
    text, archs = OUTPUTS[name]
    quoted = "".join(f"> {line}  \n\n" for line in text.splitlines())
    for found in (
        read(text),
        read(text.replace("\n", "\r\n"), "utf-16"),
        read(text.rstrip(), "utf-8-sig"),
        read(f"```\n{quoted}```\n"),
    ):
        assert ([gpu.arch for gpu in found.gpus], found.warnings) == (archs.split(), ())


@pytest.mark.parametrize("text", NO_GPU)
def test_a_tool_that_found_nothing_gives_default_or_the_build_variables(read, text):
    assert (read(text).gpus, read(text).arch) == ((), Default())
    assert read(text, GPU_ARCHS="gfx942").arch == Known("gfx942")


def test_the_tools_own_complaint_is_the_reason(read):
    assert "Permission denied" in read("Unable to open /dev/kfd read-write: Permission denied").why


def test_names_are_kept_and_the_integrated_gpu_is_left_out(read):
    found = read(ROCMINFO)
    assert [gpu.name for gpu in found.gpus] == ["AMD Radeon RX 7700S", "AMD Radeon 780M"]
    assert found.build_for == ("gfx1102",)


def test_the_chip_id_unmasks_an_override_in_rocminfo(read):
    found = read(ROCMINFO.replace("gfx1102", "gfx1100").replace("gfx1103", "gfx1100"))
    assert [gpu.arch for gpu in found.gpus] == ["gfx1102", "gfx1103"]
    assert found.build_for == ("gfx1100",)
    assert "HSA_OVERRIDE_GFX_VERSION" in found.warnings[0]


def test_this_shells_masks_do_not_apply_to_another_machine(read):
    found = read(ROCMINFO, HIP_VISIBLE_DEVICES="1", HSA_OVERRIDE_GFX_VERSION="10.3.0")
    assert found.build_for == ("gfx1102",)
    assert "not applied" in found.warnings[0]


def test_a_card_that_cannot_be_named_is_announced(read):
    found = read(
        f"01:00.0 0300: 1002:6611\n02:00.0 0300: 1002:73df\n"
        f"03:00.0 VGA compatible controller: {ATI} Oland [Radeon R7 240]\n"
    )
    assert found.build_for == ("gfx1031",)
    assert "1002:6611" in found.warnings[0]
    assert "Oland" in found.warnings[1]


@pytest.mark.parametrize(
    "text",
    [
        "Dear all,\ngfx942 is a fine GPU.\n",
        "hipcc --offload-arch=gfx942 -c a.hip\n" * 60 + "error: no such file\n",
        "GPU: 0\n    BDF: 0000:05:00.0\n",
        "[{" + '"a":[{' * 50_000,
        "| 0000:05:00.0" + " " * 400_000 + "x",
        "\0\1\2",
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_other_text_is_refused(read, text):
    with pytest.raises(UsageError, match="holds no tool output"):
        read(text)


@pytest.mark.parametrize("text", ["gfx942\n" * 2000, "\n" * 200_000, "x" * 5 * 2**20], ids=len)
def test_limits(read, text):
    with pytest.raises(UsageError, match="limit"):
        read(text)


def test_damaged_output_never_crashes(read):
    chance = random.Random(2)
    refused = 0
    for text, _ in list(OUTPUTS.values()) * 12:
        start, end = sorted(chance.choices(range(len(text)), k=2))
        try:
            found = read(text[:start] + chance.choice(["", ":", '"', "[", "\n", "٣"]) + text[end:])
        except UsageError:
            refused += 1
        else:
            assert found.build_for
    assert 0 < refused < len(OUTPUTS) * 12
