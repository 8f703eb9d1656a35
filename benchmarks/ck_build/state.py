"""Where a run keeps its files and what it has measured, so that it can be stopped and resumed."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

import gfxsmith.engine
from gfxsmith.base.files import json_digest, tree_digests, write_json
from tests.support.ck import RECIPE
from tests.support.paths import RIG_DATA
from tests.support.toolchains import system

ARCH = "gfx942"
TORCH_PYTHON = RIG_DATA / "rocm-torch/bin/python"


def default_folder() -> Path:
    measured = [tree_digests(path) for path in (RECIPE, *map(Path, gfxsmith.engine.__path__))]
    digest = json_digest([system().identity, *measured])
    return Path(tempfile.gettempdir(), f"gfxsmith-ck-benchmark-{digest[:12]}")


class State:
    """`state[section][name]` is one measurement. Stages may run side by side in one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._file = self.folder / "results.json"

    def __getitem__(self, section: str) -> dict[str, Any]:
        found: dict[str, Any] = self._read().get(section, {})
        return found

    def record(self, section: str, name: str, value: object) -> None:
        with self._changing() as results:
            results.setdefault(section, {})[name] = value
        print(f"{section}: {name}: {value}"[:160], flush=True)

    def forget(self, section: str) -> None:
        with self._changing() as results:
            results.pop(section, None)

    def _read(self) -> dict[str, Any]:
        return json.loads(self._file.read_bytes()) if self._file.exists() else {"schema": 1}

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        with FileLock(self.folder / "results.lock"):
            results = self._read()
            yield results
            write_json(self._file, results)
