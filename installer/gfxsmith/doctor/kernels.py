"""Whether the installed libraries have code for this card, and a HIP runtime to load it with."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gfxsmith.binaries.inspection import Inspection
from gfxsmith.binaries.scan import scan_files
from gfxsmith.binaries.targets import ARCH_PATTERN, Target
from gfxsmith.binaries.verdict import Fit
from gfxsmith.catalog.archs import load_archs
from gfxsmith.doctor.case import Case, Environment, finding
from gfxsmith.doctor.libraries import Package
from gfxsmith.doctor.loader import HIP, SYSTEM_FOLDERS
from gfxsmith.doctor.rebuilding import rebuild
from gfxsmith.doctor.rocms import LIBRARY_PATH
from gfxsmith.doctor.torch import TORCH_HIP
from gfxsmith.model.finding import Finding
from gfxsmith.model.host import HIP_MASK, OVERRIDE

# ROCm's own packages and Triton hold compilers and tools. `check_rocblas` judges the former.
_NOT_PROGRAMS = ("_rocm_sdk", "triton")
_SONAME = re.compile(rf"{re.escape(HIP)}\.\d+")


def check_code(case: Case, environment: Environment) -> Iterator[Finding]:
    """A package is at fault if none of its libraries has code: some serve a few archs only."""
    if hiding := [
        path.name for path in environment.harmful if any(a in path.name for a in case.archs)
    ]:
        evidence = f"torch loads {hiding[0]} in place of the archive that has its kernels"
        yield finding("no-code-object", evidence, "Set that file aside.", case.install("torch"))
    for package in environment.packages.values() if case.archs else ():
        if package.name.startswith(_NOT_PROGRAMS):
            continue
        is_torch = package.name == "torch"
        libraries = package.named(TORCH_HIP) if is_torch else package.libraries
        code = Inspection(scan_files((lib.path for lib in libraries), root=package.site).files)
        if not (lacking := [arch for arch in case.archs if _lacks(code, arch)]):
            continue
        evidence = "\n".join(code.verdict(arch).evidence for arch in lacking)
        own = {gpu.arch for gpu in case.gpus if gpu.runs_as in lacking}
        if own and not case.named and not any(_lacks(code, arch) for arch in own):
            fix = f"It has code for the card's own {', '.join(sorted(own))}, so unset the override."
            yield finding("wrong-hsa-override", evidence, fix, f"unset {OVERRIDE}")
            continue
        fix = f"Install a build for {', '.join(case.archs)}.{_stopgap(lacking, code.targets)}"
        if is_torch and code.files[0].reference:  # its code for each arch is a package of its own
            commands = [case.install("torch")]
        else:
            commands = rebuild(package, environment, case)
        is_useless = bool(case.named) or len(lacking) == len(case.archs)
        fix += "" if is_useless else f" Or leave that card out of {HIP_MASK}."
        yield finding("no-code-object", evidence, fix, *commands, severe=is_useless)


def _lacks(code: Inspection, arch: str) -> bool:
    return code.verdict(arch).fit in (Fit.NO, Fit.EXTERNAL)


def _stopgap(lacking: Sequence[str], shipped: Iterable[str]) -> str:
    value = load_archs().info(lacking[0]).override
    if not value or f"gfx{value.replace('.', '')}" not in shipped:
        return ""
    return f" As a stopgap, {OVERRIDE}={value} runs the code of a close relative."


def check_rocblas(case: Case) -> Iterator[Finding]:
    environment, system = case.environment, case.rocms.in_use
    packages = environment.packages.values() if environment else ()
    folders = {lib.path.parent for package in packages for lib in package.named("librocblas.so")}
    is_needed = bool(environment and environment.rocm_torch)
    if not folders and system and not (environment and environment.has_pip_rocm):
        folders = {system.prefix / "lib"}
    files = [path for folder in folders for path in folder.glob("rocblas/library/**/Tensile*")]
    shipped = sorted({arch for path in files for arch in re.findall(ARCH_PATTERN, path.name)})
    lacking = [a for a in case.archs if not any(Target(s).runs_on(Target(a)) for s in shipped)]
    if shipped and lacking:
        yield finding(
            "missing-tensile-library",
            f"{files[0].parent} has nothing for {', '.join(lacking)} (it has {', '.join(shipped)})",
            f"Use a ROCm whose rocBLAS covers the card.{_stopgap(lacking, shipped)}",
            case.install("torch" if is_needed else "rocm"),
            severe=is_needed and len(lacking) == len(case.archs),
        )


def check_runtime(case: Case, environment: Environment) -> Iterator[Finding]:
    """HIP's soname changes with each major release, and one process has room for one HIP."""
    torch, packages = environment.rocm_torch, environment.packages.values()
    rocms = [*case.rocms.chosen, *case.rocms.installed]
    folders = [rocm.prefix / "lib" for rocm in rocms]
    folders += map(case.rocms.place, case.rocms.entries(LIBRARY_PATH))
    folders += (Path("/", folder) for folder in SYSTEM_FOLDERS)  # where this Python runs
    folders.append(environment.python.prefix / "lib")
    files = [
        path for folder in folders if os.access(folder, os.R_OK) for path in folder.glob(f"{HIP}*")
    ]
    files += (library.path for package in packages for library in package.named(HIP))
    there = {match[0] for path in files if (match := _SONAME.match(path.name))}
    torchs = None
    if torch and torch.hip:  # a wheel that holds its own HIP may link it with no number
        linked = _sonames(own) if (own := environment.packages.get("torch")) else ()
        torchs = min(linked, default=f"{HIP}.{torch.hip.partition('.')[0]}")
    for package in packages:
        wanted = _sonames(package)
        if not wanted or package.named(HIP) or package.name.startswith(_NOT_PROGRAMS):
            continue
        is_extension = torchs and package.name != "torch"
        if not wanted.isdisjoint([torchs] if is_extension else there):
            continue
        needs = f"{package.name} links {' or '.join(sorted(wanted))}"
        if is_extension or there:
            has = f"torch uses {torchs}" if is_extension else f"there is only {min(there)}"
            fix = "Install a build for the ROCm that is in use."
            commands = rebuild(package, environment, case)
            yield finding("rocm-version-skew", f"{needs}, and {has}", fix, *commands)
        elif not case.machine.recorded:
            fix = f"Install ROCm, or add its lib folder to {LIBRARY_PATH}."
            evidence = f"{needs}, which is not on this machine"
            yield finding("missing-rocm-library", evidence, fix, case.install("rocm"))


def _sonames(package: Package) -> set[str]:
    return {name for library in package.libraries for name in library.needed if _SONAME.match(name)}
