"""AMD's simulator, where the user has preloaded it. What it shows is never a GPU."""

import os
from collections.abc import Mapping
from pathlib import Path

from gfxsmith.detect import sysfs
from gfxsmith.model.simulator import CONFIG_PATH, EXPORT, INVOCATION_DIR, RUNTIME_DIR, read_config


def preloaded_simulator() -> Path | None:
    """Return its library, if this process has it. It then answers for /dev/kfd and for sysfs."""
    if not (os.environ.get("LD_PRELOAD") or Path("/etc/ld.so.preload").exists()):
        return None
    import ctypes

    if not (function := getattr(ctypes.CDLL(None), EXPORT, None)):
        return None
    address = ctypes.cast(function, ctypes.c_void_p).value or 0
    for line in Path("/proc/self/maps").read_text(errors="surrogateescape").splitlines():
        span, *_, name = line.split(maxsplit=5)
        start, end = (int(edge, 16) for edge in span.split("-"))
        if start <= address < end:
            return Path(name)
    return None


def simulated_arch(environ: Mapping[str, str]) -> str | None:
    """Read which arch it was told to be, where it looks for that itself."""
    runtime = environ.get("XDG_RUNTIME_DIR")
    usual = f"{runtime}/rocjitsu" if runtime else f"/tmp/rocjitsu-{os.getuid()}"
    for folder in filter(None, (environ.get(INVOCATION_DIR), environ.get(RUNTIME_DIR) or usual)):
        if found := read_config(Path(sysfs.read(Path(folder, CONFIG_PATH)).partition("\n")[0])):
            return found[0]
    return None
