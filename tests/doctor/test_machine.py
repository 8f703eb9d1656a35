"""Faults of a machine, with no environment."""

import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from gfxsmith.config.load import load_settings
from gfxsmith.doctor.driver import check_access
from gfxsmith.doctor.run import doctor
from tests.support.doctoring import (
    KERNEL,
    LOADED,
    MI300,
    RAPHAEL,
    RX6600,
    RX7900,
    UBUNTU,
    findings,
    is_healthy,
    with_gpus,
)
from tests.support.machines import CPU, gpu_node, machine, pci_card

SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
DKMS = {"usr/src/amdgpu-6.12.12/dkms.conf": ""}
BUILT = DKMS | {f"lib/modules/{KERNEL}/updates/dkms/amdgpu.ko.zst": ""}
TWO_ROCMS = {"opt/rocm-6.4.3/.info/version": "6.4.3-66", "opt/rocm-7.1.1/.info/version": "7.1.1"}


@pytest.mark.parametrize(
    ("files", "driver", "cause", "words"),
    [
        (BUILT | {SECURE_BOOT: "\6\0\0\0\1"}, None, "secure-boot-rejected", "mokutil --import"),
        (BUILT | {SECURE_BOOT: "\6\0\0\0\0"}, None, "driver-not-loaded", "sudo modprobe amdgpu"),
        (DKMS, None, "dkms-build-failed", f"no module for Linux {KERNEL}"),
        ({"proc/cmdline": "ro nomodeset"}, None, "driver-not-loaded", "nomodeset"),
        ({"etc/os-release": "ID=arch"}, None, "driver-not-loaded", "sudo pacman -S linux-firmware"),
        ({}, "vfio-pci", "driver-not-loaded", "bound to vfio-pci"),
        (LOADED, None, "driver-mismatch", "has not bound to"),
    ],
)
def test_a_card_without_a_driver(owner, files, driver, cause, words):
    nodes = [CPU] * (files is LOADED)
    machine(owner.sysroot, nodes, cards=[pci_card(0x744C, driver=driver)], files=UBUNTU | files)
    (found,) = findings(owner).values()
    assert found["cause"] == cause
    assert words in found["evidence"] + found["fix"]


def test_a_driver_that_is_too_old_for_the_rocm_in_use(owner):
    with_gpus(owner, MI300, files=TWO_ROCMS | {"sys/module/amdgpu/version": "6.8.5"})
    assert "needs amdgpu >=6.4" in findings(owner)["driver-mismatch"]["evidence"]
    assert is_healthy(owner, ROCM_PATH="/opt/rocm-6.4.3")


def test_overrides(owner):
    with_gpus(owner, RX6600, RAPHAEL)
    assert is_healthy(owner, HSA_OVERRIDE_GFX_VERSION="10.3.0")
    for value in ("11.0.0", "gfx1030"):
        found = findings(owner, HSA_OVERRIDE_GFX_VERSION=value)["wrong-hsa-override"]
        assert found["commands"] == ["unset HSA_OVERRIDE_GFX_VERSION"]
        assert "=10.3.0 for this card" in found["fix"]


def test_masks(owner):
    with_gpus(owner, RAPHAEL, RX7900)
    assert list(findings(owner, HIP_VISIBLE_DEVICES="")) == ["wrong-device-mask"]
    found = findings(owner, status=0, HIP_VISIBLE_DEVICES="1,7")
    assert found["wrong-device-mask"]["severity"] == "warning"
    found = findings(owner, ROCR_VISIBLE_DEVICES="0")["igpu-selected"]
    assert found["commands"] == ["unset ROCR_VISIBLE_DEVICES", "export HIP_VISIBLE_DEVICES=1"]
    assert is_healthy(owner, HIP_VISIBLE_DEVICES="1")


def test_two_releases_on_the_library_path(owner):
    with_gpus(owner, RX7900, files=TWO_ROCMS)
    mixed = "/opt/rocm-6.4.3/lib:/my libs:/opt/rocm-7.1.1/lib"
    found = findings(owner, LD_LIBRARY_PATH=mixed)["rocm-version-skew"]
    assert found["commands"] == ["export LD_LIBRARY_PATH='/my libs:/opt/rocm-7.1.1/lib'"]
    assert is_healthy(owner, LD_LIBRARY_PATH="/my libs:/opt/rocm-7.1.1/lib")


def test_the_likeliest_cause_is_first(owner):
    with_gpus(owner, RX7900, files=TWO_ROCMS | {"run/.containerenv": ""})
    (owner.sysroot / "dev/kfd").unlink()
    found = findings(owner, ROCM_PATH="/opt/rocm-5.7.0", HIP_VISIBLE_DEVICES="0,1")
    assert list(found) == ["kfd-missing-in-container", "missing-hip-headers", "wrong-device-mask"]
    assert "keep-groups" in found["kfd-missing-in-container"]["fix"]
    assert found["missing-hip-headers"]["commands"] == ["export ROCM_PATH=/opt/rocm-7.1.1"]


def test_a_rocblas_that_lacks_the_card(owner):
    index = "opt/rocm-7.1.1/lib/rocblas/library/TensileLibrary_lazy_gfx1030.dat"
    with_gpus(owner, RX6600, files=TWO_ROCMS | {index: ""})
    assert "=10.3.0" in findings(owner, status=0)["missing-tensile-library"]["fix"]
    assert is_healthy(owner, HSA_OVERRIDE_GFX_VERSION="10.3.0")


@pytest.mark.root
def test_the_group_that_owns_the_device(owner):
    with_gpus(owner, RX7900, files={"etc/group": "video:x:44:\nrender:x:992:bo\n"})
    os.chown(owner.sysroot / "dev/kfd", 0, 992)
    (owner.sysroot / "dev/kfd").chmod(0o660)
    assert is_healthy(owner, USER="bo")
    assert findings(owner, USER="al")["kfd-permission"]["commands"] == [
        "sudo usermod -aG render al"
    ]
    (owner.sysroot / ".dockerenv").touch()
    assert "--group-add 992" in findings(owner, USER="al")["kfd-permission"]["fix"]


@pytest.mark.root
def test_a_device_that_really_does_not_open():
    with tempfile.TemporaryDirectory() as folder:
        root = machine(Path(folder), [CPU, gpu_node(RX7900)])
        root.chmod(0o755)
        (root / "dev/dri/renderD128").chmod(0o666)
        os.chown(root / "dev/kfd", 0, 54321)
        case = doctor(replace(load_settings({}), sysroot=root, environ={})).context
        case = replace(case, machine=replace(case.machine, recorded=False, container="docker"))
        seen = {}
        for mode in (0o660, 0o666):
            (root / "dev/kfd").chmod(mode)
            os.seteuid(65534)
            try:
                seen[mode] = [found.fix for found in check_access(case)]
            finally:
                os.seteuid(0)
    assert "--group-add 54321" in seen[0o660][0]
    assert seen[0o666] == []


@pytest.mark.long
def test_a_full_disk(owner, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    del owner.environ["GFXSMITH_SYSROOT"]
    process = owner.types("doctor", "--json", PATH="")
    assert "1 MiB free" in process.out


def test_a_report_tells_nothing_of_whose_it_is(owner):
    token = "hf_" + "q" * 30
    with_gpus(owner, RX7900, files=TWO_ROCMS | {"etc/hostname": "zebra.acme.example\n"})
    private = f"/home/margit/lib:/data/project falcon/x:/opt/rocm-6.4.3/zebra-{token}"
    planted = {
        "USER": "margit",
        "HOME": "/home/margit",
        "DEPLOY_TOKEN": "plainword77",
        "VIRTUAL_ENV": "/srv/heron",
        "HIP_SOMETHING": "unlisted",
        "LD_LIBRARY_PATH": f"{private}:/opt/rocm-7.1.1/lib:/usr/lib/plainword77:kestrel/lib",
        "ROCM_PATH": "/mnt/c/Users/Winname/rocm",
        "HIPCC_COMPILE_FLAGS_APPEND": "-I/srv/osprey -DBY=Margit https://bo:hunter2@git.acme.io/x",
    }
    said = owner.asks("doctor", "--report", status=6, **planted).out
    owner.types("doctor", "--report", "report.md", status=6, **planted)
    text = (owner.folder / "report.md").read_text()
    private = (
        "margit zebra acme falcon qqqq plainword unlisted winname osprey hunter2 kestrel heron"
    )
    for word in private.split():
        assert word not in (said + text).lower()
    for word in ("gfx1100", KERNEL, "rocm-version-skew", "/opt/rocm-7.1.1/lib"):
        assert word in text


def test_bad_usage(owner):
    assert "--into" in owner.types("doctor", "venv", status=2).err
    assert "no Python at" in owner.types("doctor", "--into", "absent", status=2).err
    assert "cannot write" in owner.types("doctor", "--report", "no/such", status=2).err
    assert "only the machine" in owner.types("doctor", VIRTUAL_ENV="/gone").err
