"""Checks what a program meets when it runs: variables, the loader, and device code."""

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
SYSTEM_FOLDERS = (f"usr/lib/{os.uname().machine}-linux-gnu", "usr/lib64", "usr/lib")
_LIBSTDCXX = "libstdc++.so.6"
_RUNTIMES = (HIP, "libhsa-runtime64.so", "libamd_comgr.so")
# ROCm's own packages and Triton hold compilers and tools. `check_rocblas` judges the former.
_NOT_PROGRAMS = ("_rocm_sdk", "triton")
_SONAME = re.compile(rf"{re.escape(HIP)}\.\d+")


def check_override(context: DoctorContext) -> Iterator[Finding]:
    table = load_archs()
    names = sorted(name for name in context.environ if name.startswith(OVERRIDE))
    posing = [gpu for gpu in context.gpus if not can_override(gpu)]
    faults = [
        f"{gpu.name} is a {gpu.arch} ({table.info(gpu.arch).family}), and cannot run code for "
        f"{gpu.runs_as} ({table.info(gpu.runs_as).family})"
        for gpu in posing
    ]
    is_in_force = any(gpu.runs_as != gpu.arch for gpu in context.detection.gpus)
    for name in () if is_in_force else names:
        posed = overridden_arch({OVERRIDE: context.environ[name].lstrip()})
        if not (posed and table.exists(posed)):
            faults.append("it must be the three numbers of an arch, or the runtime finds no GPU")
    if not (names and faults):
        return
    fix = f"Unset it, {_EVERYWHERE}, and use software that has code for the card's own arch."
    customary = {table.info(gpu.arch).override for gpu in context.gpus}
    if len(customary) == 1 and (value := customary.pop()):
        fix += f" Where there is none, {OVERRIDE}={value} is the one for this card."
    evidence = "\n".join(dict.fromkeys([settings_of(context, *names), *faults]))
    yield finding("wrong-hsa-override", evidence, fix, f"unset {' '.join(names)}")


def check_masks(context: DoctorContext) -> Iterator[Finding]:
    masks = [name for name in MASKS if name in context.environ]
    if not (masks and _numbered(context)):
        return
    fix = f"Without masks the devices are {_numbered(context)}. {HIP_MASK} counts from 0 within "
    fix += f"what {ROCR_MASK} leaves, and an empty mask hides every GPU."
    if not any(gpu.visible for gpu in context.detection.gpus):
        evidence = f"{settings_of(context, *masks)} leaves no GPU visible"
        yield finding("wrong-device-mask", evidence, fix, f"unset {' '.join(masks)}")
    elif remarks := [text for text in context.detection.warnings if text.startswith(MASKS)]:
        yield finding("wrong-device-mask", "\n".join(remarks), fix, severe=False)


def check_integrated(context: DoctorContext) -> Iterator[Finding]:
    first = next((gpu for gpu in context.detection.gpus if gpu.hip_index == 0), None)
    if not first or first in context.gpus:
        return
    pairs = zip(context.detection.gpus, context.unmasked.gpus, strict=True)
    indices = [bare.hip_index for gpu, bare in pairs if gpu in context.gpus]
    if not (mask := ",".join(str(index) for index in indices if index is not None)):
        return
    masks = [name for name in MASKS if name in context.environ]
    under = f" under {settings_of(context, *masks)}" if masks else ""
    yield finding(
        "igpu-selected",
        f"device 0 is the integrated {first.name} ({first.arch}){under}\n"
        f"without masks the devices are {_numbered(context)}",
        "Show programs the discrete card alone, or turn the integrated GPU off in the firmware."
        + f" If you mean to use it, give doctor --arch {first.arch}." * bool(masks),
        f"unset {ROCR_MASK}" if ROCR_MASK in masks else "",
        f"export {HIP_MASK}={mask}",
        repair=None if masks else setting(context, {HIP_MASK: mask}),
    )


def setting(context: DoctorContext, variables: Mapping[str, str]) -> Repair | None:
    """The repair that has the environment's Python set variables which the user has not."""
    words = " ".join(f"{name}={value}" for name, value in variables.items())
    repair = Repair(f"set {words} when its Python starts", variables=variables)
    return repair if context.environment else None


def settings_of(context: DoctorContext, *names: str) -> str:
    return " and ".join(f"{name}={context.environ[name]!r}" for name in names)


def _numbered(context: DoctorContext) -> str:
    gpus = (gpu for gpu in context.unmasked.gpus if gpu.hip_index is not None)
    return ", ".join(f"{g.hip_index} ({'integrated ' * g.integrated}{g.arch})" for g in gpus)


# What the dynamic loader would pick: libraries of two ROCm releases, or conda's libstdc++.


def check_releases(context: DoctorContext) -> Iterator[Finding]:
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
        yield _mixed(context, named, kept.version)
    elif environment and version and loaded and loaded[0].release != release_of(version):
        # A torch that brings its own libraries mostly gets them.
        has_own = any(package.named(HIP) for package in environment.packages.values())
        yield _mixed(context, loaded, version, f"the environment has {version}", severe=not has_own)
    elif default and not (rocms.chosen or version) and _are_mixed([default, *loaded]):
        yield _mixed(
            context, loaded, default.version, f"its default is {default.entry}", severe=False
        )
    elif not loaded and _are_mixed(configured := list(rocms.configured)):
        yield finding(
            "rocm-version-skew",
            "\n".join(map(str, configured)),
            "Keep one release in the loader's files, and refresh its cache.",
            f"{context.sudo}ldconfig",
            severe=False,
        )


def _are_mixed(rocms: Sequence[Rocm]) -> bool:
    return len({rocm.release for rocm in rocms}) > 1


def _mixed(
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
    """Conda's Python finds its own lib directory first, also as the base of a venv."""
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
        for path in (rocm.prefix.glob(f"lib/{name}*") if rocm else _of_system(context, f"{name}*"))
    ]
    libraries = [
        library
        for package in (environment.packages.values() if environment else ())
        for library in package.libraries
    ]
    own = [library for library in libraries if library.path.name.startswith(_RUNTIMES)]
    linked = [each for each in libraries if any(name.startswith(HIP) for name in each.needed)]
    neediest = max([*(own or users), *linked], key=lambda each: each.glibcxx, default=None)
    if not neediest or neediest.glibcxx <= has:
        return
    systems = (Library(path).glibcxx for path in _of_system(context, _LIBSTDCXX))
    can_stand_in = max(systems, default=0) >= neediest.glibcxx
    links = sorted(found.parent.glob("libstdc++.so*"))
    files = environment.inside(links) if environment and can_stand_in else None
    prefix = shlex.quote(str(found.parent.parent))
    yield finding(
        "conda-glibcxx",
        f"{neediest.path} needs GLIBCXX_3.4.{neediest.glibcxx}\n{found} ends at 3.4.{has}",
        "Update it"
        + f", or take conda's directory off {LIBRARY_PATH}" * (found.parent not in bases)
        + ".",
        f"conda install -p {prefix} -c conda-forge libstdcxx-ng",
        repair=Repair("take conda's libstdc++ away, as the system's is newer", delete=files)
        if files
        else None,
    )


def _of_system(context: DoctorContext, pattern: str) -> list[Path]:
    return [
        path for directory in SYSTEM_FOLDERS for path in (context.root / directory).glob(pattern)
    ]


# Whether the installed libraries have code for this card, and a HIP runtime to load it with.


def check_code(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """A package is at fault if none of its libraries has code: some serve a few archs only."""
    if hiding := [
        path.name for path in environment.harmful if any(a in path.name for a in context.archs)
    ]:
        evidence = f"torch loads {hiding[0]} in place of the archive that has its kernels"
        yield finding("no-code-object", evidence, "Set that file aside.", context.install("torch"))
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
        fix = f"Install a build for {', '.join(context.archs)}.{_stopgap(lacking, code.targets)}"
        if is_torch and code.files[0].reference:  # its code for each arch is a package of its own
            commands = [context.install("torch")]
        else:
            commands = rebuild(package, environment, context)
        is_useless = bool(context.named) or len(lacking) == len(context.archs)
        fix += "" if is_useless else f" Or leave that card out of {HIP_MASK}."
        yield finding("no-code-object", evidence, fix, *commands, severe=is_useless)


def _lacks(code: Inspection, arch: str) -> bool:
    return code.verdict(arch).fit in (CodeFit.NO, CodeFit.EXTERNAL)


def _stopgap(lacking: Sequence[str], shipped: Iterable[str]) -> str:
    value = load_archs().info(lacking[0]).override
    if not value or f"gfx{value.replace('.', '')}" not in shipped:
        return ""
    return f" As a stopgap, {OVERRIDE}={value} runs the code of a close relative."


def check_rocblas(context: DoctorContext) -> Iterator[Finding]:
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
            f"Use a ROCm whose rocBLAS covers the card.{_stopgap(lacking, shipped)}",
            context.install("torch" if is_needed else "rocm"),
            severe=is_needed and len(lacking) == len(context.archs),
        )


def check_runtime(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """HIP's soname changes with each major release, and one process has room for one HIP."""
    torch, packages = environment.rocm_torch, environment.packages.values()
    rocms = [*context.rocms.chosen, *context.rocms.installed]
    directories = [rocm.prefix / "lib" for rocm in rocms]
    directories += map(context.rocms.place, context.rocms.entries(LIBRARY_PATH))
    directories += (Path("/", directory) for directory in SYSTEM_FOLDERS)  # where this Python runs
    directories.append(environment.python.prefix / "lib")
    files = [
        path
        for directory in directories
        if os.access(directory, os.R_OK)
        for path in directory.glob(f"{HIP}*")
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
            commands = rebuild(package, environment, context)
            yield finding("rocm-version-skew", f"{needs}, and {has}", fix, *commands)
        elif not context.machine.recorded:
            fix = f"Install ROCm, or add its lib directory to {LIBRARY_PATH}."
            evidence = f"{needs}, which is not on this machine"
            yield finding("missing-rocm-library", evidence, fix, context.install("rocm"))


def _sonames(package: InstalledPackage) -> set[str]:
    return {name for library in package.libraries for name in library.needed if _SONAME.match(name)}
