"""The findings that each recorded machine must get, in order. It must get no other.

They are model-labelled, from each machine's note, kernel and ROCm release.
"""

import json

import pytest

from tests.hardware.test_field import write_sysroot
from tests.support.user import User

pytestmark = pytest.mark.field

# machine: [(cause, severity, words of its evidence or fix)]
EXPECTED = {
    # The card is gone from the bus, perhaps on purpose. No driver would bring it back.
    "amd-audio-and-bridge-only": [("gpu-off-the-bus", "warning", "0000:03:00")],
    # An integrated GPU is no fault where it is the only one.
    "cezanne-lone-igpu": [],
    "container-image-build": [("kfd-missing-in-container", "error", "--device=/dev/kfd")],
    "container-no-dev-kfd": [("kfd-missing-in-container", "error", "--rocm")],
    # The other seven were withheld, not refused.
    "container-one-of-eight-unreadable": [],
    # Without a driver there is no device order to be wrong.
    "driver-not-loaded-dgpu-igpu": [("driver-not-loaded", "error", "modprobe amdgpu")],
    "igpu-then-dgpu": [("igpu-selected", "error", "export HIP_VISIBLE_DEVICES=1")],
    "kfd-cpu-node-only": [("gpu-refused", "error", "atomics")],
    "mask-hip-picks-igpu": [("igpu-selected", "error", "export HIP_VISIBLE_DEVICES=0")],
    "mask-rocr-then-hip": [],
    "mask-rocr-uuid": [],
    "mi210-single": [],
    "mi250x-eight-dies": [],
    "mi300a-four": [],
    "mi300x-cpx-partitions": [],
    "mi300x-eight": [],
    "mi300x-virtual-function": [],
    "mi50-pair": [],
    # The integrated GPU comes last, so device 0 is a card.
    "mixed-three-archs-and-igpu": [],
    "no-gpu-vm-with-kfd": [],
    "nvidia-only": [],
    # Its ROCm is as old as its kernel.
    "old-kernel-no-target-version": [],
    # The override is well formed, and the customary one. An older kernel is only advice.
    "override-leading-space": [],
    "override-rx6600-as-gfx1030": [],
    "rx6800xt-with-intel-igpu": [],
    "rx7800xt-desktop": [],
    "rx7900xtx-symlinked-sysfs": [],
    # Two releases side by side are not mixed.
    "rx9070xt-two-rocm-versions": [],
    # Nothing in the note is a fault, but AMD does not support ROCm 7.1 on this APU and kernel.
    "strix-halo-with-npu": [("driver-mismatch", "error", "ROCm 7.2")],
    "strix-point-laptop": [],
    # WSL has neither amdgpu nor /dev/kfd, and needs neither.
    "wsl2-paravirtual-only": [],
}


def test_every_machine_is_listed(field_data):
    assert {path.stem for path in field_data.glob("hosts/*.json")} == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_machine(name, field_data, tmp_path):
    host = json.loads((field_data / f"hosts/{name}.json").read_text())
    root = write_sysroot(host, tmp_path / name)
    status = 6 if any(severity == "error" for _, severity, _ in EXPECTED[name]) else 0
    ran = User(tmp_path).asks("doctor", "--sysroot", root, status=status, **host["env"])
    found = ran.json["findings"]
    assert [(f["cause"], f["severity"]) for f in found] == [row[:2] for row in EXPECTED[name]]
    for finding, (*_, words) in zip(found, EXPECTED[name], strict=True):
        assert words in finding["evidence"] + finding["fix"]
