"""Imports modules in turn: `imports.py RESULTS MODULE...`.

RESULTS gains one line of JSON for each: null, or the error. After a crash, the first module without
a line is the one that caused it.
"""

import importlib
import json
import os
import sys
from pathlib import Path


def attempt(name: str) -> str | None:
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""  # torch hides the loader's
        return f"{type(error).__name__}: {error}{cause}"
    # An uninstalled package often leaves its folder behind, and any folder can be imported.
    folders = getattr(module, "__path__", ()) if getattr(module, "__file__", None) is None else ()
    if folders and not any(holds_modules(Path(folder)) for folder in folders):
        return f"only an empty directory is left of it: {next(iter(folders))}"
    return None


def holds_modules(folder: Path) -> bool:
    return any(path.suffix in (".py", ".so") for path in folder.rglob("*"))


def main(results: str, *names: str) -> None:
    # This script's neighbours must not stand in for packages of the same name, such as `hip`.
    sys.path[:] = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    with Path(results).open("a", encoding="utf-8") as stream:
        for name in names:
            print(json.dumps(attempt(name)), file=stream, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)  # some ROCm releases hang in their exit handlers
