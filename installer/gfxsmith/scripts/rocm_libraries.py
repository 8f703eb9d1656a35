"""Loads ROCm's libraries when a component that links them is first imported.

The loader reads LD_LIBRARY_PATH only when a process starts, but it reuses a library that is already
loaded under the name that it seeks. An environment has a copy, which .pth files call.
"""

import os
import sys

# A second copy of one of these has its own state, and that of comgr aborts the process.
_RUNTIME = ("libamdhip64", "libhiprtc", "libhsa-runtime64", "libamd_comgr")


class _Preloader:
    """An import finder that finds nothing."""

    def __init__(self, modules: list[str], libraries: list[str], folders: list[str]) -> None:
        self._modules, self._libraries, self._folders = modules, libraries, folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._modules:
            return
        self._modules = []
        import ctypes

        site = os.path.dirname(__file__)  # noqa: PTH120 (pathlib would slow every start)
        for library in self._libraries:
            try:
                ctypes.CDLL(os.path.join(site, library))  # noqa: PTH118
            except OSError as error:
                sys.stderr.write(f"{name} needs a ROCm library that does not load: {error}\n")
        # For the programs that it starts.
        folders = [os.path.join(site, folder) for folder in self._folders]  # noqa: PTH118
        folders += filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        os.environ["LD_LIBRARY_PATH"] = ":".join(dict.fromkeys(folders))


def provide(modules: list[str], libraries: list[str], folders: list[str]) -> None:
    """A relative path starts from site-packages."""
    sys.meta_path.insert(0, _Preloader(modules, libraries, folders))


class _Sharer:
    """An import finder that finds nothing, and makes ctypes reuse the runtime that is loaded."""

    def __init__(self, modules: list[str]) -> None:
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in self._modules:
            return
        self._modules = []
        import ctypes

        load = ctypes.CDLL.__init__

        def load_once(library: ctypes.CDLL, name: object, *args: object, **keys: object) -> None:
            load(library, _loaded_copy(name) or name, *args, **keys)  # type: ignore[arg-type]

        ctypes.CDLL.__init__ = load_once  # type: ignore[assignment,method-assign]


def _loaded_copy(name: object) -> "str | None":
    """Return the path of this process's copy of a run-time library, unless its version differs."""
    if not isinstance(name, (str, os.PathLike)):
        return None
    wanted = str(name).rpartition("/")[2].split(".")
    if wanted[0] not in _RUNTIME:
        return None
    try:
        with open("/proc/self/maps", errors="surrogateescape") as maps:  # noqa: PTH123
            paths = [line[line.index("/") :].rstrip("\n") for line in maps if "/" in line]
    except OSError:
        return None
    for path in paths:
        loaded = path.rpartition("/")[2].split(".")
        shared = min(len(wanted), len(loaded), 3)  # as far as the major version
        if loaded[:shared] == wanted[:shared] and not path.endswith(" (deleted)"):
            return path
    return None


def share_runtime(modules: list[str]) -> None:
    """Keep these modules from opening another HIP, by its bare name or through ROCM_PATH."""
    sys.meta_path.insert(0, _Sharer(modules))
