"""Stops a later pip or uv from replacing ROCm torch with a CUDA build.

One file pins the versions. pip finds it through the environment's pip.conf. uv reads no settings
from an environment, so activation names the file in UV_CONSTRAINT.
"""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from gfxsmith.install import companions
from gfxsmith.install.staging import Staging
from gfxsmith.model.catalog import SMOKE, TORCH, Catalog
from gfxsmith.model.interpreter import Interpreter
from gfxsmith.model.record import Record
from gfxsmith.model.stack import Stack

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
_TAG = "  # added by gfxsmith\n"
_SECTION = re.compile(r"^[ \t]*\[install\].*\n((?:(?![ \t]*\[).*\n)*)", re.MULTILINE)


def pins_for(
    python: Interpreter, stack: Stack | None, record: Record, catalog: Catalog
) -> dict[str, str]:
    """Pin the wheels that were built, and a ROCm torch with its companions."""
    built = (c.distribution for name, c in record.components.items() if c.key and name != SMOKE)
    names = set(filter(None, built))
    pins: dict[str, str] = {}
    if python.torch and python.torch.hip:
        names |= {n for n in python.distributions if n == TORCH or (stack and stack.is_owner_of(n))}
        for recipe in catalog.torch_companions():
            twins = companions.names_of(recipe)
            if companions.must_match(recipe, python) or (stack and stack.version_of(recipe.name)):
                pins |= dict.fromkeys(twins, NO_BUILD)
                names |= set(twins)
            if stack and "+" in (version := stack.version_of(recipe.name) or ""):
                pins[stack.distribution_of(recipe.name)] = version
            if companions.misfit(recipe, python):
                names -= set(twins)
    # The whole version: ==2.8.0 would match 2.8.0+cu128 too.
    return pins | {name: d.version for name, d in python.distributions.items() if name in names}


def write(staging: Staging, python: Interpreter, versions: Mapping[str, str]) -> None:
    for path, text in _files(python, staging.prefix, versions):
        staging.write(path, text)


def is_written(python: Interpreter, root: Path, versions: Mapping[str, str]) -> bool:
    """Tell whether the environment at `root` has the guard that `write` would give it."""
    return all(_read(path) == text for path, text in _files(python, root, versions))


def _files(
    python: Interpreter, root: Path, versions: Mapping[str, str]
) -> Iterator[tuple[Path, str]]:
    prefix = python.prefix
    if not (versions or (prefix / PINS).exists()):
        return
    pins = (f"{name}=={version}\n" for name, version in sorted(versions.items()))
    yield prefix / PINS, HEADING + "".join(pins)
    yield prefix / FOR_PIP, f"--constraint {PINS}\n"
    conf = prefix / "pip.conf"
    yield conf, with_requirement(_read(conf), (root / FOR_PIP).as_uri())

    # Both tools split their lists at spaces, and a URL has none; nor has it quotes.
    url = (root / PINS).as_uri()
    add = f'export {VARIABLE}="${{{VARIABLE}:+${VARIABLE} }}{url}"{_TAG}'
    take_back = (
        f'case "${{{VARIABLE}-}}" in {url}) unset {VARIABLE};; '
        f'*" {url}") {VARIABLE}="${{{VARIABLE}% *}}";; esac{_TAG}'
    )
    if (prefix / "conda-meta").is_dir():
        yield prefix / "etc/conda/activate.d/gfxsmith.sh", add
        yield prefix / "etc/conda/deactivate.d/gfxsmith.sh", take_back
    elif (prefix / "pyvenv.cfg").is_file():
        script = python.scripts / "activate"
        theirs = "".join(s for s in _read(script).splitlines(True) if not s.endswith(_TAG))
        before, opening, after = theirs.partition("deactivate () {\n")
        if opening:
            yield script, f"{before}{opening}    {take_back}{_ended(after)}{add}"


def variables(prefix: Path, environ: Mapping[str, str]) -> dict[str, str]:
    """What activation sets. The user's own constraints stay, and another environment's go."""
    listed = environ.get(VARIABLE, "").split()
    files = [name for name in listed if not name.endswith(f"/{PINS}")]
    if (prefix / PINS).is_file():
        files.append((prefix / PINS).as_uri())
    return {} if files == listed else {VARIABLE: " ".join(files)}


def with_requirement(conf: str, url: str) -> str:
    """A pip.conf whose installs also read `url`. Every line that was there stays.

    The key `constraint` would hide the user's own in pip's other files, and PIP_CONSTRAINT, which
    containers set, would hide ours. So ours comes in by a requirements file that requires nothing.
    """
    replaced, count = re.subn(rf"file://\S*/{re.escape(FOR_PIP)}", url, conf)
    if count:
        return replaced
    conf = _ended(conf)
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
    """Such that writing it back gives the same bytes."""
    return path.read_bytes().decode(errors="surrogateescape") if path.is_file() else ""


def _ended(text: str) -> str:
    return text if text.endswith("\n") or not text else f"{text}\n"
