"""Notices that another tool has replaced ROCm torch, and asks for what restores it."""

from dataclasses import replace

from gfxsmith.base.events import Sink, WarningEvent
from gfxsmith.catalog.catalog import SMOKE, TORCH
from gfxsmith.config.settings import Settings
from gfxsmith.environment import torch_guard
from gfxsmith.environment.environment import Environment, bare_name
from gfxsmith.operations.catalog import catalog


def settings_to_restore(
    environment: Environment, settings: Settings, emit: Sink, *, may_install: bool
) -> Settings | None:
    """Return the settings of an install that restores a replaced torch, or else only warn."""
    if not (loss := _loss(environment)):
        return None
    can_restore = _stack_name(environment, settings) is not None
    if not (may_install and can_restore and environment.python.torch):
        fix = f"gfxsmith install {TORCH} {environment.flag} restores it"
        emit(WarningEvent(f"{loss}; {fix if can_restore else 'install that version again'}"))
        return None
    if not settings.locked:  # nothing new is installed, whatever gfxsmith.toml lists
        settings = replace(settings, components=(), packages=(), requirements=(), editable=())
        settings = replace(settings, extra=(), group=(), arch=())
    return naming(environment, settings)


def naming(environment: Environment, settings: Settings) -> Settings:
    """Return settings that select this environment."""
    if environment.managed:
        return replace(settings, env=environment.path, into=None)
    return replace(settings, into=environment.python.executable)


def with_lost_components(environment: Environment, settings: Settings, emit: Sink) -> Settings:
    """If ROCm torch is gone, extend an install to it and to the components that went with it."""
    if not (loss := _loss(environment)) or not (stack := _stack_name(environment, settings)):
        return settings
    assert environment.record is not None
    emit(WarningEvent(f"{loss}; restoring it"))
    if settings.locked:
        return settings
    recipes = catalog(settings, environment.record).recipes
    texts = {r.name: text for text in settings.components if (r := recipes.named(bare_name(text)))}
    components, options = list(settings.components), dict(settings.options)
    for name, kept in environment.record.components.items():
        found = environment.python.find([kept.distribution])
        is_lost = kept.key and name != SMOKE and (not found or found.version != kept.version)
        if is_lost and kept.asked and name in recipes and name not in texts:
            components.append(kept.asked)
            options[name] = kept.options
    if not components:
        torch = environment.record.components.get(TORCH)
        components.append(torch.asked if torch and torch.asked else TORCH)
    # --into replaces a torch only if a stack is named. A version that is asked for chooses its own.
    chooses = any(sign in texts.get(TORCH, "") for sign in "<>=")
    if not (environment.managed or settings.stack or chooses) and environment.python.torch:
        settings = replace(settings, stack=stack)
    return replace(settings, components=tuple(components), options=options)


def _loss(environment: Environment) -> str:
    """Say what became of the pinned torch. To delete its pin is to allow the change."""
    python = environment.interpreter
    if not (python and environment.record) or (python.torch and python.torch.hip):
        return ""
    if not (pin := torch_guard.pinned_torch(python.prefix)):
        return ""
    if not python.torch:
        return f"ROCm torch {pin} was removed from {environment.path}"
    return (
        f"ROCm torch {pin} in {environment.path} was replaced by {python.torch.version}, which is "
        "not a ROCm build (uv sync and uv run do that before gfxsmith export uv)"
    )


def _stack_name(environment: Environment, settings: Settings) -> str | None:
    """Name the stack that has the pinned torch."""
    from gfxsmith.operations.installed_stack import stack_with_torch  # slow to import

    record, pin = environment.record, torch_guard.pinned_torch(environment.python.prefix)
    assert record is not None and pin is not None
    known = catalog(settings, record)
    stack = stack_with_torch(pin, record.stack, known) or known.stacks.get(record.stack or "")
    return stack.name if stack else None
