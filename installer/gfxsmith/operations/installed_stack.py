"""Finds the stack that an existing environment's packages come from."""

from gfxsmith.catalog.catalog import TORCH, Catalog
from gfxsmith.catalog.stack import Stack
from gfxsmith.environment.environment import Environment
from gfxsmith.hardware.arch import Known
from gfxsmith.planner.plan import Request
from gfxsmith.planner.stacks import candidates, reach_of


def stack_with_torch(version: str, recorded: str | None, catalog: Catalog) -> Stack | None:
    """Find the stack that pins this torch. Of several, the `recorded` one is taken."""
    stacks = sorted(catalog.stacks.values(), key=lambda stack: stack.name != recorded)
    return next((stack for stack in stacks if stack.version_of(TORCH) == version), None)


def installed_stack(
    environment: Environment, archs: tuple[str, ...], catalog: Catalog
) -> Stack | None:
    """Return the stack of the environment's ROCm torch, or without one the recorded stack."""
    torch = environment.python.torch
    recorded = environment.record.stack if environment.record else None
    if not (torch and torch.hip):
        stack = catalog.stacks.get(recorded or "")
    elif not (stack := stack_with_torch(torch.version, recorded, catalog)):
        request = Request((), Known(archs[0]), archs, existing=environment.python)
        stack, _ = next(candidates(request, catalog, reach_of([TORCH], catalog)))
    return stack.with_index_for(map(catalog.archs.info, archs)) if stack else None
