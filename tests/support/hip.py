"""Stand-ins for the HIP runtime and for AMD's simulator. They need the rig's HIP headers."""

import json
import subprocess
from pathlib import Path

from tests.support.smoke import RECIPE

REAL = "/usr/lib/x86_64-linux-gnu/libamdhip64.so"
CXX = ["g++", "-std=c++17", "-D__HIP_PLATFORM_AMD__", "-Wno-attributes"]
TARGET_VERSIONS = {"gfx942": 90402, "gfx1100": 110000}


def with_hip_double(prefix):
    (prefix / "lib").mkdir(parents=True, exist_ok=True)
    flags = ["-O1", "-shared", "-fPIC", f"-I{RECIPE / 'src'}", f'-DREAL_LIBRARY="{REAL}"']
    source = Path(__file__).with_name("hip_double.cpp")
    subprocess.run([*CXX, *flags, source, "-o", prefix / "lib/libamdhip64.so.7"], check=True)
    return prefix


def with_simulator_stand_in(prefix):
    """It can be preloaded and recognized, and simulates nothing."""
    (prefix / "lib").mkdir(parents=True, exist_ok=True)
    argv = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", prefix / "lib/librocjitsu.so"]
    subprocess.run(argv, input="void rj_vm_create(void) {}", text=True, check=True)
    (configs := prefix / "share/rocjitsu/configs").mkdir(parents=True)
    unit = {"name": "cu[0:38]", "type": "compute_unit", "config": [{"key": "k", "value": "1"}]}
    root = {"name": "soc", "type": "soc", "children": [{"type": "xcd", "children": [unit]}]}
    for arch, version in TARGET_VERSIONS.items():
        for name, node in (("a", {}), ("b", {"drm_render_minor": 128}), ("c", {})):
            device = {"gfx_target_version": version, "simd_count": 1216, **node}
            config = {"vm": {"gpu": {"device": device}}, "topology": {"root": root}}
            (configs / f"{name}_{arch}.json").write_text(json.dumps(config))
    (configs / "guest.json").write_text('{"dbt_guest": {"enabled": true}}')
    (configs / "damaged.json").write_text("{")
    return prefix
