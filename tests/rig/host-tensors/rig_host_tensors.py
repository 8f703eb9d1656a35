"""Gives the build-only torch one "cuda" device when it is imported. See backend.cpp."""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path
from types import SimpleNamespace


class _Finder:
    def find_spec(self, name, path=None, target=None):
        if name != "torch":
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: _load(module, run)
        return spec


def _load(torch, run):
    """torch asks for its CUDA hooks once, as it loads, so the backend comes first."""
    hip = ctypes.CDLL(os.environ.get("TRITON_LIBHIP_PATH", "libamdhip64.so"), os.RTLD_GLOBAL)
    for name in ("libtorch_global_deps.so", "libc10.so", "libtorch_cpu.so"):
        ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / name), os.RTLD_GLOBAL)
    backend = ctypes.CDLL(str(Path(__file__).with_suffix(".backend")), os.RTLD_GLOBAL)
    run(torch)

    def properties(device=None):
        name, arch = ctypes.create_string_buffer(256), ctypes.create_string_buffer(256)
        units, wave = ctypes.c_int(), ctypes.c_int()
        if backend.host_tensors_open(name, arch, ctypes.byref(units), ctypes.byref(wave)):
            raise RuntimeError("No HIP GPUs are available")
        return SimpleNamespace(
            name=name.value.decode(),
            gcnArchName=arch.value.decode(),
            multi_processor_count=units.value,
            warp_size=wave.value,
            major=9,
            minor=4,
            total_memory=2**32,
        )

    def count():
        devices = ctypes.c_int()
        return 0 if hip.hipGetDeviceCount(ctypes.byref(devices)) else devices.value

    def synchronize(device=None):
        if error := hip.hipDeviceSynchronize():
            raise RuntimeError(f"HIP error: {error}")

    def seed(number):
        backend.host_tensors_seed(ctypes.c_uint64(number))

    own = {
        "_lazy_init": lambda: None,
        "empty_cache": lambda: None,
        "set_device": lambda device: properties(),
        "get_device_properties": properties,
        "get_device_capability": lambda device=None: (9, 4),
        "device_count": count,
        "is_available": lambda: count() > 0,
        "synchronize": synchronize,
        "current_device": lambda: 0,
        "current_stream": lambda device=None: SimpleNamespace(cuda_stream=0),
        "_exchange_device": lambda device: 0,
        "_maybe_exchange_device": lambda device: 0,
        "is_current_stream_capturing": lambda: False,
        "manual_seed": seed,
        "manual_seed_all": lambda number: seed(number),  # dynamo wants each to be its own object
    }
    vars(torch.cuda).update(own)
    torch._C._cuda_getCurrentRawStream = lambda device: 0


sys.meta_path.insert(0, _Finder())
