"""What a recipe's `run` table does for the programs of an environment."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from gfxsmith.scripts import run_directories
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


def variables_in(environment, **variables):
    argv = [environment / "bin/python", "-c", "import json, os; print(json.dumps({**os.environ}))"]
    return json.loads(subprocess.check_output(argv, env=variables))


@pytest.mark.long
def test_settings_have_reasons_and_never_replace_the_users(user, amd, tmp_path):
    fill_like_amd(amd)
    fast, database = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL", "MIOPEN_USER_DB_PATH"
    home = user.environ["HOME"] = str(tmp_path)
    user.asks("install", "torch", "--arch", "gfx1100")
    seen = variables_in(user.env, HOME=home)
    assert seen[fast] == "1"
    assert seen[database].startswith(f"{home}/.config/miopen/gfxsmith-")
    listed = {each["name"]: each for each in user.asks("status").json["settings"]}
    exported = user.asks("env").json["variables"]
    assert all(each["value"] == seen[name] == exported[name] for name, each in listed.items())
    assert (listed[fast]["by"], listed[database]["by"]) == ("torch", "rocm")
    text = user.types("status", **exported).out
    assert f"{fast}=1\n    torch: without it, attention" in text
    assert "rocm-10.1: without it this torch can hang at exit" in text
    assert "not used" not in text

    own = {fast: "0", database: "/mine"}
    assert own.items() <= variables_in(user.env, HOME=home, **own).items()
    assert not own.keys() & user.asks("env", **own).json["variables"].keys()
    assert "not used: you have set it to '/mine'" in user.types("status", **own).out

    other = tmp_path / "other"
    user.asks("install", "torch", "--arch", "gfx1100", "--env", other)
    handed_down = variables_in(other, HOME=home, **exported)
    assert handed_down[database] != seen[database]
    assert handed_down["TORCH_EXTENSIONS_DIR"] == seen["TORCH_EXTENSIONS_DIR"]

    user.asks("install", "torch", "--arch", "gfx942")
    instinct = variables_in(user.env, HOME=home)
    assert fast not in instinct
    assert instinct["TORCH_EXTENSIONS_DIR"] != seen["TORCH_EXTENSIONS_DIR"]
    user.asks("remove", "torch")
    assert not listed.keys() & variables_in(user.env, HOME=home).keys()
    assert user.asks("status").json["settings"] == []


def test_a_private_directory_leaves_a_network_file_system(tmp_path):
    for name in ("my home", "my home/disk", "scratch"):
        (tmp_path / name).mkdir()
    home, mounts = tmp_path / "my home", tmp_path / "mounts"
    place = str(home.resolve()).replace(" ", "\\040")
    mounts.write_text(f"a / ext4 rw 0 0\nb {place} nfs4 rw 0 0\nc {place}/disk xfs rw 0 0\n")
    environ = {"HOME": str(home), "TMPDIR": str(tmp_path / "scratch")}

    def located(directory, private=True, **more):
        return Path(run_directories.located(directory, private, environ | more, str(mounts))[0])

    assert located("~/.cache/a") == tmp_path / f"scratch/gfxsmith-{os.getuid()}/.cache/a"
    assert located("~/.cache/a", TMPDIR=str(home)).is_relative_to("/tmp")
    assert located("~/.cache/a", private=False) == home / ".cache/a"
    assert located("~/.cache/a", XDG_CACHE_HOME=f"{home}/disk") == home / "disk/a"


def test_a_temporary_directory_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    root = tmp_path / "root"
    monkeypatch.setattr(run_directories, "located", lambda *_: (f"{root}/a", str(root)))
    assert run_directories.prepared("~/a", True, {}) == f"{root}/a"
    assert root.stat().st_mode & 0o777 == 0o700
    root.chmod(0o777)
    assert run_directories.prepared("~/a", True, {}) is None


@pytest.mark.needs("cc")
def test_compiled_code_gets_the_loaded_hip_by_whatever_name_it_opens_it(user, tmp_path):
    own = library(tmp_path / "environment/libamdhip64.so.7", 1)
    other = library(tmp_path / "sdk/lib/libamdhip64.so.7", 2)
    (bare := other.with_suffix("")).symlink_to(other)
    source = "#include <dlfcn.h>\nint ask(char *name) {"
    source += ' return ((int (*)()) dlsym(dlopen(name, RTLD_NOW), "which"))(); }'
    argv = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "opener.so", "-ldl"]
    subprocess.run(argv, input=source, text=True, check=True)
    as_torch = f"import ctypes, sys; sys.modules['torch._C'] = ctypes.CDLL({str(own)!r})\n"
    gadget(user, code=as_torch + "import colorsys\n", run={"opens-hip": True})
    user.asks(*INSTALL)
    names = [os.fsencode(name) for name in (bare.name, bare, other)]
    ask = f"import ctypes; print(*map(ctypes.CDLL('./opener.so').ask, {names}))"
    env = {"ROCM_PATH": str(other.parents[1]), "LD_LIBRARY_PATH": str(other.parent)}

    def answers(first):
        argv = [user.env / "bin/python", "-c", f"{first}\n{ask}"]
        return subprocess.check_output(argv, env=env, cwd=tmp_path, text=True).split()

    assert answers(as_torch) == ["2"] * 3
    assert answers("import gadget") == ["1"] * 3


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
