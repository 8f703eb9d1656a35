"""Learns what a source tree is: its name and requirements, and whether it is an extension."""

import ast
import configparser
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import PathDistribution
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError, UsageError
from gfxsmith.base.files import SCRIPTS_DIR, read_text_or_empty
from gfxsmith.base.urls import without_login
from gfxsmith.catalog.catalog import TORCH
from gfxsmith.catalog.extension import Extension, recipe_of
from gfxsmith.diagnose.errors import first_error
from gfxsmith.packages.dependencies import is_version
from gfxsmith.packages.pyproject import PYTHON, Pyproject
from gfxsmith.packages.requirements import Listing, read_pip_file
from gfxsmith.packages.uv import InstallSpec, Uv
from gfxsmith.sources.directory import build_scripts, source_files

_GPU_SUFFIXES = (".cu", ".hip")
_MAX_HELPERS = 2000
_METADATA_TIMEOUT_S = 300
_IMPORTS = r"^\s*(?:import [\w., ]*|from )\b{}\b"
# What a setup.py imports without saying so, as it expects to run in the user's own environment.
_UNDECLARED = {
    **{name: name for name in ("numpy", "pybind11", "psutil", "requests")},
    "Cython": "cython",
    "pkg_resources": "setuptools<81",
}
_VARIABLE = re.compile(
    r"""(?:environ(?:\.get)?|getenv)\s*[\[(]\s*["']([A-Z][A-Z0-9_]+)["']"""
    r"""|["']([A-Z][A-Z0-9_]+)["']\s+(?:not\s+)?in\s+os\.environ"""
)
# Those that gfxsmith sets itself, that describe this machine, or that may be secrets.
_NOT_PASSED = re.compile(
    r"CI|MAX_JOBS|FORCE_CUDA|(.*_)?(PATH|HOME|DIR|TOKEN|KEY|SECRET|PASS(WORD|WD)?|PWD|PIN)"
    r"|(.*_)?(ARCH(S|_LIST|ITECTURES?)?|VISIBLE_DEVICES)|(CONDA|GITHUB|PIP|UV|PYTHON).*"
)
# A value goes into the lock, so it must be one that can be no secret.
_SWITCH = re.compile(r"\d{1,4}([,;. ]\d{1,4})*|true|false|on|off|yes|no|y|n", re.IGNORECASE)
_MAX_SWITCHES = 8


def read_source(root: Path, environ: Mapping[str, str], guess: str = "") -> tuple[Extension, bool]:
    """Describe a source tree without running any of it, and tell whether that is the whole truth.

    Where a setup.py computes them, the name is a `guess`, and so are the requirements. Where it
    reads switches, one of them may have to be set before it compiles its CUDA.
    """
    pyproject = Pyproject(path) if (path := root / "pyproject.toml").is_file() else None
    script = "\n".join(read_text_or_empty(root / name) for name in build_scripts(root))
    stated = _of_setup_cfg(root) | _of_setup_py(read_text_or_empty(root / "setup.py"))
    stated = stated or {"**": None}  # only a backend's plugin knows
    is_static = bool(pyproject and pyproject.is_static)
    if not (is_static or _is_complete(stated)):
        stated |= _of_sdist(root)
    if pyproject:
        stated |= {k: v for k, v in (("name", pyproject.name), ("version", pyproject.version)) if v}
    system = pyproject.build_system if pyproject else {}
    tools = _valid([*_texts(system.get("requires")), *_texts(stated.get("setup_requires"))])
    cmake = ""
    if re.search("cmake|scikit.build", f"{script}{system}", re.IGNORECASE):
        lists = (name for name in source_files(root, environ) if name.endswith("CMakeLists.txt"))
        cmake = "\n".join(read_text_or_empty(root / name) for name in lists)
    uses_torch = bool(
        re.search(_IMPORTS.format(TORCH), script, re.MULTILINE)
        or re.search(r"find_package\s*\(\s*Torch\b", cmake)
        or any(canonicalize_name(Requirement(text).name) == TORCH for text in tools)
    )
    has_cuda = _compiles_cuda(root, script, cmake, uses_torch, environ)
    variables = ("".join(found) for found in _VARIABLE.findall(script))
    reads = {name for name in variables if not _NOT_PASSED.fullmatch(name)}
    name, version = stated.get("name"), str(stated.get("version"))
    extension = Extension(
        name=as_name(name if isinstance(name, str) else guess or root.name),
        version=Version(version).public if is_version(version) else "0",
        uses_torch=uses_torch or has_cuda,
        has_cuda=has_cuda,
        build_requires=_build_requires(tools, script, system, uses_torch or has_cuda),
        declared=None
        if is_static
        else _stored(_declared(stated, script, root), stated.get("python_requires")),
        reads=tuple(sorted(reads)),
    )
    is_known = isinstance(name, str) and (is_static or _is_complete(stated))
    return extension, is_known and not (has_cuda and reads)


def has_gpu_sources(root: Path) -> bool:
    return any(next(root.rglob(f"*{suffix}"), None) for suffix in _GPU_SUFFIXES)


def ask_backend(
    root: Path, found: Extension, uv: Uv, environ: Mapping[str, str]
) -> tuple[Extension, str]:
    """Run a source's build backend for its name, version and requirements. It may write to `root`.

    The text is the switch, such as BUILD_EXT=1, without which it compiles none of its CUDA.
    """
    with _backend(root, found, uv, environ) as metadata:
        made = metadata({})
        version = Version(made.version).public if is_version(made.version) else found.version
        declared = _stored(made.requires or (), made.metadata["Requires-Python"])
        facts: dict[str, object] = {"name": as_name(made.name), "version": version}
        switch = _opt_in(found, metadata) if found.has_cuda and found.reads else ""
    facts |= {"declared": declared, "has_cuda": found.has_cuda and not switch}
    return found.model_copy(update=facts), switch


def with_variables(extension: Extension, environ: Mapping[str, str]) -> Extension:
    """Pass on the switches that its setup.py reads and that the user has set."""
    given = {n: environ[n] for n in extension.reads if _SWITCH.fullmatch(environ.get(n, ""))}
    return extension.model_copy(update={"env": given})


@contextmanager
def _backend(
    root: Path, found: Extension, uv: Uv, environ: Mapping[str, str]
) -> Iterator[Callable[[Mapping[str, str]], PathDistribution]]:
    """Yield a function that has the metadata made, with further variables.

    A stand-in takes the place of torch, since which torch to install is not yet known.
    """
    from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

    def metadata(variables: Mapping[str, str]) -> PathDistribution:
        def run(cmd: Sequence[str], cwd: str | None = None, extra_environ: Any = None) -> None:
            every = {**env, **variables, **(extra_environ or {})}
            done = proc.run(cmd, env=every, cwd=root, timeout_s=_METADATA_TIMEOUT_S)
            if not done.ok:
                raise BuildError(first_error(done.output))

        hooks = BuildBackendHookCaller(
            str(root), backend, system.get("backend-path"), run, str(python)
        )
        out = mkdtemp(dir=scratch)
        try:
            with warnings.catch_warnings(action="ignore"):  # the backend's, passed on
                return PathDistribution(Path(out, hooks.prepare_metadata_for_build_wheel(out)))
        except BackendUnavailable as error:
            raise BuildError(first_error(error.traceback)) from error

    path = root / "pyproject.toml"
    system = Pyproject(path).build_system if path.is_file() else {}
    backend = str(system.get("build-backend", "setuptools.build_meta:__legacy__"))
    with TemporaryDirectory(prefix="gfxsmith-") as scratch:
        python = uv.venv(venv := Path(scratch, "venv"), sys.executable)
        uv.install(python, InstallSpec(found.build_requires, excluded=frozenset({TORCH})))
        (site,) = venv.glob("lib/*/site-packages")
        (site / "_no_torch.py").write_bytes((SCRIPTS_DIR / "no_torch.py").read_bytes())
        (site / "_no_torch.pth").write_text("import _no_torch\n")
        env = {name: environ[name] for name in ("HOME", "LANG", "TMPDIR") if name in environ}
        env |= {
            **recipe_of(found).variants[0].build.env,
            "PATH": f"{python.parent}:{environ.get('PATH', '')}",
        }
        yield metadata


def _opt_in(found: Extension, metadata: Callable[[Mapping[str, str]], object]) -> str:
    """Show a setup.py a GPU. If it makes no CUDA extension, find the switch with which it does."""

    def makes_one(switch: Mapping[str, str]) -> bool | None:
        with TemporaryDirectory(prefix="gfxsmith-") as scratch:
            mark = Path(scratch, "made")
            try:
                metadata({**switch, "FORCE_CUDA": "1", "NO_TORCH_GPU_MARK": str(mark)})
            except BuildError:
                return mark.exists() or None
            return mark.exists()

    if makes_one({}) is not False:
        return ""
    unset = [name for name in found.reads if name not in found.env][:_MAX_SWITCHES]
    switches = ((name, value) for value in ("1", "True") for name in unset)
    return next((f"{name}={value}" for name, value in switches if makes_one({name: value})), "")


def _stored(requirements: Iterable[str], python: object) -> tuple[str, ...]:
    pythons = _valid([f"{PYTHON}{python}"] if isinstance(python, str) and python else ())
    return (*map(without_login, requirements), *(text for text in pythons if text != PYTHON))


def as_name(text: str) -> str:
    """Make a package's name of any text, such as a directory's name."""
    return canonicalize_name(re.sub(r"[^A-Za-z0-9]+", "-", text).strip("-") or "project")


def _compiles_cuda(
    root: Path, script: str, cmake: str, uses_torch: bool, environ: Mapping[str, str]
) -> bool:
    """Sources alone do not say so: a project may only carry another, or compile at first use."""
    if not (uses_torch or re.search(r"nvcc|ext_modules", script)):
        return False
    files = source_files(root, environ)
    if not any(name.endswith(_GPU_SUFFIXES) for name in files):
        return False
    if re.search(r"CUDAExtension|\bnvcc\b", script):
        return True
    if uses_torch and re.search(r"\bCUDA", cmake):
        return True
    helpers = [n for n in files if n.endswith(".py") and not n.endswith("/setup.py")][:_MAX_HELPERS]
    return "ext_modules" in script and any(
        "CUDAExtension" in read_text_or_empty(root / name) for name in helpers
    )


def _build_requires(
    declared: Sequence[str], script: str, system: Mapping[str, Any], uses_torch: bool
) -> tuple[str, ...]:
    backend = str(system.get("build-backend", "setuptools"))
    implied = ["setuptools", "wheel"] if backend.startswith("setuptools") else []
    implied += ["setuptools", "packaging", "ninja"] if uses_torch else []
    implied += ["cmake", "ninja"] if backend.startswith("scikit_build") else []
    implied += ["ninja"] if backend == "mesonpy" else []
    implied += (
        text
        for module, text in {**_UNDECLARED, "packaging": "packaging"}.items()
        if re.search(_IMPORTS.format(module), script, re.MULTILINE)
    )
    return tuple(dict.fromkeys([*map(without_login, declared), *implied]))


def _of_setup_py(text: str) -> dict[str, object]:
    """Return setup()'s arguments. One that is computed is None, and `**` stands for any others."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {"**": None}
    nodes = list(ast.walk(tree))
    uses = [node.id for node in nodes if isinstance(node, ast.Name)]
    # A name that is assigned once, and only handed to setup(), is as good as a literal.
    constants = {
        target.id: node.value
        for node in tree.body
        if isinstance(node, ast.Assign)
        for target in node.targets
        if isinstance(target, ast.Name)
        if uses.count(target.id) == 2 or isinstance(node.value, ast.Constant)
    }

    def value(node: ast.expr) -> object:
        with suppress(ValueError, TypeError, RecursionError, KeyError):
            return ast.literal_eval(constants[node.id] if isinstance(node, ast.Name) else node)
        return None

    calls = [
        node
        for node in nodes
        if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] == "setup"
    ]
    if len(calls) != 1:
        return {"**": None} if text else {}
    return {each.arg or "**": value(each.value) for each in calls[0].keywords}


def _of_setup_cfg(root: Path) -> dict[str, object]:
    parser = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        parser.read_string(read_text_or_empty(root / "setup.cfg"))
    found: dict[str, object] = {}
    for section in {"metadata", "options"}.intersection(parser.sections()):
        found |= {k: None if re.match("(file|attr):", v) else v for k, v in parser[section].items()}
    if parser.has_section("options.extras_require"):
        found["extras_require"] = dict(parser["options.extras_require"])
    return found


def _of_sdist(root: Path) -> dict[str, object]:
    """An old sdist has its requirements only in its egg-info directory."""
    if not (root / "PKG-INFO").is_file():
        return {}
    top = PathDistribution(root)
    eggs = (
        PathDistribution(path)
        for depth in range(3)
        for path in root.glob("*/" * depth + "*.egg-info")
    )
    requires = top.requires or next((e.requires for e in eggs if e.name == top.name), None)
    return {"name": top.name, "version": top.version, "declared": requires or []}


def _is_complete(stated: Mapping[str, object]) -> bool:
    keys = ("install_requires", "extras_require", "**")
    return "declared" in stated or (
        isinstance(stated.get("name"), str) and all(stated.get(key, ()) is not None for key in keys)
    )


def _declared(stated: Mapping[str, object], script: str, root: Path) -> tuple[str, ...]:
    """Return requirements as METADATA has them, where an extra is a marker."""
    if "declared" in stated:
        return tuple(_texts(stated["declared"]))
    found = _texts(stated.get("install_requires"))
    if not found and "requirements.txt" in script and not _is_complete(stated):
        with suppress(UsageError):
            read_pip_file(root / "requirements.txt", listing := Listing(), root)
            found = [line.requirement for line in listing.lines if line.is_standard]
    extras = stated.get("extras_require")
    for key, texts in extras.items() if isinstance(extras, dict) else ():
        extra, _, condition = str(key).partition(":")
        for text, _, marker in (each.partition(";") for each in _texts(texts)):
            markers = (marker, condition, extra and f"extra == {canonicalize_name(extra)!r}")
            joined = " and ".join(f"({each})" for each in markers if each.strip())
            found.append(f"{text} ; {joined}" if joined else text)
    return tuple(found)


def _texts(value: object) -> list[str]:
    items = value.splitlines() if isinstance(value, str) else value
    found = (
        (str(each).partition(" #")[0].strip() for each in items)
        if isinstance(items, list | tuple)
        else ()
    )
    return [each for each in found if each and not each.startswith("#")]


def _valid(texts: Iterable[str]) -> list[str]:
    found = []
    for text in texts:
        with suppress(InvalidRequirement):
            found.append(str(Requirement(text)))
    return found
