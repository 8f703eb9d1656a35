"""Checks what builds need: a ROCm whose hipcc compiles, disk space, and system tools."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from gfxsmith.base import proc
from gfxsmith.diagnose.diagnosis import diagnose_text
from gfxsmith.diagnose.errors import first_error
from gfxsmith.diagnose.findings import Finding
from gfxsmith.doctor.context import PREFIX_VARIABLES, DoctorContext, EnvironmentFacts, finding
from gfxsmith.doctor.runtime import format_variables
from gfxsmith.doctor.torch import NAMES
from gfxsmith.hardware.arch import load_archs
from gfxsmith.operations.knowledge import KNOWLEDGE
from gfxsmith.toolchain.installed import DISTRIBUTION

TIMEOUT_S = 60
HIPCC_VARIABLES = (
    *(*PREFIX_VARIABLES, "HIP_CLANG_PATH", "HIP_DEVICE_LIB_PATH", "DEVICE_LIB_PATH"),
    *("HIP_PLATFORM", "HIPCC_COMPILE_FLAGS_APPEND"),
)
_SOURCE = "#include <hip/hip_runtime.h>\n__global__ void f(float* x) { *x = expf(*x); }\n"
_ROCM_MARKERS = (
    ".info/version",
    "bin/hipcc",
    "include/hip",
    "lib*/libamdhip64*",
    "lib/*/libamdhip64*",
)
_AMD_HEADER_PACKAGES = {"apt": "hip-dev", "dnf": "hip-devel", "zypper": "hip-devel"}
MIN_FREE_BYTES = 256 * 2**20


# cause: what to install, and its package by manager
_PACKAGES = {
    "missing-hip-headers": (
        "HIP's development files",
        {"apt": "libamdhip64-dev", "dnf": "rocm-hip-devel", "pacman": "hip-runtime-amd"},
    ),
    "missing-device-libs": (
        "the device libraries of this compiler's release",
        dict.fromkeys(("apt", "dnf", "zypper", "pacman"), "rocm-device-libs"),
    ),
    "missing-libstdcxx-headers": (
        "the C++ library of the newest GCC, which is the one that clang picks",
        {
            "apt": "libstdc++-{}-dev",
            "dnf": "libstdc++-devel",
            "zypper": "gcc{}-c++",
            "pacman": "gcc",
        },
    ),
}


def check_compiler(context: DoctorContext) -> Iterator[Finding]:
    """Check that the ROCm variables point at a ROCm, and that hipcc compiles a tiny kernel."""
    named = {name: context.environ[name] for name in PREFIX_VARIABLES if context.environ.get(name)}
    if wrong := [name for name, value in named.items() if not _is_rocm(context.rocms.place(value))]:
        yield _bad_prefix_finding(context, wrong)
        return
    overrides = [name for name in HIPCC_VARIABLES if name in context.environ]
    # A recorded machine's compiler cannot be run, and this machine's says nothing about it.
    if (context.machine.recorded and not overrides) or not (hipcc := _hipcc(context, named)):
        return
    if (failed := _compile(hipcc, context, context.environ)).ok:
        return
    if failed.timed_out:
        evidence = f"{hipcc} did not compile a tiny kernel in {TIMEOUT_S} s"
        yield finding("broken-toolchain", evidence, "Try again on an idle machine.", severe=False)
        return
    known = diagnose_text([failed.output], load_archs(), KNOWLEDGE).findings
    cause = known[0].cause if known else "broken-toolchain"
    evidence = f"{hipcc} fails on a tiny kernel: {first_error(failed.output)}"
    bare = {name: value for name, value in context.environ.items() if name not in overrides}
    if overrides and _compile(hipcc, context, bare).ok:
        evidence += f"\nit compiles without {format_variables(context, *overrides)}"
        fix = "Unset that, also in your shell's profile."
        yield finding(cause, evidence, fix, f"unset {' '.join(overrides)}")
        return
    what, packages = _PACKAGES.get(cause, ("", {}))
    fix = f"Install {what}." if what else known[0].fix if known else "Reinstall that ROCm."
    if cause == "missing-hip-headers" and hipcc.resolve().is_relative_to("/opt"):
        packages = packages | _AMD_HEADER_PACKAGES
    package = packages.get(context.machine.manager or "", "").format(_newest_gcc())
    yield finding(
        cause,
        evidence,
        f"{fix} With --rocm pip, gfxsmith builds with a toolchain of its own.",
        f"{context.installer} {package}" if package else "",
        # An old compiler that nobody chose does no harm to wheels.
        severe=bool(named) or cause != "compiler-rejects-target",
    )


def _is_rocm(prefix: Path) -> bool:
    """A runtime-only installation counts too."""
    return os.access(prefix, os.X_OK) and any(
        next(prefix.glob(sign), None) for sign in _ROCM_MARKERS
    )


def _bad_prefix_finding(context: DoctorContext, names: list[str]) -> Finding:
    problems = (
        f"{format_variables(context, name)} "
        + (
            "contains no ROCm"
            if os.path.lexists(context.rocms.place(context.environ[name]))
            else "does not exist"
        )
        for name in names
    )
    if installed := next(context.rocms.installed, None):
        fix = f"Point it at the installed ROCm {installed.version}, also in your shell's profile."
        command = "export " + " ".join(f"{name}={shlex.quote(installed.entry)}" for name in names)
    else:
        is_packaged = not context.machine.recorded and _is_rocm(DISTRIBUTION)
        why = ": the distribution's ROCm needs no variable" if is_packaged else ""
        fix, command = f"Unset it, also in your shell's profile{why}.", f"unset {' '.join(names)}"
    return finding("missing-hip-headers", "\n".join(problems), fix, command)


def _hipcc(context: DoctorContext, named: Mapping[str, str]) -> Path | None:
    directories = context.rocms.entries("PATH")
    if not context.machine.recorded:
        directories += [f"{rocm.entry}/bin" for rocm in context.rocms.installed][:1]
    if context.environment and context.environment.has_pip_rocm:
        # Its own hipcc may unpack the toolchain into it, and the system's is not for it.
        directories = []
    first = [f"{prefix}/bin" for prefix in named.values()]
    found = shutil.which("hipcc", path=os.pathsep.join([*first, *directories]))
    return Path(found) if found else None


def _compile(hipcc: Path, context: DoctorContext, environ: Mapping[str, str]) -> proc.Finished:
    targets = [f"--offload-arch={arch}" for arch in context.archs or context.detection.build_for]
    argv = [str(hipcc), "-x", "hip", *targets, "--offload-device-only", "-c", "trial.hip"]
    with TemporaryDirectory(prefix="gfxsmith-") as directory:
        Path(directory, "trial.hip").write_text(_SOURCE)
        env = {**environ, "LC_ALL": "C", "TMPDIR": directory, "CCACHE_DISABLE": "1"}
        return proc.run([*argv, "-o", "trial.o"], env=env, cwd=Path(directory), timeout_s=TIMEOUT_S)


def _newest_gcc() -> int:
    names = (path.name for path in Path("/usr").glob("lib*/gcc/*-linux*/*"))
    return max((int(match[0]) for name in names if (match := re.match(r"\d+", name))), default=0)


def check_disks(context: DoctorContext) -> Iterator[Finding]:
    """Warn if a directory that builds write to is nearly full."""
    wanted = (next(filter(os.path.exists, (path, *path.parents)), path) for path in context.scratch)
    disks = {path.stat().st_dev: path for path in wanted if os.access(path, os.W_OK)}
    for path in disks.values():
        usage = shutil.disk_usage(path)
        if usage.total and usage.free < MIN_FREE_BYTES:
            yield finding(
                "disk-full",
                f"{path} has {usage.free // 2**20} MiB free",
                "Free some space, or point TMPDIR and GFXSMITH_HOME at a larger disk.",
                f"df -h {shlex.quote(str(path))}",
                "gfxsmith cache prune",
                severe=False,
            )


def check_tools(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """Warn if Triton lacks the C compiler or the Python headers that it needs on first use."""
    absent = [each for each in environment.prerequisites if not each.present]
    if absent and environment.rocm_torch and environment.python.find(NAMES):
        yield finding(
            "missing-build-tools",
            f"Triton is installed, without {' or '.join(each.summary for each in absent)}",
            "Triton compiles a launcher when a kernel first runs. Install what it lacks.",
            *(each.command for each in absent),
            severe=False,
        )
