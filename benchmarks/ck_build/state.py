"""Where a run keeps its files and what it has measured, so that it can be stopped and resumed."""

import json
import tempfile
import threading
from pathlib import Path
from typing import Any

from gfxsmith.builder import engine
from gfxsmith.files import json_digest, tree_digests, write_json
from tests.support.ck import RECIPE
from tests.support.paths import RIG_DATA
from tests.support.toolchains import system

ARCH = "gfx942"
TORCH_PYTHON = RIG_DATA / "rocm-torch/bin/python"


def default_folder() -> Path:
    measured = [tree_digests(path) for path in (RECIPE, *map(Path, engine.__path__))]
    digest = json_digest([system().identity, *measured])
    return Path(tempfile.gettempdir(), f"gfxsmith-ck-benchmark-{digest[:12]}")


class State:
    """`results[section][name]` is one measurement. It is saved as soon as it is made."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self._file = self.folder / "results.json"
        self._lock = threading.Lock()
        self.results: dict[str, Any] = {"schema": 1}
        if self._file.exists():
            self.results = json.loads(self._file.read_bytes())

    def __getitem__(self, section: str) -> dict[str, Any]:
        found: dict[str, Any] = self.results.get(section, {})
        return found

    def record(self, section: str, name: str, value: object) -> None:
        with self._lock:
            self.results.setdefault(section, {})[name] = value
            write_json(self._file, self.results)
        print(f"{section}: {name}: {value}"[:160], flush=True)
