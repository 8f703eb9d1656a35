"""Installed as sgl_kernel, which has no wheel for the CPU. Each name imports, and none computes."""

import sys


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*_, **__):
        raise NotImplementedError(f"sgl_kernel.{name} was called")

    return absent


sys.modules["sgl_kernel.kvcacheio"] = sys.modules[__name__]
