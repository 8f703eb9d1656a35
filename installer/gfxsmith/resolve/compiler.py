"""Chooses where the toolchain comes from. A HIP compiler must be of torch's own HIP release."""

from collections.abc import Sequence

from gfxsmith.model.plan import Compiler, Request, Step
from gfxsmith.model.stack import Stack
from gfxsmith.model.toolchain import RocmTree


def choose_compiler(
    steps: Sequence[Step], stack: Stack | None, request: Request
) -> Compiler | None:
    needed = {step.variant.build.compiler for step in steps}
    if "hip" in needed:
        return _hip(stack, request, next(s for s in steps if s.variant.build.compiler == "hip"))
    if "clang" not in needed:
        return None
    matching = [t for t in request.trees if not stack or t.hip_release == stack.hip_release]
    if request.rocm in ("system", "path"):
        return _on_machine((*matching, *request.trees)[0]) if request.trees else _no_tree()
    if request.rocm == "auto" and matching:
        return _on_machine(matching[0])
    if request.rocm == "pip" and stack and stack.toolchain:
        return _from_index(stack)
    return Compiler("embedded", "the embedded clang, as no step needs a full ROCm")


def _hip(stack: Stack | None, request: Request, step: Step) -> Compiler:
    trees = request.trees if request.rocm in ("auto", "system", "path") else ()
    for tree in trees:
        if not stack or tree.hip_release == stack.hip_release:
            return _on_machine(tree)
    if stack and stack.toolchain and request.rocm in ("auto", "pip"):
        return _from_index(stack)
    release = ".".join(map(str, stack.hip_release)) if stack else ""
    need = f"{step.title} needs a compiler" + (f" for HIP {release}, as torch has" if stack else "")
    if request.rocm in ("pip", "embedded"):
        lack = "the stack's index has none" if request.rocm == "pip" else "the embedded one is none"
        return Compiler("none", f"{need}, and {lack}", hint="leave out --rocm")
    found = ", ".join(f"HIP {tree.hip_version} at {tree.prefix}" for tree in trees) or "none"
    return Compiler(
        "none",
        f"{need}; found: {found}",
        hint="install that ROCm's development packages and name them with --rocm PATH, "
        "or take a stack that brings its own compiler (see gfxsmith list)",
    )


def _on_machine(tree: RocmTree) -> Compiler:
    return Compiler("system", f"HIP {tree.hip_version} at {tree.prefix}", tree)


def _from_index(stack: Stack) -> Compiler:
    return Compiler("pip", f"AMD's ROCm {stack.rocm} development packages, kept in the cache")


def _no_tree() -> Compiler:
    return Compiler(
        "none", "there is no ROCm with hipcc on this machine", hint="leave out --rocm system"
    )
