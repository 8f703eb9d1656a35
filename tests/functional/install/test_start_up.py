"""What a recipe's `run` table does for the programs of an environment."""

import subprocess

import pytest

from tests.support.user import python_says
from tests.support.world import fill_like_amd, gadget

INSTALL = ("install", "gadget", "--arch", "gfx1100")


def library(path, number, *flags):
    """Its soname is the file's name, and `which` tells it from another copy."""
    path.parent.mkdir(parents=True, exist_ok=True)
    argv = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path, *flags]
    subprocess.run(argv, input=f"int which() {{ return {number}; }}", text=True, check=True)
    return path


@pytest.mark.long
def test_what_a_component_compiled_does_not_outlive_its_build(user):
    leftovers = ["gadget/*.so", "gadget/*.py", "other/*.so"]
    run = {"leftovers": leftovers, "build-dirs": {"GADGET_DIR": "~/.gadget"}}
    where = "import os; print(os.environ['GADGET_DIR'].replace(os.path.expanduser('~'), 'HOME'))"
    gadget(user, run=run)
    user.asks(*INSTALL)
    first = python_says(user.env, where)
    assert first.startswith("HOME/.gadget/gfxsmith-")
    (site,) = user.env.glob("lib/python*/site-packages")
    (site / "other").mkdir()
    files = [site / name for name in ("gadget/jit.so", "gadget/tuned.csv", "other/mine.so")]
    for path in files:
        path.touch()

    gadget(user, "unrelated")
    user.asks("install", "unrelated")
    assert all(path.exists() for path in files)
    assert python_says(user.env, where) == first

    gadget(user, code="ANSWER = 43\n", run=run)
    assert user.asks(*INSTALL).actions["gadget"] == "built"
    assert [path.exists() for path in files] == [False, True, True]
    assert python_says(user.env, "import gadget; print(gadget.ANSWER)") == "43"
    assert python_says(user.env, where) != first


@pytest.mark.needs("cc")
def test_hip_is_loaded_once_by_whatever_name_it_is_opened(user, tmp_path):
    own = library(tmp_path / "environment/libamdhip64.so.7", 1)
    others = [library(tmp_path / "sdk" / f"libamdhip64.so{end}", 2) for end in ("", ".7", ".6")]
    gadget(user, run={"opens-hip": True})
    user.asks(*INSTALL)
    names = ["libamdhip64.so", *map(str, others)]
    code = (
        f"import ctypes; ctypes.CDLL({str(own)!r}); import gadget; ctypes.CDLL(None)\n"
        f"print(*(ctypes.CDLL(name).which() for name in {names}))"
    )
    assert python_says(user.env, code) == "1 1 1 2"  # the last is of another major version


@pytest.mark.needs("cc")
def test_a_library_that_a_plug_in_cannot_find_is_loaded_first(user, amd, pypi, tmp_path):
    fill_like_amd(amd)
    needed = library(tmp_path / "libneeded.so.1", 1)
    plug_in = library(tmp_path / "plug.so", 2, "-xnone", "-Wl,--no-as-needed", needed)
    code = "import ctypes\nANSWER = ctypes.CDLL(__path__[0] + '/plug.so').which()\n"
    files = {"gadget/__init__.py": code, "gadget/plug.so": plug_in.read_bytes()}
    files |= {"gadget/deep/libneeded.so.1": needed.read_bytes(), "_rocm_sdk_core/lib/empty": ""}
    pypi.add("gadget", "1.0", files)
    run = {"preloads": "gadget/deep/libneeded.so.*"}
    user.writes_recipe("gadget", package="gadget", needs="rocm", run=run)
    user.asks(*INSTALL, "--recipes", "recipes")
    assert python_says(user.env, "import gadget; print(gadget.ANSWER)") == "2"
