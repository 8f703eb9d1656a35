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
    """An import finder that finds nothing, and makes later loads reuse the runtime's one copy."""

    def __init__(self, modules: list[str]) -> None:
        self._modules = modules
        self._awaits_torch = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._modules:
            self._modules = []
            _share_with_ctypes()
            _share_with_dlopen()
            self._awaits_torch = "torch._C" not in sys.modules
        elif self._awaits_torch and "torch._C" in sys.modules:  # which has loaded the runtime
            self._awaits_torch = False
            _share_with_dlopen()


def _share_with_ctypes() -> None:
    import ctypes

    load = ctypes.CDLL.__init__

    def load_once(library: ctypes.CDLL, name: object, *args: object, **keys: object) -> None:
        load(library, _loaded_copy(name) or name, *args, **keys)  # type: ignore[arg-type]

    if load.__name__ != load_once.__name__:
        ctypes.CDLL.__init__ = load_once  # type: ignore[assignment,method-assign]


def _share_with_dlopen() -> None:
    """Give the loaded runtime the other names by which compiled code opens it.

    Before it looks at any file, the loader compares the name, even a whole path, with the soname of
    each library that it has. So an empty library of that soname, which links the real one, will do.
    """
    import _ctypes

    roots = (*map(os.environ.get, ("ROCM_PATH", "ROCM_HOME", "HIP_PATH")), "/opt/rocm")
    directories = dict.fromkeys(f"{root.rstrip('/')}/lib" for root in roots if root)
    for library in _RUNTIME:
        if not (own := _loaded_copy(f"{library}.so")):
            continue
        major = ".".join(own.rpartition("/")[2].split(".")[:3])
        files = dict.fromkeys((f"{library}.so", major))
        paths = (f"{directory}/{file}" for directory in directories for file in files)
        for name in (*files, *(path for path in paths if os.access(path, os.F_OK))):
            try:
                _ctypes.dlopen(name, os.RTLD_NOLOAD)
            except OSError:
                _load_alias(name, own)


def _load_alias(name: str, target: str) -> None:
    import _ctypes
    import tempfile

    try:
        with tempfile.NamedTemporaryFile(prefix="gfxsmith-alias-") as file:
            file.write(_empty_library(name, target))
            file.flush()
            _ctypes.dlopen(file.name, os.RTLD_LOCAL)
    except OSError as error:
        sys.stderr.write(f"gfxsmith: {name} may load a second copy of {target}: {error}\n")


def _empty_library(soname: str, needed: str) -> bytes:
    """Return a 64-bit ELF library for the machine of `needed`, with no code and no symbols."""
    from struct import pack

    with open(needed, "rb") as stream:  # noqa: PTH123
        identity = stream.read(24)  # the class, the byte order, the type and the machine
    strings = b"\0" + os.fsencode(soname) + b"\0" + os.fsencode(needed) + b"\0"
    dynamic, symbols, hashes, names = 232, 360, 384, 400  # offsets
    tags = {"needed": (1, strings.index(0, 1) + 1), "soname": (14, 1), "hash": (4, hashes)}
    tags |= {"strtab": (5, names), "strsz": (10, len(strings)), "symtab": (6, symbols)}
    tags |= {"syment": (11, 24), "null": (0, 0)}
    segments = (  # the type, the offset, the size and the alignment; none is executable
        (1, 0, names + len(strings), 0x10000),  # PT_LOAD
        (2, dynamic, symbols - dynamic, 8),  # PT_DYNAMIC
        (0x6474E551, 0, 0, 16),  # PT_GNU_STACK
    )
    parts = [identity, pack("=QQQI6H", 0, 64, 0, 0, 64, 56, len(segments), 0, 0, 0)]
    parts += (pack("=II6Q", kind, 6, at, at, at, size, size, by) for kind, at, size, by in segments)
    parts += (pack("=qQ", *entry) for entry in tags.values())
    return b"".join([*parts, bytes(24), pack("=4I", 1, 1, 0, 0), strings])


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
