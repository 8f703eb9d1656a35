"""Fits the user's version pins to the catalog, and finds the nearest version for the others."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gfxsmith.base.errors import ResolveError
from gfxsmith.catalog.catalog import TORCH, Catalog, ComponentSpec
from gfxsmith.catalog.recipe import Recipe
from gfxsmith.packages.dependencies import is_version
from gfxsmith.packages.pyproject import PYTHON
from gfxsmith.planner.installed import InstalledState
from gfxsmith.planner.plan import Plan, Request
from gfxsmith.planner.solver import resolve
from gfxsmith.planner.steps import USUAL_PYTHONS

ALL = "all"
Pins = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Unmet:
    """Why a component or its pin does not fit. `nearest` is the closest version that does."""

    why: str
    nearest: str | None
    error: ResolveError


@dataclass(frozen=True, slots=True)
class Fit:
    """The plan that is possible, and what was given up for it, by component or `python`.

    `moved` has the new version of each pin that was allowed to move. If the plan has no compiler,
    `with_compiler` has the versions that would bring one.
    """

    plan: Plan | None = None
    moved: Mapping[str, Unmet] = field(default_factory=dict)
    unmet: Mapping[str, Unmet] = field(default_factory=dict)
    with_compiler: Mapping[str, str] = field(default_factory=dict)


def offered_versions(recipe: Recipe, catalog: Catalog) -> list[str]:
    """List the versions of a component that some stack or variant has, without local tags."""
    found = [stack.version_of(recipe.name) for stack in catalog.stacks.values()]
    for variant in recipe.variants:
        clauses = Requirement(variant.package).specifier if variant.package else ()
        found += [variant.version] if variant.version else (c.version for c in clauses)
        found += (release.version for release in variant.releases)
    return list(dict.fromkeys(Version(v).public for v in found if v and is_version(v)))


def relaxable(names: Collection[str], catalog: Catalog) -> frozenset[str]:
    """Turn the names given to --relax into components'. What belongs to torch moves with it."""
    found = {recipe.name if (recipe := catalog.recipes.named(n)) else n for n in names}
    family = {TORCH, *(recipe.name for recipe in catalog.torch_companions())} if found else set()
    return frozenset({*names, *found, *(family if TORCH in found else ())})


def exactly(name: str, version: str) -> str:
    return f"=={version}.*" if name == PYTHON else f"=={version}"


@dataclass(frozen=True, slots=True)
class Fitter:
    """Plans a request, giving up as few of its pins as it can."""

    request: Request
    catalog: Catalog
    state: InstalledState

    def fit(self, relax: frozenset[str]) -> Fit:
        """`relax` names the pins that may move."""
        pins = self._pins()
        plan = self._plan(pins)
        if isinstance(plan, Plan) and (_has_compiler(plan) or not pins):
            return Fit(plan)
        free = self._plan({})
        if isinstance(free, ResolveError):
            return Fit(plan) if isinstance(plan, Plan) else Fit(unmet=self._unavailable(free))
        fit = self._pin_in_turn(pins, free, relax)
        if fit.plan and not _has_compiler(fit.plan) and _has_compiler(free):
            other = self._pin_in_turn(pins, free, relax | relaxable([TORCH], self.catalog))
            if other.plan and _has_compiler(other.plan) and not other.unmet:
                moved = {n: str(u.nearest) for n, u in other.moved.items() if n not in fit.moved}
                return replace(fit, with_compiler=moved)
        return fit

    def _pins(self) -> dict[str, str]:
        pins: dict[str, str] = {PYTHON: self.request.python_range}
        for wanted in self.request.wanted:
            pins[wanted.name] = str(SpecifierSet(pins.get(wanted.name, "")) & wanted.versions)
        return {name: versions for name, versions in pins.items() if versions}

    def _plan(self, pins: Pins, only: Collection[str] | None = None) -> Plan | ResolveError:
        wanted = tuple(
            replace(each, versions=pins.get(each.name, ""))
            for each in self.request.wanted
            if only is None or each.name in only
        )
        request = replace(self.request, wanted=wanted, python_range=pins.get(PYTHON, ""))
        try:
            return resolve(request, self.catalog, self.state)
        except ResolveError as error:
            return error

    def _unavailable(self, whole: ResolveError) -> dict[str, Unmet]:
        """Find the components that no version of can be added to those before them."""
        if isinstance(self._plan({}, only=()), ResolveError):
            raise whole
        fitting: list[str] = []
        unmet = {}
        for name in dict.fromkeys(each.name for each in self.request.wanted):
            if isinstance(error := self._plan({}, [*fitting, name]), ResolveError):
                unmet[name] = Unmet(_reason(error, name), None, whole)
            else:
                fitting.append(name)
        return unmet

    def _pin_in_turn(self, pins: Pins, plan: Plan, relax: frozenset[str]) -> Fit:
        """Add the pins one by one: first those that may not move, and torch before the others."""
        needs_compiler = _has_compiler(plan)
        held: dict[str, str] = {}
        moved: dict[str, Unmet] = {}
        unmet: dict[str, Unmet] = {}
        movable = {name for name in pins if name in relax or ALL in relax}
        for name in sorted(pins, key=lambda name: (name in movable, name != TORCH)):
            attempt = self._plan(held | {name: pins[name]})
            wants_compiler = needs_compiler and (
                name in movable or isinstance(attempt, ResolveError)
            )
            wants_compiler = wants_compiler and _has_compiler(plan)
            if isinstance(attempt, Plan) and (_has_compiler(attempt) or not wants_compiler):
                held[name], plan = pins[name], attempt
                continue
            if isinstance(attempt, Plan):
                assert attempt.compiler is not None
                attempt = ResolveError(attempt.compiler.why, hint=attempt.compiler.hint)
            offered, nearest = self._offered(name, plan), None
            for version in _nearest_first(offered, pins[name]):
                other = self._plan(held | {name: exactly(name, version)})
                if isinstance(other, Plan) and (_has_compiler(other) or not wants_compiler):
                    held[name], plan, nearest = exactly(name, version), other, version
                    break
            exists = any(SpecifierSet(pins[name]).contains(v, prereleases=True) for v in offered)
            why = self._why_not(name, attempt, held) if exists else _lacking(name, pins[name])
            found = Unmet(why, nearest, attempt)
            (moved if nearest and name in movable else unmet)[name] = found
        return Fit(plan, moved, unmet)

    def _offered(self, name: str, plan: Plan) -> list[str]:
        if name == PYTHON:
            return list(dict.fromkeys([plan.python, *USUAL_PYTHONS]))
        own = (s.version for s in plan.steps if s.name == name and s.version)
        listed = offered_versions(self.catalog.recipes[name], self.catalog)
        return list(dict.fromkeys([*(Version(v).public for v in own if is_version(v)), *listed]))

    def _why_not(self, name: str, error: ResolveError, held: Pins) -> str:
        """Blame another pin, if this one would fit without it."""
        pins = self._pins()
        if isinstance(alone := self._plan({name: pins[name]}), ResolveError):
            return _reason(alone, name)
        if not _has_compiler(alone) and "\n" not in error.message:
            return error.message
        others = [str(ComponentSpec(other, None, held[other])) for other in held if other != name]
        return f"it does not go with {', '.join(others)}" if others else _reason(error, name)


def _lacking(name: str, pin: str) -> str:
    if SpecifierSet(pin).is_unsatisfiable():
        return f"no version is {pin.replace(',', ' and ')}"
    return "that Python is not supported" if name == PYTHON else "no ROCm build has that version"


def _has_compiler(plan: Plan) -> bool:
    return not (plan.compiler and plan.compiler.provider == "none")


def _nearest_first(versions: Iterable[str], pin: str) -> list[str]:
    """Sort by the distance from the versions that a pin names. Of two as near, the newer wins."""

    def place(text: str) -> int:
        numbers = [*map(int, re.findall(r"\d+", text.partition("+")[0])), 0, 0, 0, 0]
        return sum(number * 1000**power for power, number in enumerate(reversed(numbers[:4])))

    named = [place(clause.version) for clause in SpecifierSet(pin)]
    return sorted(versions, key=lambda v: (min(abs(place(v) - n) for n in named), -place(v)))


def _reason(error: ResolveError, name: str) -> str:
    """Pick the most telling line of an error that has some for each stack."""
    first, *rest = error.message.splitlines()
    reasons = [text.strip() for text in rest if text.startswith("    ")]
    ranked = sorted(reasons, key=lambda text: ("its version is" in text, ": " not in text))
    reason = next(iter(ranked), first).removeprefix(f"{name}: ")
    is_mismatch = re.match(r"(\S+: )?its version is", reason)
    return "that version is not available for this stack and arch" if is_mismatch else reason
