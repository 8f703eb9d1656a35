"""Turns the arguments of `gfxsmith system` into the commands that install what they name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from gfxsmith.base.errors import UsageError, did_you_mean
from gfxsmith.base.events import Sink, discard
from gfxsmith.base.http import Net
from gfxsmith.base.text import key_name
from gfxsmith.catalog.stack import ROCM
from gfxsmith.config.settings import Settings
from gfxsmith.operations import system
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.detect import archs_for
from gfxsmith.operations.environments import find_environment
from gfxsmith.operations.plan import plan_for
from gfxsmith.operations.request import OWN_PYTHON
from gfxsmith.system.commands import fix_for, format_commands, script
from gfxsmith.system.driver import rocm_need
from gfxsmith.system.machine import Site
from gfxsmith.system.needs import SearchPaths, SystemFix

BASICS = "basics"
_ROCM_WORD = re.compile(r"rocm(?:(?:==|-|@)?(\d{1,3}\.\d{1,3}(?:\.\d{1,3})?))?")


def plan_system(
    settings: Settings, what: Sequence[str] = (), emit: Sink = discard, *, for_script: bool = False
) -> SystemFix:
    """Plan what the system needs: by default the basics, and the project's components' needs."""
    known = system.system_names(settings)
    words = [key_name(word) for text in what for word in text.split(",") if word.strip()]
    asked = (match[1] for match in map(_ROCM_WORD.fullmatch, words) if match)
    releases = list(dict.fromkeys(release or _stacks_rocm(settings) for release in asked))
    named = [word for word in words if word in known and word != ROCM]
    others = [w for w in words if w not in (*known, BASICS) and not _ROCM_WORD.fullmatch(w)]
    _refuse_unknown(others, [*known, BASICS], settings)
    site, places, wanted = _for_components(others if words else settings.components, settings, emit)
    if BASICS in words or not words:
        named = [*site.facts.defaults.basics, *named]
    if settings.sysroot:
        places = _recorded(settings.sysroot)
    elif any(_is_of_rocm(name, site) for name in named):  # then the distribution's own is meant
        own = Path("/opt/rocm" if site.machine.manager == "pacman" else "/usr", "include")
        places = replace(places, includes={"rocm": own, **places.includes})
    if releases or settings.stack:
        site = replace(site, rocm=min(releases or [_stacks_rocm(settings)], key=Version))
    needs = [*system.needs_for({name: [] for name in named} | wanted, site, places)]
    if releases:
        archs = archs_for(
            settings, find_environment(settings).record, emit, installing=True
        ).build_for
        needs += [rocm_need(release, archs, site) for release in releases]
    return fix_for(needs, site, places, script=for_script)


def as_text(remedy: SystemFix, settings: Settings) -> list[str]:
    """Format the commands for display, with mirrors applied."""
    return list(format_commands(remedy, Net(mirrors=settings.mirrors).mirrored))


def as_script(remedy: SystemFix, settings: Settings) -> str:
    """Format the commands as a shell script, with mirrors applied."""
    return script(remedy, Net(mirrors=settings.mirrors).mirrored)


def _is_of_rocm(name: str, site: Site) -> bool:
    return name in site.facts.prerequisites and site.facts.prerequisites[name].part_of == "rocm"


def _refuse_unknown(words: Sequence[str], known: Sequence[str], settings: Settings) -> None:
    for word in words:
        if re.match(r"rocm[^\w-]", word):  # or it would be taken for the component of that name
            hint = "write rocm, or a release such as rocm==7.2"
            raise UsageError(f"gfxsmith system does not know {word!r}", hint=hint)
        recipes = catalog(settings)
        try:
            recipes.wanted(word)
        except UsageError as error:
            otherwise = f"name a component, or any of {', '.join(sorted(known))}"
            hint = did_you_mean(word, [*known, *recipes.recipes], otherwise=otherwise)
            raise UsageError(f"gfxsmith system does not know {word!r}", hint=hint) from error


def _for_components(
    components: Sequence[str], settings: Settings, emit: Sink
) -> tuple[Site, SearchPaths, dict[str, list[str]]]:
    environment = find_environment(settings)
    if components:
        planned = plan_for(environment, replace(settings, components=tuple(components)), emit)
        return system.prerequisites_of_plan(planned, settings)
    current = environment.interpreter
    asked = re.search(r"3\.\d+", settings.python or "")
    version = asked[0] if asked else current.version if current else OWN_PYTHON
    return system.site_for(settings), system.places_for(settings, version, current), {}


def _recorded(root: Path) -> SearchPaths:
    """Only what the recording holds counts as there. Its Python is the distribution's python3."""
    include = root / "usr/include"
    return SearchPaths(root, {}, "3", {"python": include / "python3", "rocm": include})


def _stacks_rocm(settings: Settings) -> str:
    """The release that torch would get, so that the compiler and the driver fit it."""
    torch = replace(settings, components=("torch",), options={})
    stack = plan_for(find_environment(settings), torch, discard).plan.stack
    assert stack is not None
    return stack.rocm
