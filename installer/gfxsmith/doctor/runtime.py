"""Checks what a program depends on at run time: variables, the loader, and device code."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from gfxsmith.base.text import release_of
from gfxsmith.binaries.result import Inspection
from gfxsmith.binaries.scan import scan_files
from gfxsmith.binaries.targets import ARCH_PATTERN, CodeFit, TargetId
from gfxsmith.diagnose.findings import Finding, Repair
from gfxsmith.doctor.context import (
    LIBRARY_PATH,
    PREFIX_VARIABLES,
    DoctorContext,
    EnvironmentFacts,
    InstalledPackage,
    Library,
    Rocm,
    can_override,
    finding,
)
from gfxsmith.doctor.torch import TORCH_HIP, rebuild
from gfxsmith.hardware.arch import load_archs
from gfxsmith.hardware.host import HIP_MASK, MASKS, OVERRIDE, ROCR_MASK, overridden_arch

_EVERYWHERE = "also in shell profiles, service units and images"
HIP = "libamdhip64.so"
_SYSTEM_LIB_DIRS = (f"usr/lib/{os.uname().machine}-linux-gnu", "usr/lib64", "usr/lib")
_LIBSTDCXX = "libstdc++.so.6"
_RUNTIMES = (HIP, "libhsa-runtime64.so", "libamd_comgr.so")
# ROCm's own packages and Triton hold compilers and tools. `check_rocblas` judges the former.
_NOT_PROGRAMS = ("_rocm_sdk", "triton")
_SONAME = re.compile(rf"{re.escape(HIP)}\.\d+")


def check_override(context: DoctorContext) -> Iterator[Finding]:
    """Report an HSA_OVERRIDE_GFX_VERSION that is malformed, or that the GPU cannot run."""
    table = load_archs()
    names = sorted(name for name in context.environ if name.startswith(OVERRIDE))
    incompatible = [gpu for gpu in context.gpus if not can_override(gpu)]
    problems = [
        f"{gpu.name} is a {gpu.arch} ({table.info(gpu.arch).family}), and cannot run code for "
        f"{gpu.runs_as} ({table.info(gpu.runs_as).family})"
        for gpu in incompatible
    ]
    is_in_force = any(gpu.runs_as != gpu.arch for gpu in context.detection.gpus)
    for name in () if is_in_force else names:
        override = overridden_arch({OVERRIDE: context.environ[name].lstrip()})
        if not (override and table.exists(override)):
            problems.append("it must be the three numbers of an arch, or the runtime finds no GPU")
    if not (names and problems):
        return
    fix = f"Unset it, {_EVERYWHERE}, and use software that has code for the card's own arch."
    usual = {table.info(gpu.arch).override for gpu in context.gpus}
    if len(usual) == 1 and (value := usual.pop()):
        fix += f" If there is none, use {OVERRIDE}={value} for this card."
    evidence = "\n".join(dict.fromkeys([format_variables(context, *names), *problems]))
    yield finding("wrong-hsa-override", evidence, fix, f"unset {' '.join(names)}")


def check_masks(context: DoctorContext) -> Iterator[Finding]:
    """Report device masks that hide every GPU, or name one that does not exist."""
    masks = [name for name in MASKS if name in context.environ]
    if not (masks and _device_list(context)):
        return
    fix = f"Without masks the devices are {_device_list(context)}. {HIP_MASK} counts from 0 within "
    fix += f"what {ROCR_MASK} leaves, and an empty mask hides every GPU."
    if not any(gpu.visible for gpu in context.detection.gpus):
        evidence = f"{format_variables(context, *masks)} leaves no GPU visible"
        yield finding("wrong-device-mask", evidence, fix, f"unset {' '.join(masks)}")
    elif remarks := [text for text in context.detection.warnings if text.startswith(MASKS)]:
        yield finding("wrong-device-mask", "\n".join(remarks), fix, severe=False)


def check_integrated(context: DoctorContext) -> Iterator[Finding]:
    """Report an integrated GPU that is device 0 ahead of the discrete card."""
    first = next((gpu for gpu in context.detection.gpus if gpu.hip_index == 0), None)
    if not first or first in context.gpus:
        return
    pairs = zip(context.detection.gpus, context.unmasked.gpus, strict=True)
    indices = [bare.hip_index for gpu, bare in pairs if gpu in context.gpus]
    if not (mask := ",".join(str(index) for index in indices if index is not None)):
        return
    masks = [name for name in MASKS if name in context.environ]
    under = f" under {format_variables(context, *masks)}" if masks else ""
    yield finding(
        "igpu-selected",
        f"device 0 is the integrated {first.name} ({first.arch}){under}\n"
        f"without masks the devices are {_device_list(context)}",
        "Make only the discrete card visible, or turn the integrated GPU off in the firmware."
        + f" If you mean to use it, give doctor --arch {first.arch}." * bool(masks),
        f"unset {ROCR_MASK}" if ROCR_MASK in masks else "",
        f"export {HIP_MASK}={mask}",
        repair=None if masks else variables_repair(context, {HIP_MASK: mask}),
    )


def variables_repair(context: DoctorContext, variables: Mapping[str, str]) -> Repair | None:
    """Make a repair that sets these variables when Python starts, unless the user has."""
    words = " ".join(f"{name}={value}" for name, value in variables.items())
    repair = Repair(f"set {words} when its Python starts", variables=variables)
    return repair if context.environment else None


def format_variables(context: DoctorContext, *names: str) -> str:
    """Format variables with their values, for a finding's evidence."""
    return " and ".join(f"{name}={context.environ[name]!r}" for name in names)


def _device_list(context: DoctorContext) -> str:
    gpus = (gpu for gpu in context.unmasked.gpus if gpu.hip_index is not None)
    return ", ".join(f"{g.hip_index} ({'integrated ' * g.integrated}{g.arch})" for g in gpus)


def check_releases(context: DoctorContext) -> Iterator[Finding]:
    """Report different ROCm releases that are mixed in variables or the loader's files."""
    rocms = context.rocms
    loaded = rocms.listed_in(LIBRARY_PATH)
    named = [*rocms.chosen, *loaded]
    environment = context.environment
    version = environment.rocm if environment else None
    default = next(rocms.installed, None)
    if _are_mixed(named):
        fitting = (rocm for rocm in named if version and rocm.release == release_of(version))
        kept = next(
            fitting, next((r for r in named if default and r.release == default.release), named[0])
        )
        yield _skew_finding(context, named, kept.version)
    elif environment and version and loaded and loaded[0].release != release_of(version):
        # A torch that brings its own libraries mostly gets them.
        has_own = any(package.named(HIP) for package in environment.packages.values())
        yield _skew_finding(
            context, loaded, version, f"the environment has {version}", severe=not has_own
        )
    elif default and not (rocms.chosen or version) and _are_mixed([default, *loaded]):
        yield _skew_finding(
            context, loaded, default.version, f"its default is {default.entry}", severe=False
        )
    elif not loaded and _are_mixed(configured := list(rocms.configured)):
        yield finding(
            "rocm-version-skew",
            "\n".join(map(str, configured)),
            "Keep one release in /etc/ld.so.conf.d, and refresh the loader's cache.",
            f"{context.sudo}ldconfig",
            severe=False,
        )


def _are_mixed(rocms: Sequence[Rocm]) -> bool:
    return len({rocm.release for rocm in rocms}) > 1


def _skew_finding(
    context: DoctorContext, rocms: Sequence[Rocm], kept: str, *more: str, severe: bool = True
) -> Finding:
    commands = []
    for name in dict.fromkeys(rocm.source for rocm in rocms if rocm.release != release_of(kept)):
        others = {r.entry for r in context.rocms.listed_in(name) if r.release != release_of(kept)}
        left = os.pathsep.join(
            entry for entry in context.rocms.entries(name) if entry not in others
        )
        is_gone = name in PREFIX_VARIABLES or not left
        commands.append(f"unset {name}" if is_gone else f"export {name}={shlex.quote(left)}")
    evidence = "\n".join([*dict.fromkeys(map(str, rocms)), *more])
    fix = f"Use ROCm {kept} throughout, also in your shell's profile."
    return finding("rocm-version-skew", evidence, fix, *commands, severe=severe)


def check_conda(context: DoctorContext) -> Iterator[Finding]:
    """Report a conda libstdc++ that is too old for ROCm.

    Conda's Python finds its own lib directory first, also as the base of a venv.
    """
    environment = context.environment
    bases = [environment.python.base_executable.parent.parent / "lib"] if environment else []
    directories = [*bases, *map(Path, context.rocms.entries(LIBRARY_PATH))]
    condas = (
        directory for directory in directories if os.path.lexists(directory.parent / "conda-meta")
    )
    found = next((f / _LIBSTDCXX for f in condas if os.path.lexists(f / _LIBSTDCXX)), None)
    if not found or not (has := Library(found).glibcxx):
        return
    rocm = context.rocms.in_use
    users = [
        Library(path)
        for name in _RUNTIMES
        for path in (
            rocm.prefix.glob(f"lib/{name}*") if rocm else _system_files(context, f"{name}*")
        )
    ]
    libraries = [
        library
        for package in (environment.packages.values() if environment else ())
        for library in package.libraries
    ]
    own = [library for library in libraries if library.path.name.startswith(_RUNTIMES)]
    linked = [each for each in libraries if any(name.startswith(HIP) for name in each.needed)]
    strictest = max([*(own or users), *linked], key=lambda each: each.glibcxx, default=None)
    if not strictest or strictest.glibcxx <= has:
        return
    systems = (Library(path).glibcxx for path in _system_files(context, _LIBSTDCXX))
    system_suffices = max(systems, default=0) >= strictest.glibcxx
    links = sorted(found.parent.glob("libstdc++.so*"))
    files = environment.inside(links) if environment and system_suffices else None
    prefix = shlex.quote(str(found.parent.parent))
    yield finding(
        "conda-glibcxx",
        f"{strictest.path} needs GLIBCXX_3.4.{strictest.glibcxx}\n{found} ends at 3.4.{has}",
        "Update it"
        + f", or remove conda's directory from {LIBRARY_PATH}" * (found.parent not in bases)
        + ".",
        f"conda install -p {prefix} -c conda-forge libstdcxx-ng",
        repair=Repair("remove conda's libstdc++, as the system's is newer", delete=files)
        if files
        else None,
    )


def _system_files(context: DoctorContext, pattern: str) -> list[Path]:
    return [
        path for directory in _SYSTEM_LIB_DIRS for path in (context.root / directory).glob(pattern)
    ]


def check_code(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """Report packages in which no library has code for the GPU. One library may cover few archs."""
    if shadowing := [
        path.name for path in environment.harmful if any(a in path.name for a in context.archs)
    ]:
        evidence = f"torch loads {shadowing[0]} in place of the archive that has its kernels"
        yield finding("no-code-object", evidence, "Move that file away.", context.install("torch"))
    for package in environment.packages.values() if context.archs else ():
        if package.name.startswith(_NOT_PROGRAMS):
            continue
        is_torch = package.name == "torch"
        libraries = package.named(TORCH_HIP) if is_torch else package.libraries
        code = Inspection(scan_files((lib.path for lib in libraries), root=package.site).files)
        if not (lacking := [arch for arch in context.archs if _lacks(code, arch)]):
            continue
        evidence = "\n".join(code.verdict(arch).evidence for arch in lacking)
        own = {gpu.arch for gpu in context.gpus if gpu.runs_as in lacking}
        if own and not context.named and not any(_lacks(code, arch) for arch in own):
            fix = f"It has code for the card's own {', '.join(sorted(own))}, so unset the override."
            yield finding("wrong-hsa-override", evidence, fix, f"unset {OVERRIDE}")
            continue
        fix = f"Install a build for {', '.join(context.archs)}.{_workaround(lacking, code.targets)}"
        if is_torch and code.files[0].reference:  # its code for each arch is a package of its own
            commands = [context.install("torch")]
        else:
            commands = rebuild(package, environment, context)
        is_useless = bool(context.named) or len(lacking) == len(context.archs)
        fix += "" if is_useless else f" Or leave that card out of {HIP_MASK}."
        yield finding("no-code-object", evidence, fix, *commands, severe=is_useless)


def _lacks(code: Inspection, arch: str) -> bool:
    return code.verdict(arch).fit in (CodeFit.NO, CodeFit.EXTERNAL)


def _workaround(lacking: Sequence[str], shipped: Iterable[str]) -> str:
    value = load_archs().info(lacking[0]).override
    if not value or f"gfx{value.replace('.', '')}" not in shipped:
        return ""
    return f" As a workaround, {OVERRIDE}={value} runs the code of a similar GPU."


def check_rocblas(context: DoctorContext) -> Iterator[Finding]:
    """Report archs for which rocBLAS has no Tensile files."""
    environment, system = context.environment, context.rocms.in_use
    packages = environment.packages.values() if environment else ()
    directories = {
        lib.path.parent for package in packages for lib in package.named("librocblas.so")
    }
    is_needed = bool(environment and environment.rocm_torch)
    if not directories and system and not (environment and environment.has_pip_rocm):
        directories = {system.prefix / "lib"}
    files = [
        path for directory in directories for path in directory.glob("rocblas/library/**/Tensile*")
    ]
    shipped = sorted({arch for path in files for arch in re.findall(ARCH_PATTERN, path.name)})
    lacking = [
        a for a in context.archs if not any(TargetId(s).runs_on(TargetId(a)) for s in shipped)
    ]
    if shipped and lacking:
        yield finding(
            "missing-tensile-library",
            f"{files[0].parent} has nothing for {', '.join(lacking)} (it has {', '.join(shipped)})",
            f"Use a ROCm whose rocBLAS covers the card.{_workaround(lacking, shipped)}",
            context.install("torch" if is_needed else "rocm"),
            severe=is_needed and len(lacking) == len(context.archs),
        )


def check_runtime(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """Report packages that link a HIP runtime which is missing, or is not torch's.

    HIP's soname changes with each major release, and a process can load only one HIP.
    """
    torch, packages = environment.rocm_torch, environment.packages.values()
    rocms = [*context.rocms.chosen, *context.rocms.installed]
    directories = [rocm.prefix / "lib" for rocm in rocms]
    directories += map(context.rocms.place, context.rocms.entries(LIBRARY_PATH))
    directories += (
        Path("/", directory) for directory in _SYSTEM_LIB_DIRS
    )  # where this Python runs
    directories.append(environment.python.prefix / "lib")
    files = [
        path
        for directory in directories
        if os.access(directory, os.R_OK)
        for path in directory.glob(f"{HIP}*")
    ]
    files += (library.path for package in packages for library in package.named(HIP))
    available = {match[0] for path in files if (match := _SONAME.match(path.name))}
    torch_soname = None
    if torch and torch.hip:  # a wheel that holds its own HIP may link it with no number
        linked = _sonames(own) if (own := environment.packages.get("torch")) else ()
        torch_soname = min(linked, default=f"{HIP}.{torch.hip.partition('.')[0]}")
    for package in packages:
        wanted = _sonames(package)
        if not wanted or package.named(HIP) or package.name.startswith(_NOT_PROGRAMS):
            continue
        is_extension = torch_soname and package.name != "torch"
        if not wanted.isdisjoint([torch_soname] if is_extension else available):
            continue
        needs = f"{package.name} links {' or '.join(sorted(wanted))}"
        if is_extension or available:
            has = (
                f"torch uses {torch_soname}" if is_extension else f"there is only {min(available)}"
            )
            fix = "Install a build for the ROCm that is in use."
            commands = rebuild(package, environment, context)
            yield finding("rocm-version-skew", f"{needs}, and {has}", fix, *commands)
        elif not context.machine.recorded:
            fix = f"Install ROCm, or add its lib directory to {LIBRARY_PATH}."
            evidence = f"{needs}, which is not on this machine"
            yield finding("missing-rocm-library", evidence, fix, context.install("rocm"))


def _sonames(package: InstalledPackage) -> set[str]:
    return {name for library in package.libraries for name in library.needed if _SONAME.match(name)}
