"""Stops a later pip or uv from replacing ROCm torch, and detects companions that do not match it.

One file pins the versions. pip finds it through the environment's pip.conf. uv reads no settings
from an environment, so activation names the file in UV_CONSTRAINT. `uv sync` and `uv run` do not
read that either; scripts/uv_guard.py guards them.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from gfxsmith.base.files import SCRIPTS_DIR, read_text, read_text_or_empty
from gfxsmith.catalog.catalog import SMOKE, TORCH, Catalog
from gfxsmith.catalog.recipe import Recipe, Variant
from gfxsmith.catalog.stack import Stack
from gfxsmith.environment.record import Record
from gfxsmith.environment.transaction import Transaction
from gfxsmith.packages.dependencies import is_met, needs_of
from gfxsmith.packages.exported import THIS_PLATFORM
from gfxsmith.packages.interpreter import Distribution, Interpreter
from gfxsmith.scripts.uv_guard import BLOCKED, BLOCKING, DIRECTORY

PINS = "gfxsmith-constraints.txt"
FOR_PIP = "gfxsmith-pip.txt"
VARIABLE = "UV_CONSTRAINT"
# No index has this version, and pip and uv print it when they refuse.
NO_BUILD = "0+use.gfxsmith.install"
HEADING = """\
# gfxsmith keeps pip and uv to these versions, since PyPI's torch is a CUDA build.
# gfxsmith install NAME adds one that is not installed yet, such as torchvision.
# To change one yourself, delete its line. The next gfxsmith install writes it again.
"""
# Read by sh and then by Python, so that the script has no path in it and can be moved.
_LAUNCHER = """\
#!/bin/sh
''''exec "${0%/*}/../../bin/python" -I -S "$0" "$@" # '''
"""
_TAG = "  # added by gfxsmith\n"
_SECTION = re.compile(r"^[ \t]*\[install\].*\n((?:(?![ \t]*\[).*\n)*)", re.MULTILINE)
_FOR_CUDA = re.compile(rb"libcudart\.so|libtorch_cuda\.so|libc10_cuda\.so")
_FOR_ROCM = re.compile(rb"libamdhip64\.so|libtorch_hip\.so|libc10_hip\.so")


def pins_for(
    python: Interpreter, stack: Stack | None, record: Record, catalog: Catalog
) -> dict[str, str]:
    """Pin the wheels that were built, and a ROCm torch with its companions.

    What was built from a directory is the user's, and pip and uv may build it again.
    """
    built = (
        kept.distribution
        for name, kept in record.components.items()
        if kept.key and name != SMOKE and not (kept.extension and kept.extension.directory)
    )
    names = set(filter(None, built))
    pins: dict[str, str] = {}
    if python.torch and python.torch.hip:
        names |= {n for n in python.distributions if n == TORCH or (stack and stack.is_owner_of(n))}
        for recipe in catalog.torch_companions():
            distributions = names_of(recipe)
            if must_match(recipe, python) or (stack and stack.version_of(recipe.name)):
                pins |= dict.fromkeys(distributions, NO_BUILD)
                names |= set(distributions)
            if stack and "+" in (version := stack.version_of(recipe.name) or ""):
                pins[stack.distribution_of(recipe.name)] = version
            if mismatch_of(recipe, python):
                names -= set(distributions)
    # The whole version: ==2.8.0 would match 2.8.0+cu128 too.
    return pins | {name: d.version for name, d in python.distributions.items() if name in names}


def write(transaction: Transaction, python: Interpreter, versions: Mapping[str, str]) -> None:
    """Write the pins, and the settings that make pip and uv read them."""
    for path, text in _files(python, transaction.prefix, versions):
        transaction.write(path, text)
        if text.startswith(_LAUNCHER) and not os.access(path, os.X_OK):
            path.chmod(0o755)


def is_written(python: Interpreter, root: Path, versions: Mapping[str, str]) -> bool:
    """Tell whether the environment at `root` has the guard that `write` would give it."""
    return all(_read(path) == text for path, text in _files(python, root, versions))


def _files(
    python: Interpreter, root: Path, versions: Mapping[str, str]
) -> Iterator[tuple[Path, str]]:
    prefix = python.prefix
    if not (versions or (prefix / PINS).exists()):
        return
    # `uv add` resolves for every platform, and the pinned builds exist for this one alone.
    pins = (f"{name}=={version} ; {THIS_PLATFORM}\n" for name, version in sorted(versions.items()))
    yield prefix / PINS, HEADING + "".join(pins)
    yield prefix / FOR_PIP, f"--constraint {PINS}\n"
    conf = prefix / "pip.conf"
    yield conf, with_requirement(_read(conf), (root / FOR_PIP).as_uri())

    # Both tools split their lists at spaces, and a URL has none; nor has it quotes.
    url = (root / PINS).as_uri()
    add = f'export {VARIABLE}="${{{VARIABLE}:+${VARIABLE} }}{url}"{_TAG}'
    undo = (
        f'case "${{{VARIABLE}-}}" in {url}) unset {VARIABLE};; '
        f'*" {url}") {VARIABLE}="${{{VARIABLE}% *}}";; esac{_TAG}'
    )
    if (prefix / "conda-meta").is_dir():
        yield prefix / "etc/conda/activate.d/gfxsmith.sh", add
        yield prefix / "etc/conda/deactivate.d/gfxsmith.sh", undo
    elif (prefix / "pyvenv.cfg").is_file():
        script = python.scripts / "activate"
        theirs = "".join(s for s in _read(script).splitlines(True) if not s.endswith(_TAG))
        before, opening, after = theirs.partition("deactivate () {\n")
        if TORCH in versions:
            guard = _LAUNCHER + read_text(SCRIPTS_DIR / "uv_guard.py")
            yield prefix / DIRECTORY / "uv", guard
            add += "".join(f"{line}{_TAG}" for line in _blocking_lines())
            undo += "".join(f"    {line}{_TAG}" for line in _unblocking_lines())
        if opening:
            yield script, f"{before}{opening}    {undo}{_with_newline(after)}{add}"


def _blocking_lines() -> Iterator[str]:
    """Yield bin/activate's counterpart of `project_variables`. deactivate restores the PATH."""
    yield f'if command -v uv >/dev/null; then PATH="$VIRTUAL_ENV/{DIRECTORY}:$PATH"; fi'
    pin = f'"$(grep -os "^{TORCH}==[^ ;]*" "$VIRTUAL_ENV/{PINS}")"'
    yield f'if grep -qs "^{TORCH}==" "$VIRTUAL_ENV/{PINS}" &&'
    yield f'    ! grep -qsF {pin} pyproject.toml "$VIRTUAL_ENV/../pyproject.toml"; then'
    yield from (f'    export {name}="${{{name}:+${name} }}{BLOCKED}"' for name in BLOCKING)
    yield "fi"


def _unblocking_lines() -> Iterator[str]:
    for name in BLOCKING:
        yield (
            f'case "${{{name}-}}" in "{BLOCKED}") unset {name};; '
            f'*" {BLOCKED}") {name}="${{{name}% {BLOCKED}}}";; esac'
        )


def pinned_torch(prefix: Path) -> str | None:
    """Return the version of torch that an environment is held to."""
    pin = re.search(rf"^{TORCH}==([^\s;]+)", read_text_or_empty(prefix / PINS), re.MULTILINE)
    return pin[1] if pin else None


def project_variables(
    prefix: Path, project: Path, environ: Mapping[str, str]
) -> dict[str, str | None]:
    """Return the variables that guard uv's project commands. None stands for unset.

    They leave uv no way to install torch, unless the project already asks for the pinned one.
    """
    pin = pinned_torch(prefix) if (prefix / "pyvenv.cfg").is_file() else None
    near = (directory / "pyproject.toml" for directory in (project, prefix.parent))
    blocks = pin and not any(f"{TORCH}=={pin}" in read_text_or_empty(path) for path in near)
    changes: dict[str, str | None] = {}
    for name in BLOCKING:
        theirs = environ.get(name, "").replace(BLOCKED, "").split()
        if (value := " ".join([*theirs, BLOCKED] if blocks else theirs)) != environ.get(name, ""):
            changes[name] = value or None
    path = [part for part in environ["PATH"].split(os.pathsep) if not part.endswith(DIRECTORY)]
    if pin and (prefix / DIRECTORY / "uv").is_file() and shutil.which("uv", path=":".join(path)):
        path.insert(0, str(prefix / DIRECTORY))
    return changes | {"PATH": os.pathsep.join(path)}


def variables(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """Return UV_CONSTRAINT for activation: the user's own files stay, another environment's go."""
    listed = environ.get(VARIABLE, "").split()
    files = [name for name in listed if not name.endswith(f"/{PINS}")]
    if (prefix / PINS).is_file():
        files.append((prefix / PINS).as_uri())
    return {} if files == listed else {VARIABLE: " ".join(files)}


def with_requirement(conf: str, url: str) -> str:
    """Return a pip.conf whose installs also read `url`. Every existing line stays.

    The key `constraint` would hide the user's own in pip's other files, and PIP_CONSTRAINT, which
    containers set, would hide ours. So ours comes in by a requirements file that requires nothing.
    """
    replaced, count = re.subn(rf"file://\S*/{re.escape(FOR_PIP)}", url, conf)
    if count:
        return replaced
    conf = _with_newline(conf)
    if not (section := _SECTION.search(conf)):
        return f"{conf}[install]\nrequirement = {url}\n"
    start = section.start(1)
    if key := re.search(r"^[ \t]*requirement[ \t]*[=:]", section[1], re.MULTILINE | re.IGNORECASE):
        return f"{conf[: start + key.end()]} {url} {conf[start + key.end() :]}"
    # A key that is indented deeper than ours would be read as more of our value.
    first = re.search(r"^([ \t]*)[^\s#;]", section[1], re.MULTILINE)
    return f"{conf[:start]}{first[1] if first else ''}requirement = {url}\n{conf[start:]}"


def is_all_ours(conf: Path) -> bool:
    """Tell whether a pip.conf has nothing but what `with_requirement` adds."""
    return bool(re.fullmatch(rf"\[install\]\nrequirement = file://\S*/{FOR_PIP}\n", _read(conf)))


def _read(path: Path) -> str:
    """Read a file so that writing it back gives the same bytes."""
    return path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""


def _with_newline(text: str) -> str:
    return text if text.endswith("\n") or not text else f"{text}\n"


def names_of(recipe: Recipe) -> list[str]:
    """List every distribution name under which a recipe may be installed."""
    names = (name for variant in recipe.variants for name in variant.distributions)
    return list(dict.fromkeys(map(canonicalize_name, names)))


def must_match(recipe: Recipe, python: Interpreter) -> bool:
    """Tell whether PyPI's build is unusable. Triton's is usable, unless torch requires its own."""
    torch = python.find([TORCH])
    asked = {name for name, _ in needs_of(python, torch)} if torch else set()
    return all(v.from_stack for v in recipe.variants) or not asked.isdisjoint(names_of(recipe))


def mismatch_of(recipe: Recipe, python: Interpreter) -> str:
    """Say why an installed companion is not a build for this torch, or return "" if it is."""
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
    """Say how a build is not for ROCm. PyPI's have no tag in their versions, so read the files."""
    if "rocm" in found.version:
        return ""
    files = [found.metadata.parent / str(f) for f in PathDistribution(found.metadata).files or ()]
    texts = [
        found.version,
        *(read_text_or_empty(path) for path in files if path.name == "version.py"),
    ]
    libraries = [path.read_bytes() for path in files if path.suffix == ".so" and path.is_file()]
    if any(map(_FOR_ROCM.search, libraries)) or any("+rocm" in text for text in texts):
        return ""
    if any(map(_FOR_CUDA.search, libraries)) or any(re.search(r"\+cu\d", text) for text in texts):
        return "a CUDA build"
    is_published = "+rocm" in torch.version and (
        "+" not in found.version or "+cpu" in found.version
    )
    return "not a ROCm build" if is_published else ""
