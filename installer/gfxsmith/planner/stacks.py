"""Which stacks to try, whether each fits the machine, and the HSA_OVERRIDE_GFX_VERSION override."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from packaging.version import Version

from gfxsmith.base.errors import ResolveError
from gfxsmith.base.text import release_of
from gfxsmith.catalog.catalog import TORCH, Catalog, ComponentSpec
from gfxsmith.catalog.recipe import Variant
from gfxsmith.catalog.stack import DEVICES, LOCAL, ROCM, Stack, rocm_tag
from gfxsmith.hardware.arch import ArchTable, Known, version_of_arch
from gfxsmith.hardware.host import OVERRIDE, DriverFit, overridden_arch
from gfxsmith.packages.interpreter import Torch
from gfxsmith.planner.compiler import NO_TREE
from gfxsmith.planner.plan import Action, Plan, Request
from gfxsmith.planner.variants import Refusal

EXISTING = "existing"
Candidate = tuple[Stack | None, str]


@dataclass(frozen=True, slots=True)
class Reach:
    """The recipes and variants that a request could lead to, under any stack."""

    names: frozenset[str]
    variants: tuple[Variant, ...]

    @property
    def has_torch(self) -> bool:
        return TORCH in self.names or any(variant.when.torch for variant in self.variants)

    @property
    def needs_stack(self) -> bool:
        return self.has_torch or any(
            variant.from_stack
            or variant.when.rocm
            or "stack" in variant.indexes.values()
            or ROCM in (*variant.build.system, *variant.run.system)
            for variant in self.variants
        )

    @property
    def needs_hip(self) -> bool:
        return any("hip" in (v.build.compiler, v.run.compiler) for v in self.variants)


def reach_of(names: Iterable[str], catalog: Catalog) -> Reach:
    """Collect these recipes, and all that they need or want."""
    pending, seen = list(names), {}
    while pending:
        recipe = catalog.recipe(pending.pop())
        if recipe.name not in seen:
            seen[recipe.name] = recipe.variants
            pending += [name for v in recipe.variants for name in (*v.needs, *v.wants)]
    return Reach(frozenset(seen), tuple(v for variants in seen.values() for v in variants))


def candidates(request: Request, catalog: Catalog, reach: Reach) -> Iterator[Candidate]:
    """Yield the stacks to try, in order, each with the reason to give if it is chosen."""
    for stack, why in _candidates(request, catalog, reach):
        if stack and stack.family_index:
            overridden = unsupported_archs(stack, request) and with_override(request, catalog.archs)
            yield stack.with_index_for(map(catalog.archs.info, (overridden or request).archs)), why
        else:
            yield stack, why


def _candidates(request: Request, catalog: Catalog, reach: Reach) -> Iterator[Candidate]:
    is_local = (request.stack or "").startswith(LOCAL)
    named = catalog.stack(request.stack) if request.stack and not is_local else None
    torch = request.existing.torch if request.existing else None
    if not (reach.needs_stack or _a_stack_gives_the_compiler(request, reach, named)):
        yield None, "no component needs one"
    elif torch and torch.hip:
        if named and not named.allows(TORCH, torch.version):
            raise ResolveError(
                f"that environment has torch {torch.version}, which is not in stack {named.name}",
                hint="--into keeps a ROCm torch: leave out --stack, or uninstall torch there",
            )
        stack = _stack_of_torch(torch, catalog, named, request.archs)
        if not (request.gfx_override or request.recorded_override):  # its own files will tell
            stack = stack.model_copy(update={"archs": ()})
        elif not stack.archs and (overridden := with_override(request, catalog.archs)):
            stack = stack.model_copy(update={"archs": overridden.archs})
        yield stack, f"torch {torch.version} is in the environment, and is kept"
    elif not reach.has_torch:
        yield from _without_torch(request, catalog, named)
    elif request.stack:
        yield catalog.stack(request.stack), "asked for"
    elif torch:
        name = next((s.name for s in _usual(catalog) if fits(s, request)), "NAME")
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
    by_name: dict[str, tuple[Stack, str]] = {}
    for stack, why in local_stacks(request, catalog):
        by_name.setdefault(stack.name, (stack, why))
    here = list(by_name.values())
    if request.stack and not named:
        if request.stack not in by_name:
            raise ResolveError(
                f"there is no ROCm for stack {request.stack} here", hint="name one with --rocm"
            )
        return [(by_name[request.stack][0], "asked for")]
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


def _usual(catalog: Catalog) -> list[Stack]:
    return [stack for stack in catalog.stacks.values() if not stack.by_version]


def _listed(request: Request, catalog: Catalog) -> list[tuple[Stack, str]]:
    """The stacks that have the versions asked for. Failing that, the usual ones and the own."""
    covers = f"covers {', '.join(request.archs)} and the components"
    pins = _pins(request, catalog)
    if pins and (found := _with_versions(pins, catalog)):
        why = f"the first stack with {', '.join(map(str, pins))} that {covers}"
        return [(stack, why) for stack in found]
    return [
        (stack, f"the first stack that {covers}")
        for stack in catalog.stacks.values()
        if not stack.by_version or stack.name == request.recorded_stack
    ]


def _pins(request: Request, catalog: Catalog) -> list[ComponentSpec]:
    """The limits on versions that stacks decide: this request's, and earlier ones that remain."""
    again = {wanted.name for wanted in request.wanted}
    earlier = (
        catalog.wanted(kept.asked)
        for name, kept in request.kept.items()
        if kept.asked and name in catalog.recipes and name not in again
    )
    return [
        pin
        for pin in (*request.wanted, *earlier)
        if pin.versions and any(stack.version_of(pin.name) for stack in catalog.stacks.values())
    ]


def _with_versions(pins: Sequence[ComponentSpec], catalog: Catalog) -> list[Stack]:
    """The stacks that may meet the pins. Those that do not state such a version come last."""
    stated: list[Stack] = []
    unstated: list[Stack] = []
    for stack in catalog.stacks.values():
        has = [stack.rocm if p.name in stack.bundled else stack.version_of(p.name) for p in pins]
        if all(pin.allows(version) for pin, version in zip(pins, has, strict=True) if version):
            found = stated if all(has) else unstated
            found.insert(_place(stack, found), stack)
    # A stack that states none of the versions is no more likely to have them than the usual ones.
    likely = (s for s in unstated if not s.by_version or any(s.version_of(p.name) for p in pins))
    return [*stated, *likely]


def _place(stack: Stack, earlier: Sequence[Stack]) -> int:
    """A `by_version` stack with a compiler goes before PyTorch's build of the same release."""
    twins = (
        place
        for place, other in enumerate(earlier)
        if other.torch_release == stack.torch_release and not other.toolchain
    )
    return next(twins, len(earlier)) if stack.by_version and stack.toolchain else len(earlier)


def _own_first(found: list[tuple[Stack, str]], request: Request) -> list[Candidate]:
    own = [
        (stack, "the environment has it")
        for stack, _ in found
        if stack.name == request.recorded_stack
    ]
    return [*own, *(each for each in found if each[0].name != request.recorded_stack)]


def _stack_of_torch(
    torch: Torch, catalog: Catalog, named: Stack | None, archs: Sequence[str]
) -> Stack:
    """The stack that an installed torch stands for. A known one lends its index and compiler."""
    hip = _release(torch.hip or "")
    rocm = _release(torch.rocm or torch.version.partition("+rocm")[2]) or hip
    for known in [named] if named else _usual(catalog):
        if named or known.version_of(TORCH) == torch.version:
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
    stacks = sorted(_usual(catalog), key=lambda known: known.rocm != rocm)
    if similar := next(
        (k for k in stacks if k.toolchain and k.hip_release == stack.hip_release), None
    ):
        values |= {
            "toolchain": similar.toolchain,
            "toolchain_index": similar.index,
            "tarball": similar.tarball,
        }
        if similar.rocm == rocm and rocm_tag(Version(torch.version)) == f"rocm{rocm}":
            values |= {
                "index": similar.index,
                "owns": similar.owns,
                "flat": similar.flat,
                "env": similar.env,
            }
    return stack.model_copy(update=values)


def _release(text: str) -> str:
    match = re.match(r"\d+(?:\.\d+)*", text)
    return match[0] if match else ""


class StackMismatch(Refusal):
    """The stack does not suit the machine, whatever the components."""


def unsupported_archs(stack: Stack | None, request: Request) -> list[str]:
    return [arch for arch in request.archs if stack and stack.archs and arch not in stack.archs]


def fits(stack: Stack, request: Request) -> bool:
    """Tell whether a stack fits as it would for a new environment, where the driver counts."""
    try:
        check_fit(stack, replace(request, existing=None))
    except StackMismatch:
        return False
    return True


def check_fit(stack: Stack | None, request: Request) -> tuple[str, list[str]]:
    """Raise StackMismatch unless a stack covers the archs, Python, driver and kernel.

    Return a remark on the driver, to follow the reason for the stack, and the warnings.

    The driver rules out no stack that was named or is already installed.
    """
    if not stack:
        return "", []
    reasons, hint = [], ""
    if missing := unsupported_archs(stack, request):
        reasons.append(f"it has no build for {', '.join(missing)}")
        hint = "leave out --stack, to try the other stacks" if request.stack else ""
    elif stack.family_index and not stack.index:
        reasons.append(f"it has an index for each family, and none for {', '.join(request.archs)}")
        hint = "use one environment for each arch, or another stack"
    if request.python and stack.python and request.python not in stack.python:
        offered = ", ".join(sorted(stack.python, key=Version))
        reasons.append(f"it has builds for Python {offered}, not {request.python}")
        if not (missing or request.existing):
            hint = "give --python one of those, or leave it out"
    if reasons:
        raise StackMismatch(reasons, hint)

    driver, cards = request.driver, request.cards or request.archs
    found = request.drivers.misfits(
        driver, stack.rocm, cards, drivers=stack.driver, kernels=stack.kernel
    )
    unsupported = [misfit for misfit in found if misfit.fit is DriverFit.UNSUPPORTED]
    has_torch = request.existing and request.existing.torch and not stack.local
    if unsupported and not (request.stack or has_torch or stack.name == request.recorded_stack):
        hint = f"{unsupported[0].fix}, or use this stack anyway with --stack {stack.name}"
        raise StackMismatch([misfit.why for misfit in unsupported], hint)
    unknown = [misfit.why for misfit in found if misfit.fit is DriverFit.UNKNOWN]
    warnings = [
        f"stack {stack.name}: {m.why}; {m.fix}" for m in found if m.fit is not DriverFit.UNKNOWN
    ]
    if unknown:
        return f"; {unknown[0]}", warnings
    return f"; it fits {driver}" if str(driver) and not found else "", warnings


def local_stacks(request: Request, catalog: Catalog) -> Iterator[tuple[Stack, str]]:
    """Yield a stack for each HIP release that --rocm allows, with the reason to give if chosen."""
    tarball = request.tarball
    if request.rocm != "tarball":
        # With a ROCm that was named, a missing arch is only a warning: the user may know better.
        strict = request.rocm == "auto" or request.gfx_override or request.recorded_override
        for tree in request.trees if request.rocm in ("auto", "system", "path") else ():
            stack = _local_stack(tree.hip_version, tree.rocm_version, catalog)
            archs = (tree.archs or stack.archs) if strict else ()
            why = f"no component needs torch, and there is a ROCm at {tree.prefix}"
            yield stack.model_copy(update={"archs": archs}), why
        return
    why = "no component needs torch, and ROCm comes from a tarball"
    if not tarball:
        for known in (stack for stack in _usual(catalog) if stack.tarball):
            yield _local_stack(known.hip or known.rocm, known.rocm, catalog, known), why
        return
    matching = (k.hip or k.rocm for k in _usual(catalog) if k.takes(tarball))
    hip = tarball.hip or next(matching, None) or tarball.rocm or "0"
    yield _local_stack(hip, tarball.rocm, catalog).model_copy(update={"archs": ()}), why


def use_local_rocm(plan: Plan, request: Request) -> Plan:
    """Point a local stack's ROCm step at this machine's ROCm or the tarball, not at an index.

    The step is present, unless the environment had another ROCm until now: then what was built on
    that one is built again.
    """
    stack = plan.stack
    if not (stack and stack.local):
        return plan
    for step in plan.steps:
        if "stack" in step.variant.indexes.values() and not stack.index:
            raise Refusal([f"{step.title}: no index is known for ROCm {stack.rocm}"])
    tree = next((tree for tree in request.trees if tree.hip_release == stack.hip_release), None)
    same = bool(tree and tree.prefix == request.recorded_tree)
    is_there = (same and request.recorded_stack in (None, stack.name)) or bool(
        tree and ROCM not in request.kept and request.rocm != "tarball"
    )
    place = tree.prefix if tree and request.rocm != "tarball" else "the tarball"
    action = Action.PRESENT if is_there else Action.INSTALL
    steps = (
        replace(step, requirement=None, action=action, why=f"{step.why}; from {place}")
        if step.name == ROCM
        else step
        for step in plan.steps
    )
    warnings = plan.warnings
    if tree and tree.archs and (missing := sorted(set(plan.build_for) - set(tree.archs))):
        warnings += (f"the rocBLAS in {tree.prefix} has no kernels for {', '.join(missing)}",)
    bare = stack.model_copy(update={"packages": {}})
    prefix = place if isinstance(place, Path) else None
    return replace(plan, stack=bare, steps=tuple(steps), warnings=warnings, rocm_prefix=prefix)


def _local_stack(
    hip: str, rocm: str | None, catalog: Catalog, similar: Stack | None = None
) -> Stack:
    """A known stack of the same HIP release lends what the ROCm itself does not say."""
    minor = ".".join(map(str, release_of(hip)))
    similar = similar or next(
        (k for k in _usual(catalog) if k.hip_release == release_of(hip)), None
    )
    rocm = rocm or (similar.rocm if similar else minor)
    own = {"name": LOCAL + minor, "rocm": rocm, "hip": minor, "packages": {ROCM: f"{ROCM}=={rocm}"}}
    lent = ("index", "archs", "tarball", "tarball_sha256", "driver", "kernel") if similar else ()
    return Stack(rocm=rocm).model_copy(update={key: getattr(similar, key) for key in lent} | own)


def with_override(request: Request, table: ArchTable) -> Request | None:
    """Return the request for the arch that its GPUs can be overridden to, if there is one.

    The variable holds for every GPU of a process, so all of them must end up as that one arch.
    """
    customs = (
        overridden_arch({OVERRIDE: table.info(arch).override or ""}) for arch in request.archs
    )
    overridden, *others = {
        custom or arch for custom, arch in zip(customs, request.archs, strict=True)
    }
    if others or request.archs == (overridden,):
        return None
    return replace(
        request, arch=Known(overridden), archs=(overridden,), cards=request.cards or request.archs
    )


def override_hint(request: Request, plan: Plan) -> str:
    """Suggest --gfx-override for an error that `plan`, made for the override's arch, avoids."""
    stack = f" with stack {plan.stack.name}" if plan.stack else ""
    return (
        f"--gfx-override would run it as {plan.build_for[0]}{stack}, by setting "
        f"{_setting(plan)} in this environment alone. That is customary for "
        f"{_cards(request, plan)}, but AMD does not support it, and kernels can fault"
    )


def apply_override(plan: Plan, request: Request) -> Plan:
    """Add the override's variable and warning to a plan. `request` is the one before overriding."""
    arch = plan.build_for[0]
    if plan.build_for != request.archs:
        warning = (
            f"{_cards(request, plan)} will run as {arch}: this environment alone gets "
            f"{_setting(plan)}. AMD does not support that, and kernels can fault"
        )
    elif plan.build_for == (request.recorded_override,):
        warning = f"this environment keeps {_setting(plan)}; pass --arch and --stack to remove it"
    elif request.recorded_override:
        return replace(plan, warnings=(*plan.warnings, f"the environment drops {OVERRIDE}"))
    elif request.gfx_override:
        unused = f"--gfx-override is not used: {', '.join(request.archs)} needs none here"
        return replace(plan, warnings=(*plan.warnings, unused))
    else:
        return plan
    variables = {**plan.variables, OVERRIDE: version_of_arch(arch)}
    return replace(plan, variables=variables, warnings=(*plan.warnings, warning))


def _setting(plan: Plan) -> str:
    return f"{OVERRIDE}={version_of_arch(plan.build_for[0])}"


def _cards(request: Request, plan: Plan) -> str:
    return ", ".join(arch for arch in request.archs if arch not in plan.build_for)
