"""Finds a project's files, and reads them with the command's arguments into one listing."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import read_text_or_empty
from gfxsmith.base.urls import redact, without_login
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.packages import PackageRules
from gfxsmith.packages.pyproject import Pyproject
from gfxsmith.packages.requirements import Line, Listing, is_project, read_pip_file

PYPROJECT = "pyproject.toml"
_CONDA_SUFFIXES = (".yml", ".yaml")
_USUAL_FILES = ("requirements.txt", PYPROJECT, "environment.yml", "environment.yaml")
_WITH_LOGIN = re.compile(r"""https?://[^/\s"']+@[^\s"',;]+""")
_SHORT_ALIAS = 6
_SHORT_NAME = 10  # up to this length, one wrong letter is a near miss, and beyond it two are


def read_files(
    paths: Sequence[Path],
    listing: Listing,
    base: Path,
    rules: PackageRules,
    *,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> None:
    """Add files of any kind to a listing. `extras` and `groups` are those of a pyproject.toml."""
    projects = [Pyproject(path) for path in paths if path.suffix.lower() == ".toml"]
    for path in paths:
        if path.suffix.lower() in _CONDA_SUFFIXES:
            from gfxsmith.project.conda import read_conda_file

            read_conda_file(path, listing, rules.conda)
        elif path.name in ("setup.py", "setup.cfg") or is_project(path):
            directory = os.path.relpath(path if path.is_dir() else path.parent)
            raise UsageError(f"{path} is no list of requirements", hint=f"use -e {directory}")
        elif path.suffix.lower() != ".toml":
            read_pip_file(path, listing, base)
    for project in projects:
        if not (project.is_static or groups):
            raise UsageError(
                f"{project.path} does not list the project's dependencies",
                hint="name its directory with -e, or its requirements file with -r",
            )
        project.add_dependencies(listing, extras)
    if groups:
        (projects[0] if projects else Pyproject(base / PYPROJECT)).add_groups(listing, groups)


def add_settings_of(line: Line, listing: Listing) -> None:
    """Add a directory's constraints, indexes and logins. Its requirements come later."""
    if not line.path:
        return
    for name in ("requirements.txt", PYPROJECT, "setup.py", "setup.cfg"):
        listing.logins += _WITH_LOGIN.findall(read_text_or_empty(line.path / name))
    if (path := line.path / PYPROJECT).is_file() and (project := Pyproject(path)).is_static:
        project.add_dependencies(replace(listing, lines=[]), line.extras)


def drop_cuda_indexes(listing: Listing, rules: PackageRules) -> None:
    """Take out the indexes that have builds for CUDA, or for another stack's torch."""
    for index in [index for index in listing.indexes if rules.is_cuda_index(index.url)]:
        listing.indexes.remove(index)
        listing.ignored.append(f"{redact(index.url)} is ignored: its builds are not for this stack")
    listing.tied = {name: url for name, url in listing.tied.items() if not rules.is_cuda_index(url)}


def refuse_no_project(line: Line) -> None:
    """Refuse an argument whose directory holds no project."""
    if line.path and not is_project(line.path):
        raise UsageError(
            f"{line.path} is not a directory with a {PYPROJECT} or a setup.py",
            hint="name a file of requirements with -r" if line.path.is_file() else "check the path",
        )


def refuse_a_mistake(line: Line, catalog: Catalog, rules: PackageRules) -> None:
    """Refuse an argument that names no component, if it is probably not a package either."""
    refuse_no_project(line)
    if line.url or line.path:
        return
    text = line.text
    if os.path.splitext(text)[1].lower() in (".txt", ".toml", *_CONDA_SUFFIXES):  # noqa: PTH122
        raise UsageError(f"{text} is a file, not a package", hint=f"use -r {text}")
    rule = rules.rule_for(line.name)
    if rule and rule.action == "namesake":
        raise UsageError(
            f"there is no component named {line.name!r}, and {rule.why}", hint=rule.fix
        )
    if not rule and (meant := _near_miss(line.name, catalog)) not in (None, line.name):
        raise UsageError(
            f"there is no component named {line.name!r}",
            hint=f"did you mean {meant}? If you mean the package {line.name}, list it in a file "
            "for -r",
        )


def offered_files(directory: Path) -> list[str]:
    """List the arguments with which a directory's project could be installed, the best first."""
    found = [f"-r {name}" for name in _USUAL_FILES if (directory / name).is_file()]
    if f"-r {PYPROJECT}" in found:
        project = Pyproject(directory / PYPROJECT)
        is_package = bool(project.name and project.build_system and project.is_package)
        if is_package or not project.is_static:
            place = found.index(f"-r {PYPROJECT}")
            found[place : place + 1] = ["-e ."] * is_package
    return found + ["-e ."] * ("-e ." not in found and (directory / "setup.py").is_file())


def portable_text(line: Line, project: Path) -> str:
    """Write a line so that it is the same on any machine."""
    if line.is_standard:
        return without_login(line.requirement)
    place = without_login(line.url)
    if line.path:
        place = os.path.relpath(line.path, project)
        place = place if re.match(r"\.\.?(/|$)", place) else f"./{place}"
    extras = f"[{','.join(line.extras)}]" if line.extras else ""
    return f"{'-e ' * line.editable}{place}{extras}{line.marker and ' ; ' + line.marker}"


def _near_miss(name: str, catalog: Catalog) -> str | None:
    """An alias counts only if it is long: short ones are near too many real packages."""
    recipes = [recipe for recipe in catalog.recipes.values() if not recipe.extension]
    aliases = (a for r in recipes for a in r.heading.aliases if len(a) > _SHORT_ALIAS)
    known: Iterable[str] = (*(recipe.name for recipe in recipes), *aliases)
    distance, nearest = min((_distance(name, each), each) for each in known)
    return nearest if distance <= (1 if len(nearest) <= _SHORT_NAME else 2) else None


def _distance(one: str, other: str) -> int:
    """Count the letters that were added, left out, changed or swapped. Three stands for more."""
    if abs(len(one) - len(other)) > 2:
        return 3
    rows = [list(range(len(other) + 1))]
    for i, a in enumerate(one, 1):
        row = [i]
        for j, b in enumerate(other, 1):
            cost = min(rows[-1][j] + 1, row[-1] + 1, rows[-1][j - 1] + (a != b))
            is_swap = i > 1 and j > 1 and (a, one[i - 2]) == (other[j - 2], b)
            row.append(min(cost, rows[-2][j - 2] + 1) if is_swap else cost)
        rows.append(row)
    return rows[-1][-1]
