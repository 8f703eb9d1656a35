"""The facts that a bug report needs, as Markdown."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version

from gfxsmith.doctor.case import Case
from gfxsmith.doctor.compiler import STEERING
from gfxsmith.doctor.driver import advice
from gfxsmith.doctor.rocms import LIBRARY_PATH
from gfxsmith.doctor.wsl import DETECTION
from gfxsmith.model.finding import Finding
from gfxsmith.model.host import MASKS, OVERRIDE

# Only what is listed is shown: any other variable or package may be private.
_VARIABLES = (
    *(*MASKS, OVERRIDE, DETECTION, *STEERING, LIBRARY_PATH, "LD_PRELOAD", "HSA_XNACK"),
    *("GPU_ARCHS", "PYTORCH_ROCM_ARCH", "FLASH_ATTENTION_TRITON_AMD_ENABLE", "MAX_JOBS"),
    *("HSA_ENABLE_SDMA", "TORCH_BLAS_PREFER_HIPBLASLT"),
)
_PACKAGES = re.compile(
    r"(pytorch-)?triton(-rocm)?|numpy|rocm(-sdk-.*)?|amd-torch.*|nvidia-cuda-runtime.*"
)


def report(case: Case, findings: Sequence[Finding]) -> str:
    """It has yet to be scrubbed."""
    lines = [f"## gfxsmith {version('gfxsmith')} doctor", "", "```"]
    lines += [f"{title + ':':13}{text}" for title, text in facts(case)]
    if environment := case.environment:
        lines += ["", "Packages:"]
        lines += (
            f"  {name} {found.version}"
            for name, found in sorted(environment.python.distributions.items())
            if _PACKAGES.fullmatch(name) or environment.component_of(name)
        )
    if names := [name for name in _VARIABLES if name in case.environ]:
        lines += ["", "Variables:", *(f"  {name}={case.environ[name]}" for name in names)]
    lines += ["", "Findings:" if findings else "No findings."]
    for each in findings:
        lines.append(f"  {each.cause} ({each.severity})")
        lines += (f"    {line}" for line in each.evidence.splitlines())
    return "\n".join([*lines, "```", ""])


def facts(case: Case) -> Iterator[tuple[str, str]]:
    """What was examined, by title."""
    machine, rocm = case.machine, case.rocms.in_use
    guest = [machine.container and f"{machine.container} container", "WSL" * machine.wsl]
    yield "System", ", ".join(filter(None, [machine.name, *guest]))
    yield "Driver", str(case.driver) or "none is known"
    gpus = Counter(f"{gpu.name} ({gpu.arch})" for gpu in case.detection.gpus)
    counted = (f"{count} x {name}" if count > 1 else name for name, count in gpus.items())
    yield "GPUs", ", ".join(counted) or "no AMD GPU was found"
    if rocm:
        yield "ROCm", f"{rocm.version} in {rocm.entry}"
    if environment := case.environment:
        python = environment.python
        torch = f", torch {python.torch.version}" if python.torch else ""
        yield "Environment", f"{environment.path} (Python {python.full_version}{torch})"
    if case.is_for_nvidia:
        yield "Advice", "not examined, as it is set up for NVIDIA; give --arch to check it for AMD"
    elif doubts := advice(case):
        yield "Advice", "; ".join(f"{doubt.why}: {doubt.fix}" for doubt in doubts)
