"""An environment that works, and an install that changes it in every way, to be run many times."""

import json
import shutil

from gfxsmith.environment.managed import MARKER
from gfxsmith.scripts.journal import HOOK
from tests.support.index import torch_files, wheel
from tests.support.user import User, contents, python_says
from tests.support.world import gadget, venv

TORCH = "2.8.0+rocm6.4"
# What is a file in one version is a directory in the other.
_HELPER = {
    "1.0": ("helper/turns", "helper/back/data", "helper/old.py"),
    "2.0": ("helper/turns/data", "helper/back", "helper/new/__init__.py"),
}


class Upgrade:
    """All of its state is under `folder`. `old` and `new` are the two states that are whole."""

    def __init__(self, folder, pypi, *, into):
        self.user = user = User(folder, pypi).has_clang()
        for version, names in _HELPER.items():
            files = dict.fromkeys([*names, "helper/__init__.py"], f"VERSION = {version}")
            pypi.add("helper", version, files, scripts={"helper": "helper:main"})
        self.into, self.env = into, folder / "theirs" if into else user.env
        self.flags = ["--into", self.env] if into else []
        self.folders = [user.home, self.env]
        if into:
            venv(self.env, wheel(folder, "torch", TORCH, torch_files(TORCH)))
            (self.env / "pip.conf").write_text("[global]\ntimeout = 5\n")
        for number in range(1 if into else 3):  # so that the next install prunes a generation
            self._recipe(number, "1.0")
            self.install()
        self._recipe(9, "2.0")
        self.old = self.state()
        self._places = self.folders if into else [user.home]
        self.save(folder.with_name(f"{folder.name}-saved"))
        self.install()
        self.new = self.state()
        assert self.old != self.new
        self.reset()

    def save(self, folder):
        self._saved = folder
        for place in self._places:
            shutil.copytree(place, folder / place.name, symlinks=True)

    def reset(self):
        for place in self._places:
            shutil.rmtree(place)
            shutil.copytree(self._saved / place.name, place, symlinks=True)
        if not self.into:  # it stands for the same environment, not for a copy
            stamp = json.loads((marker := self.env / MARKER).read_text())
            marker.write_text(json.dumps(stamp | {"inode": marker.stat().st_ino}))

    def install(self, **keywords):
        return self.user.types("install", "gadget", *self.flags, **keywords)

    def state(self):
        """Every file, but for those that may differ between two runs of the same install."""
        varying = {"__pycache__", "gfxsmith.json", "RECORD", "uv_cache.json", "variables.py"}
        varying |= {HOOK, f"{HOOK}.gfxsmith-partial"}
        varying |= {".gfxsmith-lock", ".gfxsmith-journal", ".gfxsmith-carried"}
        varying |= {path.name for path in self.env.glob("current/.pending-*")}
        files = contents(self.env if self.into else (self.env / "current").resolve())
        return {path: data for path, data in files.items() if varying.isdisjoint(path.parts)}

    def check_it_is_whole(self):
        """Returns "old" or "new". It must be whole for a plain Python, before gfxsmith runs."""
        python_says(self.env, "import gadget")
        untouched = self.state()
        checks = self.user.asks("verify", *self.flags).checks
        assert checks["gadget", "gfx1100", "resolved"] == "passed"
        state = self.state()
        assert state == untouched
        assert state == (self.new if state.keys() == self.new.keys() else self.old)
        return "old" if state == self.old else "new"

    def check_the_next_run_finishes(self):
        self.install()
        assert self.state() == self.new
        assert not [*self.env.glob(".gfxsmith-[jl]*"), *self.env.glob("generations/lock")]
        assert not list(self.env.glob("current/.pending-*"))

    def _recipe(self, number, helper):
        code = f"import helper\nassert helper.VERSION == {helper}\nNUMBER = {number}\n"
        run = {"requires": [f"helper=={helper}"], "env": {"GADGET": helper}}
        gadget(self.user, code=code, run=run)
