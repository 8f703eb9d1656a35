"""Upstream files that tests share, from the package index."""

import subprocess
import sys
import tomllib

from filelock import FileLock

from gfxsmith.base.http import Net
from gfxsmith.cache.downloads import Downloads
from gfxsmith.config.load import load_settings
from tests.support.paths import DOWNLOADS, RECIPES


def downloads():
    return Downloads(DOWNLOADS / "downloads", Net(mirrors=load_settings().mirrors))


def sdist(recipe):
    """The verified sdist that a shipped recipe names."""
    data = tomllib.loads((RECIPES / recipe / "recipe.toml").read_text())
    sources = (table.get("source", {}) for table in [data, *data.get("variant", [])])
    source = next(source for source in sources if "sdist" in source)
    return downloads().from_index(source["sdist"], source["sha256"], name_has=".tar.gz")


def pypi_wheel(requirement):
    folder = DOWNLOADS / "wheels" / requirement
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if not any(folder.glob("*.whl")):
            pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
            subprocess.run([*pip, "--only-binary=:all:", "-d", folder, requirement], check=True)
    return next(folder.glob("*.whl"))
