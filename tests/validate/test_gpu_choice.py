"""Which GPUs are checked, and what is said when none can be. No HIP library is needed."""

import os
from ctypes.util import find_library

import pytest

from gfxsmith.base.events import WarningEvent
from gfxsmith.validate.failures import GpuFailure
from gfxsmith.validate.gpu import find_hip_library
from tests.support.smoke import checked, gpu, make_subject

ON_GPU = ("split_qkv", "gfx1100", "gpu")


def loudly_skipped(subject):
    events = []
    report, checks = checked(subject, events)
    assert checks[ON_GPU].status == "skipped"
    assert not report.failures
    [caution] = [event for event in events if isinstance(event, WarningEvent)]
    assert checks[ON_GPU].detail in caution.text
    return caution.text


def test_visible_gpus_of_which_none_was_built_for_fail(kernel, tmp_path):
    gpus = [gpu("gfx1032", runs_as="gfx1030"), gpu("gfx1100", None, visible=False)]
    gpus.append(gpu("gfx1036", 1, integrated=True))
    report, _ = checked(make_subject(kernel, tmp_path, gpus=gpus))
    [failure] = report.failures
    assert (failure.arch, failure.level) == ("gfx1030", "gpu")
    assert failure.detail == (
        "GPU 0 (Card gfx1032): nothing was built for gfx1030, only for gfx1100. "
        "To fix it, install again with --arch gfx1030"
    )


def test_a_build_for_another_machine_only_warns(kernel, tmp_path):
    events = []
    subject = make_subject(kernel, tmp_path, gpus=[gpu("gfx1030")], expects_own_gpu=False)
    report, checks = checked(subject, events)
    assert not report.failures
    assert checks[ON_GPU].detail == "no gfx1100 GPU is visible"
    [caution] = events
    assert isinstance(caution, WarningEvent)
    assert "nothing was built for gfx1030" in caution.text


def test_hidden_gpus_are_skipped_loudly(kernel, tmp_path):
    subject = make_subject(kernel, tmp_path, gpus=[gpu("gfx1100", None, visible=False)])
    assert "hidden by a device mask" in loudly_skipped(subject)


def test_a_gpu_that_the_driver_does_not_list_is_skipped_loudly(kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    subject = make_subject(kernel, tmp_path, gpus=[gpu("gfx1100", None)])
    assert GpuFailure.NO_DEVICE.fix in loudly_skipped(subject)


def test_a_closed_render_node_is_named(kernel, tmp_path, monkeypatch):
    # Root may open any file, so the answer is given in place of the kernel's.
    monkeypatch.setattr(os, "access", lambda path, mode: mode == os.F_OK or path.name == "kfd")
    gpus = [gpu("gfx1100", None, reported={"drm_render_minor": 129})]
    said = loudly_skipped(make_subject(kernel, tmp_path, gpus=gpus))
    assert "cannot open /dev/dri/renderD129" in said
    assert GpuFailure.FORBIDDEN.fix in said


@pytest.mark.skipif(find_library("amdhip64") is not None, reason="this machine has HIP")
def test_with_no_hip_library_the_check_is_skipped_with_the_fix(kernel, tmp_path):
    subject = make_subject(kernel, tmp_path, gpus=[gpu("gfx1100")])
    assert "gfxsmith install rocm" in loudly_skipped(subject)


def test_a_hip_library_that_does_not_load_fails(kernel, tmp_path):
    (tmp_path / "torch/lib").mkdir(parents=True)
    (tmp_path / "torch/lib/libamdhip64.so").write_text("cut short")
    _, checks = checked(make_subject(kernel, tmp_path, gpus=[gpu("gfx1100")], site=(tmp_path,)))
    assert checks[ON_GPU].status == "failed"
    assert f"does not load ({tmp_path}/torch/lib/libamdhip64.so: " in checks[ON_GPU].detail


def test_the_environments_own_hip_library_comes_first(tmp_path):
    places = ["site/_rocm_sdk_core/lib", "site/torch/lib", "named", "rocm/lib", "usr/lib64"]
    libraries = [tmp_path / place / "libamdhip64.so.7" for place in places]
    for library in libraries:
        library.parent.mkdir(parents=True)
        library.touch()
    subject = make_subject(
        tmp_path,
        tmp_path,
        site=(tmp_path / "site",),
        env={"LD_LIBRARY_PATH": f":{tmp_path / 'named'}"},
        rocm_prefixes=(tmp_path / "rocm", tmp_path / "usr"),
    )
    for library in libraries:
        assert find_hip_library(subject) == library
        library.unlink()
    assert find_hip_library(subject) is None


def test_a_gpu_with_no_sound_kernel_fails_without_a_launch(own_kernel, tmp_path):
    (own_kernel / "gfx1100.hsaco").write_bytes(b"")
    _, checks = checked(make_subject(own_kernel, tmp_path, gpus=[gpu("gfx1100")]))
    assert checks[ON_GPU].status == "failed"
    assert "no sound smoke kernel" in checks[ON_GPU].detail


def test_no_two_troubles_share_their_words_or_their_fix():
    assert (
        len({t.summary for t in GpuFailure})
        == len({t.fix for t in GpuFailure})
        == len(GpuFailure)
        >= 5
    )
