"""Reads all that a command asks for: its arguments, and a project's files."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name, is_normalized_name

from gfxsmith.base.errors import UsageError
from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.base.urls import without_login
from gfxsmith.catalog.catalog import Catalog
from gfxsmith.catalog.extension import with_extensions
from gfxsmith.catalog.load import BUNDLED
from gfxsmith.catalog.packages import PackageRules, load_rules, matches
from gfxsmith.config.load import MANIFEST
from gfxsmith.config.settings import Settings
from gfxsmith.environment.environment import bare_name
from gfxsmith.environment.record import Record
from gfxsmith.packages.requirements import Line, Listing, Requirements, is_project, parse_line
from gfxsmith.packages.translation import Translation, Treatment
from gfxsmith.planner.plan import Request
from gfxsmith.project import files
from gfxsmith.project.translate import (
    FOREIGN_TAG,
    constraints_of,
    hashes_of,
)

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
        recipe = None if set(text) & set("/@;") else catalog.recipes.named(bare_name(text))
        if recipe and not (recipe.extension or _is_for_cuda(text, settings)):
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
    _refuse_wrong_choices(settings, listing)
    for text in listing.ignored:
        emit(WarningEvent(text))
    return Project(replace(settings, components=tuple(named)), listing, tuple(arguments))


def as_installed(project: Project, record: Record) -> Project:
    """Make an update with no files ask for the packages and extensions that an install took."""
    if project.listing.lines:
        return project
    extensions = [kept.extension for kept in record.components.values() if kept.extension]
    lines = [parse_line(text) for text in record.packages]
    for each in extensions:
        if not each.directory:
            lines.append(parse_line(each.origin or each.name + each.versions))
        elif is_project(path := Path(each.directory)):
            lines.append(Line(each.directory, path=path, editable=each.editable))
            # These include the requirements of its extras, which its directory does not bring.
            lines += (replace(parse_line(t), needed_by=each.name) for t in each.requires)
    settings, rules = project.settings, rules_for(project.settings)
    settings = replace(
        settings,
        exclude=(*settings.exclude, *(n for n in record.dropped if not rules.rule_for(n))),
        cpu_only=(*settings.cpu_only, *(each.name for each in extensions if each.cpu_only)),
    )
    return Project(settings, replace(project.listing, lines=lines))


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


def _is_for_cuda(text: str, settings: Settings) -> bool:
    """Tell torch==2.6.0+cu124 and jax[cuda12] from a component's version and variant."""
    extra = re.search(r"\[([\w-]+)", text)
    extras = rules_for(settings).drop_extras.get(bare_name(text), ()) if extra else ()
    return bool(FOREIGN_TAG.search(text) or (extra and matches(extra[1], extras)))


def _refuse_wrong_choices(settings: Settings, listing: Listing) -> None:
    for key in _CHOICES:
        for name in getattr(settings, key):
            if not is_normalized_name(canonicalize_name(name)):
                message = f"--{key.replace('_', '-')} takes a package's name, and not {name!r}"
                raise UsageError(message, hint="name each package, with no version or pattern")
    has_extras = any(e.path for e in listing.lines) or any(
        f.suffix == ".toml" for f in listing.files
    )
    if settings.extra and "extra" in settings.typed and not has_extras:
        raise UsageError(
            "--extra is for a project, and none was named",
            hint='add -e . or -r pyproject.toml; a package\'s extra is written "NAME[EXTRA]"',
        )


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


def _nothing_named(settings: Settings) -> UsageError:
    hint = (
        f"name one, as in gfxsmith install flash-attention, or list them in {MANIFEST} "
        'as components = ["torch"]; gfxsmith list shows them all'
    )
    with suppress(UsageError):
        if offered := files.offered_files(settings.cwd):
            hint = f"for this directory's project, add {' or '.join(offered)}. Otherwise {hint}"
    return UsageError("no component was named", hint=hint)
