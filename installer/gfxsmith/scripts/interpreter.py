"""Print this Python's folders as JSON. It finds torch, and does not import it."""

import importlib.util
import json
import os
import platform
import sys
import sysconfig


def main() -> None:
    here = os.path.dirname(os.path.realpath(__file__))  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry and os.path.realpath(entry) != here]
    torch = importlib.util.find_spec("torch")
    facts = {
        "executable": sys.executable,
        "base_executable": getattr(sys, "_base_executable", sys.executable),
        "prefix": sys.prefix,
        "version": platform.python_version(),
        "abi": sysconfig.get_config_var("SOABI"),
        "paths": sysconfig.get_paths(),
        "path": sys.path,
        "torch": torch and torch.origin,
    }
    print("\n" + json.dumps(facts))  # a .pth file may have printed before this


if __name__ == "__main__":
    main()
