"""The stacks to try, in order."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from packaging.version import Version

from gfxsmith.errors import ResolveError
from gfxsmith.model.catalog import TORCH, Catalog
from gfxsmith.model.interpreter import Torch
from gfxsmith.model.plan import Request
from gfxsmith.model.stack import DEVICES, LOCAL, ROCM, Stack, rocm_tag
from gfxsmith.model.toolchain import release_of
from gfxsmith.resolve import local
from gfxsmith.resolve.compiler import NO_TREE
from gfxsmith.resolve.fit import fits
from gfxsmith.resolve.override import posing
from gfxsmith.resolve.reach import Reach

EXISTING = "existing"
Candidate = tuple[Stack | None, str]


def candidates(request: Request, catalog: Catalog, reach: Reach) -> Iterator[Candidate]:
    """Each stack, with the reason to give if it is the one."""
    is_local = (request.stack or "").startswith(LOCAL)
    named = catalog.stack(request.stack) if request.stack and not is_local else None
    torch = request.existing.torch if request.existing else None
    if not (reach.needs_stack or _a_stack_gives_the_compiler(request, reach, named)):
        yield None, "no component needs one"
    elif torch and torch.hip:
        if named and not named.allows(TORCH, torch.version):
            raise ResolveError(
                f"that environment has torch {torch.version}, which is not stack {named.name}'s",
                hint="--into keeps a ROCm torch: leave out --stack, or uninstall torch there",
            )
        stack = _around(torch, catalog, named, request.archs)
        if not (request.gfx_override or request.recorded_pose):  # its own files will tell
            stack = stack.model_copy(update={"archs": ()})
        elif not stack.archs and (posed := posing(request, catalog.archs)):
            stack = stack.model_copy(update={"archs": posed.archs})
        yield stack, f"torch {torch.version} is in the environment, and is kept"
    elif not reach.has_torch:
        yield from _without_torch(request, catalog, named)
    elif request.stack:
        yield catalog.stack(request.stack), "asked for"
    elif torch:
        name = next((name for name, s in catalog.stacks.items() if fits(s, request)), "NAME")
        raise ResolveError(
            f"that environment's torch {torch.version} is not a ROCm build",
            hint=f"add --stack {name} to replace it, or leave out --into",
        )
    else:
        yield from _own_first(_listed(request, catalog), request)


def _a_stack_gives_the_compiler(request: Request, reach: Reach, named: Stack | None) -> bool:
    if named and reach.needs_hip:
        return True
    if request.rocm == "tarball":
        return not request.tarball
    return reach.needs_hip and (
        request.rocm == "pip" or (request.rocm, request.trees) == ("auto", ())
    )


def _without_torch(request: Request, catalog: Catalog, named: Stack | None) -> list[Candidate]:
    """A ROCm that is here saves a download, unless ROCm itself is what was asked for."""
    at_hand: dict[str, tuple[Stack, str]] = {}
    for stack, why in local.stacks(request, catalog):
        at_hand.setdefault(stack.name, (stack, why))
    here = list(at_hand.values())
    if request.stack and not named:
        if request.stack not in at_hand:
            raise ResolveError(
                f"there is no ROCm for stack {request.stack} here", hint="name one with --rocm"
            )
        return [(at_hand[request.stack][0], "asked for")]
    if named:
        same = [(stack, why) for stack, why in here if stack.hip_release == named.hip_release]
        has_own = request.rocm == "auto" and ROCM in named.packages
        return [(named, "asked for")] if has_own or not same else list(same)
    if request.rocm not in ("auto", "pip", "embedded"):
        if not here:
            raise ResolveError(NO_TREE.why, hint=NO_TREE.hint)
        return _own_first(here, request)
    listed = _listed(request, catalog)
    is_asked = any(wanted.name == ROCM for wanted in request.wanted)
    return _own_first([*listed, *here] if is_asked else [*here, *listed], request)


def _listed(request: Request, catalog: Catalog) -> list[tuple[Stack, str]]:
    why = f"the best attested that covers {', '.join(request.archs)} and the components"
    return [(stack, why) for stack in catalog.stacks.values()]


def _own_first(found: list[tuple[Stack, str]], request: Request) -> list[Candidate]:
    own = [
        (stack, "the environment has it")
        for stack, _ in found
        if stack.name == request.recorded_stack
    ]
    return [*own, *(each for each in found if each[0].name != request.recorded_stack)]


def _around(torch: Torch, catalog: Catalog, named: Stack | None, archs: Sequence[str]) -> Stack:
    """The stack that an installed torch stands for. A known one lends its index and compiler."""
    hip = _release(torch.hip or "")
    rocm = _release(torch.rocm or torch.version.partition("+rocm")[2]) or hip
    for known in catalog.stacks.values():
        if known is named or (not named and known.version_of(TORCH) == torch.version):
            return known.model_copy(update={"python": (), "hip": hip})
    stack = Stack(name=EXISTING, rocm=rocm, hip=hip)
    minor = ".".join(map(str, release_of(torch.version)))
    values: dict[str, object] = {
        "packages": {TORCH: f"torch[{DEVICES}]=={torch.version}"},
        "bundled": catalog.recipes[TORCH].variants[0].needs,
        "pins": tuple(
            f"{n}[{DEVICES}]{row.get(minor, '')}" for n, row in catalog.companions.items()
        ),
        "companions_of": torch.version,
    }
    families = {catalog.archs.info(arch).tarball for arch in archs}
    for publisher in catalog.publishers:
        if match := re.fullmatch(publisher.version, torch.version):
            words = match.groupdict("") | {"family": min(filter(None, families), default="")}
            fill = partial(
                re.sub, r"\{(?!devices)(\w+)\}", lambda name, words=words: words[name[1]]
            )
            values |= {"index": fill(publisher.index), "flat": publisher.flat}
            values |= {
                "owns": publisher.owns,
                "toolchain": publisher.toolchain and fill(publisher.toolchain),
            }
            break
    stacks = sorted(catalog.stacks.values(), key=lambda known: known.rocm != rocm)
    if kin := next((k for k in stacks if k.toolchain and k.hip_release == stack.hip_release), None):
        values |= {"toolchain": kin.toolchain, "toolchain_index": kin.index, "tarball": kin.tarball}
        if kin.rocm == rocm and rocm_tag(Version(torch.version)) == f"rocm{rocm}":
            values |= {"index": kin.index, "owns": kin.owns, "flat": kin.flat, "env": kin.env}
    return stack.model_copy(update=values)


def _release(text: str) -> str:
    match = re.match(r"\d+(?:\.\d+)*", text)
    return match[0] if match else ""
