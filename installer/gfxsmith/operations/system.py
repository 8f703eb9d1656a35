"""Finds what the operating system must provide, and installs it with the user's consent."""

import shutil
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gfxsmith.base.errors import FetchError, ResolveError, UsageError, did_you_mean
from gfxsmith.base.events import Confirm, Note, Sink, WarningEvent, decline, discard
from gfxsmith.base.http import Net
from gfxsmith.catalog.stack import ROCM
from gfxsmith.config.settings import Settings
from gfxsmith.hardware.arch import load_archs
from gfxsmith.hardware.simulator import preloaded_simulator
from gfxsmith.hardware.sysfs import AMD_VENDOR, chip_of_id, read_cards, read_topology
from gfxsmith.operations.request import OWN_PYTHON, named_python
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.planner.plan import Action, Plan, Step
from gfxsmith.system import needs
from gfxsmith.system.commands import apply, fix_for, format_commands
from gfxsmith.system.driver import DKMS, DRIVER, Card, driver_need, rocm_need
from gfxsmith.system.facts import SYSTEM_FILE, Facts, Prerequisite, load_facts
from gfxsmith.system.machine import Site, exists, read_machine
from gfxsmith.system.needs import Need, NeedStatus, SearchPaths, SystemFix

if TYPE_CHECKING:
    from gfxsmith.operations.plan import InstallPlan


_BUILT_IN = {
    DRIVER: "the amdgpu kernel driver",
    DKMS: "AMD's own build of the kernel driver",
    needs.GROUPS: "access to the GPU",
    ROCM: "the stack's ROCm, as system packages",
}


def system_names(settings: Settings, directories: Iterable[Path] = ()) -> dict[str, str]:
    """Return the names allowed under build.system and run.system, each with its summary."""
    return _names(load_facts([*settings.recipes, *directories]))


def prerequisites(
    settings: Settings, names: Iterable[str] | None = None, python: Interpreter | None = None
) -> tuple[Prerequisite, ...]:
    """Check the named prerequisites, or by default those that any build needs.

    Headers are `python`'s, or else those of the Python that runs gfxsmith.
    """
    site = site_for(settings)
    known, version = site.facts.prerequisites, python.version if python else OWN_PYTHON
    places = places_for(settings, version, python)
    sudo = "" if site.machine.is_root else "sudo "
    found = []
    for name in filter(known.__contains__, site.facts.defaults.basics if names is None else names):
        status = needs.prerequisite_need(name, site, places).status
        packages = needs.packages_of(known[name], site.machine.manager, version)
        is_fixable = packages and status is not NeedStatus.BLOCKED
        line = f"{sudo}{site.manager.by_hand} {' '.join(packages)}" if is_fixable else ""
        present = status is NeedStatus.PRESENT
        found.append(Prerequisite(name, known[name].summary, present, packages, line))
    return tuple(found)


def missing_prerequisites(
    planned: "InstallPlan", settings: Settings, building: Collection[str] | None = None
) -> SystemFix:
    """Find what a plan needs that the system lacks, and the commands that install it.

    `building` names the steps that will really be built, if that is not all that the plan says.
    Programs and headers are looked for on this machine even under --sysroot, as builds run here.
    """
    site, places, wanted = prerequisites_of_plan(planned, settings, building)
    return fix_for(list(needs_for(wanted, site, places)), site, places, script=False)


def install_prerequisites(
    remedy: SystemFix, settings: Settings, emit: Sink = discard, confirm: Confirm = decline
) -> None:
    """Install what is missing on --yes or a confirmation. Otherwise an error lists the commands."""
    if blocked := remedy.having(NeedStatus.BLOCKED):
        raise ResolveError("\n".join(map(str, blocked)), hint="see gfxsmith system --help")
    for need in remedy.having(NeedStatus.SKIPPED, NeedStatus.WAITING):
        emit(WarningEvent(str(need)))
    if remedy.commands:
        run_with_consent(remedy, settings, emit, confirm)
    for text in remedy.reminders:
        emit(WarningEvent(text))


def run_with_consent(remedy: SystemFix, settings: Settings, emit: Sink, confirm: Confirm) -> None:
    """Show the commands and run them, on --yes or a confirmation."""
    net = Net(mirrors=settings.mirrors, offline=settings.offline)
    lack = f"this machine lacks {remedy.lacking}"
    commands = "\n".join(format_commands(remedy, net.mirrored))
    if remedy.machine.recorded:
        raise ResolveError(lack, hint=f"nothing is run under --sysroot; it needs:\n{commands}")
    if settings.offline and any(need.packages for need in remedy.needs):
        raise FetchError(lack, hint=f"leave out --offline, or have these run:\n{commands}")
    question = f"This machine lacks {remedy.lacking}. These commands fix that:\n\n{commands}\n"
    if settings.yes:
        emit(Note(question))
    elif not confirm(f"{question}\nRun them{'' if remedy.machine.is_root else ' with sudo'}?"):
        names = " ".join(need.name for need in remedy.having(NeedStatus.MISSING))
        for_a_plan = any(need.needed_by for need in remedy.needs)
        printer = f"gfxsmith system --script {names}" if for_a_plan else "--script"
        how = f"add --yes, or have root run what {printer} prints"
        raise ResolveError(lack, hint=f"nothing was changed; {how}. The commands are:\n{commands}")
    apply(remedy, net, settings.environ, emit)


def prerequisites_of_plan(
    planned: "InstallPlan", settings: Settings, building: Collection[str] | None = None
) -> tuple[Site, SearchPaths, dict[str, list[str]]]:
    """Return the machine, where to look, and each prerequisite with the components that need it."""
    plan = planned.plan
    site = site_for(settings, (s.recipe.folder for s in plan.steps if s.recipe.is_own))
    wanted: dict[str, list[str]] = {}
    for step in plan.steps:
        builds = step.action is Action.BUILD if building is None else step.name in building
        for name in dict.fromkeys(_wanted_by(step, site.facts, builds=builds)):
            wanted.setdefault(name, []).append(step.name)
    places = places_for(settings, plan.python, planned.environment.interpreter)
    if ROCM not in wanted and (rocm := rocm_in_use(plan, settings.environ)):
        places = replace(places, includes={**places.includes, "rocm": rocm / "include"})
    release = plan.stack.rocm if plan.stack else None
    return replace(site, rocm=release, archs=plan.build_for), places, wanted


def places_for(settings: Settings, python: str, current: Interpreter | None) -> SearchPaths:
    """Say where to look for programs and for a Python version's headers."""
    include = python_include(python, current, settings)
    return SearchPaths(Path("/"), settings.environ, python, {"python": include} if include else {})


def needs_for(
    wanted: Mapping[str, Collection[str]], site: Site, places: SearchPaths
) -> Iterator[Need]:
    """Check each prerequisite. `wanted` maps its name to the components that need it."""
    cards = cards_of(site.root) if wanted.keys() & _BUILT_IN.keys() else []
    for name, users in wanted.items():
        if name not in (known := _names(site.facts)):
            raise UsageError(
                f"{' and '.join(users)} lists {name} under system, which {SYSTEM_FILE} lacks",
                hint=did_you_mean(name, known, otherwise=f"add it to a {SYSTEM_FILE} beside it"),
            )
        if name == needs.GROUPS:
            need = needs.groups_need(site, gpu_expected=bool(cards) or DKMS in wanted)
        elif name == ROCM:
            assert site.rocm is not None  # the resolver gives such a plan a stack
            need = replace(rocm_need(site.rocm, site.archs, site), name=f"{ROCM}=={site.rocm}")
        elif name in _BUILT_IN:
            need = driver_need(name, site, cards)
        else:
            need = needs.prerequisite_need(name, site, places)
        if not (name == DRIVER and DKMS in wanted):
            yield replace(need, needed_by=tuple(users))


def _wanted_by(step: Step, facts: Facts, *, builds: bool) -> Iterator[str]:
    variant = step.variant
    if builds:
        yield from facts.defaults.hip_build if variant.build.compiler == "hip" else ()
        yield from facts.defaults.git_source if variant.source and variant.source.git else ()
        yield from variant.build.system
    if step.named or step.action is not Action.PRESENT:
        yield from facts.defaults.hip_run if step.compiles_later else ()
        yield from variant.run.system


def _names(facts: Facts) -> dict[str, str]:
    return _BUILT_IN | {name: row.summary for name, row in facts.prerequisites.items()}


def site_for(settings: Settings, recipe_directories: Iterable[Path] = ()) -> Site:
    """Describe this machine, or the one that --sysroot holds."""
    if settings.sysroot and not exists(settings.sysroot):
        hint = "name a directory that holds a machine's etc/ and sys/"
        raise UsageError(f"there is no sysroot at {settings.sysroot}", hint=hint)
    facts = load_facts([*settings.recipes, *recipe_directories])
    machine = read_machine(facts, settings.environ, settings.sysroot)
    return Site(facts, machine, settings.sysroot or Path("/"), settings.environ, settings.mirrors)


def cards_of(root: Path) -> list[Card]:
    """List the AMD cards. If the driver works, an unserved one counts only if known and unbound."""
    if root == Path("/") and preloaded_simulator():
        raise UsageError(
            "AMD's simulator is preloaded, and hides this machine's driver and cards",
            hint="run this command without the simulator in LD_PRELOAD",
        )
    table, topology = load_archs(), read_topology(root)
    cards = [Card(gpu.name, table.info(gpu.arch).integrated, served=True) for gpu in topology.gpus]
    for card in read_cards(root):
        chip = chip_of_id(card.device_id)
        if card.vendor == AMD_VENDOR and not (topology.gpus and (card.driver or not chip)):
            name = chip.name if chip else f"the AMD GPU at {card.address}"
            integrated = bool(chip and table.info(chip.arch).integrated)
            cards.append(Card(name, integrated, served=False, bound_to=card.driver))
    return cards


def python_include(version: str, current: Interpreter | None, settings: Settings) -> Path | None:
    """Find the headers of an environment of that version. None if uv provides the Python."""
    if settings.python and "/" in settings.python and not settings.into:
        return named_python(settings, settings.environ)[1]
    if current and current.version == version:
        return current.include
    if version == OWN_PYTHON and not settings.python:
        return Path(sysconfig.get_path("include", vars={"installed_base": sys.base_prefix}))
    found = shutil.which(f"python{version}", path=settings.environ.get("PATH"))
    if (
        found
        and Path(found).resolve().parent == Path("/usr/bin")
        and not _is_installed_by_uv(version, settings)
    ):
        return Path(f"/usr/include/python{version}")
    return None


def rocm_in_use(plan: Plan, environ: Mapping[str, str]) -> Path | None:
    """Find the machine's ROCm that a plan relies on. None if it downloads a complete one."""
    compiler, stack = plan.compiler, plan.stack
    if compiler and compiler.tree:
        return compiler.tree.prefix
    if not stack or ROCM in stack.packages or (compiler and compiler.whole):
        return None
    named = map(Path, filter(None, (*map(environ.get, ("ROCM_PATH", "ROCM_HOME")), "/opt/rocm")))
    return plan.rocm_prefix or next(filter(exists, named), Path("/usr"))


def _is_installed_by_uv(version: str, settings: Settings) -> bool:
    """Tell whether uv has installed this Python, which it prefers to the distribution's."""
    environ = settings.environ
    data = environ.get("XDG_DATA_HOME") or Path(environ.get("HOME", "/"), ".local/share")
    directory = Path(environ.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))
    return any(directory.glob(f"cpython-{version}.*"))
