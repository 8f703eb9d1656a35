"""rocjitsu, AMD's GPU simulator: finding a copy, and which GPUs it can simulate.

It is a library that, once preloaded, answers for the kernel's driver under the real HIP runtime.
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gfxsmith.base.errors import UsageError
from gfxsmith.hardware import sysfs
from gfxsmith.hardware.arch import arch_of_target_version

RUNTIME_DIR, INVOCATION_DIR = "ROCJITSU_RUNTIME_DIR", "ROCJITSU_INVOCATION_DIR"
CONFIG_PATH = "config_path"  # the file there that names the config
EXPORT = "rj_vm_create"  # by which a loaded copy is known, under any file name
# Early releases keep the part to preload in a library of its own.
_LIBRARIES = [
    f"{directory}{name}"
    for name in ("librocjitsu_kmd.so", "librocjitsu.so")
    for directory in ("lib/", "lib64/", "")
]
_CONFIGS = ("share/rocjitsu/configs", "configs")
_MAX_CONFIG_BYTES = 2**20


@dataclass(frozen=True, slots=True)
class Simulator:
    """A copy of the simulator. `configs` has AMD's description of one GPU for each arch."""

    library: Path
    configs: Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, slots=True)
class Simulating:
    """What to simulate: `everything`, or else the `built` components, for a short time.

    `why_not` is the reason if a simulator was required and is not available.
    """

    simulator: Simulator | None = None
    everything: bool = False
    built: frozenset[str] = frozenset()
    why_not: str = ""


def find_simulator(prefixes: Iterable[Path]) -> Simulator | None:
    """Take the first of these ROCm trees that has the simulator, with its configs."""
    found = (prefix / name for prefix in prefixes for name in _LIBRARIES)
    return next(filter(None, (_with_configs(path) for path in found if path.is_file())), None)


def named_simulator(path: Path) -> Simulator:
    """Open the library that the user named, or the one in a directory that they named."""
    if simulator := _with_configs(path) if path.is_file() else find_simulator([path]):
        return simulator
    if path.is_file():
        raise UsageError(
            f"the simulator {path} has no GPU configs near it",
            hint=f"keep it in its ROCm tree, which has them in {_CONFIGS[0]}",
        )
    raise UsageError(
        f"there is no simulator at {path}",
        hint="give --simulator the path of librocjitsu.so, or of a ROCm tree that has it",
    )


def read_config(path: Path) -> tuple[str, Mapping[str, Any]] | None:
    """Return the arch and contents of a config that simulates a GPU, and None for any other."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        with path.open("rb") as stream:
            config = json.loads(stream.read(_MAX_CONFIG_BYTES))
        arch = arch_of_target_version(config["vm"]["gpu"]["device"]["gfx_target_version"])
        if arch and compute_unit(config["topology"]["root"]):
            return arch, config
    return None


def compute_unit(node: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """Find the first compute unit in a config's topology."""
    if node["type"] == "compute_unit":
        return node
    return next(filter(None, map(compute_unit, node.get("children", ()))), None)


def _with_configs(library: Path) -> Simulator | None:
    """Find a library's configs, whose names change between releases.

    Only those with a render node serve the HIP runtime.
    """
    library = library.resolve()
    for directory in (above / name for above in library.parents[:3] for name in _CONFIGS):
        found = list(filter(None, map(read_config, sorted(directory.glob("*.json"), reverse=True))))
        found.sort(key=lambda pair: "drm_render_minor" in pair[1]["vm"]["gpu"]["device"])
        if found:
            return Simulator(library, dict(found))
    return None


# AMD's simulator, where the user has preloaded it. What it shows is never a GPU.


def preloaded_simulator() -> Path | None:
    """Return its library, if this process has loaded it. It then answers for /dev/kfd and sysfs."""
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
    """Read which arch the preloaded simulator simulates, from the config that it uses."""
    runtime = environ.get("XDG_RUNTIME_DIR")
    usual = f"{runtime}/rocjitsu" if runtime else f"/tmp/rocjitsu-{os.getuid()}"
    for directory in filter(None, (environ.get(INVOCATION_DIR), environ.get(RUNTIME_DIR) or usual)):
        if found := read_config(Path(sysfs.read(Path(directory, CONFIG_PATH)).partition("\n")[0])):
            return found[0]
    return None
