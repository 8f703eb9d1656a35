"""The schema of packages.toml: what is known of the packages on PyPI that are tied to CUDA."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Literal, Self

from packaging.specifiers import SpecifierSet
from pydantic import Field, model_validator

from gfxsmith.base.toml import Many, Name, Specifier, Table, read_toml, validate_toml
from gfxsmith.base.urls import is_vendor_index, without_login

PACKAGES_FILE = "packages.toml"


class PackageRule(Table):
    """What becomes of the packages whose names match. recipes/packages.toml explains the keys."""

    names: Many[str]
    action: Literal["component", "replace", "drop", "keep", "refuse", "namesake"]
    use: Name | None = None
    why: str = ""
    fix: str = ""
    versions: Specifier = ""
    any_version: bool = False

    @model_validator(mode="after")
    def _names_its_substitute(self) -> Self:
        if bool(self.use) != (self.action in ("component", "replace")):
            raise ValueError("component and replace need `use`, and no other action has it")
        return self


class CondaNames(Table):
    """The conda packages that PyPI lacks, and those that it has under another name."""

    drop: Many[str] = ()
    names: Mapping[str, Name] = Field(default_factory=dict)


class PackageRules(Table):
    """The contents of packages.toml."""

    format: Literal[1] = Field(default=1, alias="schema")
    cuda_indexes: Many[str] = ()
    rules: tuple[PackageRule, ...] = Field(default=(), alias="package")
    drop_extras: Mapping[Name, Many[str]] = Field(default_factory=dict)
    conda: CondaNames = CondaNames()

    def rule_for(self, name: str, versions: str = "") -> PackageRule | None:
        """Find the first rule for a name. One for some versions holds if no other is allowed."""
        for rule in self.rules:
            if matches(name, rule.names) and _is_within(versions, rule.versions):
                return rule
        return None

    def is_cuda_index(self, url: str) -> bool:
        """Tell whether an index or a file's address is for CUDA, or for another stack's torch."""
        return is_vendor_index(url) or matches(without_login(url).lower(), self.cuda_indexes)


@cache
def load_rules(directories: Sequence[Path]) -> PackageRules:
    """Join the packages.toml of these directories. Earlier ones come first."""
    paths = filter(Path.is_file, (directory / PACKAGES_FILE for directory in directories))
    files = [validate_toml(PackageRules, read_toml(path), path) for path in paths]
    conda = CondaNames(
        drop=tuple(name for each in files for name in each.conda.drop),
        names={k: v for each in files[::-1] for k, v in each.conda.names.items()},
    )
    joined = {
        "cuda_indexes": tuple(pattern for each in files for pattern in each.cuda_indexes),
        "rules": tuple(rule for each in files for rule in each.rules),
        "drop_extras": {k: v for each in files[::-1] for k, v in each.drop_extras.items()},
        "conda": conda,
    }
    return PackageRules().model_copy(update=joined)


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, p) if is_pattern(p) else name == p for p in patterns)


def is_pattern(text: str) -> bool:
    return "*" in text or "?" in text or "[" in text


def _is_within(versions: str, limits: str) -> bool:
    if not (versions and limits):
        return not limits
    return (SpecifierSet(versions).to_range() & ~SpecifierSet(limits).to_range()).is_empty
