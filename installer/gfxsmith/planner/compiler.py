"""Chooses where the toolchain comes from. A HIP compiler must be of torch's own HIP release."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.stack import ROCM, Stack, Tarball
from gfxsmith.hardware.arch import ArchTable
from gfxsmith.planner.plan import Action, Plan, Request
from gfxsmith.toolchain.toolchain import Compiler, RocmTree

NO_TREE = Compiler(
    "none",
    "there is no ROCm with hipcc on this machine",
    hint="leave out --rocm system, or install one with gfxsmith system rocm",
)


def choose_compiler(plan: Plan, request: Request, table: ArchTable) -> Compiler | None:
    """Choose the plan's compiler, or None if it needs none. A missing one has provider "none"."""
    stack = plan.stack
    offered = stack.tarball_for(map(table.info, plan.build_for)) if stack else None
    tarball = request.tarball or offered
    if need := next(_needs_of_hip(plan), None):
        return replace(_hip(plan, request, tarball, need), whole=True)
    if not any(
        s.action is Action.BUILD and s.variant.build.compiler == "clang" for s in plan.steps
    ):
        return None
    matching = _matching(request.trees, stack)
    if request.rocm in ("system", "path"):
        return _on_machine((*matching, *request.trees)[0]) if request.trees else NO_TREE
    if request.rocm == "auto" and matching:
        return _on_machine(matching[0])
    if request.rocm == "pip" and stack and stack.toolchain:
        return _from_index(stack)
    if request.rocm == "tarball" and tarball:
        return _from_tarball(tarball)
    return Compiler("embedded", "the embedded clang, as no step needs a full ROCm")


def _needs_of_hip(plan: Plan) -> Iterator[str]:
    """Why a whole ROCm is needed, outside of the environment."""
    for step in plan.steps:
        if step.action is Action.BUILD and step.variant.build.compiler == "hip":
            yield f"{step.title} needs a compiler"
        elif step.compiles_later:
            yield f"{step.title} compiles on first use, and needs a compiler"
    if not plan.stack or ROCM in plan.stack.packages or plan.rocm_prefix:
        return
    for step in plan.to_link:
        # With torch imported, its own copies are loaded, but not in another program.
        if TORCH not in step.variant.needs or step.variant.run.starts_hip_program:
            yield f"{step.title} needs ROCm's libraries"
    if plan.stack.local and any(s.name == ROCM and s.action is Action.INSTALL for s in plan.steps):
        yield "the environment needs a ROCm"


def _hip(plan: Plan, request: Request, tarball: Tarball | None, need: str) -> Compiler:
    stack = plan.stack
    trees = request.trees if request.rocm in ("auto", "system", "path") else ()
    if matching := _matching(trees, stack):
        return _on_machine(matching[0])
    if stack and stack.toolchain and request.rocm in ("auto", "pip"):
        return _from_index(stack)
    if request.rocm == "tarball" and tarball and (not stack or stack.takes(tarball)):
        return _from_tarball(tarball)
    if stack:
        need += f" for HIP {'.'.join(map(str, stack.hip_release))}"
        need += ", as torch has" if any(step.name == TORCH for step in plan.steps) else ""
    if request.rocm == "tarball" and tarball:
        has = f"HIP {tarball.hip}" if tarball.hip else f"ROCm {tarball.rocm}"
        return Compiler("none", f"{need}, and the tarball has {has}", hint="name another tarball")
    if lack := {
        "pip": "the stack's index has no compiler",
        "tarball": "the stack has no tarball",
        "embedded": "the embedded clang is not a full ROCm",
    }.get(request.rocm):
        return Compiler("none", f"{need}, and {lack}", hint="leave out --rocm")
    found = ", ".join(f"HIP {tree.hip_version} at {tree.prefix}" for tree in trees) or "none"
    install = "gfxsmith system rocm" + (f"=={stack.rocm}" if stack else "")
    return Compiler(
        "none",
        f"{need}; found: {found}",
        hint=f"install that ROCm ({install}) or name it with --rocm PATH, "
        "or choose a stack that includes a compiler (see gfxsmith list)",
    )


def _matching(trees: Sequence[RocmTree], stack: Stack | None) -> list[RocmTree]:
    return [tree for tree in trees if not stack or tree.hip_release == stack.hip_release]


def _on_machine(tree: RocmTree) -> Compiler:
    return Compiler("system", f"HIP {tree.hip_version} at {tree.prefix}", tree)


def _from_index(stack: Stack) -> Compiler:
    return Compiler("pip", f"AMD's ROCm {stack.rocm} development packages, kept in the cache")


def _from_tarball(tarball: Tarball) -> Compiler:
    return Compiler("tarball", f"{tarball.name}, unpacked in the cache", tarball=tarball)
