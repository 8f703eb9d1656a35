"""Inspects Python environments without changing them, and finds the installed Pythons."""

import glob
import json
import os
import platform
import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import PathDistribution
from pathlib import Path

from packaging.utils import canonicalize_name

from gfxsmith.base import proc
from gfxsmith.base.errors import UsageError
from gfxsmith.base.files import SCRIPTS_DIR, read_text_or_empty, remove
from gfxsmith.diagnose.errors import first_error

_TIMEOUT_S = 60
_PYTHON_HINT = "name a venv, a conda environment, or the Python in one"
BYTECODE_VARIABLE = "PYTHONPYCACHEPREFIX"


@dataclass(frozen=True, slots=True)
class Torch:
    """An installed torch, as torch/version.py describes it. `hip` is None for CPU and CUDA."""

    version: str
    hip: str | None
    rocm: str | None
    git_version: str | None
    cxx11_abi: bool


@dataclass(frozen=True, slots=True)
class Distribution:
    """An installed distribution. `own` is false for an inherited one, like a container's torch."""

    name: str
    version: str
    metadata: Path
    own: bool


@dataclass(frozen=True, slots=True)
class Interpreter:
    """A Python and its packages. `site` lists the directories that hold them, nearest first."""

    executable: Path
    base_executable: Path
    prefix: Path
    full_version: str
    abi: str
    purelib: Path
    scripts: Path
    include: Path
    site: tuple[Path, ...]
    distributions: Mapping[str, Distribution]
    torch: Torch | None

    @property
    def version(self) -> str:
        return ".".join(self.full_version.split(".")[:2])

    def find(self, names: Iterable[str | None]) -> Distribution | None:
        """Return the first of these distributions that is installed."""
        found = (self.distributions.get(canonicalize_name(name)) for name in names if name)
        return next(filter(None, found), None)


def python_in(path: Path) -> Path:
    """Return the Python executable at a path, or in its bin directory."""
    candidates = (path, path / "bin/python", path / "bin/python3")
    if python := next((candidate for candidate in candidates if candidate.is_file()), None):
        return python
    raise UsageError(f"there is no Python at {path}", hint=_PYTHON_HINT)


def inspect_python(python: Path, environ: Mapping[str, str]) -> Interpreter:
    """Run a Python to learn its version, paths and packages."""
    argv: proc.Argv = [python, "-B", SCRIPTS_DIR / "interpreter.py"]
    answer = proc.run(argv, env=environ, timeout_s=_TIMEOUT_S)
    try:
        facts = json.loads(answer.stdout.splitlines()[-1])
        paths = {key: Path(value) for key, value in facts["paths"].items()}
    except (IndexError, KeyError, TypeError, ValueError) as error:
        message = f"{python} does not run as Python 3: {first_error(answer.output)}"
        raise UsageError(message, hint=_PYTHON_HINT) from error
    directories = (Path(entry) for entry in facts["path"])
    standard = (paths["stdlib"], paths["stdlib"] / "lib-dynload")
    site = tuple(
        directory for directory in directories if directory.is_dir() and directory not in standard
    )
    return Interpreter(
        executable=Path(facts["executable"]),
        base_executable=Path(facts["base_executable"]).resolve(),
        prefix=Path(facts["prefix"]),
        full_version=facts["version"],
        abi=facts["abi"] or "",
        purelib=paths["purelib"],
        scripts=paths["scripts"],
        include=paths["include"],
        site=site,
        distributions=distributions_in(site, own=(paths["purelib"], paths["platlib"])),
        torch=_torch(Path(facts["torch"]).parent) if facts["torch"] else None,
    )


def read_venv(venv: Path) -> Interpreter:
    """Describe a CPython venv from its files alone. It runs nothing, so it is safe in any clone."""
    sites = list(venv.glob("lib/python3.*/site-packages"))
    stated = re.search(
        r"^version\w* *= *(3\.\d+(\.\d+)?)", read_text_or_empty(venv / "pyvenv.cfg"), re.M
    )
    if not (stated and len(sites) == 1):
        raise UsageError(
            f"{venv} is damaged: it needs a pyvenv.cfg and one site-packages directory",
            hint="go back with gfxsmith rollback, or use a new --env",
        )
    purelib, base = sites[0], (venv / "bin/python").resolve()
    release = purelib.parent.name.removeprefix("python").replace(".", "")
    lines = (
        line
        for path in sorted(purelib.glob("*.pth"))
        for line in read_text_or_empty(path).splitlines()
    )
    added = (purelib / line.rstrip() for line in lines if not line.startswith(("#", "import")))
    site = tuple(dict.fromkeys([purelib, *filter(os.path.isdir, added)]))
    torches = (_torch(directory / "torch") for directory in site)
    return Interpreter(
        executable=venv / "bin/python",
        base_executable=base,
        prefix=venv,
        full_version=stated[1],
        abi=f"cpython-{release}-{platform.machine()}-linux-gnu",
        purelib=purelib,
        scripts=venv / "bin",
        include=base.parent.parent / "include" / purelib.parent.name,
        site=site,
        distributions=distributions_in(site, own=[purelib]),
        torch=next(filter(None, torches), None),
    )


def distributions_in(site: Iterable[Path], own: Iterable[Path]) -> dict[str, Distribution]:
    """Find the distributions in these directories, by name. The first of a name wins."""
    mine = {directory.resolve() for directory in own}
    found: dict[str, Distribution] = {}
    for directory in site:
        for path in sorted([*directory.glob("*.dist-info"), *directory.glob("*.egg-info")]):
            name, _, version = path.stem.partition("-")
            if path.suffix == ".egg-info":  # its name may lack the version
                version = PathDistribution(path).version or "0"
            if not name[:1].isalnum():  # such as ~orch, which an interrupted pip leaves
                continue
            name = canonicalize_name(name)
            found.setdefault(name, Distribution(name, version, path, directory.resolve() in mine))
    return found


def _torch(directory: Path) -> Torch | None:
    try:
        text = (directory / "version.py").read_text(errors="replace")
    except OSError:
        return None
    values = dict(re.findall(r"""^(\w+)(?::.*?)? *= *['"](.*)['"]""", text, re.MULTILINE))
    c10 = directory / "lib/libc10.so"
    return Torch(
        version=values.get("__version__", "0"),
        hip=values.get("hip"),
        rocm=values.get("rocm"),
        git_version=values.get("git_version"),
        cxx11_abi=c10.is_file() and b"St7__cxx11" in c10.read_bytes(),
    )


def installed_pythons(environ: Mapping[str, str]) -> list[str]:
    """List the minor versions on the PATH and in uv's directory, newest first. It runs nothing."""
    data = environ.get("XDG_DATA_HOME") or f"{environ.get('HOME', '')}/.local/share"
    uv_pythons = Path(environ.get("UV_PYTHON_INSTALL_DIR") or f"{data}/uv/python")
    return [
        version
        for version in (f"3.{minor}" for minor in range(20, 9, -1))
        if shutil.which(f"python{version}", path=environ.get("PATH"))
        or any(uv_pythons.glob(f"cpython-{version}.*"))
    ]


def behind_shim(version: str, environ: Mapping[str, str]) -> Path | None:
    """Find the real Python behind a pyenv shim.

    pyenv puts a shim on the PATH for each of its Pythons, but only the selected ones run.
    """
    shim = Path(shutil.which(f"python{version}", path=environ.get("PATH")) or "")
    if shim.parent.name != "shims":
        return None
    found = shim.parents[1].glob(f"versions/{version}.*/bin/python{version}")
    return max(found, key=lambda path: (len(str(path)), path), default=None)


# Byte code for an environment that has none, and that gfxsmith must not write to.
#
# uv installs without it, and compiling torch's source then costs seconds in every process.


def with_bytecode_cache(
    env: Mapping[str, str], python: Interpreter, cache_dir: Path
) -> dict[str, str]:
    """Return `env`, changed so that Python keeps its byte code in the cache if that saves time."""
    if not python.torch or any((site / "torch/__pycache__").is_dir() for site in python.site):
        return dict(env)
    writing = {name: value for name, value in env.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return writing | {BYTECODE_VARIABLE: str(cache_dir / "bytecode")}


def forget_bytecode(path: Path, cache_dir: Path) -> None:
    """Delete the cached byte code of a directory or a source file.

    Python would trust it for another file of that name and size that is written in the same second.
    """
    cached = cache_dir / "bytecode" / path.relative_to(path.anchor)
    for each in (cached, *cached.parent.glob(f"{glob.escape(path.stem)}.*.pyc")):
        remove(each)
