"""The schema of recipe.toml, and the placeholders in its variables.

Unknown keys are errors, because an ignored condition would select the wrong build.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeGuard

from packaging.specifiers import SpecifierSet
from pydantic import AfterValidator, Field, field_validator, model_validator

from gfxsmith.base.text import key_name
from gfxsmith.base.toml import (
    PLACEHOLDER,
    Commit,
    IndexText,
    Inside,
    Many,
    Name,
    OptionValue,
    RequirementText,
    Sha256,
    SiteGlob,
    Specifier,
    Table,
    Template,
    Value,
    Variable,
    VersionText,
)
from gfxsmith.catalog.app import App

if TYPE_CHECKING:
    from gfxsmith.catalog.extension import Extension

Prerequisite = Annotated[str, AfterValidator(key_name)]
Need = Literal["head-dims", "dtypes", "training", "window", "softcap", "alibi", "dropout"]
AUTO, ALL, FIRST_USE = "auto", "all", "first-use"
_MAX_SHOWN = 120


class When(Table):
    """The conditions that must hold for every target arch.

    `arch` and `family` match any of their items; `features` requires all of them.
    """

    arch: Many[Name] = ()
    family: Many[Name] = ()
    not_family: Many[Name] = ()
    features: Many[Name] = ()
    rocm: Specifier = ""
    torch: Specifier = ""
    python: Specifier = ""
    glibc: Specifier = ""


class Source(Table):
    """The `[source]` table: where a component's source comes from.

    It is one of `sdist` or `url` (with `sha256`), `git` (with `commit` or `ref`) or `path`.
    `copies` maps a file of the source to the one that replaces it.
    """

    sdist: Name | None = None
    url: str | None = None
    sha256: Sha256 | None = None
    git: str | None = None
    commit: Commit | None = None
    ref: str | None = Field(default=None, pattern=r"^\w[\w./+-]*$")
    submodules: Many[str] = ()
    subdirectory: Inside | None = None
    copies: Mapping[Inside, Inside] = Field(default_factory=dict, alias="copy")
    path: str | None = None
    patches: Many[str] = ()
    skip: Many[str] = ()

    @model_validator(mode="after")
    def _is_pinned(self) -> Self:
        if sum(map(bool, (self.sdist, self.url, self.git, self.path))) != 1:
            raise ValueError("give exactly one of sdist, url, git and path")
        if (self.sdist or self.url) and not self.sha256:
            raise ValueError("an archive needs its sha256")
        if self.skip and not self.sha256:
            raise ValueError("only an archive can skip directories")
        if self.git and not (self.commit or self.ref):
            raise ValueError("a git source needs a commit, or a ref such as a tag")
        return self


class Rewrite(Table):
    """A text replacement in one source file, made where `when` holds. Absent text is an error."""

    file: str
    old: str
    new: str
    when: When = When()


class Build(Table):
    """The `[build]` table: how the source is built.

    `compiler` is "hip" for a full ROCm, or "clang" for any clang that emits gfx code.
    `from_cuda` says that the source is a torch extension that was written for NVIDIA.
    """

    requires: Many[RequirementText] = ()
    env: Mapping[Variable, Template] = Field(default_factory=dict)
    compiler: Literal["none", "clang", "hip"] = "none"
    hook: str | None = None
    rewrite: Many[Rewrite] = ()
    job_memory_gb: float = Field(default=2.0, gt=0)
    system: Many[Prerequisite] = ()
    network: bool = False
    from_cuda: bool = False

    @model_validator(mode="after")
    def _cuda_needs_hipcc(self) -> Self:
        if self.from_cuda and (self.compiler != "hip" or self.hook):
            raise ValueError('from-cuda needs compiler = "hip", and no hook')
        return self


class RunSetting(Table):
    """A variable that the environment sets where `when` holds, with the reason for `status`.

    Its value may be a `directory`, in which each build, torch and set of archs gets its own. One
    that is `private` is also the environment's alone, and on a local disk.
    """

    value: Template | None = None
    directory: str | None = Field(default=None, pattern=r"^~?/[^\x00]*[^/\x00]$")
    private: bool = False
    why: str = ""
    when: When = When()
    any_arch: bool = False

    @model_validator(mode="after")
    def _has_one_value(self) -> Self:
        if (self.value is None) == (self.directory is None):
            raise ValueError("give exactly one of value and directory")
        return self


class Run(Table):
    """The `[run]` table: what the component needs once it is installed.

    `requires_from` names files of the source that list further requirements. Of those, and of its
    own metadata's, the ones in `ignore` are not installed. `compiler` and `system` are what it
    needs when it runs, or compiles on first use.

    `leftovers` has patterns for what it compiles into its own directory. `env` and `build_dirs` are
    short for `settings` with only a value or a directory. `preloads` has patterns for libraries
    that it links and cannot find. `opens_hip` says that it loads HIP by name, and
    `starts_hip_program` that it starts a program that cannot use the ROCm in torch's wheel.
    `start_up` is a module of the recipe that the environment's Python imports as it starts.
    """

    requires: Many[RequirementText] = ()
    requires_from: Many[Inside] = ()
    ignore: Many[Name] = ()
    env: Mapping[Variable, Template] = Field(default_factory=dict)
    paths: Many[Inside] = ()
    compiler: Literal["none", "hip"] = "none"
    system: Many[Prerequisite] = ()
    leftovers: Many[Inside] = ()
    build_dirs: Mapping[Variable, Value] = Field(default_factory=dict)
    preloads: Many[SiteGlob] = ()
    opens_hip: bool = False
    start_up: Inside | None = None
    starts_hip_program: bool = False
    settings: Mapping[Variable, RunSetting] = Field(default_factory=dict)

    @property
    def all_settings(self) -> dict[str, RunSetting]:
        made = RunSetting.model_construct
        short = {name: made(value=value) for name, value in self.env.items()}
        short |= {name: made(directory=parent) for name, parent in self.build_dirs.items()}
        return short | dict(self.settings)


class Validate(Table):
    """The `[validate]` table: how an installed component is checked.

    `code` has patterns for the installed files that must hold code for every arch. `script` is a
    file of the recipe that runs `ops` in the environment, and gets `params`. `found_by` has
    patterns for the files that identify an installation that gfxsmith did not make; with an empty
    list, such an installation is never checked.
    """

    imports: Many[str] = ()
    code: Many[str] = ()
    ops: Many[str] = ()
    script: str | None = None
    found_by: Many[str] | None = None
    params: Mapping[str, Any] = Field(default_factory=dict)


class Option(Table):
    """A build option, of its default's type. With a `label`, other values show in the version."""

    default: OptionValue
    help: str = ""
    choices: Many[int | str] = ()
    min: int | None = None
    max: int | None = None
    label: str | None = None


class FirstUse(Table):
    """The `[first-use]` table: the options of a hook that can leave kernels for their first call.

    `option` is auto, all or first-use, and `called` lists kernels for a wheel to hold. `auto` takes
    first-use only where the options in `when` have those values.
    """

    option: str
    called: str
    when: Mapping[str, OptionValue] = Field(default_factory=dict)


class ModelRules(Table):
    """How --for-model sets options, and which models the variant cannot compute.

    `options` maps an option to the need that sets it, `set` fixes options whenever a model is
    given, and `lacks` says, for each need that the variant cannot meet, what to use instead.
    `instead` says how to run a model that no variant can.
    """

    options: Mapping[str, Need] = Field(default_factory=dict)
    set: Mapping[str, OptionValue] = Field(default_factory=dict)
    lacks: Mapping[Need, str] = Field(default_factory=dict)
    max_head_dim: int | None = None
    instead: str = ""


class Cost(Table):
    """One term of the build-time estimate.

    `cpu_seconds` is multiplied by the length of each list option in `per` (or the number of archs,
    for "arch"). The term counts only if every option in `options` has the value given there.
    """

    cpu_seconds: float = Field(gt=0)
    per: Many[str] = ()
    options: Mapping[str, OptionValue] = Field(default_factory=dict)


class Release(Table):
    """Another version that a variant works for, where `when` holds. An sdist needs its `sha256`."""

    version: VersionText
    sha256: Sha256 | None = None
    when: When = When()


class ReleaseRewrite(Rewrite):
    """A rewrite for those of a variant's other releases that are in `versions`."""

    versions: Specifier

    def is_for(self, release: Release) -> bool:
        return SpecifierSet(self.versions).contains(release.version, prereleases=True)


class Variant(Table):
    """One way to get a component: a [[variant]] table merged over the recipe's top level.

    Several may share a name, and the first whose `when` holds is taken. One that is `by_name` is
    taken only when asked for. It is built from a `source`, or is a `package` on the index, or
    comes `from_stack`, or else is no more than what it `needs` and `wants`. `same_as` names other
    distributions that provide the same thing. `delete` has patterns for files of such a package
    that do harm. `indexes` ties distributions to an index, where "stack" is the stack's.
    `evidence` says what it showed when it was `tried`. `releases` are other versions that it takes,
    and `release_rewrite` adapts their sources.
    """

    name: Name | None = None
    summary: str = ""
    version: VersionText | None = None
    distribution: Name | None = None
    same_as: Many[Name] = ()
    needs: Many[Name] = ()
    wants: Many[Name] = ()
    conflicts: Mapping[Name, str] = Field(default_factory=dict)
    when: When = When()
    by_name: bool = False
    from_stack: bool = False
    package: RequirementText | None = None
    indexes: Mapping[Name, IndexText] = Field(default_factory=dict)
    delete: Many[SiteGlob] = ()
    tried: Literal["untried", "planned", "installed", "compiled", "simulated", "gpu"] = "untried"
    evidence: str = ""
    source: Source | None = None
    build: Build = Build()
    run: Run = Run()
    checks: Validate = Field(default=Validate(), alias="validate")
    options: Mapping[str, Option] = Field(default_factory=dict)
    model: ModelRules | None = None
    first_use: FirstUse | None = None
    cost: Many[Cost] = ()
    size_mb: float | None = Field(default=None, ge=0)
    app: App | None = None
    releases: Many[Release] = ()
    release_rewrite: Many[ReleaseRewrite] = ()  # not in `build`, all of which is in the cache key

    def at(self, release: Release) -> Self:
        """Return this variant for another of its releases, which has not been tried."""
        changes: dict[str, object] = {
            "version": release.version,
            "tried": "planned",
            "evidence": "",
        }
        if self.source:
            changes["source"] = self.source.model_copy(update={"sha256": release.sha256})
            first = (each for each in self.release_rewrite if each.is_for(release))
            rewrites = (*first, *self.build.rewrite)
            changes["build"] = self.build.model_copy(update={"rewrite": rewrites})
        elif self.package:
            changes["package"] = f"{re.split('[<>=!~]', self.package)[0]}=={release.version}"
        return self.model_copy(update=changes)

    def as_installed(self, version: str | None) -> Self:
        """Return this variant at the release that an installed version is of."""
        public = (version or "").partition("+")[0]
        return next((self.at(each) for each in self.releases if each.version == public), self)

    @property
    def defaults(self) -> dict[str, OptionValue]:
        """The options' values in a build that nobody has narrowed or deferred."""
        values = {name: option.default for name, option in self.options.items()}
        return values | ({self.first_use.option: ALL} if self.first_use else {})

    def defers(self, options: Mapping[str, OptionValue]) -> bool:
        """Tell whether a build with these options compiles kernels at first use."""
        return bool(self.first_use and options.get(self.first_use.option) == FIRST_USE)

    def is_sliced(self, options: Mapping[str, OptionValue]) -> bool:
        """Tell whether these options name a model's sizes, and so kernels to compile ahead."""
        return self.model is not None and all(options.get(n) != () for n in self.model.options)

    @property
    def has_files(self) -> bool:
        """False for a profile, and for what is part of another component or of the system."""
        return bool(self.source or self.package or self.from_stack)

    @property
    def distributions(self) -> tuple[str, ...]:
        """Every name under which it may be installed."""
        if not self.has_files:
            return ()
        return (self.distribution, *self.same_as) if self.distribution else self.same_as

    @field_validator("tried", mode="before")
    @classmethod
    def _planned_was_resolved(cls, word: object) -> object:
        """Accept format 1's "resolved" for "planned". In a check it means something else."""
        return "planned" if isinstance(word, str) and key_name(word) == "resolved" else word

    @field_validator("options", mode="before")
    @classmethod
    def _bare_value_is_the_default(cls, options: object) -> object:
        if not isinstance(options, dict):
            return options
        return {k: v if isinstance(v, dict) else {"default": v} for k, v in options.items()}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        origins = sum(map(bool, (self.source, self.package, self.from_stack)))
        stands_for_others = self.needs or self.wants or self.run.system or self.run.requires
        if origins > 1 or not (origins or stands_for_others):
            raise ValueError("give exactly one of source, package and from-stack")
        if not self.source and (self.app or (self.run.requires_from and not self.package)):
            raise ValueError("app and run.requires-from need a source")
        if self.source and not self.version:
            raise ValueError("a recipe with a source needs a version")
        is_sdist = bool(self.source and self.source.sdist)
        if any(bool(r.sha256) != is_sdist or not (is_sdist or self.package) for r in self.releases):
            raise ValueError("releases need a package, or else an sdist and a sha256 each")
        for rewrite in self.release_rewrite:
            if not (is_sdist and any(map(rewrite.is_for, self.releases))):
                raise ValueError(f"release-rewrite: no release of an sdist is {rewrite.versions}")
        rules = self.model or ModelRules()
        named = {*rules.options, *rules.set}.union(*({*c.per, *c.options} for c in self.cost))
        if later := self.first_use:
            named |= {later.option, later.called, *later.when}
            choices = self.options[later.option].choices if later.option in self.options else ()
            if not self.build.hook or set(choices) != {AUTO, ALL, FIRST_USE}:
                raise ValueError("first-use needs a hook, and an option of auto, all or first-use")
        if unknown := named - {"arch", *self.options}:
            raise ValueError(f"no such option: {', '.join(sorted(unknown))}")
        return self


class Heading(Table):
    """The keys of a recipe that no variant can change."""

    format: Literal[1] = Field(alias="schema")
    name: Name
    summary: str
    aliases: Many[Name] = ()
    license: str = ""
    homepage: str = ""


@dataclass(frozen=True, slots=True)
class Recipe:
    """A validated recipe: its heading, its variants and its directory.

    One that was drafted for an `extension` has no files, and `folder` is that of the source.
    """

    heading: Heading
    variants: tuple[Variant, ...]
    folder: Path
    bundled: bool = True
    extension: "Extension | None" = None

    @property
    def name(self) -> str:
        return self.heading.name

    @property
    def is_own(self) -> bool:
        """Whether the user wrote it."""
        return not (self.bundled or self.extension)

    def index_of(self, variant: Variant) -> int:
        """Return the place of a variant, which may have been moved to another release."""
        if variant in self.variants:
            return self.variants.index(variant)
        return next(
            place
            for place, each in enumerate(self.variants)
            for release in each.releases
            if release.version == variant.version and each.at(release) == variant
        )

    @property
    def variant_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(variant.name for variant in self.variants if variant.name))


def option_text(value: OptionValue) -> str:
    """Format an option's value as --set takes it."""
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def is_long_list(value: OptionValue) -> TypeGuard[tuple[str, ...]]:
    """Tell whether a value is a list of names that is too long to show."""
    is_names = isinstance(value, tuple) and all(isinstance(item, str) for item in value)
    return is_names and len(option_text(value)) > _MAX_SHOWN


def fill(
    variables: Mapping[str, str],
    *,
    archs: Sequence[str],
    options: Mapping[str, OptionValue],
    label: str = "",
    jobs: int = 1,
    rocm: str = "",
    clang: str = "",
) -> dict[str, str]:
    """Expand the placeholders in a recipe's variables."""
    values = {"archs": ";".join(archs), "archs_comma": ",".join(archs)}
    values |= {"label": label, "jobs": str(jobs), "rocm": rocm, "clang": clang}
    values |= {f"options.{name}": option_text(value) for name, value in options.items()}
    return {
        name: PLACEHOLDER.sub(lambda match: values[match[1]], text)
        for name, text in variables.items()
    }
