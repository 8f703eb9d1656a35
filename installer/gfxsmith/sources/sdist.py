"""Reads a project's metadata from its sdist, without running any of its code."""

import re
import tarfile
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from packaging.metadata import parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidSdistFilename, canonicalize_name, parse_sdist_filename

from gfxsmith.base.errors import FetchError, ResolveError
from gfxsmith.base.files import decode
from gfxsmith.base.http import HttpError
from gfxsmith.cache.downloads import Downloads

_MAX_FILE_BYTES = 2**20
_METADATA_FILES = ("PKG-INFO", "pyproject.toml", "setup.py")
_USUAL_TOOLS = ("setuptools", "wheel", "packaging", "ninja")
# The stack provides the first two, and the others would bring CUDA.
_FROM_STACK = ("torch", "triton")
_CUDA = ("nvidia-", "cuda-")
_GIT_HINT = "start from its repository instead, with --git URL --ref TAG"


@dataclass(frozen=True, slots=True)
class Project:
    """An sdist's metadata. `libraries` has patterns for the compiled files among its `modules`."""

    name: str
    version: str
    source: Mapping[str, str]
    summary: str = ""
    license: str = ""
    homepage: str = ""
    build_requires: Sequence[str] = _USUAL_TOOLS
    requires: Sequence[str] = ()
    modules: Sequence[str] = ()
    libraries: Sequence[str] = ()


def from_index(wanted: Requirement, downloads: Downloads) -> Project:
    """Describe the newest release that `wanted` allows. Its sdist stays cached for the build."""
    name = canonicalize_name(wanted.name)
    try:
        links = [link for link in downloads.listed(name) if not link.yanked]
    except HttpError as error:
        if error.status != 404:
            raise
        raise ResolveError(f"the package index has no project {name}", hint=_GIT_HINT) from error
    releases = {}
    for link in links:
        with suppress(InvalidSdistFilename):
            if link.name.endswith(".tar.gz"):
                releases[parse_sdist_filename(link.name)[1]] = link
    if not (version := max(wanted.specifier.filter(releases), default=None)):
        raise ResolveError(f"the package index has no sdist of {wanted}", hint=_GIT_HINT)
    link = releases[version]
    if not link.sha256:
        raise FetchError(
            f"the index gives no sha256 for {link.name}",
            hint="use an index that lists hashes, such as PyPI",
        )
    texts, directories = _contents(downloads.from_url(link.url, link.sha256))
    about, _ = parse_email(texts.get("PKG-INFO", ""))
    urls = {label.lower(): url for label, url in about.get("project_urls", {}).items()}
    modules = [m for m in texts.get("top_level.txt", "").split() if m.isidentifier()]
    compiled = _extensions(texts.get("setup.py", "")) or [
        m for m in modules if m not in directories
    ]
    return Project(
        name=name,
        version=str(version),
        source={"sdist": name, "sha256": link.sha256},
        summary=about.get("summary", ""),
        license=about.get("license_expression", ""),
        homepage=about.get("home_page") or urls.get("homepage") or urls.get("repository", ""),
        build_requires=_wanted_requirements(_build_requires(texts.get("pyproject.toml", "")))
        or _USUAL_TOOLS,
        requires=_wanted_requirements(about.get("requires_dist", ())),
        modules=[module for module in modules if module in directories],
        libraries=[f"{name.replace('.', '/')}*.so" for name in compiled],
    )


def _contents(archive: Path) -> tuple[dict[str, str], set[str]]:
    """The files of metadata, by name, and the names of the Python packages and modules."""
    texts: dict[str, str] = {}
    directories = set()
    try:
        with tarfile.open(archive, "r|*") as members:
            for member in members:
                path = PurePosixPath(member.name)
                if path.suffix == ".py":
                    directories.add(path.parent.name if path.stem == "__init__" else path.stem)
                at_top = len(path.parts) == 2 and path.name in _METADATA_FILES
                is_small = member.isfile() and member.size < _MAX_FILE_BYTES
                wanted = is_small and (at_top or path.match("*.egg-info/top_level.txt"))
                if wanted and (stream := members.extractfile(member)):
                    texts.setdefault(path.name, decode(stream.read()))
    except tarfile.TarError as error:
        raise FetchError(f"{archive.name} cannot be read: {error}", hint=_GIT_HINT) from error
    return texts, directories


def _extensions(setup_py: str) -> list[str]:
    """An sdist is often made with its GPU code turned off, and then its metadata lacks these."""
    names = re.findall(r"""CUDAExtension\(\s*(?:name\s*=\s*)?["']([\w.]+)["']""", setup_py)
    return list(dict.fromkeys(names))


def _build_requires(pyproject: str) -> list[str]:
    """With the usual tools, which a setup.py for torch often imports without saying so."""
    with suppress(tomllib.TOMLDecodeError, KeyError, TypeError):
        return [*tomllib.loads(pyproject)["build-system"]["requires"], *_USUAL_TOOLS]
    return []


def _wanted_requirements(texts: Iterable[str]) -> list[str]:
    taken: dict[str, str] = {}
    for text in texts:
        with suppress(InvalidRequirement):
            name = canonicalize_name(Requirement(text).name)
            if not ("extra ==" in text or name in _FROM_STACK or name.startswith(_CUDA)):
                taken.setdefault(name, text)
    return list(taken.values())
