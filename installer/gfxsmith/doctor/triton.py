"""Checks Triton, which several distributions install into the same directory."""

import base64
import csv
import os
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.files import file_digest, read_text_or_empty
from gfxsmith.base.text import release_of
from gfxsmith.diagnose.findings import Download, Finding, Repair
from gfxsmith.doctor.context import DoctorContext, EnvironmentFacts, finding, rocm_of
from gfxsmith.doctor.torch import pinned_version, requirement_of
from gfxsmith.packages.interpreter import Distribution

NAMES = (
    *("triton", "triton-rocm", "pytorch-triton-rocm"),
    *("pytorch-triton", "triton-nightly", "pytorch-triton-xpu", "triton-xpu"),
)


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
