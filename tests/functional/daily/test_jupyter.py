"""`env --jupyter`, read and started by the real jupyter_client and ipykernel."""

import json
import subprocess
import sys

import pytest

from tests.support.user import User
from tests.support.world import gadget, venv

pytestmark = pytest.mark.long
CLIENT = """
import sys
from jupyter_client.manager import run_kernel
with run_kernel(kernel_name=sys.argv[1], startup_timeout=600) as client:
    client.execute_interactive(sys.argv[2])
"""
CELL = """
import json, os, shutil, sys
print(json.dumps([sys.prefix, shutil.which("python"), os.environ["OURS"], os.environ["MINE"]]))
"""


def test_a_real_kernel_starts_in_the_activated_environment(tmp_path):
    user, environment = User(tmp_path).has_clang(), tmp_path / "it's mine/.gfxsmith"
    user.environ |= {"JUPYTER_DATA_DIR": str(tmp_path / "jupyter"), "IPYTHONDIR": str(tmp_path)}
    gadget(user, run={"env": {"OURS": "1", "MINE": "1"}})
    user.asks("install", "gadget", "ipykernel", "--arch", "gfx1100", "--env", environment)
    added = user.asks("env", "--jupyter", "add", "--env", environment)
    assert (added.json["kernel"], added.err) == ("gfxsmith-it-s-mine", "")

    # Without `site` the client is like a Jupyter from elsewhere, and hands down no settings.
    (site,) = environment.glob("lib/*/site-packages")
    client = f"import sys; sys.path.append({str(site)!r})\n{CLIENT}"
    argv = [sys.executable, "-S", "-c", client, added.json["kernel"], CELL]
    said = subprocess.check_output(argv, env=user.environ | {"MINE": "2"}, cwd=tmp_path)
    assert json.loads(said) == [str(environment), str(environment / "bin/python"), "1", "2"]

    user.asks("remove", "--all", "--yes", "--env", environment)
    assert list(tmp_path.glob("jupyter/kernels/*")) == []


def test_each_environment_has_one_kernel_and_leaves_the_others(user, tmp_path):
    user.environ["JUPYTER_DATA_DIR"] = str(tmp_path / "jupyter")
    first, second = venv(tmp_path / "a/train"), venv(tmp_path / "b/train")

    def kernel(action, environment):
        return user.asks("env", "--jupyter", action, "--into", environment)

    assert "run gfxsmith install ipykernel --into" in kernel("add", first).err
    assert kernel("add", first).json["kernel"] == "gfxsmith-train"
    other = kernel("add", second).json["kernel"]
    assert other.startswith("gfxsmith-train-")
    first.rename(tmp_path / "gone")
    assert kernel("remove", first).json["kernel"] == "gfxsmith-train"
    assert kernel("remove", first).json["kernel"] is None
    assert [path.name for path in tmp_path.glob("jupyter/kernels/*")] == [other]
