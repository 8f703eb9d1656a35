"""Infers causes from what a log shows: a missing file and who wanted it, or a fault and the driver.

Rules know wordings. These functions look the facts up in the tables that `install` and `doctor`
use, so a new row there is known here too.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from gfxsmith.binaries.cuda import is_cuda_library
from gfxsmith.diagnose.errors import is_excused, is_probe
from gfxsmith.diagnose.knowledge import Knowledge, SystemFile
from gfxsmith.diagnose.search import Hit, LogRule, Matches
from gfxsmith.hardware.drivers import load_drivers
from gfxsmith.hardware.host import Driver, DriverFit

Inferred = Iterator[tuple[LogRule, Hit]]
_PACKAGE = re.compile(r"(?:site|dist)-packages/(\w+)/")
# Frames that load a library for another package.
_LOADER = re.compile(r"/torch/(?:_ops|_classes)\.py")
# Libraries that the distributions have and that no recipe needs, so system.toml has no row.
_DISTRIBUTION_LIBRARY = re.compile(
    r"lib(?:drm\w*|elf|dw|zstd|z|bz2|lzma|ssl|crypto|curl|omp|mpi\w*|open-pal|hwloc|ibverbs|rdmacm"
    r"|openblas|lapack|tbb|av(?:util|codec|format)|sndfile|jpeg|png16|X\w+|xcb[\w-]*|SM|EGL|OpenCL"
    r"|vulkan|gthread-2\.0|stdc\+\+|gcc_s|aio|pci\w*|sqlite3|ffi|python3\.\d+)\.so"
)
# Programs also try libraries that they can do without, and say so in words of their own.
_FATAL = re.compile(r"(?:Error|Exception): |error while loading|=> not found|dlopen failed|FATAL")
_COMPILED = re.compile(r"\._\w*C\w*$|_cuda$")
# Some advice is only about PyPI's build, or says that the package runs on the CPU.
_TIED_TO_CUDA = re.compile(r"^(?!.*PyPI).*(?:CUDA|NVIDIA|CUTLASS)")
_ANY_RELEASE = "0"


def inferred(cause: str, hit: Hit, *, weak: bool = False, **values: str) -> tuple[LogRule, Hit]:
    """Give a line a cause. Values that are empty stay unknown."""
    known = {name: value for name, value in values.items() if value}
    return LogRule(cause, weak=weak), replace(hit, values={**hit.values, **known})


def failures(seen: Matches, fact: str) -> list[Hit]:
    """Return a fact's lines in the order of the log, without warnings and quoted source."""
    hits = (hit for hit in seen.facts.get(fact, ()) if not is_excused(hit.text, hit.above))
    return sorted(hits, key=lambda hit: hit.offset)


def from_missing(seen: Matches, known: Knowledge) -> Inferred:
    """Explain the libraries, headers, programs and modules that were not found."""
    for hit in failures(seen, "missing-library"):
        library, wanter = hit.values["library"], _wanter(hit)
        if not _FATAL.search(hit.text):
            continue
        if is_cuda_library(library):
            yield from _cuda_build(hit, wanter, seen, known)
        elif found := known.system_file(library):
            yield inferred(
                "missing-system-library", hit, weak=False, wanter=wanter, **_remedy(found)
            )
        elif _DISTRIBUTION_LIBRARY.match(library):
            what = f"the package that has {library}, which apt-file search or dnf provides names"
            yield inferred("missing-system-library", hit, weak=True, wanter=wanter, what=what)
    for hit in failures(seen, "missing-file"):
        name = hit.values["needed"]
        if not is_probe(hit.text) and (found := known.system_file(name)):
            is_tool = name == "Python.h" or not name.endswith(".h")
            cause = "missing-build-tools" if is_tool else "missing-system-library"
            yield inferred(cause, hit, weak=True, **_remedy(found))
    for hit in failures(seen, "missing-module"):
        yield from _missing_module(hit, known)


def _remedy(found: SystemFile) -> dict[str, str]:
    return {"what": found.summary, "packages": found.packages, "prerequisite": found.name}


def _wanter(hit: Hit) -> str:
    """Name the package of the innermost frame, or of the file that the line itself names."""
    lines = (line for line in [hit.text, *hit.above[::-1]] if not _LOADER.search(line))
    return next((found[1] for line in lines if (found := _PACKAGE.search(line))), "")


def _cuda_build(hit: Hit, wanter: str, seen: Matches, known: Knowledge) -> Inferred:
    """Beside an NVIDIA card the build is right, and torch's own libraries have their rule."""
    if "nvidia-gpu" in seen.facts or hit.values["library"].startswith(("libtorch", "libc10")):
        return
    is_torch = wanter in ("torch", "") and "rocm-torch" not in seen.facts
    if "cuda-torch" in seen.facts or (is_torch and wanter):
        yield inferred("non-rocm-torch", hit)
    elif wanter == "triton":
        yield inferred("triton-clash", hit)
    elif wanter in ("torch", ""):
        yield inferred("cuda-build", hit, weak=is_torch)
    else:
        component, advice = known.component_of(wanter) or "", known.cuda_advice(wanter)
        yield inferred("cuda-build", hit, wanter=wanter, component=component, advice=advice)


def _missing_module(hit: Hit, known: Knowledge) -> Inferred:
    """A package's Python modules come and go with its versions, so they say nothing."""
    module = hit.values["module"]
    top, is_compiled = module.partition(".")[0], bool(_COMPILED.search(module))
    if top == "torch" or (top != module and not is_compiled):
        return
    if not (component := known.component_of(top)):
        if _TIED_TO_CUDA.search(advice := known.cuda_advice(top)):
            yield inferred("cuda-only-code", hit, weak=True, needed=top, advice=advice)
        return
    if is_compiled and (switches := known.switches_of(component)):
        variables = " ".join(f"{name}={value}" for name, value in switches.items())
        yield inferred("backend-disabled", hit, component=component, variables=variables)
    else:
        yield inferred("missing-component", hit, weak=True, component=component)


def from_driver(seen: Matches, archs: Sequence[str]) -> Inferred:
    """Explain a GPU fault, a crash or a report of collect_env by data/drivers.toml.

    A crash on the host, or a report, counts only where AMD rules the combination out. A fault on
    the GPU also counts if the log cannot rule out a known problem of that GPU.
    """
    faults = failures(seen, "gpu-fault")
    hits = [*faults, *failures(seen, "crash"), *seen.facts.get("report", ())]
    if not hits or "wsl" in seen.facts:
        return
    shown = _first_values(seen, "kernel", "amdgpu-version", "mes-firmware", "rocm-release")
    firmware = ({"mes": int(shown["mes"], 16)},) if "mes" in shown else ()
    driver, table = Driver(shown.get("driver"), shown.get("kernel"), True, firmware), load_drivers()
    counted = (DriverFit.UNSUPPORTED, DriverFit.DOUBTFUL) if faults else (DriverFit.UNSUPPORTED,)
    misfits = table.misfits(driver, shown.get("rocm", _ANY_RELEASE), archs)
    reasons = [f"{each.why}: {each.fix}." for each in misfits if each.fit in counted]
    open_rules = [
        rule
        for rule in table.rules
        if faults and rule.firmware and not firmware and not set(rule.archs).isdisjoint(archs)
    ]
    if not (reasons or (open_rules and not driver.kernel)):
        return
    reasons += [
        f"It may be that {rule.says}. If the first command below prints {value:#010x}, {rule.fix}."
        for rule in open_rules
        for value in rule.firmware.values()
    ]
    block = next((name for rule in open_rules for name in rule.firmware), "")
    text = " ".join(reason[:1].upper() + reason[1:] for reason in reasons)
    yield inferred("driver-mismatch", hits[0], weak=True, known=text, block=block)


def _first_values(seen: Matches, *facts: str) -> Mapping[str, str]:
    hits = (hit for fact in facts for hit in seen.facts.get(fact, ())[::-1])
    return {name: value for hit in hits for name, value in hit.values.items()}
