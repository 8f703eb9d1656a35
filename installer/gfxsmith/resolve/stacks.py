"""The stacks to try, in order."""

import re
from collections.abc import Iterator

from packaging.version import Version

from gfxsmith.errors import ResolveError
from gfxsmith.model.catalog import TORCH, Catalog
from gfxsmith.model.interpreter import Torch
from gfxsmith.model.plan import Request
from gfxsmith.model.stack import Stack

EXISTING = "existing"


def candidates(request: Request, catalog: Catalog) -> Iterator[tuple[Stack, str]]:
    """Each stack, with the reason to give if it is the one."""
    named = catalog.stack(request.stack) if request.stack else None
    torch = request.existing.torch if request.existing else None
    if torch and torch.hip:
        if named and not named.allows(TORCH, torch.version):
            raise ResolveError(
                f"that environment has torch {torch.version}, which is not stack {named.name}'s",
                hint="--into keeps a ROCm torch: leave out --stack, or uninstall torch there",
            )
        stack = _around(torch, catalog, named)
        yield stack, f"torch {torch.version} is in the environment, and is kept"
    elif named:
        yield named, "asked for"
    elif torch:
        raise ResolveError(
            f"that environment's torch {torch.version} is not a ROCm build",
            hint=f"add --stack {next(iter(catalog.stacks))} to replace it, or leave out --into",
        )
    else:
        if recorded := catalog.stacks.get(request.recorded_stack or ""):
            yield recorded, "the environment has it"
        for stack in catalog.stacks.values():
            if stack is not recorded:
                yield stack, f"the first that covers {', '.join(request.archs)} and the components"


def misfits(stack: Stack, request: Request) -> Iterator[str]:
    if stack.archs and (missing := [arch for arch in request.archs if arch not in stack.archs]):
        yield f"it has no build for {', '.join(missing)}"
    if request.python and stack.python and request.python not in stack.python:
        offered = ", ".join(sorted(stack.python, key=Version))
        yield f"it has builds for Python {offered}, not {request.python}"


def python_for(stack: Stack | None, request: Request) -> str:
    offered = stack.python if stack else ()
    fitting = (version for version in request.pythons if not offered or version in offered)
    return request.python or next(fitting, None) or offered[0]


def _around(torch: Torch, catalog: Catalog, named: Stack | None) -> Stack:
    """The stack that an installed torch stands for. A known one lends its index and compiler."""
    hip = _release(torch.hip or "")
    rocm = _release(torch.rocm or torch.version.partition("+rocm")[2]) or hip
    for known in catalog.stacks.values():
        if known is named or (not named and known.version_of(TORCH) == torch.version):
            return known.model_copy(update={"archs": (), "python": (), "hip": hip})
    kin = next((k for k in catalog.stacks.values() if k.toolchain and k.rocm == rocm), None)
    return Stack(
        name=EXISTING,
        rocm=rocm,
        hip=hip,
        index=kin.index if kin else None,
        owns=kin.owns if kin else (),
        toolchain=kin.toolchain if kin else None,
        packages={TORCH: f"torch=={torch.version}"},
        bundled=catalog.recipes[TORCH].variants[0].needs,
    )


def _release(text: str) -> str:
    match = re.match(r"\d+(?:\.\d+)*", text)
    return match[0] if match else ""
