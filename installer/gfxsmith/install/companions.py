"""Tells whether an installed torchvision, torchaudio, Triton or file belongs with ROCm torch."""

import re
from collections.abc import Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from gfxsmith.files import text_at
from gfxsmith.install.requirements import is_met, needs_of
from gfxsmith.model.catalog import TORCH
from gfxsmith.model.interpreter import Distribution, Interpreter
from gfxsmith.model.recipe import Recipe, Variant

_FOR_CUDA = re.compile(rb"libcudart\.so|libtorch_cuda\.so|libc10_cuda\.so")
_FOR_ROCM = re.compile(rb"libamdhip64\.so|libtorch_hip\.so|libc10_hip\.so")


def names_of(recipe: Recipe) -> list[str]:
    names = (name for variant in recipe.variants for name in variant.distributions)
    return list(dict.fromkeys(map(canonicalize_name, names)))


def must_match(recipe: Recipe, python: Interpreter) -> bool:
    """Tell whether PyPI's build will not do. Triton's will, unless torch asks for its own."""
    torch = python.find([TORCH])
    asked = {name for name, _ in needs_of(python, torch)} if torch else set()
    return all(v.from_stack for v in recipe.variants) or not asked.isdisjoint(names_of(recipe))


def misfit(recipe: Recipe, python: Interpreter) -> str:
    """Say why the installed one is not a build for this torch, or else nothing."""
    is_companion = any(v.from_stack and TORCH in v.needs for v in recipe.variants)
    if not (is_companion and python.torch and python.torch.hip and (torch := python.find([TORCH]))):
        return ""
    names = names_of(recipe)
    installed = [found for name in names if (found := python.find([name]))]
    wanted = next((need for name, need in needs_of(python, torch) if name in names), None)
    for found in installed:
        title = f"{found.name} {found.version}"
        if wanted and (found.name != canonicalize_name(wanted.name) or not is_met(python, wanted)):
            return f"{title} is not the build that this torch needs, {wanted}"
        if not wanted and must_match(recipe, python) and (kind := _other_kind(found, torch)):
            return f"{title} is {kind}, and torch is {torch.version}"
    return ""


def harmful_files(variant: Variant, python: Interpreter, archs: Sequence[str] = ()) -> list[Path]:
    """Find the files that a recipe deletes. With `archs`, only those that are named for one."""
    found = (path for glob in variant.delete for path in python.purelib.glob(glob))
    return [path for path in found if not archs or any(arch in path.name for arch in archs)]


def _other_kind(found: Distribution, torch: Distribution) -> str:
    """PyPI's builds have no tag in their versions, so their files must tell."""
    if "rocm" in found.version:
        return ""
    files = [found.metadata.parent / str(f) for f in PathDistribution(found.metadata).files or ()]
    texts = [found.version, *(text_at(path) for path in files if path.name == "version.py")]
    libraries = [path.read_bytes() for path in files if path.suffix == ".so" and path.is_file()]
    if any(map(_FOR_ROCM.search, libraries)) or any("+rocm" in text for text in texts):
        return ""
    if any(map(_FOR_CUDA.search, libraries)) or any(re.search(r"\+cu\d", text) for text in texts):
        return "a CUDA build"
    is_published = "+rocm" in torch.version and (
        "+" not in found.version or "+cpu" in found.version
    )
    return "not a ROCm build" if is_published else ""
