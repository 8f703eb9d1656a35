"""The launcher against the real HIP library, which has no device, and against a double of it."""

import ctypes
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from gfxsmith.base.errors import ValidationError
from gfxsmith.base.events import WarningEvent, discard
from gfxsmith.environment.report import FusedOpCaps, Level
from gfxsmith.hardware.arch import load_archs
from gfxsmith.scripts.hip import SIGNATURES
from gfxsmith.validate.failures import BY_HIP_ERROR, GpuFailure
from gfxsmith.validate.gpu import check_on_gpus, split_qkv
from gfxsmith.validate.run import unmet
from gfxsmith.validate.static import load_kernel
from tests.support.hip import CXX, REAL, with_hip_double
from tests.support.smoke import checked, gpu, make_subject

pytestmark = pytest.mark.rig
ON_GPU = ("split_qkv", "gfx1100", "gpu")


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return with_hip_double(tmp_path_factory.mktemp("rocm"))


@pytest.fixture
def on_double(kernel, prefix, tmp_path):
    def subject(*gpus, archs=("gfx1100",), **variables):
        env = {"PATH": os.environ["PATH"], **variables}
        gpus = gpus or [gpu("gfx1100")]
        scratch = tmp_path / "scratch"
        scratch.mkdir(exist_ok=True)
        return make_subject(kernel, scratch, archs, gpus, env=env, rocm_prefixes=(prefix,))

    return subject


@pytest.mark.parametrize("prefixes", [(), (Path("/usr"),)], ids=["by the loader", "by path"])
def test_the_real_library_ends_in_no_device(prefixes, kernel, tmp_path):
    events = []
    subject = make_subject(kernel, tmp_path, gpus=[gpu("gfx1100")], rocm_prefixes=prefixes)
    report, checks = checked(subject, events)
    assert checks[ON_GPU].status == "skipped"
    assert "sees no such device (hipInit returned hipErrorNoDevice)" in checks[ON_GPU].detail
    assert [event for event in events if isinstance(event, WarningEvent)]
    assert report.caps == FusedOpCaps()


def test_the_real_library_has_every_call_and_error_name():
    library = ctypes.CDLL(REAL)
    library.hipGetErrorName.restype = ctypes.c_char_p
    assert all(hasattr(library, name) for name in SIGNATURES)
    assert set(BY_HIP_ERROR) <= {library.hipGetErrorName(n).decode() for n in range(1000)}


def test_every_argument_has_the_width_that_the_header_gives_it():
    source = """
        #define __HIP_DISABLE_CPP_FUNCTIONS__
        #include <hip/hip_runtime_api.h>
        template <size_t... N> struct Widths {};
        template <class... A> Widths<sizeof(A)...> widths(hipError_t (*)(A...));
    """
    for name, types in SIGNATURES.items():
        sizes = ", ".join(str(ctypes.sizeof(kind)) for kind in types)
        source += f"Widths<{sizes}> of_{name} = widths(&{name});\n"
    subprocess.run([*CXX, "-fsyntax-only", "-xc++", "-"], input=source, text=True, check=True)


def test_each_visible_gpu_of_a_built_arch_gets_every_call_in_its_own_child(on_double, tmp_path):
    log = tmp_path / "calls"
    gpus = [gpu("gfx1036", 0), gpu("gfx1100", 1), gpu("gfx1102", 2, runs_as="gfx1100")]
    subject = on_double(*gpus, gpu("gfx1100", None, visible=False), DOUBLE_LOG=str(log))
    report, checks = checked(subject)

    assert checks[ON_GPU].status == "passed"
    assert checks[ON_GPU].detail.startswith("GPU 1, 2 (Card gfx1100, Card gfx1102): every bit")
    assert report.caps == FusedOpCaps(rocm_split_qkv=True)
    assert unmet(report, Level.GPU, subject.archs) is None
    calls = [line.split() for line in log.read_text().splitlines()]
    assert {call for _, _, call in calls} == set(SIGNATURES)
    launches = {(pid, device) for pid, device, call in calls if call == "hipModuleLaunchKernel"}
    assert sorted(device for _, device in launches) == ["1", "2"]
    assert len({pid for pid, _ in launches}) == 2
    assert not list(subject.scratch.iterdir())


@pytest.mark.parametrize(
    ("fault", "trouble", "status", "evidence"),
    [
        (
            "hipDeviceSynchronize:abort",
            GpuFailure.CRASH,
            "failed",
            "SIGABRT in hipDeviceSynchronize: Mem",
        ),
        ("hipDeviceSynchronize:700", GpuFailure.CRASH, "failed", "hipErrorIllegalAddress"),
        ("hipDeviceSynchronize:hang", GpuFailure.HANG, "failed", "5 s in hipDeviceSynchronize"),
        ("hipModuleLoadData:209", GpuFailure.NO_CODE, "failed", "hipErrorNoBinaryForGpu"),
        ("hipModuleLoadData:200", GpuFailure.NO_CODE, "failed", "hipErrorInvalidImage"),
        ("hipMemcpy:1", GpuFailure.ERROR, "failed", "hipMemcpy returned hipErrorInvalidValue"),
        ("hipSetDevice:101", GpuFailure.NO_DEVICE, "skipped", "hipErrorInvalidDevice"),
        ("hipMalloc:2", GpuFailure.OUT_OF_MEMORY, "skipped", "hipErrorOutOfMemory"),
    ],
)
def test_each_trouble_has_its_own_words(fault, trouble, status, evidence, on_double, monkeypatch):
    if trouble is GpuFailure.HANG:
        monkeypatch.setattr("gfxsmith.validate.gpu.TIMEOUT_S", 5)
    events = []
    report, checks = checked(on_double(DOUBLE_FAULT=fault), events)
    assert checks[ON_GPU].status == status
    assert all(words in checks[ON_GPU].detail for words in (trouble.summary, evidence, trouble.fix))
    assert any(isinstance(event, WarningEvent) for event in events) == (status == "skipped")
    assert report.caps == FusedOpCaps()


def test_no_device_is_no_permission_where_the_device_file_is_closed(on_double, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode == os.F_OK)  # root may open any file
    _, checks = checked(on_double(DOUBLE_FAULT="hipInit:100"))
    assert checks[ON_GPU].status == "skipped"
    assert "no permission to use the GPU (cannot open /dev/kfd)" in checks[ON_GPU].detail


def test_a_gpu_that_is_not_the_arch_it_was_taken_for_has_no_code(on_double):
    _, checks = checked(on_double(gpu("gfx942"), archs=["gfx942"]))
    assert GpuFailure.NO_CODE.summary in checks["split_qkv", "gfx942", "gpu"].detail


def test_one_gpu_of_nine_that_writes_nothing_fails_the_check(on_double):
    gpus = [gpu("gfx1100", index) for index in range(9)]
    fault = {"DOUBLE_FAULT": "hipModuleLaunchKernel:nothing", "DOUBLE_FAULT_DEVICE": "8"}
    report, checks = checked(on_double(*gpus, **fault))
    assert checks[ON_GPU].status == "failed"
    wrong = "GPU 8 (Card gfx1100): wrong result: Q at token 0, column 0 was never written"
    assert checks[ON_GPU].detail.startswith(wrong)
    assert "GPU 0, 1, 2, 3, 4, 5, 6, 7 (Card gfx1100): every bit matched" in checks[ON_GPU].detail
    assert report.caps == FusedOpCaps()


def test_a_gpu_that_is_out_of_memory_is_left_out_of_further_checks(on_double, kernel):
    gpus = gpu("gfx1100", 0), gpu("gfx1100", 1)
    subject = on_double(*gpus, DOUBLE_FAULT="hipMalloc:2", DOUBLE_FAULT_DEVICE="0")
    kernels = {"gfx1100": load_kernel(kernel, "gfx1100")}
    found = check_on_gpus(subject, kernels, load_archs(), discard)
    assert (found.outcomes["gfx1100"].status, found.usable) == ("skipped", gpus[1:])


def test_an_environment_for_more_archs_than_the_machine_has_meets_gpu(on_double):
    report, checks = checked(on_double(archs=["gfx1100", "gfx942"]))
    assert checks["split_qkv", "gfx942", "gpu"].detail == "no gfx942 GPU is visible"
    assert unmet(report, Level.GPU, ["gfx1100", "gfx942"]) is None


def test_a_gpu_that_contradicts_the_arch_table_is_reported(on_double):
    events = []
    _, checks = checked(on_double(gpu("gfx1100", reported={"wave_front_size": 64})), events)
    words = "wave_front_size 64, but the table has 32"
    assert checks[ON_GPU].status == "passed"
    assert words in checks[ON_GPU].detail
    assert any(isinstance(event, WarningEvent) and words in event.text for event in events)


def test_other_checks_get_q_k_and_v_from_the_gpu(on_double):
    rows = np.arange(8, dtype=np.float16).reshape(2, 4)
    parts = split_qkv(on_double(), rows, 2, 1, gpu("gfx1100"), "gfx1100")
    assert [part.tolist() for part in parts] == [[[0, 1], [4, 5]], [[2], [6]], [[3], [7]]]
    with pytest.raises(ValidationError, match="out of memory"):
        split_qkv(on_double(DOUBLE_FAULT="hipMalloc:2"), rows, 2, 1, gpu("gfx1100"), "gfx1100")


def test_a_runtime_that_crashes_at_exit_fails_nothing(on_double):
    _, checks = checked(on_double(DOUBLE_FAULT="exit:abort"))
    assert checks[ON_GPU].status == "passed"


def test_the_code_object_manager_of_a_pytorch_wheel_is_found(on_double, prefix, tmp_path):
    lib, soname = tmp_path / "torch/lib", "libamd_comgr.so.99"
    lib.mkdir(parents=True)
    shutil.copy(prefix / "lib/libamdhip64.so.7", lib / "libamdhip64.so")
    subject = replace(on_double(DOUBLE_COMGR=soname), site=(tmp_path,))
    assert checked(subject)[1][ON_GPU].status == "skipped"
    empty = ["-shared", f"-Wl,-soname,{soname}", "-xc++", os.devnull]
    subprocess.run([*CXX, *empty, "-o", lib / "libamd_comgr.so"], check=True)
    assert checked(subject)[1][ON_GPU].status == "passed"


def test_an_integrated_gpu_that_an_override_renames_too_is_left_alone(on_double):
    built_in = gpu("gfx1036", 0, integrated=True, runs_as="gfx1100")
    fault = {"DOUBLE_FAULT": "hipDeviceSynchronize:abort", "DOUBLE_FAULT_DEVICE": "0"}
    _, beside = checked(on_double(built_in, gpu("gfx1102", 1, runs_as="gfx1100"), **fault))
    _, alone = checked(on_double(built_in, **fault))
    assert (beside[ON_GPU].status, alone[ON_GPU].status) == ("passed", "failed")
    assert beside[ON_GPU].detail.startswith("GPU 1 (Card gfx1102): every bit")
