"""Checks that torch is a ROCm build and that its extensions match it; suggests rebuilds."""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import PathDistribution

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.files import read_text_or_empty
from gfxsmith.binaries.scan import scan_files
from gfxsmith.diagnose.findings import Finding
from gfxsmith.doctor.context import (
    DoctorContext,
    EnvironmentFacts,
    InstalledPackage,
    Library,
    finding,
)
from gfxsmith.packages.interpreter import Distribution

TORCH_HIP = "libtorch_hip.so"
_COMPANIONS = ("torchvision", "torchaudio")
# Functions, variables, vtables and type information in torch's namespaces; and its C interface.
_TORCH_SYMBOL = re.compile(r"_Z(?:T[VISTH]|GV)?N[KRO]*(?:3c10|2at|5torch|6caffe2)|aoti_torch_")
_GPU_SYMBOL = re.compile(r"4cuda|3hip|_cuda|_hip")
_CUDA = ("libc10_cuda.so", "libtorch_cuda.so")
_FROM_SOURCE = ("--force-reinstall", "--no-deps", "--no-build-isolation", "--no-cache-dir")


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


# The commands that build an installed package again, for this torch and this GPU.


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
