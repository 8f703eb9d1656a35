"""The variables that an environment sets at run time: choosing them, and listing them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from gfxsmith.base.files import json_digest
from gfxsmith.base.toml import OptionValue
from gfxsmith.catalog.recipe import RunSetting, Variant, fill
from gfxsmith.catalog.stack import Stack
from gfxsmith.environment.record import Installed, Record, Setting
from gfxsmith.hardware.arch import load_archs
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.planner.key import torch_identity
from gfxsmith.planner.plan import Plan
from gfxsmith.planner.variants import Platform
from gfxsmith.scripts.run_directories import KEY_CHARS, PREFIX

# A component's name, with its variant and its options.
Part = tuple[str, Variant, Mapping[str, OptionValue]]
_OVERRIDE_WHY = "the card runs as another arch, since the stack has no build for its own"


@dataclass(frozen=True, slots=True)
class Chosen:
    """A setting that applies, with its placeholders filled in, and who asks for it."""

    by: str
    setting: RunSetting


def chosen_for(
    parts: Iterable[Part], archs: tuple[str, ...], stack: Stack | None, python: str
) -> dict[str, Chosen]:
    """Choose the settings of the stack and of these components. A later one wins."""
    platform = Platform(tuple(map(load_archs().info, archs)), stack, python)
    chosen = {}
    if stack:
        for name, value in stack.env.items():
            setting = RunSetting.model_construct(value=value, why=stack.env_why.get(name, ""))
            chosen[name] = Chosen(stack.name, setting)
    for by, variant, options in parts:
        for name, setting in variant.run.all_settings.items():
            if not _applies(setting, platform):
                continue
            if setting.value is not None:
                value = fill({name: setting.value}, archs=archs, options=options)[name]
                setting = setting.model_copy(update={"value": value})
            chosen[name] = Chosen(by, setting)
    return chosen


def _applies(setting: RunSetting, platform: Platform) -> bool:
    groups = [(arch,) for arch in platform.archs] if setting.any_arch else [platform.archs]
    return any(not any(replace(platform, archs=archs).unmet(setting.when)) for archs in groups)


def chosen_by(plan: Plan) -> dict[str, Chosen]:
    parts = ((step.name, step.variant, step.options) for step in plan.steps)
    chosen = chosen_for(parts, plan.build_for, plan.stack, plan.python)
    for name, value in plan.variables.items():
        chosen[name] = Chosen("--gfx-override", RunSetting(value=value, why=_OVERRIDE_WHY))
    return chosen


def values_of(chosen: Mapping[str, Chosen]) -> dict[str, str]:
    """Return the variables that have one value for every user and machine."""
    return {name: c.setting.value for name, c in chosen.items() if c.setting.value is not None}


def has_directories_of(plan: Plan, record: Record) -> bool:
    """Tell whether the environment has the directories that its recipes now ask for."""
    wanted = {name: each.setting.directory for name, each in chosen_by(plan).items()}
    found = {name: each.directory.rpartition("/")[0] for name, each in record.directories.items()}
    return found == {name: parent for name, parent in wanted.items() if parent}


def recorded(
    chosen: Mapping[str, Chosen], record: Record, python: Interpreter
) -> Iterator[tuple[str, Setting]]:
    """Describe the settings for the record. A directory is named after all that its files need."""
    for name, each in chosen.items():
        directory, wanted = "", each.setting
        if wanted.directory:
            kept = record.components.get(each.by) or Installed()
            inputs = [kept.key, kept.version, record.stack, record.archs, torch_identity(python)]
            key = json_digest([*inputs, record.identity if wanted.private else ""])
            directory = f"{wanted.directory}/{PREFIX}{key[:KEY_CHARS]}"
        yield name, Setting(by=each.by, why=wanted.why, directory=directory, private=wanted.private)
