"""Gives the user's own pip, CMake and hipcc the environment's archs and a matching compiler.

Every `run` and `env` comes here, so nothing is downloaded unless that is asked for, and a compiler
is run only the first time that it is seen. LD_LIBRARY_PATH is never set: a program would load that
ROCm's HIP beside torch's.
"""

import json
import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from gfxsmith.base.errors import BuildError, ResolveError
from gfxsmith.base.events import Sink
from gfxsmith.base.files import json_digest, publishing, read_text_or_empty, write_json
from gfxsmith.base.text import release_of
from gfxsmith.config.settings import Settings
from gfxsmith.environment import managed
from gfxsmith.environment.environment import Environment
from gfxsmith.hardware.arch import Default
from gfxsmith.hardware.host import Detection
from gfxsmith.operations.catalog import catalog
from gfxsmith.toolchain.installed import DISTRIBUTION, find_trees, open_tree, tree_at
from gfxsmith.toolchain.toolchain import Compiler, RocmTree

_NAMING_A_ROCM = ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")
_PACKAGE = "lib/cmake/hip"
# CMake reads a package's version file before it decides to use the package. This one only sets the
# archs, which hip-config.cmake takes from no environment variable, and lets the search go on.
_SETS_TARGETS = """\
if(NOT DEFINED GPU_TARGETS AND NOT DEFINED AMDGPU_TARGETS)
  if(CMAKE_HIP_ARCHITECTURES)
    set(GPU_TARGETS "${{CMAKE_HIP_ARCHITECTURES}}" CACHE STRING "AMD GPU targets to compile for")
  else()
    set(GPU_TARGETS "{archs}" CACHE STRING "AMD GPU targets to compile for")
  endif()
endif()
set(PACKAGE_VERSION_UNSUITABLE TRUE)
"""


def variables(
    environment: Environment,
    detection: Detection,
    settings: Settings,
    emit: Sink,
    *,
    fetching: bool = False,
) -> dict[str, str]:
    """Return the variables for builds. Where one is a search path, it has only our entries."""
    directory, groups = settings.cache_dir / "activation", []
    if environment.record or not isinstance(detection.arch, Default):
        groups.append(_arch_variables(detection, directory))
    release = _hip_release(environment, settings)
    compiler = _first_compiler(environment, release, settings, directory)
    if fetching and not compiler:
        _fetch(environment, detection.build_for, settings, emit)
        compiler = _first_compiler(environment, release, settings, directory)
    theirs = {Path(p).resolve() for p in map(settings.environ.get, _NAMING_A_ROCM) if p}
    if compiler and theirs <= {Path(compiler["ROCM_HOME"]).resolve()}:
        groups.append(compiler)
    elif release and not theirs:  # parts of two ROCms must not be mixed
        groups.append(_placeholder(release, environment.flag, directory))
    names = dict.fromkeys(name for group in groups for name in group)
    return {name: os.pathsep.join(g[name] for g in groups if name in g) for name in names}


def _arch_variables(detection: Detection, directory: Path) -> dict[str, str]:
    """torch and hipcc each read a variable. CMake's HIP language asks rocm_agent_enumerator."""
    archs = detection.build_for
    found = {"PYTORCH_ROCM_ARCH": ";".join(archs), "HCC_AMDGPU_TARGET": ",".join(archs)}
    files = {
        "target.lst": "".join(f"{arch}\n" for arch in archs),
        "bin/rocm_agent_enumerator": '#!/bin/sh\ncat "${ROCM_TARGET_LST:-${0%/*}/../target.lst}"\n',
        f"{_PACKAGE}/hip-config.cmake": "",
        f"{_PACKAGE}/hip-config-version.cmake": _SETS_TARGETS.format(archs=";".join(archs)),
    }
    if prefix := _written(files, directory):
        found |= {"CMAKE_PREFIX_PATH": str(prefix), "hip_ROOT": str(prefix)}
        # This serves a project that puts ROCm's own enumerator first. With a GPU it would mislead
        # the libraries that ask the enumerator at run time.
        if not any(gpu.visible for gpu in detection.gpus):
            found["ROCM_TARGET_LST"] = str(prefix / "target.lst")
    return found


def _hip_release(environment: Environment, settings: Settings) -> tuple[int, ...] | None:
    """Return the HIP release that a compiler must have, or None if any will do."""
    torch, record = environment.python.torch, environment.record
    if torch and torch.hip:
        return release_of(torch.hip)
    if not (record and record.stack):
        return None
    stack = catalog(settings, record).stacks.get(record.stack)
    return stack.hip_release if stack else None


def _first_compiler(
    environment: Environment, release: tuple[int, ...] | None, settings: Settings, directory: Path
) -> dict[str, str] | None:
    for tree in _trees(environment, settings, cached=release is not None):
        if release in (None, tree.hip_release):
            with suppress(BuildError):  # its hipcc does not run
                return _compiler_variables(tree, settings, directory)
    return None


def _trees(environment: Environment, settings: Settings, *, cached: bool) -> Iterator[RocmTree]:
    """Yield the ROCms that have a compiler: the user's, the environment's, and all others."""
    prefixes = [Path(p) for p in map(settings.environ.get, _NAMING_A_ROCM) if p]
    # An environment that came with a clone could name any program as its hipcc.
    if not environment.managed or managed.is_trusted(environment.path):
        if environment.record and environment.record.rocm_prefix:
            prefixes.append(environment.record.rocm_prefix)
        if os.path.isabs(settings.rocm):  # noqa: PTH117 - it may be a word or a URL
            prefixes.append(Path(settings.rocm))
        sites = environment.python.site
        if environment.managed:  # by the path that outlasts this generation
            sites = tuple(environment.path.glob("lib/python*/site-packages"))
        prefixes += (site / "_rocm_sdk_devel" for site in sites)
    yield from filter(None, map(tree_at, prefixes))
    yield from find_trees(settings.environ, settings.sysroot)
    if cached:
        toolchains = settings.cache_dir / "toolchains"
        sdks = (Path(read_text_or_empty(p)) for p in sorted(toolchains.glob("rocm-*/root.txt")))
        yield from filter(None, map(tree_at, (*sdks, *sorted(toolchains.glob("tarball-*")))))


def _compiler_variables(tree: RocmTree, settings: Settings, directory: Path) -> dict[str, str]:
    """Return a toolchain's variables, which are stored because finding them runs its hipcc."""
    identity = [str(tree.prefix), tree.hip_version, (tree.prefix / "bin/hipcc").stat().st_mtime_ns]
    note = directory / f"compiler-{json_digest(identity)[:16]}.json"
    with suppress(OSError, ValueError, TypeError, KeyError):
        if Path((stored := dict(json.loads(note.read_bytes())))["HIPCXX"]).exists():
            return stored
    from gfxsmith.toolchain.downloaded import DEVEL, open_sdk  # slow to import

    if tree.prefix.name == DEVEL:
        toolchain = open_sdk(tree, settings.environ)
    elif tree.prefix.parent == settings.cache_dir / "toolchains":
        toolchain = open_sdk(tree, settings.environ, "tarball")
    else:
        toolchain = open_tree(tree, settings.environ)
    found = {name: value for name, value in toolchain.env.items() if name != "LD_LIBRARY_PATH"}
    found["HIPCXX"] = f"{toolchain.clang[0]}++"  # CMake refuses hipcc
    if tree.prefix != DISTRIBUTION:
        found["PATH"] = str(tree.prefix / "bin")
        found.setdefault("CMAKE_PREFIX_PATH", str(tree.prefix))
    with suppress(OSError):
        write_json(note, found)
    return found


def _placeholder(release: tuple[int, ...], flag: str, directory: Path) -> dict[str, str]:
    """Stand in for a missing compiler, so that whatever tries to compile says how to get it.

    ROCM_PATH and HIP_PATH are left unset, as ROCm's libraries read them at run time.
    """
    text = (
        f"gfxsmith: there is no compiler for HIP {'.'.join(map(str, release))} here yet. "
        f'To download it once, run: eval "$(gfxsmith env --fetch-compiler {flag})", '
        "or add --fetch-compiler to gfxsmith run"
    )
    header = f"#ifndef __HIPCC_RTC__\n#error {json.dumps(text)}\n#endif\n"
    files = {
        "bin/hipcc": f"#!/bin/sh\nprintf '%s\\n' {shlex.quote(text)} >&2\nexit 127\n",
        "include/hip/hip_runtime.h": header,
        "include/hip/hip_runtime_api.h": header,
        f"{_PACKAGE}/hip-config.cmake": (
            "set(${CMAKE_FIND_PACKAGE_NAME}_FOUND FALSE)\n"
            f"set(${{CMAKE_FIND_PACKAGE_NAME}}_NOT_FOUND_MESSAGE [==[{text}]==])\n"
        ),
    }
    if not (prefix := _written(files, directory)):
        return {}
    return {
        "ROCM_HOME": str(prefix),
        "PATH": str(prefix / "bin"),
        "CMAKE_PREFIX_PATH": str(prefix),
        # CMake hides what a compiler prints, but shows the name of one that it cannot find.
        "HIPCXX": f"{prefix}/no-compiler-yet/run: gfxsmith env --fetch-compiler",
    }


def _written(files: Mapping[str, str], directory: Path) -> Path | None:
    """Return a directory that has these files, or None if the cache cannot be written."""
    prefix = directory / json_digest(files)[:16]
    if os.pathsep in str(prefix):
        return None
    if not prefix.is_dir():
        with suppress(OSError), publishing(prefix) as pending:
            for name, text in files.items():
                (pending / name).parent.mkdir(parents=True, exist_ok=True)
                (pending / name).write_text(text, "utf-8", "surrogateescape")
                if name.startswith("bin/"):
                    (pending / name).chmod(0o755)
    return prefix if prefix.is_dir() else None


def _fetch(
    environment: Environment, archs: tuple[str, ...], settings: Settings, emit: Sink
) -> None:
    """Download the stack's compiler into the cache: its packages, or else its tarball."""
    from gfxsmith.cache.local import in_use
    from gfxsmith.operations.installed_stack import installed_stack
    from gfxsmith.operations.services import Services

    known = catalog(settings, environment.record)
    if not (stack := installed_stack(environment, archs, known)):
        raise ResolveError(
            f"{environment.path} has no stack, so no compiler belongs to it",
            hint="install torch or rocm there first, or install a ROCm with gfxsmith system rocm",
        )
    tarball = stack.tarball_for(map(known.archs.info, archs))
    if stack.toolchain and not (tarball and settings.rocm == "tarball"):
        compiler = Compiler("pip", "asked for", whole=True)
    elif tarball:
        compiler = Compiler("tarball", "asked for", tarball=tarball, whole=True)
    else:
        raise ResolveError(
            f"stack {stack.name} has no compiler that can be installed without root",
            hint=f"install its ROCm with gfxsmith system rocm=={stack.rocm}, "
            "or choose a stack that includes a compiler (see gfxsmith list)",
        )
    with in_use(settings.cache_dir):
        Services(settings, emit).toolchains.provide(compiler, stack, archs, environment.python)
