"""Checks the libraries that packages link outside ROCm: the system's, and CUDA's."""

from collections.abc import Iterator
from pathlib import Path

from gfxsmith.binaries.cuda import is_cuda_library
from gfxsmith.diagnose.findings import Finding
from gfxsmith.doctor.context import DoctorContext, EnvironmentFacts, InstalledPackage, finding
from gfxsmith.operations.knowledge import KNOWLEDGE
from gfxsmith.system.facts import load_facts
from gfxsmith.system.needs import SearchPaths, is_installed


def check_system_libraries(
    context: DoctorContext, environment: EnvironmentFacts
) -> Iterator[Finding]:
    """Warn of prerequisites that a package links and that are not where its Python runs."""
    libraries = [(p, each) for p in environment.packages.values() for each in p.libraries]
    bundled = {library.path.name for _, library in libraries}
    users = {name: p.shown(each) for p, each in libraries[::-1] for name in each.needed}
    places = SearchPaths(Path("/"), context.environ, "")
    for name, row in load_facts().prerequisites.items() if users else ():
        wanted = next((each for each in row.libraries if each in users.keys() - bundled), None)
        if not wanted or (environment.python.prefix / "lib" / wanted).exists():
            continue
        if not is_installed(row, places):
            yield finding(
                "missing-system-library",
                f"{users[wanted]} links {wanted}, which is not on this machine",
                f"Install {row.summary}.",
                f"gfxsmith system {name}",
                severe=False,
            )


def check_cuda_builds(context: DoctorContext, environment: EnvironmentFacts) -> Iterator[Finding]:
    """Warn of CUDA builds of components beside a ROCm torch.

    `check_extensions` reports those that link torch, and `check_tritons` Triton.
    """
    for package in environment.packages.values() if environment.rocm_torch else ():
        linked = _cuda_link(package) if package.name not in ("torch", "triton") else None
        if linked and (component := KNOWLEDGE.component_of(package.name)):
            fix = "It cannot use an AMD GPU. Install its ROCm build."
            yield finding("cuda-build", linked, fix, context.install(component), severe=False)


def _cuda_link(package: InstalledPackage) -> str | None:
    """A package that has a library for ROCm too chooses between them."""
    links = [(library, name) for library in package.libraries for name in library.needed]
    if any(name.startswith(("libamdhip64", "libhip", "libtorch", "libc10")) for _, name in links):
        return None
    found = (f"{package.shown(each)} links {name}" for each, name in links if is_cuda_library(name))
    return next(found, None)
