"""What makes one wheel differ from another: its cache key, and the label in its version.

Paths, times, host names, job counts and memory stay out, so that a key holds on any machine.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict

from gfxsmith.base.files import SCRIPTS_DIR, file_digest, json_digest, recipe_files
from gfxsmith.catalog.catalog import SMOKE
from gfxsmith.catalog.load import build_inputs
from gfxsmith.catalog.recipe import option_text
from gfxsmith.packages.interpreter import Interpreter
from gfxsmith.planner.plan import Plan, Step

# Raise it when a change here or in the builder changes the wheels.
BUILD_FORMAT = 1
FROM_CUDA_FORMAT = 1  # the same, for what only `build.from-cuda` does
# A file name may have 255 bytes, and a wheel's has more in it than the label.
MAX_LABEL = 120
SCRIPTS = ("launcher.py", "serving.py")  # those of gfxsmith that go into an application's wheel
LOADER = "first_use.py"  # and the one for a wheel that compiles at first use
_STEERING = (
    *("CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CPATH", "LIBRARY_PATH"),
    *("HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND"),
)


def made_from(step: Step) -> dict[str, object]:
    """Return the cache key's inputs that come from the recipe, its options and its source."""
    inputs: dict[str, object] = {
        "format": BUILD_FORMAT,
        "recipe": build_inputs(step.recipe, step.variant),
        "options": dict(step.options),
    }
    if step.variant.source and step.variant.source.git and not step.variant.source.commit:
        inputs["commit"] = step.commit
    if step.variant.build.from_cuda:
        inputs["from-cuda"] = FROM_CUDA_FORMAT
    if step.defers:
        inputs["loader"] = file_digest(SCRIPTS_DIR / LOADER)
    if step.variant.app:
        inputs["app"] = step.variant.app.model_dump(mode="json", exclude_defaults=True)
        inputs["launcher"] = [file_digest(SCRIPTS_DIR / name) for name in SCRIPTS]
    return inputs


def made_for(step: Step, archs: Sequence[str], python: Interpreter) -> dict[str, object]:
    """Return the cache key's inputs that come from the archs, Python and torch."""
    inputs: dict[str, object] = {}
    if step.variant.build.compiler != "none" or "{archs" in str(step.variant.build.env):
        inputs["archs"] = sorted(archs)
    if step.variant.build.compiler != "clang":  # which cannot build against Python or torch
        inputs["python"] = python.abi
        if step.variant.needs and python.torch:
            inputs["torch"] = asdict(python.torch)
    return inputs


def further_inputs(step: Step, environ: Mapping[str, str]) -> dict[str, object]:
    """Return what else changes a wheel. Each is left out where it has its usual value."""
    variant, directory = step.variant, step.recipe.folder
    inputs: dict[str, object] = {}
    # Neither the smoke kernel nor an application without build steps reads these variables.
    if step.name != SMOKE and not (variant.app and not variant.app.build):
        inputs["variables"] = build_flag_variables(environ)
        inputs["compilers"] = {name: environ[name] for name in ("CC", "CXX") if environ.get(name)}
    if (
        variant.source
        and variant.source.path
        and not step.recipe.extension
        and (source := directory / variant.source.path).is_dir()
    ):
        names = recipe_files(source)
        inputs["executable"] = [name for name in names if (source / name).stat().st_mode & 0o100]
    if variant.build.compiler != "hip":  # whose key has all that a condition can depend on
        inputs["skipped"] = [
            n for n, r in enumerate(variant.build.rewrite) if r not in step.rewrites
        ]
    if variant.app and variant.distribution != step.name:
        inputs["distribution"] = variant.distribution
    return {name: value for name, value in inputs.items() if value}


def whole_source(step: Step) -> dict[str, object]:
    """Return the key's input for the files that an editable install leaves out of its wheel."""
    extension = step.recipe.extension
    is_editable = extension and extension.editable and extension.digests
    return (
        {"files": extension.digests.files}
        if extension and extension.digests and is_editable
        else {}
    )


def made_with(step: Step, environ: Mapping[str, str]) -> str:
    """Hash `further_inputs`, or return "" if there are none."""
    inputs = further_inputs(step, environ)
    return json_digest(inputs) if inputs else ""


def torch_identity(python: Interpreter) -> str:
    """Hash Python's ABI and its torch."""
    return json_digest([python.abi, python.torch and asdict(python.torch)])


def label(step: Step, plan: Plan, python: Interpreter) -> str:
    """Make a wheel's local version, such as rocm6.4.torch2.13.gfx942.hd128.bf16.nobwd."""
    compiler = step.variant.build.compiler
    words = []
    if compiler == "hip" and plan.stack:
        words.append(f"rocm{_minor(plan.stack.rocm)}")
        words += [f"torch{_minor(python.torch.version)}"] if python.torch else []
    words += [step.variant.name or "gfxsmith"] if compiler == "none" else []
    words += plan.build_for if "archs" in made_for(step, plan.build_for, python) else []
    words += _slice_words(step)
    text = re.sub(r"[^a-z0-9]+", ".", ".".join(words).lower()).strip(".")
    if len(text) > MAX_LABEL:
        text = f"{text[: MAX_LABEL - 10].rpartition('.')[0]}.h{json_digest(text)[:8]}"
    return text


def _slice_words(step: Step) -> list[str]:
    words = []
    for name, option in step.variant.options.items():
        value = step.options[name]
        if option.label is None or value == step.variant.defaults[name]:
            continue
        if isinstance(value, bool):
            words.append(option.label if value else f"no{option.label}")
        elif step.variant.first_use and name == step.variant.first_use.called:
            words += [option.label, f"h{json_digest(value)[:8]}"]
        else:
            words.append(option.label + option_text(value))
    return words


def build_flag_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the user's variables that reach a build and change what it makes."""
    return {name: environ[name] for name in _STEERING if environ.get(name)}


def _minor(version: str) -> str:
    return ".".join(version.split(".")[:2])
