"""Finds what a project's packages pull in that uv must not simply install.

uv resolves them on trial. Empty wheels stand in for the components, in the versions that have ROCm
builds, so nothing of CUDA's is downloaded. An sdist that needs torch fails or shows up as a source,
and is then read.
"""

import re
import tomllib
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import tomli_w
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from gfxsmith.base.errors import FetchError, GfxsmithError, InstallError, ResolveError
from gfxsmith.base.urls import Index
from gfxsmith.catalog.catalog import TORCH, Catalog
from gfxsmith.catalog.packages import PackageRules, is_pattern
from gfxsmith.catalog.recipe import Recipe
from gfxsmith.packages.dependencies import is_version
from gfxsmith.packages.pylock import Pin, is_direct, pylock_of
from gfxsmith.packages.requirements import Line, parse_line
from gfxsmith.packages.stack_index import name_of
from gfxsmith.packages.translation import Translation
from gfxsmith.packages.uv import PROJECT, InstallSpec, Uv
from gfxsmith.planner.plan import Plan
from gfxsmith.project.fetching import SourceReader
from gfxsmith.project.findings import Findings, serving_recipe, source_key
from gfxsmith.project.versions import ALL, offered_versions

_NOT_BUILT = re.compile(r"Failed to (?:download and )?build `([^`]+)`")
_NOT_FOUND = re.compile(r"([\w.-]+) was not found in the (?:package registry|provided|cache)")
_NO_WHEEL = re.compile(r"([\w.-]+)(?:\[\S*\]|\{[^}]*\})*==\S+ has no (?:usable )?wheels")
_INCLUDED_BY = re.compile(r"because `([\w.-]+)")
_NEEDS_TORCH = re.compile(r"No module named 'torch'|torch==0\b")
_DEMAND = (
    r"([A-Za-z][\w.-]*)(?:\[\S*\])?(?:[<>=!~]\S*|\{{\S*\}})* depends? on (?:\S+ and )?({})(?![\w-])"
)
_WORD = re.compile(r"(?<![\w.-])([a-z0-9][a-z0-9-]*)(?:\[\S*\])?(?:[<>=!~]=?\d|\{)")


@dataclass(slots=True)
class DependencyFinder:
    """Adds to `findings`, one trial at a time.

    `base` has the user's constraints, indexes and settings for uv. `preferred` are the versions
    that are installed or locked. `unchecked` are the lines with hashes, whose sdists uv may not run
    before they have been held against those. With `is_stack_fixed`, no other torch can be offered.
    """

    reader: SourceReader
    catalog: Catalog
    rules: PackageRules
    findings: Findings
    relax: frozenset[str]
    base: InstallSpec
    preferred: Mapping[str, str]
    is_stack_fixed: bool
    unchecked: dict[str, Line]
    _retried: set[tuple[str, str]] = field(default_factory=set)
    _absent: set[str] = field(default_factory=set)
    _ordinary: set[tuple[str, str]] = field(default_factory=set)
    _served: dict[str, Recipe] = field(default_factory=dict)

    def look(self, lines: Sequence[Line], translation: Translation, plan: Plan) -> bool:
        """Resolve the lines that go to uv, and tell whether that taught anything new."""
        if any(self._try_again(line.name) for line in lines):
            return True
        chosen, stand_ins = self._stand_ins(translation, plan)
        rules = (r for r in self.rules.rules if r.action != "keep" and not r.versions)
        ruled = {n for r in rules if r.action != "namesake" for n in r.names if not is_pattern(n)}
        unread = {*stand_ins, *self._served, *ruled, *translation.dropped}
        of_stack = (each.name for each in lines if plan.stack and plan.stack.is_owner_of(each.name))
        needs = (parse_line(t) for s in plan.steps if not s.recipe.extension for t in s.requires)
        limits = [replace(need, extras=()).requirement for need in needs if need.versions]
        judged = unread - self.findings.sdists.keys()
        pip: Any = self.base.settings.get("pip", {})
        spec = replace(
            self.base,
            requirements=[line.requirement for line in lines],
            constraints=[c for c in (*self.base.constraints, *limits) if name_of(c) not in judged],
            excluded=frozenset({*self._absent, *of_stack, *translation.dropped}),
            ignored=translation.ignored,
            settings={
                **self.base.settings,
                "pip": {**pip, "only-binary": [*pip.get("only-binary", ()), *self.unchecked]},
                "dependency-metadata": [{"name": name} for name in sorted(unread)],
                "build-constraint-dependencies": [f"{TORCH}==0"],
            },
        )
        uv, preferred = self.reader.pins.uv, {**self.preferred, **chosen}
        with TemporaryDirectory(prefix="gfxsmith-") as directory:
            for name, versions in stand_ins.items():
                for version in versions:
                    _write_empty_wheel(Path(directory), name, version)
            first = Index(Path(directory).as_uri(), flat=True)
            try:
                pins = _resolved(uv, spec, plan.python, first, preferred)
            except (ResolveError, InstallError, FetchError) as error:
                self._learn_from(error, lines, stand_ins)
                return True
            known = {verdict.name for verdict in translation.verdicts}
            found = [n for pin in pins for n in self._notable(pin, chosen, known, spec.sources)]
            if new := [line for line in found if line.name not in known or line.versions]:
                resolved = {pin["name"]: pin["version"] for pin in pins if "version" in pin}
                parents = _dependents(uv, spec, plan.python, first, resolved)
                for line in new:
                    parent = next((p for p in parents.get(line.name, ()) if p != PROJECT), "")
                    self.findings.pulled[line.name] = replace(line, needed_by=parent)
        return bool(found)

    def _stand_ins(
        self, translation: Translation, plan: Plan
    ) -> tuple[dict[str, str], dict[str, list[str]]]:
        """Return by name the version that the plan has, and all versions that it could have."""
        if not self._served:
            recipes = (r for r in self.catalog.recipes.values() if not r.extension)
            names = {
                canonicalize_name(n) for r in recipes for v in r.variants for n in v.distributions
            }
            found = {name: serving_recipe(name, self.catalog, self.rules) for name in sorted(names)}
            self._served = {name: recipe for name, recipe in found.items() if recipe}
        steps = {step.name: step for step in plan.steps}
        chosen, stand_ins = {}, {}
        for name, recipe in self._served.items():
            offered = offered_versions(recipe, self.catalog)
            if step := steps.get(recipe.name):
                if not (step.version and is_version(step.version)):
                    continue
                chosen[name] = Version(step.version).public
                is_fixed = step.variant.from_stack and self.is_stack_fixed
                allowed = (v for v in offered if not step.asked or step.asked.allows(v))
                offered = [chosen[name], *([] if is_fixed else allowed)]
            if offered:
                stand_ins[name] = offered
        for each in (*self.findings.sdists.values(), *translation.extensions):
            stand_ins[each.name] = [each.version]
        return chosen, stand_ins

    def _notable(
        self, pin: Pin, chosen: Mapping[str, str], known: set[str], indexes: Mapping[str, str]
    ) -> Iterator[Line]:
        """Yield a line for a package if the translation must hear of it, and has not."""
        name, version = pin["name"], pin.get("version", "")
        line = Line(name, name=name)
        rule = self.rules.rule_for(name, f"=={version}" if is_version(version) else "")
        if name in chosen and Version(version) != Version(chosen[name]):
            yield replace(line, text=f"{name}=={version}", versions=f"=={version}")
        elif name in self._served or name in self.findings.sdists:
            yield from [line] if name not in known else []
        elif rule and rule.why and rule.action != "namesake" and name not in known:
            yield line
        elif "vcs" in pin and name not in known:
            place = pin["vcs"]
            part = f"#subdirectory={place['subdirectory']}" if "subdirectory" in place else ""
            url = f"git+{place['url']}@{place['commit-id']}{part}"
            yield from self._if_extension(replace(line, url=url))
        elif not is_direct(pin) and _has_no_wheel(pin):
            yield from [line] if self._is_extension(name, version, indexes.get(name)) else []

    def _if_extension(self, line: Line) -> Iterator[Line]:
        if (key := source_key(line)) not in self.findings.sources:
            self.findings.sources[key] = self.reader.of_line(line)
        if self.findings.sources[key].uses_torch:
            yield line

    def _is_extension(self, name: str, version: str, index: str | None, sure: bool = False) -> bool:
        if (name, version) in self._ordinary and not sure:
            return False
        found = self.reader.of_sdist(name, version, index)
        if found and (found.uses_torch or sure) and self.findings.sdists.get(name) != found:
            self.findings.sdists[name] = found.model_copy(update={"uses_torch": True})
            return True
        self._ordinary.add((name, version))
        return False

    def _learn_from(
        self, error: GfxsmithError, lines: Sequence[Line], stand_ins: Mapping[str, Sequence[str]]
    ) -> None:
        """Record what lets the next trial get further, or else raise the error."""
        text, findings = " ".join(error.message.split()), self.findings
        if lacking := self.unchecked.keys() & set(_NO_WHEEL.findall(text)):
            for line in map(self.unchecked.pop, sorted(lacking)):
                version = next(c.version for c in SpecifierSet(line.versions) if "==" in c.operator)
                index = self.base.sources.get(line.name)
                self.reader.check_sdist(line.name, version, index, line.hashes)
            return
        if failed := _NOT_BUILT.search(text):
            if self._learn_from_build(parse_line(failed[1]), lines, text):
                return
        elif isinstance(error, ResolveError) or "cache" in text:
            # The environment may have it. If not, the real resolution says so.
            if absent := set(map(canonicalize_name, _NOT_FOUND.findall(text))) - self._absent:
                self._absent |= absent
                for name in absent:
                    if name in self._served or self.rules.rule_for(name):
                        findings.pulled.setdefault(name, Line(name, name=name))
                return
            if isinstance(error, ResolveError) and self._learn_from_conflict(
                text, lines, stand_ins, error
            ):
                return
        raise error

    def _learn_from_build(self, failed: Line, lines: Sequence[Line], text: str) -> bool:
        name, findings = failed.name, self.findings
        own = next((line for line in lines if line.name == name), None)
        if name not in findings.pulled and not own and self.rules.rule_for(name):
            findings.pulled[name] = Line(name, name=name)
            return True
        needs_torch = bool(_NEEDS_TORCH.search(text))
        if failed.url:
            line = own or failed
            was = findings.sources.get(key := source_key(line))
            if not (was and was.uses_torch):
                found = was or self.reader.of_line(line)
                if found.uses_torch or needs_torch:
                    findings.sources[key] = found.model_copy(update={"uses_torch": True})
                    findings.pulled.update({} if own else {name: line})
                    return True
        elif name not in findings.sdists:
            index = self.base.sources.get(name)
            if self._is_extension(name, failed.versions.removeprefix("=="), index, needs_torch):
                return True
        return self._relax([name, *_INCLUDED_BY.findall(text)], lines)

    def _learn_from_conflict(
        self,
        text: str,
        lines: Sequence[Line],
        stand_ins: Mapping[str, Sequence[str]],
        error: GfxsmithError,
    ) -> bool:
        findings, mentioned = self.findings, list(dict.fromkeys(_WORD.findall(text)))
        if any(map(self._try_again, mentioned)):
            return True
        names = "|".join(map(re.escape, {*stand_ins, *self._served}))
        demands = [(canonicalize_name(a), b) for a, b in re.findall(_DEMAND.format(names), text)]
        for parent, name in demands:
            component = self._served[name].name if name in self._served else name
            if name in findings.ignored.get(parent, ()):
                continue
            if {ALL, name, component} & self.relax:
                findings.ignored.setdefault(parent, set()).add(name)
                findings.pulled.setdefault(name, Line(name, name=name, needed_by=parent))
                return True
        if self._relax(mentioned[::-1], lines):
            return True
        pinned = {line.name for line in lines if _upper_limit(line.versions)}
        ways = [name for _, name in demands] + [name for name in mentioned if name in pinned]
        if ways:
            flags = " or ".join(f"--relax {name}" for name in list(dict.fromkeys(ways))[:3])
            error.hint = f"change the requirement, or let a version move with {flags}"
        return False

    def _try_again(self, name: str) -> bool:
        """Forget the release of an extension that was read, as another may be needed."""
        found = self.findings.sdists.get(name)
        if not found or (name, found.version) in self._retried:
            return False
        self._retried.add((name, found.version))
        del self.findings.sdists[name]
        return True

    def _relax(self, names: Sequence[str], lines: Sequence[Line]) -> bool:
        """Lift one pin that the user lets move: first only its upper limit, and then all of it."""
        for step in (_lower_limit, lambda _: ""):
            for name in (name for name in names if {ALL, name} & self.relax):
                for line in (line for line in lines if line.name == name):
                    if SpecifierSet(looser := step(line.versions)) != SpecifierSet(line.versions):
                        self.findings.relaxed[name] = looser
                        return True
        return False


def _write_empty_wheel(directory: Path, name: str, version: str) -> None:
    stem = f"{name.replace('-', '_')}-{version}"
    with zipfile.ZipFile(directory / f"{stem}-py3-none-any.whl", "w") as wheel:
        text = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        wheel.writestr(f"{stem}.dist-info/METADATA", text)


def _resolved(
    uv: Uv, spec: InstallSpec, python: str, first: Index, preferred: Mapping[str, str]
) -> list[Pin]:
    earlier = [{"name": name, "version": v} for name, v in preferred.items() if is_version(v)]
    text = uv.trial(spec, python, first, "pylock.toml", tomli_w.dumps(pylock_of(earlier)))
    return list(tomllib.loads(text).get("packages", ()))


def _dependents(
    uv: Uv, spec: InstallSpec, python: str, first: Index, versions: Mapping[str, str]
) -> dict[str, list[str]]:
    """Name what needs each package. Only the format of a requirements file says that."""
    earlier = "".join(f"{name}=={version}\n" for name, version in versions.items())
    text = uv.trial(spec, python, first, "pins.txt", earlier)
    rows = re.findall(r"^([\w.-]+).*# via (.*)$", text, re.MULTILINE)
    return {name: [w.split()[0] for w in via.split(", ") if w[0] != "-"] for name, via in rows}


def _has_no_wheel(pin: Pin) -> bool:
    """A file on this machine has a path, and no URL."""
    return not pin.get("wheels") and "sdist" in pin


def _lower_limit(versions: str) -> str:
    clauses = (c for c in SpecifierSet(versions) if c.operator in ("==", "~=", ">=", ">"))
    return ",".join(
        f">={clause.version.removesuffix('.*').partition('+')[0]}" for clause in clauses
    )


def _upper_limit(versions: str) -> bool:
    return any(clause.operator in ("==", "~=", "<=", "<") for clause in SpecifierSet(versions))
