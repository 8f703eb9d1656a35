"""The reports of torch's and vLLM's collect_env, as `detect --from` and `diagnose` read them."""

import pytest

from gfxsmith.hardware.arch import load_archs
from gfxsmith.hardware.detect import detect_from
from gfxsmith.operations.diagnose import diagnose

CARD = "AMD Radeon RX 7900 XTX (gfx1100)"


@pytest.fixture(params=[0, 29], ids=["torch", "vllm"])
def report(request, tmp_path):
    def write(*packages, torch="2.9.1+rocm6.4", hip="6.4.43484", gpus=CARD, available=True):
        fields = {
            "PyTorch version": torch,
            "ROCM used to build PyTorch": hip,
            "Is CUDA available": available,
            "GPU models and configuration": gpus,
        }
        lines = [f"{key:{request.param}}: {value}" for key, value in fields.items()]
        path = tmp_path / "report.txt"
        path.write_text("\n".join([*lines, *(f"[pip3] {each}" for each in packages), ""]))
        return path

    return write


def causes(path):
    return [finding.cause for finding in diagnose(path).findings]


@pytest.mark.parametrize(
    ("gpus", "archs"),
    [
        (CARD, ["gfx1100"]),
        ("AMD Instinct MI300X (gfx942:sramecc+:xnack-)", ["gfx942"]),
        (" (gfx950:sramecc+:xnack-)", ["gfx950"]),
        (f"\nGPU 0: {CARD}\nGPU 1: AMD Radeon RX 9070 XT", ["gfx1100", "gfx1201"]),
        ("Could not collect", []),
    ],
)
def test_detect_reads_the_gpus(report, gpus, archs):
    found = detect_from(load_archs(), report(gpus=gpus), environ={})
    assert [gpu.arch for gpu in found.gpus] == archs


def test_a_sound_report_has_no_failure(report):
    found = diagnose(report("torchvision==0.24.1+rocm6.4", "pytorch-triton-rocm==3.5.1"))
    assert (found.findings, found.first_error) == ((), None)


@pytest.mark.parametrize(
    ("packages", "cause"),
    [
        (["pytorch-triton-rocm==3.5.1", "triton==3.6.0"], "triton-clash"),
        (["torchvision==0.22.0+rocm6.3"], "torch-abi-skew"),
        (["torchaudio==2.9.1+cu128"], "cuda-build"),
        (["amd-torch-device-gfx942==2.9.1"], "no-code-object"),
    ],
)
def test_packages_that_do_not_fit(report, packages, cause):
    assert causes(report(*packages)) == [cause]


def test_a_torch_that_does_not_fit(report):
    assert causes(report(torch="2.9.1+cu128", hip="N/A")) == ["non-rocm-torch"]
    assert causes(report(torch="2.9.1+cu128", hip="N/A", gpus="NVIDIA GeForce RTX 4090")) == []
    assert causes(report(gpus="AMD Radeon RX 5700 XT (gfx1010:xnack-)")) == ["no-code-object"]


def test_a_torch_that_sees_no_gpu_gets_a_hint(report):
    error = diagnose(report(gpus="Could not collect", available=False)).first_error
    assert error.text.endswith("False")
    assert "gfxsmith doctor" in error.hint


@pytest.mark.field
def test_the_field_report(field_data):
    path = field_data / "more-failures/collect-env.txt"
    assert detect_from(load_archs(), path, environ={}).build_for == ("gfx1010",)
    assert causes(path) == ["no-code-object"]
