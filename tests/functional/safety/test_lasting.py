"""An environment is one lasting directory, and what its user puts there stays."""

import json
import os
import shutil
import subprocess

import pytest

from gfxsmith.environment import managed
from tests.support.downloads import pypi_wheel
from tests.support.index import wheel
from tests.support.locks import describe
from tests.support.pips import Program, site_of, uv_command, uv_installs
from tests.support.user import contents, python_says
from tests.support.world import PYPROJECT, gadget, venv

pytestmark = pytest.mark.long
EDITABLE = """
import os, zipfile

def build_editable(out, config_settings=None, metadata_directory=None):
    with zipfile.ZipFile(f"{out}/mylib-1-py3-none-any.whl", "w") as archive:
        archive.writestr("__editable__.mylib.pth", os.getcwd() + "\\n")
        info = "mylib-1.dist-info"
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: mylib\\nVersion: 1\\n")
        wheel = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
        archive.writestr(f"{info}/WHEEL", wheel)
        archive.writestr(f"{info}/RECORD", "")
    return "mylib-1-py3-none-any.whl"
"""
FILES = ("share/notes/a.txt", "etc/jupyter/config.py", "bin/my-script", "models/b", "top.txt")


def install(user, answer, *flags, **keys):
    gadget(user, code=f"ANSWER = {answer}\n", **keys)
    return user.asks("install", "gadget", *flags)


def library(folder):
    folder.mkdir(parents=True)
    files = {"pyproject.toml": PYPROJECT, "backend.py": EDITABLE, "mylib.py": "WHERE = __file__"}
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def tool(folder):
    code = {"tool.py": "import sys\ndef main(): print(sys.prefix)"}
    return wheel(folder, "tool", "1.0", code, scripts={"tool": "tool:main"})


def write_all(prefix):
    paths = [*(prefix / name for name in FILES), site_of(prefix) / "sitecustomize.py"]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("MINE = 1")
    with (prefix / "bin/activate").open("a") as script:
        script.write("export MINE=1\n")


def check_all(prefix):
    assert {(prefix / name).read_text() for name in FILES} == {"MINE = 1"}
    assert python_says(prefix, "import sitecustomize; print(sitecustomize.MINE)") == "1"
    assert "export MINE=1" in (prefix / "bin/activate").read_text()


def test_files_checkouts_and_recorded_paths_outlast_installs_and_rollbacks(user, pypi, tmp_path):
    pypi.publish("pip", pypi_wheel("pip"))
    install(user, 1)
    git = ["git", "-C", library(tmp_path / "upstream"), "-c", "user.name=a", "-c", "user.email=a@b"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "x"]):
        subprocess.run([*git, *words], check=True)
    url = f"git+file://{tmp_path}/upstream#egg=mylib"
    user.waits_for("run", "--", "pip", "install", "--no-index", "-e", url)
    (user.env / "src/mylib/work.py").write_text("")
    write_all(user.env)
    code = "import sys, gadget; print(sys.executable, gadget.__file__)"
    python, module = user.waits_for("run", "--", "python", "-c", code).out.split()
    assert python == str(user.env / "bin/python")

    for answer in range(2, 6):
        install(user, answer)
    assert len(managed.kept(user.env)) == 3
    with open(module) as source:  # noqa: PTH123
        assert source.read() == "ANSWER = 5\n"
    uv_installs(user.env, tool(tmp_path))
    (user.env / "share/late").write_text("")
    user.asks("rollback")
    assert python_says(user.env, "import work, tool, gadget; print(gadget.ANSWER)") == "4"
    assert (user.env / "share/late").exists()
    assert user.waits_for("run", "tool").out.strip() == str(user.env)
    check_all(user.env)

    kept = user.asks("remove", "--all", "--yes").json["kept"]
    assert str(user.env / "saved") in kept
    assert (user.env / "saved/share/notes/a.txt").exists()
    assert (user.env / "src/mylib/work.py").exists()


@pytest.mark.needs("micromamba")
def test_another_python_gets_the_users_files_and_packages(user, tmp_path, other_python):
    install(user, 1)
    write_all(user.env)
    uv_installs(user.env, local := tool(tmp_path), "-e", library(tmp_path / "mylib"))
    local.unlink()
    for move in (["install", "gadget", "--python", other_python], ["rollback"]):
        user.asks(*move)
        check_all(user.env)
        python_says(user.env, "import mylib, gadget")
        assert user.waits_for("run", "tool").out.strip() == str(user.env)


def test_a_running_program_keeps_its_files_and_what_it_writes_is_kept(user):
    install(user, 1)
    with Program(user.env) as program:
        for answer in range(2, 6):
            install(user, answer)
        user.asks("remove", "gadget")
        assert program("__import__('gadget').ANSWER") == 1
        program("open(sys.modules['gadget'].__path__[0] + '/../result.txt', 'w').write('x')")
        assert "still running" in user.asks("remove", "--all", "--yes", status=5).err
    install(user, 7)
    assert len(managed.kept(user.env)) == 3
    assert (site_of(user.env) / "result.txt").read_text() == "x"


@pytest.mark.parametrize("into", [False, True])
def test_what_pip_adds_during_a_build_is_kept_and_respected(user, pypi, tmp_path, into):
    prefix = venv(tmp_path / "theirs") if into else user.env
    flags = ["--into", prefix] if into else []
    pypi.add("sympy", "3.0")
    install(user, 1, *flags)
    meanwhile = uv_command(prefix, "install", tool(tmp_path), wheel(tmp_path, "sympy", "1.5"))
    meanwhile += f"; open({str(prefix / 'bin/note')!r}, 'w')"
    ran = install(user, 2, *flags, before=meanwhile, run={"requires": ["sympy"]})
    assert ran.err.count("Building gadget") == 1
    said = python_says(prefix, "import tool, sympy, gadget; print(sympy.VERSION, gadget.ANSWER)")
    assert said == "1.5 2"
    assert (prefix / "bin/note").exists()


@pytest.mark.parametrize("how", ["move", "copy"])
def test_a_project_in_a_new_place_uses_only_its_own_files(user, tmp_path, how):
    gadget(user)
    del user.environ["GFXSMITH_RECIPES"]
    describe(user)
    user.asks("install")
    old, new = user.folder, tmp_path / "it's new"
    uv_installs(old / ".gfxsmith", tool(tmp_path), "-e", library(old / "lib"))
    before = contents(old)
    if how == "copy":
        subprocess.run(["cp", "-r", old, new], check=True)
    else:
        old.rename(new)
    user.folder, env = new, new / ".gfxsmith"

    assert user.waits_for("run", "tool").out.strip() == str(env)
    assert python_says(env, "import mylib; print(mylib.WHERE)") == str(new / "lib/mylib.py")
    script = ". .gfxsmith/bin/activate; echo $VIRTUAL_ENV"
    assert subprocess.check_output(["sh", "-c", script], cwd=new, text=True).strip() == str(env)
    assert user.asks("install").actions["gadget"] == "present"
    assert json.loads((env / "gfxsmith.json").read_text())["components"]["gadget"]["folder"] == str(
        new / "recipes/gadget"
    )
    assert how == "move" or contents(old) == before


def test_run_never_falls_through_to_another_python(user, tmp_path):
    other = venv(tmp_path / "other", tool(tmp_path))
    (other / "bin/pip").write_text("#!/bin/sh\necho the wrong one")
    (other / "bin/pip").chmod(0o755)
    install(user, 1)
    path = f"{other}/bin:{os.environ['PATH']}"
    for command in ("tool", "pip"):
        assert "is not part of" in user.waits_for("run", command, status=2, PATH=path).err
    for name in ("shims", "versions"):
        (tmp_path / "pyenv" / name).mkdir(parents=True)
    (tmp_path / "pyenv/versions/3").symlink_to(other)
    shutil.copy(other / "bin/pip", tmp_path / "pyenv/shims/tool")
    user.waits_for("run", "tool", status=2, PATH=f"{tmp_path}/pyenv/shims")
    assert user.waits_for("run", other / "bin/tool").out.strip() == str(other)

    (user.env / "bin/tool").write_text("#!/gone/interpreter\n")
    (user.env / "bin/tool").chmod(0o755)
    assert "cannot run" in user.waits_for("run", "tool", status=2, PATH=path).err

    assert "colon" in user.asks("install", "gadget", "--env", "12:30", status=2).err
    shutil.copytree(user.env, user.folder / "12:30", symlinks=True)
    assert "colon" in user.types("run", "--env", "12:30", "--", "python", status=2).err

    (user.env / "bin/python").unlink()
    (user.env / "bin/python").symlink_to("/gone/python3")
    assert "is gone" in user.waits_for("run", "python", status=2, VIRTUAL_ENV=str(other)).err


def test_an_edit_reaches_no_other_environment_and_naming_the_component_undoes_it(user):
    install(user, 1, run={"requires": ["sympy"]})
    for name in ("gadget", "sympy"):
        with (site_of(user.env) / name / "__init__.py").open("a") as source:
            source.write("\nraise ImportError('edited')")
    user.asks("install", "gadget", "--env", "second")
    python_says(user.folder / "second", "import gadget, sympy")
    user.asks("verify", status=6)
    user.asks("install", "gadget")


def test_into_is_untouched_until_the_checks_have_passed(user, tmp_path):
    theirs = venv(tmp_path / "theirs")
    install(user, 1, "--into", theirs)
    look = f"[{str(theirs / 'bin/python')!r}, '-Bc', 'import gadget; assert gadget.ANSWER == 1']"
    gadget(user, code=f"import subprocess\nsubprocess.run({look}, check=True)\nANSWER = 2")
    user.asks("install", "gadget", "--into", theirs)
    assert "ANSWER = 2" in (site_of(theirs) / "gadget/__init__.py").read_text()


def test_into_takes_no_file_from_a_running_program_unasked(user, tmp_path):
    theirs = venv(tmp_path / "theirs")
    with Program(theirs) as program:
        install(user, 1, "--into", theirs)
        ran = user.asks("remove", "gadget", "--into", theirs, status=5)
        assert f"process {program.process.pid}" in ran.err
        gadget(user, code="ANSWER = 2")
        assert "would replace" in user.asks("install", "gadget", "--into", theirs, status=5).err
        assert program("__import__('gadget').ANSWER") == 1
        user.asks("remove", "gadget", "--into", theirs, "--yes")


@pytest.mark.parametrize("into", [False, True])
def test_a_package_writes_over_nothing_of_the_users(user, pypi, tmp_path, into):
    prefix = venv(tmp_path / "theirs") if into else user.env
    flags = ["--into", prefix] if into else []
    pypi.add("mylib", "1", {"mylib.py": ""})
    pypi.add("headless", "1", {"cv2.py": "WHOSE = 2", "loose.py": ""}, requires=["sympy", "mylib"])
    install(user, 1, *flags, run={"requires": ["mylib"]})
    uv_installs(prefix, wheel(tmp_path, "opencv", "1", {"cv2.py": "WHOSE = 1"}))
    uv_installs(prefix, "-e", library(tmp_path / "fork"))
    (checkout := tmp_path / "checkout").mkdir()
    (checkout / "__init__.py").write_text("MINE = 1")
    (site_of(prefix) / "sympy").symlink_to(checkout)
    (site_of(prefix) / "loose.py").write_text("MINE = 1")
    gadget(user, run={"requires": ["headless"]})
    for name in ("sympy", "loose.py"):
        assert f"{name}, which is yours" in user.asks("install", "gadget", *flags, status=3).err
        assert python_says(prefix, "import loose, cv2; print(loose.MINE, cv2.WHOSE)") == "1 1"
        (site_of(prefix) / name).unlink()
    assert (checkout / "__init__.py").read_text() == "MINE = 1"
    user.asks("install", "gadget", *flags)
    user.asks("remove", "gadget", *flags)
    assert "fork" in python_says(prefix, "import cv2, mylib; print(mylib.WHERE)")


def test_edits_come_along_and_clearing_an_old_generation_costs_nothing(user, tmp_path):
    install(user, 1)
    uv_installs(user.env, tool(tmp_path))
    write_all(user.env)
    for answer in (2, 3):
        install(user, answer)
    shutil.rmtree(user.env / "generations/1/share")
    for path, old, new in (
        (site_of(user.env) / "tool.py", "import sys", "import sys; EDITED = 1"),
        (user.env / "current/pyvenv.cfg", "site-packages = false", "site-packages = true"),
    ):
        subprocess.run(["sed", "-i", f"s/{old}/{new}/", path], check=True)
    user.asks("rollback")
    check_all(user.env)
    python_says(user.env, "from tool import EDITED")
    assert "site-packages = true" in (user.env / "pyvenv.cfg").read_text()


def test_any_environment_that_was_copied_with_its_sources_uses_the_copies(user, tmp_path):
    install(user, 1, "--env", "envs/gpu")
    uv_installs(user.folder / "envs/gpu", "-e", library(user.folder / "lib"))
    (site_of(user.folder / "envs/gpu") / "far.pth").write_text(str(far := tmp_path / "far"))
    subprocess.run(["cp", "-a", user.folder, copy := tmp_path / "copy"], check=True)
    user.asks("verify", "--env", env := copy / "envs/gpu")
    assert python_says(env, "import mylib; print(mylib.WHERE)") == str(copy / "lib/mylib.py")
    assert (site_of(env) / "far.pth").read_text() == str(far)


def test_a_package_that_was_there_before_is_never_removed(user, pypi, tmp_path):
    theirs = venv(tmp_path / "theirs", wheel(tmp_path, "sympy", "1.0"))
    next(site_of(theirs).glob("sympy-*/REQUESTED")).unlink()  # as when it came as a dependency
    install(user, 1, "--into", theirs, run={"requires": ["sympy>=2", "fsspec"]})
    ran = user.asks("remove", "gadget", "--into", theirs)
    assert {each["name"] for each in ran.json["packages"]} == {"gadget", "fsspec"}


def test_what_only_a_former_variant_needed_goes_with_it(user, pypi):
    pypi.add("backend-one", "1.0", {"shared.py": "WHOSE = 1"}, requires=["fsspec"])
    pypi.add("backend-two", "1.0", {"shared.py": "WHOSE = 2"})
    gadget(user, "helper")
    one = {"name": "one", "package": "backend-one", "distribution": "backend-one"}
    one |= {"needs": ["helper"], "run": {"requires": ["sympy", "numpy"]}}
    two = {"name": "two", "package": "backend-two", "distribution": "backend-two"}
    user.writes_recipe("thing", variant=[one, two | {"run": {"requires": ["numpy"]}}])
    user.asks("install", "thing[one]")
    user.asks("install", "thing[two]")
    names = {path.name.partition("-")[0] for path in site_of(user.env).glob("*.dist-info")}
    assert names == {"backend_two", "numpy", "pip", "gfxsmith_split_qkv"}
    assert python_says(user.env, "import shared; print(shared.WHOSE)") == "2"
    assert {each["name"] for each in user.asks("status").json["components"]} == {
        "thing",
        "split-qkv",
    }
