"""usage: bootstrap.py DIRECTORY

Makes a venv that holds pip and uv, with nothing but Python. Debian's Python has no ensurepip unless
root installs it, so pip then comes from the package index, checked by its hash.
"""

import hashlib
import os
import re
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import urlopen

PYPI = "https://pypi.org/simple"
PIP_WHEEL = "pip-25.3-py3-none-any.whl"
PIP_SHA256 = "9655943313a94722b7774661c21049070f6bbb0a1516bf02f7c8d5d9201514cd"
OLDEST_PYTHON = (3, 11)


def fetch_pip(folder: Path) -> Path:
    page = os.environ.get("PIP_INDEX_URL", PYPI).rstrip("/") + "/pip/"
    with urlopen(page, timeout=60) as response:
        link = re.search(rf'href="([^"]*{re.escape(PIP_WHEEL)})', response.read().decode())
    if not link:
        sys.exit(f"the package index has no {PIP_WHEEL}: install python3-venv, and run make again")
    with urlopen(urljoin(page, link[1]), timeout=60) as response:
        data = response.read()
    if hashlib.sha256(data).hexdigest() != PIP_SHA256:
        sys.exit(f"{PIP_WHEEL} was damaged or replaced: run make again")
    (folder / PIP_WHEEL).write_bytes(data)
    return folder / PIP_WHEEL


def main(folder: Path) -> int:
    if sys.version_info < OLDEST_PYTHON:
        sys.exit("gfxsmith needs Python 3.11 or later: run make PYTHON=/path/to/python")
    has_pip = find_spec("ensurepip") is not None
    venv.create(folder, with_pip=has_pip, symlinks=True)
    pip = ["-m", "pip"] if has_pip else [str(fetch_pip(folder) / "pip")]
    install = ["install", "--quiet", "--disable-pip-version-check", "pip", "uv>=0.13,<0.14"]
    return subprocess.run([folder / "bin/python", *pip, *install]).returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
