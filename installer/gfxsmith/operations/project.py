"""Turns a command's arguments and a project's files into components, packages and extensions."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from gfxsmith.base.errors import RelaxableError, ResolveError, UsageError
from gfxsmith.base.events import Sink, Started, WarningEvent
from gfxsmith.base.files import json_digest
from gfxsmith.base.urls import without_login
from gfxsmith.catalog.catalog import TORCH, Catalog, ComponentSpec
from gfxsmith.catalog.extension import Extension, with_extensions
from gfxsmith.catalog.load import BUNDLED
from gfxsmith.catalog.packages import PackageRules, load_rules
from gfxsmith.config.load import MANIFEST
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import bare_name
from gfxsmith.packages.dependencies import are_met, is_from_an_index
from gfxsmith.packages.requirements import Line, Listing, Requirements, is_project, parse_line
from gfxsmith.packages.translation import Translation, Treatment, verdicts_json
from gfxsmith.packages.uv import InstallSpec
from gfxsmith.planner.installed import InstalledState
from gfxsmith.planner.plan import Plan, Request
from gfxsmith.planner.solver import resolve
from gfxsmith.project import files
from gfxsmith.project.dependencies import DependencyFinder
from gfxsmith.project.fetching import SourceReader, as_it_is_now, read_directory, says_the_same
from gfxsmith.project.source import with_variables
from gfxsmith.project.translate import (
    Choices,
    Findings,
    Translator,
    constraints_of,
    hashes_of,
    source_key,
)
from gfxsmith.project.versions import Fit, Fitter, exactly, relaxable

if TYPE_CHECKING:
    from gfxsmith.operations.services import Services

MAX_TRIALS = 200
_CHOICES = ("relax", "exclude", "cpu_only")


@dataclass(frozen=True, slots=True)
class Project:
    """All that a command asks for. Its `settings` name only the components of the catalog.

    `arguments` are the other arguments, which are in the `listing` too.
    """

    settings: Settings
    listing: Listing = field(default_factory=Listing)
    arguments: tuple[Line, ...] = ()

    @property
    def packages(self) -> tuple[str, ...]:
        """The lines of the files that PEP 508 can write, normalized."""
        lines = (line for line in self._lines if line.is_standard)
        return tuple(sorted({files.portable_text(line, self.settings.project) for line in lines}))

    @property
    def sources(self) -> tuple[str, ...]:
        """The other lines, and the user's choices."""
        settings = self.settings
        texts = {files.portable_text(e, settings.project) for e in self._lines if not e.is_standard}
        flags = (
            (key.replace("_", "-"), name) for key in _CHOICES for name in getattr(settings, key)
        )
        return tuple(sorted({*texts, *(f"--{key} {name}" for key, name in flags)}))

    @property
    def _lines(self) -> Iterator[Line]:
        return (e for e in self.listing.lines if not (e.left_out or e in self.arguments))

    def requirements(self, translation: Translation) -> Requirements:
        """Return what uv is to install for a translation, with the logins that this lacks."""
        listing = self.listing
        whole = {
            without_login(e.url): e.url for e in listing.lines if without_login(e.url) != e.url
        }
        lines = map(parse_line, translation.packages)
        return Requirements(
            lines=tuple(replace(e, url=whole.get(e.url, e.url)).requirement for e in lines),
            constraints=constraints_of(listing, translation),
            hashes=hashes_of(listing, translation),
            requires_hashes=listing.requires_hashes,
            dropped=frozenset(translation.dropped),
            ignored=translation.ignored,
            uv_settings=_uv_settings(listing, translation),
            adds=not (self.settings.packages or self.settings.requirements),
        )


def rules_for(settings: Settings) -> PackageRules:
    return load_rules((*settings.recipes, BUNDLED))


def read_listing(settings: Settings) -> Listing:
    """Read `packages`, the files of -r and the directories of -e."""
    listing = Listing(
        lines=[parse_line(text, MANIFEST, [settings.project]) for text in settings.packages]
    )
    if settings.requirements or settings.group:
        base = settings.cwd if "requirements" in settings.typed else settings.project
        rules, extras, groups = rules_for(settings), settings.extra, settings.group
        files.read_files(settings.requirements, listing, base, rules, extras=extras, groups=groups)
    for text in settings.editable:
        line = parse_line(text, bases=[settings.project], editable=True)
        listing.lines.append(replace(line, extras=(*line.extras, *_own_extras(settings))))
    for line in (*listing.lines, *_directories(settings)):
        files.add_settings_of(line, listing)
    if listing.lines or listing.indexes:
        files.drop_cuda_indexes(listing, rules_for(settings))
    return listing


def read_project(
    settings: Settings, catalog: Catalog, emit: Sink, *, is_locked: bool = False
) -> Project:
    """Read the arguments and the files, and refuse a command that asks for nothing.

    What a lock follows has been judged before, and its directories need not be here.
    """
    named, arguments = [], []
    for text in settings.components:
        recipe = None if set(text) & set("/@") else catalog.recipes.named(bare_name(text))
        if recipe and not recipe.extension:
            named.append(text)
        else:
            line = parse_line(text, bases=[settings.project])
            arguments.append(replace(line, extras=(*line.extras, *_own_extras(settings, line))))
    listing = read_listing(settings)
    listing.lines[:0] = arguments
    for line in (line for line in listing.lines if not (line.where or is_locked)):
        files.refuse_a_mistake(line, catalog, rules_for(settings))
    if not (named or listing.lines or listing.files or is_locked or settings.upgrade is not None):
        raise _nothing_named(settings)
    for text in listing.ignored:
        emit(WarningEvent(text))
    return Project(replace(settings, components=tuple(named)), listing, tuple(arguments))


def apply_translation(
    translation: Translation, request: Request, catalog: Catalog
) -> tuple[Request, Catalog]:
    """Add a translation's components to a request, and its extensions' recipes to a catalog."""
    catalog = with_extensions(catalog, translation.extensions)
    named = (
        replace(w, versions="") if w.name in translation.relaxed else w for w in request.wanted
    )
    wanted = (*named, *map(catalog.wanted, translation.components))
    return replace(request, wanted=wanted, python_range=translation.python), catalog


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
) -> Translated:
    """Translate a project. With `services`, sources are fetched and dependencies judged too.

    An `earlier` translation of the same inputs is used again, so that this needs no network.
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
    work = _Translating(project, request, catalog, state, services, emit)
    work.start_from(earlier)
    translation, fit = work.run()
    update = {"inputs": inputs if services else "", "sources": project.sources}
    return Translated(translation.model_copy(update=update), fit.with_compiler)


def offer_compiler(plan: Plan, versions: Mapping[str, str], catalog: Catalog) -> Plan:
    """Name both ways on for a plan whose torch has no compiler here."""
    if not (versions and plan.compiler and plan.stack):
        return plan
    rocm = plan.stack.rocm
    installer = catalog.recipes["rocm-system"].variants[0].when.rocm
    how = f" (gfxsmith system rocm=={rocm})" * ComponentSpec("", None, installer).allows(rocm)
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
    ) -> None:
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
        recorded = (kept.extension for kept in self._request.kept.values())
        for each in filter(None, (*recorded, *(earlier.extensions if earlier else ()))):
            if upgrade is None or (upgrade and each.name not in upgrade):
                self._earlier[each.name] = each = with_variables(each, environ)
                if each.origin:
                    self._findings.sources[each.origin] = each
                elif each.is_from_index and not self._services:
                    self._findings.sdists[each.name] = each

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
                facts = same.model_dump(include={"name", "version", "declared"})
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
        python, upgrade = self._state.environment.interpreter, self._settings.upgrade
        installed = python.distributions if python and python.version == plan.python else {}
        if python and installed and upgrade is None:
            met = [line for line in lines if are_met(python, [line.requirement])]
            own = [
                e for e in met if e.name in installed and not is_from_an_index(installed[e.name])
            ]
            lines = [] if len(met) == len(lines) else [line for line in lines if line not in own]
        if not lines:
            return False
        if not self._finder:
            self._emit(Started("resolving", "the dependencies of your requirements"))
            versions = {name: found.version for name, found in installed.items()}
            versions |= {p["name"]: p.get("version", "") for p in self._state.locked_packages or ()}
            kept = {
                n: v
                for n, v in versions.items()
                if upgrade is None or (upgrade and n not in upgrade)
            }
            wanted = self._project.requirements(translation)
            base = InstallSpec(
                (),
                constraints=wanted.constraints,
                sources=self._services.indexes.tied,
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


def _directories(settings: Settings) -> Iterator[Line]:
    texts = (text for text in settings.components if text.startswith(("/", ".")))
    return (parse_line(text, bases=[settings.project]) for text in texts)


def _own_extras(settings: Settings, line: Line | None = None) -> tuple[str, ...]:
    """--extra is for the pyproject.toml of -r, or else for the directories that were named."""
    has_file = any(path.suffix.lower() == ".toml" for path in settings.requirements)
    is_for_it = not has_file and (line is None or line.path)
    return tuple(map(canonicalize_name, settings.extra)) if is_for_it else ()


def _uv_settings(listing: Listing, translation: Translation) -> dict[str, object]:
    """An override of what gfxsmith provides would undo that, and has been taken as a pin."""
    ordinary = (Treatment.KEPT, Treatment.CHANGED)
    ours = {each.name for each in translation.verdicts if each.outcome not in ordinary}
    ours |= {bare_name(text) for text in translation.components}
    overrides = [e.requirement for e in listing.overrides if e.is_standard and e.name not in ours]
    found = {"pip": listing.options, "override-dependencies": overrides}
    return {key: value for key, value in found.items() if value}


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


def _nothing_named(settings: Settings) -> UsageError:
    hint = (
        f"name one, as in gfxsmith install flash-attention, or list them in {MANIFEST} "
        'as components = ["torch"]; gfxsmith list shows them all'
    )
    with suppress(UsageError):
        if offered := files.offered_files(settings.cwd):
            hint = f"for this directory's project, add {' or '.join(offered)}. Otherwise {hint}"
    return UsageError("no component was named", hint=hint)


def moved_to(translation: Translation, old: Path | None, new: Path | None) -> Translation:
    """Make the directories of a translation relative to `old`, or else start them from `new`."""

    def moved(each: Extension) -> Extension:
        if not each.directory:
            return each
        path = (
            os.path.relpath(each.directory, old)
            if old
            else os.path.normpath(f"{new}/{each.directory}")
        )
        return each.model_copy(update={"directory": path})

    return translation.model_copy(update={"extensions": tuple(map(moved, translation.extensions))})
