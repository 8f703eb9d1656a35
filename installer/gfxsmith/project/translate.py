"""Decides what becomes of each of a project's requirements. It uses no network."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from gfxsmith.base.errors import UsageError
from gfxsmith.base.urls import redact, without_login
from gfxsmith.catalog.catalog import SMOKE, Catalog, ComponentSpec
from gfxsmith.catalog.extension import Extension
from gfxsmith.catalog.packages import PackageRule, PackageRules, matches
from gfxsmith.catalog.recipe import Recipe
from gfxsmith.packages.dependencies import is_version
from gfxsmith.packages.pyproject import PYTHON, Pyproject
from gfxsmith.packages.requirements import Line, Listing, is_project, parse_line
from gfxsmith.packages.translation import Translation, Treatment, Verdict
from gfxsmith.project.files import PYPROJECT, portable_text
from gfxsmith.project.findings import Choices, Findings, serving_recipe, source_key
from gfxsmith.project.source import as_name
from gfxsmith.project.versions import Fit, exactly

MAX_LINES = 20_000
UNKNOWN = "not known until lock or install looks at it"
# A local version that names a build for CUDA or the CPU: +cu128, +pt20cu118, +cu12torch2.6.
FOREIGN_TAG = re.compile(r"\+(?:[\w.]*cu(?:da)?\d+[\w.]*|cpu[\w.]*)")
# How pip freeze writes a package that conda installed: the directory in which that was built.
_CONDA_BUILD = re.compile(r".*_\d{10,}/work(/.*)?")
_OPPOSITE = {">=": "<", "<": ">=", "==": "!=", ">": "<=", "<=": ">"}


class Translator:
    """Translates a listing once, for one Python, with what is known so far.

    Afterwards `unread` has the lines whose sources are still to be read, `kept` those that go to
    uv, and `refusals` the way on for each one that is refused.
    """

    def __init__(
        self,
        catalog: Catalog,
        rules: PackageRules,
        choices: Choices,
        findings: Findings,
        python: str,
        project: Path,
        fit: Fit,
    ) -> None:
        self._catalog, self._rules, self._choices = catalog, rules, choices
        self._findings, self._project, self._fit = findings, project, fit
        self._markers = {"python_version": python, "python_full_version": f"{python}.0"}
        self.unread: list[Line] = []
        self.kept: list[Line] = []
        self.refusals: list[tuple[Verdict, str]] = []
        self._verdicts: list[Verdict] = []
        self._components: list[ComponentSpec] = []
        self._extensions: dict[str, Extension] = {}
        self._opened: set[tuple[str, str]] = set()
        self._python, self._relaxed = SpecifierSet(), set(fit.moved)
        self._excluded = set(choices.exclude)
        self._dropped: set[str] = set()
        self._ignored = {name: set(names) for name, names in findings.ignored.items()}
        self._pending: list[tuple[Line, bool]] = []
        self._overrides: dict[str, Line] = {}

    def translate(self, listing: Listing) -> Translation:
        self._excluded.update(listing.excluded)
        self._overrides = {line.name: line for line in listing.overrides if self._holds(line)}
        self._pending = [(line, True) for line in listing.lines]
        self._pending += ((line, False) for line in self._findings.pulled.values())
        later = []
        for line, is_own in self._pending:  # a project's directory also meets a line with its name
            if len(self._pending) > MAX_LINES:
                raise UsageError(f"there are over {MAX_LINES} requirements", hint="list fewer")
            if line.path or line.url:
                self._judge(line, is_own)
            else:
                later.append((line, is_own))
        self._pending = later
        for line, is_own in self._pending:
            self._judge(line, is_own)
        for line in filter(self._holds, listing.constraints):
            self._constrain(line)
        return self._result()

    def _result(self) -> Translation:
        def asked_by(name: str) -> tuple[str, ...]:
            own = (
                k for k in self.kept if (k.needed_by if k.needed_by in extensions else "") == name
            )
            return tuple(dict.fromkeys(without_login(each.requirement) for each in own))

        extensions = self._extensions
        return Translation(
            components=tuple(dict.fromkeys(map(str, self._components))),
            packages=asked_by(""),
            python=str(self._python),
            relaxed=tuple(sorted(self._relaxed)),
            dropped=tuple(sorted(self._dropped | self._excluded)),
            ignored={name: tuple(sorted(names)) for name, names in sorted(self._ignored.items())},
            extensions=tuple(
                each.model_copy(update={"requires": asked_by(name)})
                for name, each in reversed(extensions.items())  # what a project needs comes first
            ),
            verdicts=tuple(dict.fromkeys(self._verdicts)),
        )

    def _holds(self, line: Line, extra: str = "") -> bool:
        return not line.marker or Marker(line.marker).evaluate(self._markers | {"extra": extra})

    def _say(
        self, line: Line, is_own: bool, outcome: Treatment, why: str = "", *, known: bool = True
    ) -> Verdict:
        text = portable_text(line, self._project) if line.path else redact(line.text)
        verdict = Verdict(
            text=text,
            name=line.name,
            outcome=outcome,
            why=why,
            needed_by=line.needed_by,
            own=is_own,
            known=known,
        )
        self._verdicts.append(verdict)
        if line.needed_by and outcome in (Treatment.CHANGED, Treatment.DROPPED):
            self._ignored.setdefault(line.needed_by, set()).add(line.name)
        return verdict

    def _refuse(self, line: Line, is_own: bool, why: str, fix: str = "") -> None:
        fix = fix or f"leave it out with --exclude {line.name}"
        self.refusals.append((self._say(line, is_own, Treatment.REFUSED, why), fix))

    def _judge(self, line: Line, is_own: bool) -> None:
        if line.left_out or not self._holds(line):
            why = line.left_out or "it is for another system or Python"
            self._say(
                replace(line, name=line.name or _guessed_name(line)), is_own, Treatment.DROPPED, why
            )
        elif line.name and _CONDA_BUILD.fullmatch(str(line.path or line.url)):
            plain = replace(line, url="", path=None)
            self._named(plain, is_own, ["that directory was conda's, so any version is taken"])
        elif line.path or (line.url and not _wheel_name(line.url)):
            self._source(line, is_own)
        elif line.url:
            self._wheel(line, is_own)
        else:
            self._named(line, is_own, [])

    def _wheel(self, line: Line, is_own: bool) -> None:
        """A wheel for CUDA gives way to the same version by another route."""
        file = _wheel_name(line.url)
        try:
            version = parse_wheel_filename(file)[1]
        except ValueError:
            version = None
        if version and (FOREIGN_TAG.search(str(version)) or self._is_for_cuda(line.url, version)):
            plain = replace(line, url="", versions=f"=={version.public}", hashes=())
            self._named(plain, is_own, ["that wheel is for CUDA"])
        elif not self._is_ruled_out(line, is_own, self._rules.rule_for(line.name)):
            self.kept.append(line)
            self._say(line, is_own, Treatment.KEPT)

    def _is_for_cuda(self, url: str, version: Version) -> bool:
        return "rocm" not in f"{url}{version}".lower() and self._rules.is_cuda_index(url)

    def _source(self, line: Line, is_own: bool) -> None:
        key = source_key(line)
        found = self._findings.sources.get(key)
        line = replace(line, name=found.name if found else line.name or _guessed_name(line))
        rule = self._rules.rule_for(line.name)
        if self._is_ruled_out(line, is_own, None if line.path else rule):
            return
        recipe = self._catalog.recipes.named(line.name)
        recipe = serving_recipe(line.name, self._catalog, self._rules) or recipe
        is_compiled = (
            recipe
            and not recipe.extension
            and (
                recipe.name == SMOKE
                or any(
                    v.from_stack or (line.url and v.source and v.build.compiler != "none")
                    for v in recipe.variants
                )
            )
        )
        if line.path and not is_project(line.path):
            why = f"{line.path} has no {PYPROJECT} or setup.py"
            fix = "check the path; a submodule needs git submodule update --init --recursive"
            self._refuse(line, is_own, why, fix)
        elif recipe and is_compiled and "subdirectory=" not in line.url:
            self._component_from_source(line, is_own, recipe)
        elif line.url.startswith(("hg+", "svn+", "bzr+")):
            self._refuse(line, is_own, "only git repositories can be installed")
        elif not found:
            self.unread.append(line)
            self.kept += [line] * bool(line.url)
            self._say(line, is_own, Treatment.KEPT, UNKNOWN, known=False)
        elif line.path or found.uses_torch:
            self.unread += [line] * (key in self._findings.guessed)
            editable = line.editable and bool(line.path)
            self._build(line, is_own, found.model_copy(update={"editable": editable}))
        else:
            self.kept.append(replace(line, editable=False))
            self._say(line, is_own, Treatment.KEPT, "it is not editable" * line.editable)

    def _component_from_source(self, line: Line, is_own: bool, recipe: Recipe) -> None:
        """It may be a fork, so the recipe's own source takes its place only with consent."""
        tag = urlsplit(line.url).path.rpartition("@")[2].removeprefix("v")
        plain = replace(line, url="", path=None, versions=f"=={tag}" if is_version(tag) else "")
        if {"all", line.name, recipe.name} & self._choices.relax:
            self._relaxed.add(recipe.name)
            self._component(plain, is_own, recipe, ["its recipe's source is used, not that one"])
        else:
            why = f"{recipe.name} is built for ROCm by its recipe, from that recipe's own source"
            self._refuse(line, is_own, why, f"--relax {line.name}")

    def _is_ruled_out(self, line: Line, is_own: bool, rule: PackageRule | None) -> bool:
        if line.name in self._excluded:
            self._say(line, is_own, Treatment.DROPPED, "it is excluded")
        elif rule and rule.action == "drop":
            self._dropped.add(line.name)
            self._say(line, is_own, Treatment.DROPPED, rule.why)
        elif rule and (rule.action == "refuse" or (rule.action == "namesake" and not line.url)):
            self._refuse(line, is_own, rule.why, f"{rule.fix}, or give --exclude {line.name}")
        else:
            return False
        return True

    def _named(self, line: Line, is_own: bool, changes: list[str]) -> None:
        if line.name == PYTHON:
            return self._interpreter(line, is_own)
        if (other := self._overrides.get(line.name)) and other.versions != line.versions:
            line = replace(line, versions=other.versions)
            changes.append(f"the project overrides it with {other.requirement}")
        if tag := FOREIGN_TAG.search(line.versions):
            line = replace(line, versions=FOREIGN_TAG.sub("", line.versions), hashes=())
            changes.append(f"{tag[0]} is not a ROCm build")
        patterns = self._rules.drop_extras.get(line.name, ())
        if for_cuda := [extra for extra in line.extras if matches(extra, patterns)]:
            line = replace(line, extras=tuple(e for e in line.extras if e not in for_cuda))
            changes.append(f"[{','.join(for_cuda)}] is for CUDA")
        if line.name in self._extensions and not self._extensions[line.name].is_from_index:
            return self._build(line, is_own, self._extensions[line.name])
        rule = self._rules.rule_for(line.name, line.versions)
        recipe = serving_recipe(line.name, self._catalog, self._rules)
        recipe = recipe or (self._catalog.recipes.named(line.name) if for_cuda else None)
        if self._is_ruled_out(line, is_own, None if recipe else rule):
            return None
        if rule and rule.use and (recipe or rule.action == "replace"):
            line = replace(line, versions="" if rule.any_version else line.versions, hashes=())
        if recipe:
            return self._component(line, is_own, recipe, changes, rule.why if rule else "")
        if rule and rule.action == "replace" and rule.use:
            self._dropped.add(line.name)
            self.kept.append(self._as_relaxed(replace(line, name=rule.use, extras=()), changes))
            why = "; ".join([*changes, f"{rule.use} takes its place: {rule.why}"])
            self._say(line, is_own, Treatment.CHANGED, why)
            return None
        line = self._as_relaxed(self._without_cuda_releases(line, changes), changes)
        sdist = self._findings.sdists.get(line.name)
        if sdist and SpecifierSet(line.versions).contains(sdist.version, prereleases=True):
            return self._build(line, is_own, sdist, changes)
        self.kept.append(line)
        why = "; ".join(filter(None, (*changes, rule.why if rule else "")))
        known = self._findings.is_resolved
        outcome = Treatment.CHANGED if changes else Treatment.KEPT
        self._say(line, is_own, outcome, why or ("" if known else UNKNOWN), known=known)
        return None

    def _as_relaxed(self, line: Line, changes: list[str]) -> Line:
        if (moved := self._findings.relaxed.get(line.name)) is None or moved == line.versions:
            return line
        self._relaxed.add(line.name)
        changes.append(f"relaxed to {moved or 'any version'}, as that version does not fit")
        return replace(line, versions=moved, hashes=())

    def _without_cuda_releases(self, line: Line, changes: list[str]) -> Line:
        """Keep a package to the releases that are not tied to CUDA, where only some are."""
        for rule in self._rules.rules:
            wanted = SpecifierSet(line.versions)
            applies = rule.versions and matches(line.name, rule.names)
            if applies and not (wanted & rule.versions).is_unsatisfiable():
                others = (
                    f"{_OPPOSITE[c.operator]}{c.version}" for c in SpecifierSet(rule.versions)
                )
                line = replace(line, versions=str(wanted & next(others)))
                changes[:] = [f"limited to {line.versions}: {rule.why}"]
        return line

    def _interpreter(self, line: Line, is_own: bool) -> None:
        """Only the first two numbers of a Python's version can be chosen."""
        python = self._markers["python_version"]
        if not self._choices.has_python:
            versions = self._pinned(line, is_own, PYTHON, _by_minor(line.versions), [])
            self._python &= versions
        elif python not in SpecifierSet(_by_minor(line.versions)):
            self._say(line, is_own, Treatment.CHANGED, f"you have chosen Python {python}")

    def _component(
        self, line: Line, is_own: bool, recipe: Recipe, changes: list[str], remark: str = ""
    ) -> None:
        names = {canonicalize_name(n) for variant in recipe.variants for n in variant.distributions}
        if line.name not in {*names, recipe.name}:
            self._dropped.add(line.name)
        served = f"served by the component {recipe.name}" * (line.name != recipe.name)
        ignored = "its extras are ignored" * bool(line.extras)
        remarks = [each for each in (served, remark, ignored) if each]
        versions = self._pinned(line, is_own, recipe.name, line.versions, changes, remarks)
        self._components.append(ComponentSpec(recipe.name, None, versions))

    def _pinned(
        self,
        line: Line,
        is_own: bool,
        name: str,
        versions: str,
        changes: list[str],
        remarks: Sequence[str] = (),
    ) -> str:
        """Give a line its verdict, and return the versions that then hold."""
        unmet, moved = self._fit.unmet.get(name), self._fit.moved.get(name)
        nearest = unmet.nearest if unmet else moved.nearest if moved else None
        fits = bool(nearest) and SpecifierSet(versions).contains(str(nearest), prereleases=True)
        if unmet and not fits:
            why = f"{unmet.why}; the nearest that fits is {nearest}" if nearest else unmet.why
            self._refuse(line, is_own, why, f"--relax {line.name}" * bool(nearest))
            return versions
        if moved and not fits:
            changes.append(f"relaxed to {nearest}: {moved.why}")
        outcome = Treatment.KEPT if name == PYTHON else Treatment.COMPONENT
        why = "; ".join([*changes, *remarks]) or "a ROCm build" * (name != PYTHON)
        if changes or name != PYTHON:
            self._say(line, is_own, Treatment.CHANGED if changes else outcome, why)
        return exactly(name, str(nearest)) if moved else versions

    def _constrain(self, line: Line) -> None:
        """A constraint on a component that is wanted is one more pin."""
        recipe = serving_recipe(line.name, self._catalog, self._rules) if line.name else None
        steps = self._fit.plan.steps if self._fit.plan else ()
        if recipe and recipe.name in {c.name for c in self._components} | {s.name for s in steps}:
            self._named(replace(line, extras=()), True, [])

    def _build(
        self, line: Line, is_own: bool, found: Extension, changes: Sequence[str] = ()
    ) -> None:
        name = found.name
        if line.hashes and f"sha256:{found.sha256}" not in line.hashes:
            why = f"its source has the sha256 {found.sha256}, which is not listed for it"
            return self._refuse(line, is_own, why, "check its --hash, and the index")
        if name not in self._extensions:
            tools = (t for t in found.build_requires if self._is_tool(Requirement(t).name))
            update = {"cpu_only": name in self._choices.cpu_only, "build_requires": tuple(tools)}
            update["versions"] = ""
            self._extensions[name] = found = found.model_copy(update=update)
            self._components.append(ComponentSpec(name))
        asked = str(SpecifierSet(self._extensions[name].versions) & line.versions)
        self._extensions[name] = self._extensions[name].model_copy(update={"versions": asked})
        self._say(line, is_own, Treatment.BUILT, "; ".join([*changes, found.summary]))
        if changes and line.needed_by:
            self._ignored.setdefault(line.needed_by, set()).add(name)
        extras = [extra for extra in ("", *line.extras) if (name, extra) not in self._opened]
        self._opened.update((name, extra) for extra in extras)
        needs = (replace(each, needed_by=name) for each in self._needs(found, extras))
        self._pending += ((each, is_own and bool(found.directory)) for each in needs)
        return None

    def _is_tool(self, name: str) -> bool:
        """A build sees the environment's torch and components, and has no use for CUDA's parts."""
        rule = self._rules.rule_for(name := canonicalize_name(name))
        is_served = serving_recipe(name, self._catalog, self._rules)
        return not (is_served or (rule and rule.action != "keep"))

    def _needs(self, found: Extension, extras: Sequence[str]) -> Iterator[Line]:
        if found.declared is None and found.directory and extras:
            project, listing = Pyproject(Path(found.directory, PYPROJECT)), Listing()
            project.add_dependencies(listing, list(filter(None, extras)))
            yield from listing.lines
        for text in found.declared or ():
            line = parse_line(text, f"{found.name}'s metadata")
            if line.name == PYTHON and not found.directory:
                continue
            if "extra" not in line.marker and "" in extras:
                yield line
            elif "extra" in line.marker and any(self._holds(line, each) for each in extras):
                yield replace(line, text=text.partition(";")[0].strip(), marker="")


def constraints_of(listing: Listing, translation: Translation) -> tuple[str, ...]:
    """Return the user's constraints for uv, without those that the translation has overruled."""
    moved = {*translation.relaxed, *translation.dropped}
    moved |= {each.name for each in translation.verdicts if each.outcome is Treatment.CHANGED}
    plain = (replace(c, versions=FOREIGN_TAG.sub("", c.versions)) for c in listing.constraints)
    return tuple(c.requirement for c in plain if c.is_standard and c.name not in moved)


def hashes_of(listing: Listing, translation: Translation) -> Mapping[str, tuple[str, ...]]:
    """Return the allowed hashes of the requirements that stay as they were written."""
    same = (Treatment.KEPT, Treatment.COMPONENT)
    gone = {each.name for each in translation.verdicts if each.outcome not in same}
    gone -= {each.name for each in translation.verdicts if each.outcome in same}
    lines = (*listing.lines, *listing.constraints)
    return {
        each.requirement: each.hashes
        for each in lines
        if each.hashes and each.is_standard and each.name not in {*gone, *translation.dropped}
    }


def _wheel_name(url: str) -> str:
    name = unquote(urlsplit(url).path.rpartition("/")[2])
    return name if name.endswith(".whl") else ""


def _guessed_name(line: Line) -> str:
    """A repository's or a directory's name, which is usually its project's."""
    path = str(line.path or unquote(urlsplit(line.url).path))
    path = re.split(r"(?<=\w)@|/archive/|/-/", path)[0].rstrip("/") if line.url else path
    word = re.sub(r"\.git$|-\d.*\.(zip|tgz|tar\.\w+)$", "", path.rpartition("/")[2])
    return as_name(word)


def _by_minor(versions: str) -> str:
    """Widen limits on Python, such as >=3.10.2 or ==3.11.9, to whole minor releases."""
    clauses = []
    for clause in SpecifierSet(versions):
        numbers = clause.version.removesuffix(".*").split(".")
        minor, operator = ".".join(numbers[:2]), clause.operator
        if len(numbers) == 2 and operator == ">":  # 3.12.1 is above 3.12
            clauses.append(f">={minor}")
        elif len(numbers) < 3:
            clauses.append(str(clause))
        elif operator in ("==", "~=", "==="):
            clauses.append(f"=={minor}.*")
        elif operator != "!=":
            is_below = operator == "<" and numbers[2] == "0"
            clauses.append(f"{'<' if is_below else operator[0] + '='}{minor}")
    return ",".join(clauses)
