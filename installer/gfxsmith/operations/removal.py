"""Decides and applies the removal of components. It needs no plan and no network."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gfxsmith.base.errors import ResolveError
from gfxsmith.catalog.catalog import SMOKE, TORCH, Catalog
from gfxsmith.catalog.stack import ROCM
from gfxsmith.environment.environment import Environment, InstalledComponent, installed_components
from gfxsmith.environment.record import Installed, Record
from gfxsmith.environment.report import FusedOpCaps
from gfxsmith.environment.transaction import Transaction
from gfxsmith.operations.record import rocm_pth_path, start_up_path
from gfxsmith.operations.run_settings import chosen_for, recorded, values_of
from gfxsmith.packages import dependencies
from gfxsmith.packages.dependencies import Dependency, dependency_owners, needs_of
from gfxsmith.packages.interpreter import Interpreter, inspect_python

Components = Mapping[str, InstalledComponent]


@dataclass(frozen=True, slots=True)
class Removal:
    """The components that a removal takes out and keeps.

    `packages` are the versions to uninstall, and `spared` says why a component's own stays.
    """

    leaving: tuple[InstalledComponent, ...]
    staying: tuple[InstalledComponent, ...]
    packages: Mapping[str, str]
    spared: Mapping[str, str]


def removal_of(names: Sequence[str], installed: Components, environment: Environment) -> Removal:
    """Plan the removal of the named components, and of whatever was installed only for them."""
    unneeded = {
        name for name in _used_by(names, installed) if not installed[name].installed.asked
    } - {SMOKE}
    roots = installed.keys() - unneeded - set(names)
    spared: dict[str, str] = {}
    while True:
        stay = _used_by(roots, installed, short_of=names)
        staying = tuple(each for each in installed.values() if each.name in stay)
        leaving = tuple(each for each in installed.values() if each.name not in stay)
        _refuse_if_needed(names, staying)
        ours, needed = _packages(leaving, staying, environment)
        own = {each.name: each.installed.distribution or "" for each in leaving}
        in_use = {
            name: needed[own[name]] for name in own if own[name] in ours and own[name] in needed
        }
        if not in_use:
            break
        if name := next((name for name in names if name in in_use), None):
            raise ResolveError(
                f"{name} cannot be removed: {in_use[name]} needs it",
                hint=f"remove {in_use[name]} first",
            )
        roots |= in_use.keys()
        spared |= {name: f"{owner} needs it" for name, owner in in_use.items()}
    for name, distribution in own.items():
        if distribution not in ours and environment.python.find([distribution]):
            spared[name] = "it was there before, or another tool has installed it since"
    to_uninstall = {name: environment.ours[name] for name in sorted(ours - needed.keys())}
    return Removal(leaving, staying, to_uninstall, spared)


def removal_of_former_variants(
    before: Environment, after: Environment, catalog: Catalog
) -> Removal | None:
    """Find what only a variant that `after` has replaced needed."""
    installed, former = installed_components(after, catalog), {}
    for name, was in installed_components(before, catalog).items():
        if name in installed and installed[name].installed.variant != was.installed.variant:
            found = before.python.find([was.installed.distribution])
            own = [str(need) for _, need in needs_of(before.python, found)] if found else []
            own += was.variant.run.requires if was.variant else ()
            kept = Installed(listed=(*(was.installed.listed or ()), *was.installed.requires, *own))
            uses = tuple(other for other in was.uses if other in installed)
            former[was.title + " before"] = InstalledComponent(
                was.title + " before", kept, None, uses, ()
            )
    if not former:
        return None
    removal = removal_of(list(former), installed | former, after)
    return replace(removal, leaving=tuple(h for h in removal.leaving if h.name not in former))


def apply_removal(
    removal: Removal,
    transaction: Transaction,
    python: Interpreter,
    record: Record,
    catalog: Catalog,
    environ: Mapping[str, str],
) -> tuple[Interpreter, Record]:
    """Uninstall what is removed, and return the environment and its record as they are then."""
    if removal.packages:
        transaction.uninstall(list(removal.packages))
    loaders = (
        f(each.name, python) for each in removal.leaving for f in (rocm_pth_path, start_up_path)
    )
    transaction.delete([path for path in loaders if path.exists()])
    python = inspect_python(transaction.python, environ)
    return python, _record_after(removal, record, catalog, python)


def _used_by(
    names: Iterable[str], installed: Components, short_of: Collection[str] = ()
) -> set[str]:
    found = list(names)
    for name in found:
        found += (other for other in installed[name].uses if other not in (*found, *short_of))
    return set(found)


def _refuse_if_needed(names: Sequence[str], staying: Sequence[InstalledComponent]) -> None:
    if SMOKE in names and staying:
        raise ResolveError(
            f"{SMOKE} cannot be removed: it checks every environment that has other components",
            hint="remove those first, or the whole environment with gfxsmith remove --all",
        )
    for name in names:
        if users := [each.name for each in staying if name in each.needs]:
            verb = "needs" if len(users) == 1 else "need"
            raise ResolveError(
                f"{name} cannot be removed: {', '.join(users)} {verb} it",
                hint=f"remove them together: gfxsmith remove {' '.join([*users, *names])}",
            )


def _packages(
    leaving: Sequence[InstalledComponent],
    staying: Sequence[InstalledComponent],
    environment: Environment,
) -> tuple[set[str], dict[str, str]]:
    """Return gfxsmith's packages for the removed components, and who still needs which package."""
    python, record = environment.python, environment.record
    assert record is not None
    stacks = record.stack_distributions
    theirs = [(need, each.name) for each in leaving for need in _needs(each, stacks)]
    if any(each.name in (TORCH, ROCM) for each in leaving):
        theirs += [(Dependency(name), "") for name in stacks]
    brought = set(dependency_owners(python, theirs, ignored={}, every_extra=python.distributions))
    if not all(each.variant for each in staying):  # nothing says what that one needs
        brought &= {each.installed.distribution for each in leaving}
    own = {name: found for name, found in python.distributions.items() if found.own}
    ours = {n for n in brought if n in own and dependencies.is_ours(own[n], environment.ours)} - {
        "pip"
    }
    ours -= set(record.upgraded) - {
        each.installed.distribution for each in leaving if each.installed.asked
    }

    roots = [(need, each.name) for each in staying for need in _needs(each, stacks)]
    users = [*map(_need, record.packages), *(Dependency(name) for name in own if name not in ours)]
    roots += [(need, f"your package {need.name}") for need in users]
    described = [
        (each.installed.distribution or "", each.variant) for each in staying if each.variant
    ]
    return ours, dependency_owners(
        python,
        roots,
        ignored={name: list(map(canonicalize_name, v.run.ignore)) for name, v in described},
        every_extra=[name for name, variant in described if variant.from_stack],
    )


def _needs(component: InstalledComponent, stacks: Collection[str]) -> Iterator[Dependency]:
    """What it ignores of the stack's packages, it gets in the stack's version."""
    kept, variant = component.installed, component.variant
    if kept.distribution:
        yield Dependency(kept.distribution)
    yield from map(_need, (*(kept.listed or ()), *kept.requires))
    if variant:
        yield from map(_need, filter(None, (variant.package, *variant.run.requires)))
        yield from (Dependency(name) for name in variant.run.ignore if name in stacks)


def _need(text: str) -> Dependency:
    requirement = Requirement(text)
    return Dependency(requirement.name, requirement.extras)


def _record_after(removal: Removal, record: Record, known: Catalog, python: Interpreter) -> Record:
    """Update the record. The remaining components' checks ran on the same files, and so hold."""
    variants = [each.variant for each in removal.staying]
    has_stack = any(not variant or variant.from_stack for variant in variants)
    compiles = any(not variant or variant.run.compiler != "none" for variant in variants)
    gone = {each.name for each in removal.leaving}
    unset = {name for each in removal.leaving if each.variant for name in each.variant.run.env}
    unset |= {name for name, setting in record.settings.items() if setting.by in gone}
    stack = known.stacks.get(record.stack or "")
    of_stack = stack.env.keys() if stack else set()
    unset |= set() if has_stack else of_stack
    parts = ((c.name, c.variant, c.installed.options) for c in removal.staying if c.variant)
    left = chosen_for(parts, record.archs, stack if has_stack else None, python.version)
    restored = {name: chosen for name, chosen in left.items() if name in unset}
    variables = {name: value for name, value in record.variables.items() if name not in unset}
    settings = {name: setting for name, setting in record.settings.items() if name not in unset}
    unchecked = _check_names(removal.leaving) - _check_names(removal.staying)
    checks = tuple(check for check in record.checks if check.name not in unchecked)
    ours = {name: version for name, version in record.ours.items() if name not in removal.packages}
    changes = {
        "components": {each.name: each.installed for each in removal.staying},
        "stack": record.stack if has_stack else None,
        "stack_distributions": tuple(name for name in record.stack_distributions if name in ours),
        "ours": ours,
        "upgraded": tuple(name for name in record.upgraded if name in ours),
        "pins": {name: pin for name, pin in record.pins.items() if name not in removal.packages},
        "variables": variables | values_of(restored),
        "settings": settings | dict(recorded(restored, record, python)),
        "compiler_variables": record.compiler_variables if compiles else {},
        "checks": checks,
        "caps": FusedOpCaps.shown_by(checks),
    }
    return record.model_copy(update=changes)


def _check_names(installed: Sequence[InstalledComponent]) -> set[str]:
    ops = (op for each in installed if each.variant for op in each.variant.checks.ops)
    return {*(each.name for each in installed), *ops}
