"""Stands in for torch while a setup.py is asked for its metadata, and nothing is built.

A .pth file imports it. Every name below `torch` exists. There is a GPU only if
NO_TORCH_GPU_MARK names a file, which is made when a CUDA extension is.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import MagicMock

_MARK = os.environ.get("NO_TORCH_GPU_MARK")


def _extension(name: str, sources: Any = (), *arguments: Any, **options: Any) -> Any:
    from setuptools import Extension

    return Extension(name, [])


def _cuda_extension(*arguments: Any, **options: Any) -> Any:
    if _MARK:
        Path(_MARK).touch()
    return _extension(*arguments, **options)


def _values_of(module: str) -> dict[str, Any]:
    if module == "torch":
        return {"__version__": "2.99.0"}  # newer than any lower limit
    if module == "torch.version":
        return {"__version__": "2.99.0", "cuda": "12.4", "hip": None}
    if module == "torch.cuda":
        return {"is_available": lambda: bool(_MARK), "device_count": lambda: int(bool(_MARK))}
    if module != "torch.utils.cpp_extension":
        return {}
    from setuptools.command.build_ext import build_ext

    builder = type("BuildExtension", (build_ext,), {"with_options": classmethod(lambda c, **_: c)})
    kinds = {"CppExtension": _extension, "CUDAExtension": _cuda_extension}
    return {
        **kinds,
        "BuildExtension": builder,
        "CUDA_HOME": _MARK and sys.prefix,
        "ROCM_HOME": None,
    }


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__config__":
            raise AttributeError(name)
        full = f"{self.__name__}.{name}"
        if "torch.utils.cpp_extension".startswith(full) or full in ("torch.version", "torch.cuda"):
            __import__(full)
            return sys.modules[full]
        return MagicMock(name=full)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if name.split(".")[0] == "torch" else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(_values_of(module.__name__))


sys.meta_path.insert(0, _Finder())
