"""Runs a child process on AMD's simulator, within limits of time and memory."""

import re
import tempfile
import time
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import psutil

from gfxsmith.base import proc
from gfxsmith.base.files import write_json
from gfxsmith.hardware.arch import DATA
from gfxsmith.hardware.host import MASKS, OVERRIDE
from gfxsmith.hardware.simulator import (
    CONFIG_PATH,
    INVOCATION_DIR,
    RUNTIME_DIR,
    Simulator,
    compute_unit,
)

MAX_MEMORY_BYTES = 10**9
# A whole MI300X takes 1.6 GB and 4 s to start, and runs no faster: the simulator has one thread.
COMPUTE_UNITS = 4
_WATCH_S = 0.05
_HEADROOM = 0.95  # a child grows between two measurements
_PRIVATE_KB = re.compile(r"^Rss(?:Anon|Shmem):\s*(\d+)", re.MULTILINE)
# What AMD's own launcher sets.
_RUNTIME = {
    "HSA_ENABLE_SDMA": "1",
    "HSA_NO_SCRATCH_RECLAIM": "1",
    "ROCPROFILER_REGISTER_ENABLED": "0",
}


@dataclass(frozen=True, slots=True)
class SimulatorFault:
    """What some copies of the simulator get wrong, and HIP source that writes 1 on the others."""

    summary: str
    probe: str


@dataclass(frozen=True, slots=True)
class Simulation:
    """One simulated GPU. `env` is the whole environment of a child that is to see it.

    `deadline` is a reading of `time.monotonic`.
    """

    arch: str
    env: Mapping[str, str]
    deadline: float | None = None

    @classmethod
    def of(cls, simulator: Simulator, arch: str, env: Mapping[str, str], scratch: Path) -> Self:
        """Configure the simulator for an arch, in a new directory under `scratch`."""
        directory = Path(tempfile.mkdtemp(prefix="simulator-", dir=scratch)).absolute()
        write_json(directory / "config.json", _cut_down(simulator.configs[arch]))
        (directory / CONFIG_PATH).write_text(f"{directory / 'config.json'}\n", encoding="utf-8")
        # LD_PRELOAD is split at spaces and colons. A link to the directory keeps $ORIGIN right.
        (directory / "lib").symlink_to(simulator.library.parent)
        preload = (
            f"{directory / 'lib' / simulator.library.name} {env.get('LD_PRELOAD', '')}".strip()
        )
        kept = {
            name: value
            for name, value in env.items()
            if name not in (*MASKS, INVOCATION_DIR) and not name.startswith(OVERRIDE)
        }
        own = {"LD_PRELOAD": preload, RUNTIME_DIR: str(directory), "TMPDIR": str(directory)}
        return cls(arch, {**kept, **_RUNTIME, **own, "OMP_NUM_THREADS": "1"})

    @property
    def is_late(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    def for_share(self, shares: int) -> Self:
        """Return a copy whose deadline allows one of `shares` equal parts of the time left."""
        if self.deadline is None:
            return self
        now = time.monotonic()
        return replace(self, deadline=now + (self.deadline - now) / shares)

    def wait(self, child: proc.Child, timeout_s: float) -> tuple[proc.Finished, bool]:
        """Wait for the child's end, and tell whether it was stopped for its memory."""
        ends = time.monotonic() + timeout_s
        while not (finished := child.poll()):
            too_large = _private_bytes(child.pid) > MAX_MEMORY_BYTES * _HEADROOM
            if too_large or self.is_late or time.monotonic() >= ends:
                return child.wait(0), too_large
            time.sleep(_WATCH_S)
        return finished, False


def is_reliable(arch: str) -> bool:
    """Tell whether the simulator is known to compute this arch's code as a GPU does."""
    return bool(_simulator_data()["archs"].get(arch, {}).get("reliable"))


def known_faults() -> dict[str, SimulatorFault]:
    return {name: SimulatorFault(**table) for name, table in _simulator_data()["faults"].items()}


@cache
def _simulator_data() -> dict[str, Any]:
    return tomllib.loads((DATA / "simulator.toml").read_text(encoding="utf-8"))


def _private_bytes(pid: int | None) -> int:
    """Of a process and all below it that have the simulator, as a compiler at first use has not.

    Mapped libraries do not count: the kernel can drop them.
    """
    total_kb = 0
    with suppress(psutil.Error, OSError):
        for process in (parent := psutil.Process(pid), *parent.children(recursive=True)):
            if process is not parent and "LD_PRELOAD" not in process.environ():
                continue
            status = Path(f"/proc/{process.pid}/status").read_text(errors="replace")
            total_kb += sum(map(int, _PRIVATE_KB.findall(status)))
    return total_kb * 1024


def _cut_down(config: Mapping[str, Any]) -> dict[str, Any]:
    """The same GPU with one die, one shader engine and a few compute units."""
    device = dict(config["vm"]["gpu"]["device"])
    device |= {
        "simd_count": COMPUTE_UNITS * device.get("simd_per_cu", 4),
        "num_shader_engines": 1,
        "num_shader_arrays_per_engine": 1,
        "num_cu_per_sh": COMPUTE_UNITS,
    }
    units = {**(compute_unit(config["topology"]["root"]) or {}), "name": f"cu[0:{COMPUTE_UNITS}]"}
    die = [
        {"name": "l2", "type": "l2_cache"},
        {"name": "cp", "type": "command_processor"},
        {"name": "se[0:1]", "type": "shader_engine", "children": [units]},
    ]
    chip = [
        {"name": "vram", "type": "gpu_memory"},
        {"name": "xcd[0:1]", "type": "xcd", "children": die},
    ]
    ends = {"i": 1, "j": 1, "k": COMPUTE_UNITS}
    ranges = [{"var_name": name, "start": 0, "end": end} for name, end in ends.items()]
    links = [
        {"pattern": pattern, "for_ranges": ranges, "latency": 1}
        for pattern in (
            "xcd[i].cp.req_[k] -> xcd[i].se[j].cu[k].cpl",
            "xcd[i].se[j].cu[k].req -> xcd[i].l2.cpl_[k]",
        )
    ]
    return {
        **config,
        "num_threads": 1,
        "vm": {**config["vm"], "gpu": {"device": device}},
        "topology": {"root": {"name": "soc", "type": "soc", "children": chip}, "links": links},
    }
