"""Extensions: sources that gfxsmith builds with no recipe, and the recipes that stand for them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from gfxsmith.base.toml import Commit, Inside, Name, RequirementText, Sha256, Variable, VersionText
from gfxsmith.catalog.catalog import TORCH, Catalog
from gfxsmith.catalog.recipe import Heading, Recipe, Variant

_VERSION_VARIABLES = (
    *("SETUPTOOLS_SCM_PRETEND_VERSION", "PDM_BUILD_SCM_VERSION", "PBR_VERSION"),
    *("POETRY_DYNAMIC_VERSIONING_BYPASS", "UV_DYNAMIC_VERSIONING_BYPASS"),
)


class Stored(BaseModel):
    """A value that records and locks hold.

    Keys that a later release added are ignored; a change of meaning increments the file's version.
    """

    model_config = ConfigDict(
        frozen=True,
        alias_generator=lambda name: name.replace("_", "-"),
        populate_by_name=True,
        defer_build=True,
    )


class TreeDigests(Stored):
    """Digests of a directory: of all its files, of those that a compiler or the build reads, and
    of those that say what the project is and needs.
    """

    files: Sha256
    build: Sha256
    metadata: Sha256


class Extension(Stored):
    """A project that is built from a `directory`, from `git`, from a `url`, or else from its sdist.

    `origin` is the URL as the user wrote it. `declared` has its requirements as its metadata has
    them, and `requires` those that remain for uv. `has_cuda` says that it compiles CUDA, which it
    does for the GPU unless it is `cpu_only`. `reads` names the variables that its setup.py asks
    for, and `env` has those that were set. `imports` and `code` are found once it is installed.
    `versions` are those that were asked for. One from a lock is `detached` if its own directory is
    not on this machine.
    """

    name: Name
    version: VersionText = "0"
    versions: str = ""
    origin: str = ""
    directory: str | None = None
    editable: bool = False
    detached: bool = False
    digests: TreeDigests | None = None
    git: str | None = None
    commit: Commit | None = None
    url: str | None = None
    sha256: Sha256 | None = None
    subdirectory: Inside | None = None
    uses_torch: bool = False
    has_cuda: bool = False
    cpu_only: bool = False
    build_requires: tuple[RequirementText, ...] = ()
    declared: tuple[str, ...] | None = None
    requires: tuple[RequirementText, ...] = ()
    reads: tuple[str, ...] = ()
    env: Mapping[Variable, str] = Field(default_factory=dict)
    imports: tuple[str, ...] = ()
    code: tuple[str, ...] = ()

    @property
    def for_gpu(self) -> bool:
        return self.has_cuda and not self.cpu_only

    @property
    def is_live(self) -> bool:
        """Whether its Python files are imported from its directory."""
        return self.editable and not self.detached

    @property
    def is_from_index(self) -> bool:
        return not (self.origin or self.directory)

    @property
    def summary(self) -> str:
        """Say what is built, and from where."""
        kind = "a CUDA extension" if self.has_cuda else "a torch extension"
        kind = kind if self.has_cuda or self.uses_torch else "a project"
        place = "its sdist" if self.is_from_index else "its URL" if self.origin else "its directory"
        manner = ", for the CPU only" * self.cpu_only + ", editable" * self.is_live
        return f"{kind}, from {place}{manner}"


def recipe_of(extension: Extension) -> Recipe:
    """Draft the recipe that builds an extension."""
    name = extension.name
    source: dict[str, object] = {"sdist": name, "sha256": extension.sha256}
    if extension.directory:
        source = {"path": "."}
    elif extension.git:
        source = {"git": extension.git, "commit": extension.commit, "submodules": ["."]}
    elif extension.url:
        source = {"url": extension.url, "sha256": extension.sha256}
    env = dict(extension.env)
    if extension.origin:  # a checkout or an archive has no history to take the version from
        env |= dict.fromkeys(_VERSION_VARIABLES, extension.version)
    build: dict[str, object] = {"requires": extension.build_requires, "env": env}
    if extension.for_gpu:
        build |= {"compiler": "hip", "from-cuda": True}
    variant = {
        "summary": extension.summary,
        "version": extension.version,
        "distribution": name,
        "needs": [TORCH] if extension.uses_torch or extension.for_gpu else [],
        "source": source | {"subdirectory": extension.subdirectory},
        "build": build,
        "run": {"requires": extension.requires},
        "validate": {"imports": extension.imports, "code": extension.code, "found-by": []},
    }
    heading = Heading.model_validate({"schema": 1, "name": name, "summary": extension.summary})
    folder = Path(extension.directory or "/")
    return Recipe(heading, (Variant.model_validate(variant),), folder, False, extension)


def with_extensions(catalog: Catalog, extensions: Iterable[Extension | None]) -> Catalog:
    """Add the recipes of these extensions, in place of any with the same names."""
    drafted = {each.name: recipe_of(each) for each in extensions if each}
    return replace(catalog, recipes=catalog.recipes.replacing(drafted)) if drafted else catalog
