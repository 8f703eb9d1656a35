"""Translates a project, in turn with planning it and looking at its sources and dependencies."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from gfxsmith.base.errors import RelaxableError, ResolveError, UsageError
from gfxsmith.base.events import Sink, Started
from gfxsmith.base.files import json_digest
from gfxsmith.base.urls import without_login
from gfxsmith.catalog.catalog import TORCH, Catalog, ComponentSpec
from gfxsmith.catalog.extension import Extension
from gfxsmith.operations.project import Project, apply_translation, rules_for
from gfxsmith.packages.dependencies import are_met, is_from_an_index
from gfxsmith.packages.requirements import Line, is_project, parse_line
from gfxsmith.packages.translation import Translation, verdicts_json
from gfxsmith.packages.uv import InstallSpec
from gfxsmith.planner.installed import InstalledState, is_upgraded
from gfxsmith.planner.plan import Plan, Request
from gfxsmith.planner.solver import resolve
from gfxsmith.project import files
from gfxsmith.project.dependencies import DependencyFinder
from gfxsmith.project.fetching import SourceReader, as_it_is_now, read_directory, says_the_same
from gfxsmith.project.findings import Choices, Findings, source_key
from gfxsmith.project.source import with_variables
from gfxsmith.project.translate import Translator
from gfxsmith.project.versions import Fit, Fitter, exactly, relaxable

if TYPE_CHECKING:
    from gfxsmith.operations.services import Services

MAX_TRIALS = 200


@dataclass(frozen=True, slots=True)
class Translated:
    """A translation. If its plan has no compiler, `with_compiler` has versions that bring one."""

    translation: Translation
    with_compiler: Mapping[str, str] = field(default_factory=dict)


def translate_project(
    project: Project,
    request: Request,
    catalog: Catalog,
    state: InstalledState,
    earlier: Translation | None,
    services: "Services | None",
    emit: Sink,
    *,
    is_anew: bool = False,
) -> Translated:
    """Translate a project. With `services`, sources are fetched and dependencies judged too.

    An `earlier` translation of the same inputs is used again, so that this needs no network.
    With `is_anew`, as for a lock or for wheels, nothing counts as met because it is installed.
    """
    settings, listing = project.settings, project.listing
    if not (listing.lines or listing.constraints or any(w.versions for w in request.wanted)):
        return Translated(
            Translation(dropped=tuple(sorted(map(canonicalize_name, settings.exclude))))
        )
    inputs = _inputs(project, request)
    is_same = earlier and earlier.inputs == inputs and settings.upgrade is None
    again = _refreshed(earlier, project) if earlier and is_same else None
    if again and _can_be_planned(again, request, catalog, state):
        return Translated(again)
    work = _Translating(project, request, catalog, state, services, emit, is_anew)
    work.start_from(earlier)
    translation, fit = work.run()
    for step in fit.plan.steps if fit.plan else ():
        if step.name in set(map(canonicalize_name, settings.exclude)):
            message = f"{step.name} cannot be excluded, as another component needs it"
            raise UsageError(message, hint=f"remove --exclude {step.name}, or exclude that one too")
    update = {"inputs": inputs if services else "", "sources": project.sources}
    return Translated(translation.model_copy(update=update), fit.with_compiler)


def offer_compiler(plan: Plan, versions: Mapping[str, str], catalog: Catalog) -> Plan:
    """Name both ways on for a plan whose torch has no compiler here."""
    if not (versions and plan.compiler and plan.stack):
        return plan
    rocm = plan.stack.rocm
    installer = catalog.recipes["rocm-system"].variants[0].when.rocm
    can_install = ComponentSpec("", None, installer).allows(rocm)
    how = f" (gfxsmith system rocm=={rocm})" if can_install else ""
    moved = ", ".join(f"{name} {version}" for name, version in versions.items())
    hint = (
        f"either install ROCm {rocm}{how}, and name it with --rocm PATH if it is not found, "
        f"or add --relax {TORCH}, which takes {moved} and a compiler that needs no root"
    )
    return replace(plan, compiler=replace(plan.compiler, hint=hint, relax={TORCH: moved}))


class _Translating:
    """Translates, plans and looks at sources and dependencies in turn, until nothing changes."""

    def __init__(
        self,
        project: Project,
        request: Request,
        catalog: Catalog,
        state: InstalledState,
        services: "Services | None",
        emit: Sink,
        is_anew: bool,
    ) -> None:
        self._is_anew = is_anew
        self._project, self._request, self._catalog = project, request, catalog
        self._state, self._services, self._emit = state, services, emit
        settings = self._settings = project.settings
        self._rules, self._findings = rules_for(settings), Findings()
        self._choices = Choices(
            relaxable(list(map(canonicalize_name, settings.relax)), catalog),
            frozenset(map(canonicalize_name, settings.exclude)),
            frozenset(map(canonicalize_name, settings.cpu_only)),
            has_python=bool(request.python),
        )
        self._earlier: dict[str, Extension] = {}
        self._finder: DependencyFinder | None = None

    def start_from(self, earlier: Translation | None) -> None:
        """Keep the commits and versions that are installed or locked, unless they are upgraded."""
        upgrade, environ = self._settings.upgrade, self._settings.environ
        if upgrade is not None and (record := self._state.environment.record) and not self._is_anew:
            self._findings.ignored = {name: set(names) for name, names in record.ignored.items()}
        recorded = (kept.extension for kept in self._request.kept.values())
        for each in filter(None, (*recorded, *(earlier.extensions if earlier else ()))):
            if not is_upgraded(each.name, upgrade):
                self._earlier[each.name], now = each, with_variables(each, environ)
                if self._services and now.env != each.env:  # a switch may change what it is
                    continue
                if each.origin:
                    self._findings.sources[each.origin] = now
                elif each.is_from_index:
                    self._findings.sdists[each.name] = now

    def run(self) -> tuple[Translation, Fit]:
        pythons = [self._request.python or self._request.pythons[0]]
        for _ in range(MAX_TRIALS):
            translator, translation, fit = self._attempt(pythons[-1])
            if fit.plan and fit.plan.python != pythons[-1] and pythons.count(fit.plan.python) < 2:
                pythons.append(fit.plan.python)  # markers may now say otherwise
            elif self._read_directories(translator.unread):
                continue
            elif translator.refusals or fit.unmet or not fit.plan:
                raise self._refusal(translator, translation, fit)
            elif not self._services or self._findings.is_resolved:
                return translation, fit
            elif not self._fetch(translator.unread):
                self._findings.is_resolved = not self._look(translator.kept, translation, fit.plan)
        message = f"the requirements did not settle in {MAX_TRIALS} trials"
        raise ResolveError(message, hint="pin the packages that conflict, or leave some out")

    def _attempt(self, python: str) -> tuple[Translator, Translation, Fit]:
        def translated(fit: Fit) -> tuple[Translator, Translation]:
            base = self._settings.project
            made = Translator(
                self._catalog, self._rules, self._choices, self._findings, python, base, fit
            )
            return made, made.translate(self._project.listing)

        fit = Fit()
        for _ in range(1 + bool(self._project.listing.constraints)):  # they bind what is planned
            draft = translated(Fit(fit.plan))[1]
            request, catalog = apply_translation(
                draft.model_copy(update={"relaxed": ()}), self._request, self._catalog
            )
            fit = Fitter(request, catalog, self._state).fit(self._choices.relax)
        translator, translation = translated(fit)
        named = {each.name for each in self._request.wanted} & fit.moved.keys()
        moved = [name + exactly(name, str(fit.moved[name].nearest)) for name in sorted(named)]
        components = (*translation.components, *moved)
        return translator, translation.model_copy(update={"components": components}), fit

    def _read_directories(self, lines: Sequence[Line]) -> bool:
        findings = self._findings
        new = {e.path for e in lines if e.path and source_key(e) not in findings.sources}
        for path in new:
            found, is_certain = read_directory(path, self._settings.environ)
            earlier = (e for e in self._earlier.values() if e.directory == found.directory)
            if not is_certain and (
                same := next((e for e in earlier if says_the_same(e, found)), None)
            ):
                facts = same.model_dump(include={"name", "version", "declared", "has_cuda"})
                found, is_certain = found.model_copy(update=facts), True
            findings.sources[str(path)] = found
            findings.guessed.update([] if is_certain else [str(path)])
        return bool(new)

    def _fetch(self, lines: Sequence[Line]) -> bool:
        assert self._services is not None
        reader = SourceReader(self._services.pins, self._emit)
        for key, line in {source_key(line): line for line in lines}.items():
            self._findings.sources[key] = self._installed(line) or reader.of_line(line)
            self._findings.guessed.discard(key)
        return bool(lines)

    def _installed(self, line: Line) -> Extension | None:
        """A URL that an earlier install handed to uv has an ordinary package, and is not read."""
        record = self._state.environment.record
        lines = map(parse_line, record.packages if record and line.url else ())
        found = next((each for each in lines if each.url == without_login(line.url)), None)
        return Extension(name=found.name, origin=found.url) if found else None

    def _look(self, lines: Sequence[Line], translation: Translation, plan: Plan) -> bool:
        assert self._services is not None
        environment, upgrade = self._state.environment, self._settings.upgrade
        python, record = environment.interpreter, environment.record
        installed = python.distributions if python and python.version == plan.python else {}
        if python and installed and upgrade is None and not self._is_anew:
            met = [line for line in lines if are_met(python, [line.requirement])]
            users = (found for name, found in installed.items() if name not in environment.ours)
            own = {found.name for found in users if not is_from_an_index(found)}
            # What is met may pull in something that was overruled, and has to be so again.
            is_plain = not (record and (record.dropped or record.ignored))
            is_settled = is_plain and len(met) == len(lines)
            lines = [] if is_settled else [e for e in lines if not (e in met and e.name in own)]
        if not lines:
            return False
        if not self._finder:
            self._emit(Started("resolving", "the dependencies of your requirements"))
            versions = {name: found.version for name, found in installed.items()}
            versions |= {p["name"]: p.get("version", "") for p in self._state.locked_packages or ()}
            kept = {n: v for n, v in versions.items() if not is_upgraded(n, upgrade)}
            wanted = self._project.requirements(translation)
            base = InstallSpec(
                (),
                constraints=wanted.constraints,
                sources=self._services.indexes.tied,
                upgrade=upgrade,
                settings=wanted.uv_settings,
            )
            self._finder = DependencyFinder(
                SourceReader(self._services.pins, self._emit),
                self._catalog,
                self._rules,
                self._findings,
                self._choices.relax,
                base,
                kept | {name: each.version for name, each in self._earlier.items()},
                is_stack_fixed=bool(
                    self._request.stack or (self._request.existing and python and python.torch)
                ),
                unchecked={e.name: e for e in map(_hashed, wanted.hashes.items()) if not e.url},
            )
        return self._finder.look(lines, translation, plan)

    def _refusal(self, translator: Translator, translation: Translation, fit: Fit) -> ResolveError:
        """Make the error that lists each refused requirement, and the ways on."""
        nearest = {name: each.nearest for name, each in fit.unmet.items() if each.nearest}
        flags = [fix for _, fix in translator.refusals if fix.startswith("--relax ")]
        relax = {fix.split()[1]: "" for fix in flags} | nearest
        if not translator.refusals:  # a component that was named as an argument
            error = next(iter(fit.unmet.values())).error
            if not nearest:
                return error
            name, version = next(iter(nearest.items()))
            hint = f"the nearest that fits is {name} {version}, which --relax {name} takes"
            return RelaxableError(
                error.message, hint=f"{hint}. Otherwise {error.hint}", relax=relax
            )
        rows = [
            f"{each.text}{each.needed_by and f' (for {each.needed_by})'}: {each.why}"
            for each, _ in translator.refusals
        ]
        ways = [fix for _, fix in translator.refusals if fix not in flags]
        if flags := list(dict.fromkeys(flags)):
            flag = flags[0] if len(flags) == 1 else "--relax all"
            ways.insert(0, f"add {flag} to take what fits")
        count = "a requirement" if len(set(rows)) == 1 else f"{len(set(rows))} requirements"
        error = RelaxableError(
            "\n  ".join([f"{count} cannot be met:", *dict.fromkeys(rows)]),
            hint="; ".join(dict.fromkeys(ways)),
            relax=relax if len(ways) == bool(flags) else {},
        )
        error.document = verdicts_json(translation.verdicts)
        return error


def _hashed(item: tuple[str, tuple[str, ...]]) -> Line:
    return replace(parse_line(item[0]), hashes=item[1])


def _inputs(project: Project, request: Request) -> str:
    listing, base = project.listing, project.settings.project
    groups = (listing.lines, listing.constraints, listing.overrides)
    lines = [[(files.portable_text(e, base), e.hashes) for e in g] for g in groups]
    platform = [request.archs, request.stack, request.python, request.rocm]
    named = list(map(str, request.wanted))
    return json_digest([lines, listing.excluded, listing.options, project.sources, named, platform])


def _refreshed(earlier: Translation, project: Project) -> Translation | None:
    """Bring a translation's directories up to date. None if one may now need something else."""
    settings, directories = project.settings, {each.directory for each in earlier.extensions}
    if any(line.path and str(line.path) not in directories for line in project.listing.lines):
        return None
    now = [
        with_variables(as_it_is_now(e, settings.environ), settings.environ)
        for e in earlier.extensions
    ]
    pairs = zip(earlier.extensions, now, strict=True)
    gone = any(each.directory and not is_project(Path(each.directory)) for each in now)
    if gone or not all(says_the_same(old, new) for old, new in pairs):
        return None
    return earlier.model_copy(update={"extensions": tuple(now)})


def _can_be_planned(
    translation: Translation, request: Request, catalog: Catalog, state: InstalledState
) -> bool:
    """A later gfxsmith may no longer have a component, or the version that was taken."""
    with suppress(ResolveError, UsageError):
        compiler = resolve(*apply_translation(translation, request, catalog), state).compiler
        return not (compiler and compiler.provider == "none")
    return False
