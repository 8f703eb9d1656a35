"""Asking the vendor tools. Shell scripts stand in for them: no machine here is WSL."""

import pytest

from gfxsmith.hardware.arch import load_archs
from gfxsmith.hardware.detect import detect, survey_machine
from tests.support.machines import CPU, machine

WSL = {"proc/version": "Linux version 6.6.87.2-microsoft-standard-WSL2"}


@pytest.fixture
def root(tmp_path):
    return machine(tmp_path, files=WSL)


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def survey(root, **environ):
    return survey_machine(root, load_archs(), {"PATH": str(root / "bin"), **environ})


def test_rocminfo_is_found_off_the_path_and_runs_without_masks_or_overrides(root):
    script(
        root / "opt/rocm-6.4.2/bin/rocminfo",
        '[ "$HSA_ENABLE_DXG_DETECTION$ROCR_VISIBLE_DEVICES$HSA_OVERRIDE_GFX_VERSION" = 1 ] &&'
        ' echo "Name: gfx1101"',
    )
    found = survey(root, ROCR_VISIBLE_DEVICES="1", HSA_OVERRIDE_GFX_VERSION="11.0.0")
    assert (found.source, [gpu.arch for gpu in found.gpus]) == ("rocminfo", ["gfx1101"])


def test_windows_is_asked_when_rocm_has_no_answer(root):
    script(root / "bin/rocminfo", "echo 'hsa api call failure' >&2; exit 1")
    script(root / "bin/powershell.exe", r"printf '%s\r\n' 'PCI\VEN_1002&DEV_7550&REV_C0'")
    assert [gpu.arch for gpu in survey(root).gpus] == ["gfx1201"]


def test_each_failure_is_part_of_the_reason(root, monkeypatch):
    assert "no rocminfo" in survey(root).why_none
    monkeypatch.setattr("gfxsmith.hardware.detect.TIMEOUT_S", 0.1)
    script(root / "bin/rocminfo", "exec /bin/sleep 30")
    assert "rocminfo timed out" in survey(root).why_none


def test_no_tool_runs_under_a_sysroot_or_where_sysfs_has_the_answer(root, tmp_path_factory):
    script(root / "bin/rocminfo", "echo 'Name: gfx1101'")
    environ = {"PATH": str(root / "bin")}
    assert survey(root).gpus
    assert not detect(load_archs(), environ=environ, sysroot=root).gpus
    plain_linux = machine(tmp_path_factory.mktemp("linux"), [CPU])
    assert not survey_machine(plain_linux, load_archs(), environ).gpus
