"""Just enough of torch, over numpy, for the probe to believe in a GPU. STAND_IN_* steers it."""

import os
from types import SimpleNamespace

import ml_dtypes
import numpy as np

__version__ = "0+stand-in"
version = SimpleNamespace(hip=os.environ.get("STAND_IN_HIP", "7.0") or None)
float32, float16, bfloat16, uint8 = np.float32, np.float16, ml_dtypes.bfloat16, np.uint8
current = None


class Tensor:
    def __init__(self, array, device="cpu"):
        self.array, self.shape = array, array.shape
        self.device = SimpleNamespace(type=device.partition(":")[0])

    def reshape(self, shape):
        return Tensor(self.array.reshape(shape))

    def to(self, device):
        return Tensor(self.array, device)

    def cpu(self):
        return Tensor(self.array)

    def float(self):
        return Tensor(np.ascontiguousarray(self.array, np.float32))

    def double(self):
        return Tensor(self.array.astype(np.float64))

    def data_ptr(self):
        return self.array.ctypes.data

    def numel(self):
        return self.array.size

    detach = contiguous = lambda self: self


def frombuffer(data, dtype):
    return Tensor(np.frombuffer(data, dtype))


def full(*arguments, **options):
    return None


def _set_device(device):
    global current
    current = device
    if error := os.environ.get("STAND_IN_ERROR"):
        raise RuntimeError(error)


cuda = SimpleNamespace(
    set_device=_set_device,
    get_device_properties=lambda device: SimpleNamespace(
        name="Stand-in", gcnArchName=os.environ.get("STAND_IN_ARCH", "gfx942:sramecc+:xnack-")
    ),
    synchronize=lambda: None,
    empty_cache=lambda: None,
)
