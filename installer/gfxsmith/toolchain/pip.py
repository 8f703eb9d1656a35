"""AMD's pip packages as a compiler: one copy in the cache serves every environment."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

from gfxsmith import proc
from gfxsmith.errors import BuildError
from gfxsmith.events import Sink, Started
from gfxsmith.files import json_digest, remove
from gfxsmith.locking import locked
from gfxsmith.logs.errors import first_error
from gfxsmith.model.toolchain import RocmTree, Toolchain
from gfxsmith.toolchain.system import open_tree, tree_at

DEVEL, CORE = "_rocm_sdk_devel", "_rocm_sdk_core"
LIBRARIES = ("lib", "lib/rocm_sysdeps/lib")
_READY = "root.txt"


def trees_in(site: Iterable[Path]) -> tuple[RocmTree, ...]:
    """The development trees that an environment has already unpacked."""
    return tuple(filter(None, (tree_at(folder / DEVEL) for folder in site)))


def provide(
    folder: Path,
    requirement: str,
    make_venv: Callable[[Path], None],
    environ: Mapping[str, str],
    emit: Sink,
    deadline: float | None = None,
) -> Toolchain:
    """`make_venv` makes a venv that holds the requirement."""
    venv = folder / f"rocm-{json_digest(requirement)[:16]}"
    with locked(venv.with_suffix(".lock"), "ROCm's development packages", emit, deadline):
        if not (venv / _READY).is_file():
            emit(Started("fetching", f"{requirement} (several GB, once)"))
            remove(venv)
            make_venv(venv)
            _rocm_sdk(venv, ["init"], environ)
            root = _rocm_sdk(venv, ["path", "--root"], environ)
            (venv / _READY).write_text(root.strip().rpartition("\n")[2], encoding="utf-8")
    root_folder = Path((venv / _READY).read_text(encoding="utf-8"))
    if not (tree := tree_at(root_folder)):
        raise BuildError(
            f"{root_folder} has no hipcc, or no HIP headers",
            hint=f"delete {venv} and run again, or name another ROCm with --rocm PATH",
        )
    return open_sdk(tree, environ)


def open_sdk(
    tree: RocmTree, environ: Mapping[str, str], provider: Literal["pip", "tarball"] = "pip"
) -> Toolchain:
    """A ROCm that is not where it was built for, so that its tools must be told of its folders.

    The packages split it over two trees.
    """
    devel = tree.prefix
    core = devel.with_name(CORE) if provider == "pip" else devel
    libraries = dict.fromkeys(root / lib for root in (devel, core) for lib in LIBRARIES)
    folders = {
        "HIP_CLANG_PATH": [devel / "lib/llvm/bin"],
        "HIP_DEVICE_LIB_PATH": [core / "lib/llvm/amdgcn/bitcode"],
        "LD_LIBRARY_PATH": list(libraries),
        "CMAKE_PREFIX_PATH": [devel, devel / "lib/rocm_sysdeps"],
    }
    joined = {
        name: ":".join(str(p) for p in paths if p.is_dir()) for name, paths in folders.items()
    }
    extra = {name: value for name, value in joined.items() if value}
    return open_tree(tree, environ, provider=provider, extra_env=extra)


def _rocm_sdk(venv: Path, arguments: list[str], environ: Mapping[str, str]) -> str:
    answer = proc.run([venv / "bin/python", "-I", "-m", "rocm_sdk", *arguments], env=environ)
    if not answer.ok:
        raise BuildError(
            f"rocm-sdk {' '.join(arguments)} failed: {first_error(answer.output)}",
            hint="check the free disk space, or name another ROCm with --rocm PATH",
        )
    return answer.stdout
