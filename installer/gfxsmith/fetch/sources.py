"""Puts a recipe's source in a folder, ready to build."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from gfxsmith import proc
from gfxsmith.cache.downloads import Downloads
from gfxsmith.errors import BuildError
from gfxsmith.fetch.archives import unpack
from gfxsmith.fetch.git import Git
from gfxsmith.logs.errors import first_error
from gfxsmith.model.plan import Step
from gfxsmith.model.recipe import Rewrite


class Sources:
    def __init__(self, downloads: Downloads, git: Git, environ: Mapping[str, str]) -> None:
        self._downloads = downloads
        self._git = git
        self._environ = environ

    def prepare(self, step: Step, folder: Path) -> None:
        """Make `folder`: the source, with the recipe's patches and rewrites."""
        source = step.variant.source
        assert source is not None
        if source.git and source.commit:
            self._git.export(source.git, source.commit, source.submodules, folder)
        elif source.path:
            ignored = shutil.ignore_patterns("__pycache__")
            shutil.copytree(step.recipe.folder / source.path, folder, ignore=ignored)
            for path in (folder, *folder.rglob("*")):  # the recipe may be read-only
                path.chmod(path.stat().st_mode | 0o200)
        elif source.sdist and source.sha256:
            ending = f"-{step.version}.tar.gz"
            archive = self._downloads.from_index(source.sdist, source.sha256, name_has=ending)
            unpack(archive, folder, source.skip)
        elif source.url and source.sha256:
            unpack(self._downloads.from_url(source.url, source.sha256), folder, source.skip)
        for name in source.patches:
            self._patch(step.recipe.folder / name, folder)
        for rewrite in step.rewrites:
            _rewrite(step, rewrite, folder)

    def _patch(self, patch: Path, folder: Path) -> None:
        path = self._environ.get("PATH", "")
        # Inside some other work tree, git would skip every file of the patch and report success.
        env = {"PATH": path, "LC_ALL": "C", "GIT_CEILING_DIRECTORIES": str(folder.resolve().parent)}
        argv: proc.Argv = ["git", "apply", "--whitespace=nowarn", patch]
        if not shutil.which("git", path=path):
            argv = ["patch", "--batch", "--forward", "--fuzz=0", "-p1", "-i", patch]
        applied = proc.run(argv, env=env, cwd=folder)
        if applied.status == proc.NOT_STARTED:
            raise BuildError(f"{patch.name} cannot be applied", hint="install git or patch")
        if not applied.ok:
            raise BuildError(
                f"{patch.name} does not apply: {first_error(applied.output)}",
                hint="the recipe's patch and its source are out of step; mend the recipe",
            )


def _rewrite(step: Step, rewrite: Rewrite, folder: Path) -> None:
    path = (folder / rewrite.file).resolve()
    inside = path.is_relative_to(folder.resolve()) and path.is_file()
    if not inside or rewrite.old.encode() not in (data := path.read_bytes()):
        raise BuildError(
            f"{rewrite.old!r} is not in {rewrite.file} of {step.name}'s source",
            hint="mend build.rewrite in the recipe",
        )
    path.write_bytes(data.replace(rewrite.old.encode(), rewrite.new.encode()))
