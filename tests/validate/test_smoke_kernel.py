"""The levels `compiled` and `emulated`, on real builds."""

import json
import shutil

import ml_dtypes
import numpy as np
import pytest

from gfxsmith.base.errors import ValidationError
from gfxsmith.environment.report import FusedOpCaps
from gfxsmith.validate.gpu import split_qkv
from tests.support.smoke import FAULTS, GENERATIONS, build_kernel, checked, make_subject, rehash
from tests.support.toolchains import embedded, system

ARCHS = [
    *("gfx900", "gfx906", "gfx908", "gfx90a", "gfx90c", "gfx942", "gfx950"),
    *(f"gfx101{n}" for n in range(3)),
    *(f"gfx103{n}" for n in range(7)),
    *(f"gfx11{minor}{n}" for minor in (0, 5) for n in range(4)),
    *("gfx1200", "gfx1201"),
]
rig = pytest.mark.rig


def statuses(checks, level):
    return {arch: check.status for (_, arch, at), check in checks.items() if at == level}


def test_with_no_gpu_the_kernel_is_compiled_and_emulated_and_sets_no_flag(kernel, tmp_path):
    events = []
    report, _ = checked(make_subject(kernel, tmp_path), events)
    assert [(c.name, c.arch, c.level, c.status) for c in report.checks] == [
        ("split_qkv", "gfx1100", "compiled", "passed"),
        ("split_qkv", "gfx1100", "emulated", "passed"),
        ("split_qkv", "gfx1100", "gpu", "skipped"),
    ]
    assert report.checks[1].detail.endswith("(9 cases in f32, f16, bf16)")
    assert report.checks[2].detail == "this machine has no AMD GPU"
    assert report.caps == FusedOpCaps()
    assert events == []


@pytest.mark.parametrize(
    ("toolchain", "archs"),
    [
        (embedded, ["gfx803", *GENERATIONS]),
        pytest.param(embedded, ARCHS, marks=rig),  # needs no rig, but too long for the quick tests
        pytest.param(system, ARCHS, marks=rig),
    ],
)
def test_every_arch_is_emulated(toolchain, archs, tmp_path):
    package = build_kernel(tmp_path, archs, toolchain())
    _, checks = checked(make_subject(package, tmp_path, archs))
    assert statuses(checks, "compiled") == dict.fromkeys(archs, "passed")
    assert statuses(checks, "emulated") == dict.fromkeys(archs, "passed")


def test_code_that_the_emulator_cannot_run_is_skipped_with_the_reason(tmp_path):
    package = build_kernel(tmp_path, ["gfx1250"], embedded())
    report, checks = checked(make_subject(package, tmp_path, ["gfx1250"]))
    assert not report.failures
    assert checks["split_qkv", "gfx1250", "compiled"].status == "passed"
    assert checks["split_qkv", "gfx1250", "emulated"].status == "skipped"
    assert "s_setreg_imm32_b32" in checks["split_qkv", "gfx1250", "emulated"].detail


EVIDENCE = {
    "swapped": "K at token 0, column 0 is ",
    "off-by-one": "V at token 0, column 0 was never written",
    "last-token-lost": "Q at token 2, column 0 was never written",
    "stride-ignored": "Q at token 0, column 70 is padding, and was overwritten",
    "no-bounds-check": "of qkv is outside its",
    "f32-cut-to-16-bits": "(f32, 3 tokens of 70+9+9, rows padded by 5)",
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(
    ("toolchain", "archs"),
    [(embedded, ["gfx1100"]), pytest.param(system, ["gfx90a", "gfx1201"], marks=rig)],
)
def test_a_planted_fault_fails_emulation(fault, toolchain, archs, tmp_path):
    package = build_kernel(tmp_path, archs, toolchain(), fault)
    report, _ = checked(make_subject(package, tmp_path, archs))
    assert {(c.arch, c.level) for c in report.failures} == {(arch, "emulated") for arch in archs}
    assert all(EVIDENCE[fault] in check.detail for check in report.failures)


def failure_of(package, scratch, arch="gfx1100"):
    report, checks = checked(make_subject(package, scratch, [arch]))
    [failure] = report.failures
    assert failure.level == "compiled"
    assert checks["split_qkv", arch, "emulated"].status == "skipped"
    assert f"gfxsmith install split-qkv --arch {arch}" in failure.detail
    return failure.detail


def test_a_wheel_for_another_arch_fails(kernel, tmp_path):
    assert "built for gfx1100, gfx942, not for gfx90a" in failure_of(kernel, tmp_path, "gfx90a")


def test_another_archs_code_under_the_right_name_fails(own_kernel, tmp_path):
    for suffix in ("s", "hsaco"):
        shutil.copy(own_kernel / f"gfx942.{suffix}", own_kernel / f"gfx1100.{suffix}")
    rehash(own_kernel)
    assert "has code for gfx942, not for gfx1100" in failure_of(own_kernel, tmp_path)


@pytest.mark.parametrize("name", ["gfx1100.hsaco", "gfx1100.s"])
def test_a_changed_or_missing_file_fails(name, own_kernel, tmp_path):
    data = bytearray((own_kernel / name).read_bytes())
    data[len(data) // 2] ^= 1
    (own_kernel / name).write_bytes(data)
    assert f"{name} has changed since it was built" in failure_of(own_kernel, tmp_path)
    (own_kernel / name).unlink()
    assert f"{name}: No such file" in failure_of(own_kernel, tmp_path)


def test_sound_text_cannot_vouch_for_faulty_bytes(kernel, tmp_path):
    faulty = build_kernel(tmp_path, ["gfx1100"], embedded(), "swapped")
    shutil.copy(kernel / "gfx1100.s", faulty)
    assert "gfx1100.s has changed since it was built" in failure_of(faulty, tmp_path)


def test_a_code_object_without_the_kernel_fails(own_kernel, tmp_path):
    code = own_kernel / "gfx1100.hsaco"
    code.write_bytes(code.read_bytes().replace(b"split_qkv_b32", b"split_qkv_b64"))
    rehash(own_kernel)
    assert "does not export split_qkv_b32.kd" in failure_of(own_kernel, tmp_path)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is damaged"),
        ("[]", "is damaged"),
        ("[" * 100_000, "is damaged"),
        (json.dumps({"schema": 1, "sha256": {"gfx1100": 5}}), "is damaged"),
        (json.dumps({"schema": 2}), "is of format 2"),
        (" " * 2**21, "larger than the limit"),
    ],
    ids=range(6),
)
def test_a_bad_manifest_fails(text, words, own_kernel, tmp_path):
    (own_kernel / "manifest.json").write_text(text)
    assert words in failure_of(own_kernel, tmp_path)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_other_checks_get_the_kernels_q_k_and_v(dtype, kernel, tmp_path):
    rows = np.random.default_rng(1).normal(size=(256, 40)).astype(dtype).T
    q, k, v = split_qkv(make_subject(kernel, tmp_path), rows, 128, 64, None, "gfx1100")
    assert q.dtype == dtype
    assert np.array_equal(np.hstack([q, k, v]), rows)
    assert (q.shape, k.shape, v.shape) == ((40, 128), (40, 64), (40, 64))


def test_what_other_checks_get_comes_from_the_kernel_not_the_reference(tmp_path):
    subject = make_subject(build_kernel(tmp_path, ["gfx1100"], embedded(), "swapped"), tmp_path)
    rows = np.arange(8, dtype=np.float16).reshape(2, 4)
    _, k, v = split_qkv(subject, rows, 2, 1, None, "gfx1100")
    assert (k.tolist(), v.tolist()) == ([[3], [7]], [[2], [6]])
    with pytest.raises(ValidationError, match="not for gfx942"):
        split_qkv(subject, rows, 2, 1, None, "gfx942")
