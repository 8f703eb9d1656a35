"""Answers a diagnosis's questions from the shipped recipes, stacks and system packages."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING

from gfxsmith.base.text import key_name
from gfxsmith.diagnose.knowledge import Knowledge, SystemFile
from gfxsmith.hardware.arch import load_archs

if TYPE_CHECKING:
    from gfxsmith.catalog.catalog import Catalog, Recipes


@cache
def _recipes() -> "Recipes":
    from gfxsmith.catalog.load import BUNDLED, LazyRecipes, recipe_directories

    shipped = {directory.name: directory for directory in recipe_directories(BUNDLED)}
    return LazyRecipes({}, shipped, load_archs())


@cache
def _catalog() -> "Catalog":
    from gfxsmith.catalog.load import load_catalog

    return load_catalog()


@cache
def _component_of(package: str) -> str | None:
    name = package.removesuffix("_cuda").removesuffix("_2")  # as in flash_attn_2_cuda
    recipe = _recipes().named(name.removesuffix("-gpu"))
    return recipe.name if recipe else None


def _switches_of(component: str) -> Mapping[str, str]:
    variants = _recipes()[component].variants
    settings = (pair for each in variants for pair in each.run.all_settings.items())
    return {name: each.value for name, each in settings if each.value and name.endswith("_ENABLE")}


def _cuda_advice(package: str) -> str:
    from gfxsmith.catalog.load import BUNDLED
    from gfxsmith.catalog.packages import load_rules

    rule = load_rules((BUNDLED,)).rule_for(key_name(package))
    if not (rule and rule.why):
        return ""
    use = f"use {rule.use}" if rule.use else rule.fix
    return f"On ROCm, {'; '.join(filter(None, [rule.why, use]))}."


@cache
def _system_file(file: str) -> SystemFile | None:
    """Find the prerequisite that has a library, a header or a program. ROCm's are left out."""
    from gfxsmith.system.facts import load_facts

    for name, row in load_facts().prerequisites.items():
        if row.part_of != "rocm" and file in (*row.libraries, *row.headers, *row.programs):
            packages = ", ".join(
                " ".join(names) + (f" with {manager}" if manager != "any" else "")
                for manager, names in sorted(row.packages.items(), key=lambda p: p[0] != "any")
            )
            # A placeholder stands for a Python version, which the log may not show.
            return SystemFile(name, row.summary, "" if "{" in packages else packages)
    return None


def _torch_archs(version: str) -> Sequence[str]:
    stacks = _catalog().stacks.values()
    return next((stack.archs for stack in stacks if stack.version_of("torch") == version), ())


def _companion_range(name: str, torch: str) -> str:
    return _catalog().companions.get(name, {}).get(".".join(torch.split(".")[:2]), "")


KNOWLEDGE = Knowledge(
    _component_of, _switches_of, _cuda_advice, _system_file, _torch_archs, _companion_range
)
