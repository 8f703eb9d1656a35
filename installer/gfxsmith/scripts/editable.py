"""Imports an editable project's Python from its directory, and what was built from here.

A copy is installed with each such project, and ends with a call of `install`.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from typing import Any


class _Finder:
    def __init__(self, sources: dict[str, str], built: dict[str, str]) -> None:
        self._sources, self._built = sources, built

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in self._built:
            here = os.path.dirname(__file__)  # noqa: PTH120 - pathlib would slow every start
            return spec_from_file_location(name, f"{here}/{self._built[name]}")
        if name not in self._sources:
            return None
        usual, source = PathFinder.find_spec(name), self._sources[name]
        if usual and usual.origin:  # such as another checkout, in the current directory
            return usual
        for file in (f"{source}/__init__.py", source):
            if os.path.isfile(file):  # noqa: PTH113
                return spec_from_file_location(name, file)
        if not os.path.isdir(source):  # noqa: PTH112
            raise ModuleNotFoundError(
                f"{name} is installed from {source}, which is gone", name=name
            )
        namespace = ModuleSpec(name, None, is_package=True)
        others = usual.submodule_search_locations if usual else None
        namespace.submodule_search_locations = [source, *(others or ())]
        return namespace


def install(sources: dict[str, str], built: dict[str, str]) -> None:
    sys.meta_path.insert(0, _Finder(sources, built))
