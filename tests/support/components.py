"""Components to check: the shipped recipes', made-up ones, and every op with each planted fault."""

import os
import subprocess
import tarfile
from pathlib import Path

from gfxsmith.catalog.load import read_recipe
from gfxsmith.catalog.recipe import Validate
from gfxsmith.hardware.arch import load_archs
from gfxsmith.validate.checks import specs_of
from gfxsmith.validate.components import try_specs
from gfxsmith.validate.subject import Component
from tests.support.downloads import sdist
from tests.support.paths import RECIPES

RIGHT = "right"
ANY_OP = ("wrong-scale", "nan", "one-wrong-value", "unwritten", "fallback")
ANY_ATTENTION = (*ANY_OP, "mask-ignored", "wrong-groups")
WITH_ARGUMENT = (*ANY_ATTENTION, "argument-ignored")
# check: (op, its settings, the faults that planted_checks.py can plant in it)
PLANTED = {
    "copy": ("copy", {}, ANY_OP),
    "vector_add": ("vector_add", {}, ANY_OP),
    "rms_norm": ("rms_norm", {}, (*ANY_OP, "eps-ignored")),
    "silu_mul": ("silu_mul", {}, (*ANY_OP, "swapped")),
    "gemm": ("gemm", {}, (*ANY_OP, "last-tile-lost")),
    "attention": ("attention", {"kv-heads": 4}, (*ANY_OP, "mask-ignored")),
    "gqa": ("attention", {}, ANY_ATTENTION),
    "varlen": ("attention_varlen", {}, WITH_ARGUMENT),
    "kvcache": ("attention_kvcache", {}, (*ANY_ATTENTION, "not-appended")),
    "backward": ("attention_backward", {}, ANY_ATTENTION),
    "window": ("attention", {"window": 8}, WITH_ARGUMENT),
    "softcap": ("attention", {"softcap": 4.0}, WITH_ARGUMENT),
    "alibi": ("attention", {"alibi": True}, WITH_ARGUMENT),
    "alibi-backward": ("attention_backward", {"alibi": True}, WITH_ARGUMENT),
    "dropout": ("attention_dropout", {}, ("wrong-scale", "not-dropped", "not-scaled", "new-mask")),
    "paged": ("attention_kvcache", {"page": 256}, WITH_ARGUMENT),
}


def shipped(name, variant=None, **options):
    """As a managed environment records it. A foreign one has no variant and no options."""
    recipe = read_recipe(RECIPES / name, load_archs())
    chosen = next(each for each in recipe.variants if variant in (None, each.name))
    values = {key: option.default for key, option in chosen.options.items()}
    values |= {key.replace("_", "-"): value for key, value in options.items()}
    return Component(name, chosen.name, chosen.distribution, values, chosen.checks, recipe.folder)


def made_up(script, params, options=None):
    """A component with one check for each key of `params`."""
    ops = [name for name in params if name != "all"]
    checks = Validate(ops=ops, script=script.name, params=params)
    return Component("made-up", None, None, options or {}, checks, script.parent)


def results_of(runner, component, place):
    """The results of each check's cases, in one place."""
    tried = try_specs(runner, component, specs_of(component), [place])
    return {spec.name: results for spec, (results,) in tried}


def planted_results(runner, place, *, more_faults=(), **attention_size):
    """The results of each (check, fault), with `RIGHT` for no fault."""
    params = {
        f"{check} {fault}": {
            "op": op,
            "set": settings | (attention_size if "attention" in op else {}),
            "backend": fault,
        }
        for check, (op, settings, faults) in PLANTED.items()
        for fault in (RIGHT, *faults, *more_faults)
    }
    component = made_up(Path(__file__).with_name("planted_checks.py"), params)
    return {tuple(key.split()): each for key, each in results_of(runner, component, place).items()}


def flash_attention_package(folder, *, patched):
    """Unpack the sdist's Python package, which is all that a Triton build is, into `folder`."""
    with tarfile.open(sdist("flash-attention")) as archive:
        for member in archive:
            inside = Path(*Path(member.name).parts[1:])
            if member.isfile() and inside.is_relative_to("flash_attn"):
                (folder / inside).parent.mkdir(parents=True, exist_ok=True)
                (folder / inside).write_bytes(archive.extractfile(member).read())
    recipe = read_recipe(RECIPES / "flash-attention", load_archs())
    variant = next(each for each in recipe.variants if each.name == "triton")
    env = {**os.environ, "GIT_CEILING_DIRECTORIES": str(folder.absolute().parent)}
    for patch in variant.source.patches if patched else ():
        subprocess.run(["git", "apply", recipe.folder / patch], cwd=folder, env=env, check=True)
    return folder
