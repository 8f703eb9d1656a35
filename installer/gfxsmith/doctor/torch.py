"""Checks torch and what must match it: its extensions, its companions and Triton."""

import base64
import csv
import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.files import file_digest, read_text_or_empty
from gfxsmith.base.text import release_of
from gfxsmith.binaries.scan import scan_files
from gfxsmith.diagnose.findings import Download, Finding, Repair
from gfxsmith.doctor.context import (
    DoctorContext,
    EnvironmentFacts,
    InstalledPackage,
    Library,
    finding,
    rocm_of,
)
from gfxsmith.packages.interpreter import Distribution

TORCH_HIP = "libtorch_hip.so"
_COMPANIONS = ("torchvision", "torchaudio")
# Functions, variables, vtables and type information in torch's namespaces; and its C interface.
_TORCH_SYMBOL = re.compile(r"_Z(?:T[VISTH]|GV)?N[KRO]*(?:3c10|2at|5torch|6caffe2)|aoti_torch_")
_GPU_SYMBOL = re.compile(r"4cuda|3hip|_cuda|_hip")
_CUDA = ("libc10_cuda.so", "libtorch_cuda.so")
_FROM_SOURCE = ("--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir")
NAMES = (
    *("triton", "triton-rocm", "pytorch-triton-rocm"),
    *("pytorch-triton", "triton-nightly", "pytorch-triton-xpu", "triton-xpu"),
)


def check_torch(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """Report a torch that is a CUDA or CPU build."""
    python = environment.python
    if not python.torch or python.torch.hip:
        return
    torch = environment.packages.get("torch")
    is_cuda = "+cu" in python.torch.version or (torch and torch.named(_CUDA[1]))
    names = ["torch", *(name for name in _COMPANIONS if python.find([name]))]
    components = dict.fromkeys(filter(None, map(environment.component_of, names)))
    stack = environment.stack_for(context.archs)  # --into replaces a torch only if one is named
    yield finding(
        "non-rocm-torch",
        f"torch {python.torch.version} has no torch.version.hip: it is "
        + ("a CUDA build" if is_cuda else "not built for any AMD GPU"),
        "Install the ROCm build. gfxsmith also pins it, so that pip and uv cannot swap it again.",
        context.install(*components) + (f" --stack {stack}" if stack else ""),
    )


def check_extensions(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """Report extensions that were built for another torch."""
    if not (installed := environment.python.torch):
        return
    problems = {}
    for package in environment.packages.values():
        if package.name != "torch" and (problem := _abi_mismatch(package, environment)):
            problems[package.name] = problem, rebuild(package, environment, context)
    for name in _COMPANIONS:
        if name not in problems and (
            problem := _pin_mismatch(name, installed.version, environment)
        ):
            problems[name] = problem, reinstall(name, environment, context)
    for problem, commands in problems.values():
        yield finding(
            "torch-abi-skew",
            f"{problem}\nthe installed torch is {installed.version}",
            "Rebuild it against this torch, without build isolation or cached wheels.",
            *commands,
        )


def requirement_of(distribution: Distribution, names: Sequence[str]) -> Requirement | None:
    """Return the distribution's first requirement for one of `names`, ignoring extras."""
    for text in PathDistribution(distribution.metadata).requires or ():
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if canonicalize_name(requirement.name) in names and "extra" not in str(requirement.marker):
            requirement.marker = None
            return requirement
    return None


def pinned_version(requirement: Requirement | None) -> str | None:
    clauses = requirement.specifier if requirement else ()
    return next((c.version for c in clauses if c.operator == "==" and "*" not in c.version), None)


def _pin_mismatch(name: str, torch: str, environment: EnvironmentFacts) -> str | None:
    """Compare the pin on torch: these register their operators by name, which no symbol shows."""
    if not (found := environment.python.find([name])) or environment.is_ours(name):
        return None
    pin = pinned_version(requirement_of(found, ["torch"]))
    is_other = pin and pin.partition("+")[0] != torch.partition("+")[0]
    return f"{name} {found.version} requires torch=={pin}" if is_other else None


def _abi_mismatch(package: InstalledPackage, environment: EnvironmentFacts) -> str | None:
    """A package may hold one library for each torch, or for each kind of GPU, and pick."""
    linked = [library for library in package.libraries if _links(library, ("libtorch", "libc10."))]
    fitting = [library for library in linked if not _links(library, _CUDA)]
    if not fitting:
        is_for_cuda = linked and environment.rocm_torch
        return f"{package.shown(linked[0])} is built for a CUDA torch" if is_for_cuda else None
    versions = defaultdict(list)
    for library in fitting:
        versions[re.sub(r"\d+", "", package.shown(library))].append(library)
    for libraries in versions.values():
        lacks = [_unresolved(library, environment) for library in libraries]
        if all(lacks):
            more = f" and {len(lacks[0]) - 1} more" if len(lacks[0]) > 1 else ""
            return f"{package.shown(libraries[0])} needs {lacks[0][0]}{more}, which torch lacks"
    return None


def _links(library: Library, starts: tuple[str, ...]) -> bool:
    return any(name.startswith(starts) for name in library.needed)


def _unresolved(library: Library, environment: EnvironmentFacts) -> list[str]:
    """Other packages define symbols in torch's namespaces too, so all of them are searched."""
    if not (torch := environment.packages.get("torch")) or not torch.named("libc10.so"):
        return []  # its libraries are elsewhere, as a distribution's are
    wanted = set(filter(_TORCH_SYMBOL.match, library.undefined))
    others = (each for package in environment.packages.values() for each in package.libraries)
    related = (each for each in others if _links(each, ("libtorch", "libc10.")))
    for group in (torch.named("libc10"), torch.named("libtorch"), related):
        for each in group:
            if not wanted:
                return []
            wanted -= each.defined
    # What a torch without kernels lacks of the GPU's side is no fault of the extension.
    if wanted and not scan_files(each.path for each in torch.named(TORCH_HIP)).files:
        wanted = {name for name in wanted if not _GPU_SYMBOL.search(name)}
    return sorted(wanted)


def _owner(package: InstalledPackage, environment: EnvironmentFacts) -> Distribution | None:
    beside = (
        each
        for each in environment.python.distributions.values()
        if each.metadata.parent == package.site
    )
    line = f"\n{package.shown(package.libraries[0])},"
    return next(
        (d for d in beside if line in "\n" + read_text_or_empty(d.metadata / "RECORD")), None
    )


def rebuild(
    package: InstalledPackage, environment: EnvironmentFacts, context: DoctorContext
) -> list[str]:
    """Suggest commands that rebuild the package. Empty if its source is not known."""
    if not (owner := _owner(package, environment)):
        return []
    if environment.component_of(owner.name):
        return reinstall(owner.name, environment, context)
    if not (source := _source(owner)):
        return []
    archs = f"PYTORCH_ROCM_ARCH={shlex.quote(';'.join(context.archs))} " if context.archs else ""
    return [archs + environment.pip("install", *_FROM_SOURCE, *source)]


def reinstall(
    distribution: str, environment: EnvironmentFacts, context: DoctorContext
) -> list[str]:
    """Suggest reinstall commands. Another installer's copy must go first, or gfxsmith keeps it."""
    install = context.install(environment.component_of(distribution) or distribution)
    if environment.is_ours(distribution):
        return [install]
    return [environment.pip("uninstall", "--yes", distribution), install]


def _source(owner: Distribution) -> list[str]:
    """One that came from a directory or a URL may share its name with another on PyPI."""
    if not (text := PathDistribution(owner.metadata).read_text("direct_url.json")):
        return ["--no-binary", owner.name, f"{owner.name}=={owner.version.partition('+')[0]}"]
    with suppress(ValueError, KeyError, TypeError):
        origin = json.loads(text)
        if vcs := origin.get("vcs_info"):
            return [f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"]
        if not origin["url"].endswith(".whl"):
            return [origin["url"]]
    return []


def check_tritons(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """Report Tritons that conflict, are damaged, or are not the version that torch requires."""
    if not (tritons := next(filter(None, map(_tritons_in, environment.python.site)), None)):
        return
    torch = environment.python.find(["torch"])
    wanted = requirement_of(torch, NAMES) if torch else None
    directory = tritons[0].metadata.parent / "triton"
    names = " and ".join(f"{each.name} {each.version}" for each in tritons)
    listed, severe = _files(tritons[0]), True
    backends = {path.parent for path in directory.glob("backends/*/*.py")}
    if len(tritons) > 1:
        evidence = f"{names} share {directory}"
    elif directory / "__init__.py" in listed and not (directory / "__init__.py").exists():
        evidence = f"{names} has lost its files, as happens when another Triton is uninstalled"
    elif directory / "__init__.py" in listed and (
        leftovers := backends - {p.parent for p in listed}
    ):
        evidence = f"{min(leftovers)} is left from another Triton, and is no part of {names}"
    elif wanted and environment.rocm_torch and not _satisfies(tritons[0], wanted):
        if environment.is_ours(tritons[0].name):  # a component asked for it
            return
        evidence, severe = f"the installed one is {names}", False
    else:
        return
    download = _download(wanted, environment)
    index = ["--index-url", download.index] if download and download.index else []
    yield finding(
        "triton-clash",
        evidence + (f"\ntorch requires {wanted}" if wanted else ""),
        "Uninstall every Triton, delete what is left, and install the one that goes with torch.",
        environment.pip("uninstall", "--yes", *dict.fromkeys(each.name for each in tritons)),
        f"rm -rf {shlex.quote(str(directory))}",
        environment.pip("install", "--no-deps", *index, str(download))
        if download
        else context.install("triton"),
        severe=severe,
        repair=_repair(tritons, wanted, download, environment) if severe else None,
    )


def _tritons_in(site: Path) -> list[Distribution]:
    """One name may be there twice."""
    stems = ((path, *path.stem.partition("-")) for path in sorted(site.glob("*riton*.dist-info")))
    found = (Distribution(canonicalize_name(n), v, path, own=True) for path, n, _, v in stems)
    return [each for each in found if each.name in NAMES]


def _satisfies(triton: Distribution, wanted: Requirement) -> bool:
    is_named = triton.name == canonicalize_name(wanted.name)
    return is_named and wanted.specifier.contains(triton.version, prereleases=True)


def _files(triton: Distribution) -> dict[Path, str]:
    """Map its files to the sha256 that each had when it was installed."""
    rows = csv.reader(read_text_or_empty(triton.metadata / "RECORD").splitlines())
    return {
        Path(os.path.normpath(triton.metadata.parent / row[0])): row[1].partition("sha256=")[2]
        for row in rows
        if len(row) > 1
    }


def _is_intact(triton: Distribution) -> bool:
    """Say whether its files are unchanged, as they are if it was installed last."""

    def digest(path: Path) -> str:
        return base64.urlsafe_b64encode(bytes.fromhex(file_digest(path))).decode().rstrip("=")

    files = {
        path: known
        for path, known in _files(triton).items()
        if path.suffix != ".pyc" and path.parent != triton.metadata
    }
    return bool(files) and all(p.is_file() and digest(p) == known for p, known in files.items())


def _download(wanted: Requirement | None, environment: EnvironmentFacts) -> Download | None:
    """A ROCm torch's Triton comes from the index of that torch's stack, and never from PyPI."""
    torch, pin = environment.rocm_torch, pinned_version(wanted)
    if not (wanted and torch and pin):
        return None
    name, release = canonicalize_name(wanted.name), release_of(rocm_of(torch) or "")
    stacks = (s for s in environment.stacks if s.index and release_of(s.rocm) == release)
    index = next((stack.index for stack in stacks if stack.is_owner_of(name)), None)
    return Download(name, pin, index) if index else None


def _repair(
    tritons: Sequence[Distribution],
    wanted: Requirement | None,
    download: Download | None,
    environment: EnvironmentFacts,
) -> Repair | None:
    candidates = [each for each in tritons if not wanted or _satisfies(each, wanted)]
    kept = next(filter(_is_intact, candidates), None)
    if not (kept or download):
        return None
    directories = [
        tritons[0].metadata.parent / "triton",
        *(t.metadata for t in tritons if t != kept),
    ]
    files = {path for directory in directories for path in directory.rglob("*")}
    files |= {path for each in tritons for path in _files(each)}
    files -= _files(kept).keys() if kept else set()
    if not (to_delete := environment.inside(sorted(path for path in files if path.is_file()))):
        return None
    if kept:
        summary = f"keep {kept.name} {kept.version}, and remove what other Tritons left"
        return Repair(summary, delete=to_delete)
    return Repair(f"remove every Triton, and install {download}", to_delete, download=download)
