"""Puts a recipe's source in a directory, ready to build."""

import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import canonicalize_name

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError, FetchError, UsageError
from gfxsmith.base.urls import Index, redact
from gfxsmith.cache.downloads import Downloads
from gfxsmith.catalog.recipe import Rewrite
from gfxsmith.diagnose.errors import first_error
from gfxsmith.packages.pyproject import PYTHON, Pyproject
from gfxsmith.packages.requirements import Listing, is_project, read_pip_file
from gfxsmith.packages.stack_index import name_of
from gfxsmith.planner.plan import Step
from gfxsmith.sources.archives import unpack
from gfxsmith.sources.directory import copy_source, lend_history
from gfxsmith.sources.git import Git

_VERSION_FROM_GIT = re.compile(r"scm|vcs|git|version|pdm|pbr")


class Sources:
    """Downloads, unpacks and patches recipes' sources."""

    def __init__(self, downloads: Downloads, git: Git, environ: Mapping[str, str]) -> None:
        self._downloads = downloads
        self.git = git
        self._environ = environ

    def pinned(self, step: Step) -> Step:
        """Add what only the step's source can tell: a ref's commit, and listed requirements."""
        source, run = step.variant.source, step.variant.run
        if source and source.git and source.ref and not (source.commit or step.commit):
            step = replace(step, commit=self.git.commit_of(source.git, source.ref))
        if not (source and run.requires_from) or step.listed is not None:
            return step
        with TemporaryDirectory(prefix="gfxsmith-") as scratch:
            self.prepare(step, directory := Path(scratch, "source"))
            listed = [text for name in run.requires_from for text in _listed_in(directory, name)]
        ignored = set(map(canonicalize_name, run.ignore))
        followed = (text for text in listed if name_of(text) not in ignored)
        return replace(step, listed=tuple(dict.fromkeys(followed)))

    def download(self, step: Step) -> Path:
        """Return the archive, checkout or directory, as upstream has it."""
        source = step.variant.source
        assert source is not None
        if source.git:
            return self.git.checkout(source.git, _commit(step), source.submodules)
        if source.path:
            if step.recipe.extension and not is_project(step.recipe.folder):
                raise FetchError(
                    f"{step.name} must be built, and its source is not in {step.recipe.folder}",
                    hint=f"install it from where it is now, or run gfxsmith remove {step.name}",
                )
            return step.recipe.folder / source.path
        assert source.sha256 is not None
        if source.sdist:
            ending = f"-{step.version}.tar.gz"
            return self._downloads.from_index(source.sdist, source.sha256, name_has=ending)
        if (path := Index(str(source.url)).path) and not self._downloads.kept(source.sha256):
            return self._downloads.from_file(path, source.sha256)
        return self._downloads.from_url(str(source.url), source.sha256)

    def prepare(self, step: Step, directory: Path) -> None:
        """Put the source in `directory`, with the recipe's patches and rewrites."""
        source = step.variant.source
        assert source is not None
        if source.git:
            self.git.export(source.git, _commit(step), source.submodules, directory)
        elif source.path and step.recipe.extension:
            copy_source(self.download(step), directory, self._environ)
            if any(map(_VERSION_FROM_GIT.search, step.variant.build.requires)):
                lend_history(step.recipe.folder, directory, self._environ)
        elif source.path:
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(self.download(step), directory, ignore=ignored)
            for path in (directory, *directory.rglob("*")):  # the recipe may be read-only
                path.chmod(path.stat().st_mode | 0o200)
        else:
            unpack(self.download(step), directory, source.skip)
        for destination, origin in source.copies.items():
            _copy(step, directory, origin, destination)
        for name in source.patches:
            self._patch(step.recipe.folder / name, directory)
        for rewrite in step.rewrites:
            _rewrite(step, rewrite, directory)

    def _patch(self, patch: Path, directory: Path) -> None:
        path = self._environ.get("PATH", "")
        # Inside some other work tree, git would skip every file of the patch and report success.
        env = {
            "PATH": path,
            "LC_ALL": "C",
            "GIT_CEILING_DIRECTORIES": str(directory.resolve().parent),
        }
        argv: proc.Argv = ["git", "apply", "--whitespace=nowarn", patch]
        if not shutil.which("git", path=path):
            argv = ["patch", "--batch", "--forward", "--fuzz=0", "-p1", "-i", patch]
        applied = proc.run(argv, env=env, cwd=directory)
        if applied.status == proc.NOT_STARTED:
            raise BuildError(f"{patch.name} cannot be applied", hint="install git or patch")
        if not applied.ok:
            raise BuildError(
                f"{patch.name} does not apply: {first_error(applied.output)}",
                hint="the patch does not match the recipe's source; fix the recipe",
            )


def _commit(step: Step) -> str:
    commit = step.commit or (step.variant.source and step.variant.source.commit)
    assert commit, "a ref must be pinned first"
    return commit


def _listed_in(directory: Path, name: str) -> list[str]:
    file, _, extras = name.removesuffix("]").partition("[")
    listing = Listing()
    if file.endswith(".toml"):
        Pyproject(directory / file).add_dependencies(listing, extras.replace(",", " ").split())
    else:
        read_pip_file(directory / file, listing, directory)
    if odd := next((line for line in listing.lines if not line.is_standard), None):
        message = f"{odd.where}: {redact(odd.text)} has no name, or is a directory"
        raise UsageError(message, hint="list what is needed in run.requires instead")
    return [line.requirement for line in listing.lines if line.name != PYTHON]


def _copy(step: Step, directory: Path, origin: str, destination: str) -> None:
    old, new = ((directory / name).resolve() for name in (origin, destination))
    if not (old.is_file() and all(path.is_relative_to(directory.resolve()) for path in (old, new))):
        raise BuildError(
            f"{origin} is not in {step.name}'s source", hint="fix source.copy in the recipe"
        )
    shutil.copyfile(old, new)


def _rewrite(step: Step, rewrite: Rewrite, directory: Path) -> None:
    path = (directory / rewrite.file).resolve()
    inside = path.is_relative_to(directory.resolve()) and path.is_file()
    if not inside or rewrite.old.encode() not in (data := path.read_bytes()):
        raise BuildError(
            f"{rewrite.old!r} is not in {rewrite.file} of {step.name}'s source",
            hint="fix build.rewrite in the recipe",
        )
    path.write_bytes(data.replace(rewrite.old.encode(), rewrite.new.encode()))
