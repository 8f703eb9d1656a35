"""Loads ROCm's libraries when a component that links them is first imported.

The loader reads LD_LIBRARY_PATH only when a process starts, but it reuses a library that is already
loaded under the name that it seeks. An environment has a copy, which .pth files call.
"""

import os
import sys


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
