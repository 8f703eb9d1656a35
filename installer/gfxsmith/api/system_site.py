"""Gathers what the system layer needs to know, from the settings, detection and a plan."""

import shutil
import sys
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

from gfxsmith.api.request import OWN_PYTHON, named_python
from gfxsmith.catalog.archs import load_archs
from gfxsmith.config.settings import Settings
from gfxsmith.detect.chips import AMD_VENDOR, chip_of_id
from gfxsmith.detect.kfd import read_topology
from gfxsmith.detect.pci import read_cards
from gfxsmith.detect.preloaded import preloaded_simulator
from gfxsmith.errors import UsageError
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.plan import Plan
from gfxsmith.model.stack import ROCM
from gfxsmith.system.driver import Card
from gfxsmith.system.facts import load_facts
from gfxsmith.system.machine import exists, read_machine
from gfxsmith.system.site import Site


def site_for(settings: Settings, recipe_folders: Iterable[Path] = ()) -> Site:
    if settings.sysroot and not exists(settings.sysroot):
        hint = "name a folder that holds a machine's etc/ and sys/"
        raise UsageError(f"there is no sysroot at {settings.sysroot}", hint=hint)
    facts = load_facts([*settings.recipes, *recipe_folders])
    machine = read_machine(facts, settings.environ, settings.sysroot)
    return Site(facts, machine, settings.sysroot or Path("/"), settings.environ, settings.mirrors)


def cards_of(root: Path) -> list[Card]:
    """Beside a driver that works, only a known chip that nothing has taken is left out."""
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
    """Where an environment of that version has its headers. None if uv provides the Python."""
    if settings.python and "/" in settings.python and not settings.into:
        return named_python(settings, settings.environ)[1]
    if current and current.version == version:
        return current.include
    if version == OWN_PYTHON and not settings.python:
        return Path(sysconfig.get_path("include", vars={"installed_base": sys.base_prefix}))
    found = shutil.which(f"python{version}", path=settings.environ.get("PATH"))
    if found and Path(found).resolve().parent == Path("/usr/bin") and not _uvs(version, settings):
        return Path(f"/usr/include/python{version}")
    return None


def rocm_in_use(plan: Plan, environ: Mapping[str, str]) -> Path | None:
    """The machine's ROCm that a plan relies on. None if it downloads one, which is whole."""
    compiler, stack = plan.compiler, plan.stack
    if compiler and compiler.tree:
        return compiler.tree.prefix
    if not stack or ROCM in stack.packages or (compiler and compiler.whole):
        return None
    named = map(Path, filter(None, (*map(environ.get, ("ROCM_PATH", "ROCM_HOME")), "/opt/rocm")))
    return plan.rocm_prefix or next(filter(exists, named), Path("/usr"))


def _uvs(version: str, settings: Settings) -> bool:
    """uv prefers a Python that it has installed to the distribution's."""
    environ = settings.environ
    data = environ.get("XDG_DATA_HOME") or Path(environ.get("HOME", "/"), ".local/share")
    folder = Path(environ.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))
    return any(folder.glob(f"cpython-{version}.*"))
