"""Projects and extensions are installed and locked, from indexes on loopback."""

import os
import shutil
import subprocess

import pytest

from gfxsmith.base.events import discard
from gfxsmith.catalog.extension import Extension
from gfxsmith.config.load import load_settings
from gfxsmith.operations.services import Services
from gfxsmith.packages.interpreter import inspect_python
from gfxsmith.project.fetching import read_directory
from gfxsmith.project.installed import with_checks
from gfxsmith.project.source import ask_backend
from tests.support.git import commit
from tests.support.index import sha256, tarball, wheel
from tests.support.projects import project_files, publish_sdist, write
from tests.support.servers import basic, file_server
from tests.support.toolchains import embedded_wheel
from tests.support.user import User, contents, python_says
from tests.support.world import TORCH, venv

pytestmark = pytest.mark.long


def installed(prefix):
    code = "import importlib.metadata as m; print({d.name: d.version for d in m.distributions()})"
    return eval(python_says(prefix, code))


def install(user, text, *words, status=0):
    write(user.folder, {"requirements.txt": text})
    return user.asks("install", "-r", "requirements.txt", *words, status=status)


def pulled(ran):
    return {row["name"]: (row["outcome"], row["needed_by"]) for row in ran.json["dependencies"]}


def test_what_a_package_pulls_in_is_translated_too(user, pypi, rocm):
    needs = ["torchvision", "nvidia-cublas-cu12", "faiss-gpu", "scatter>=1", "nvidia-ml-py"]
    pypi.add("model", "1.0", requires=needs)
    for name in ("nvidia-cublas-cu12", "faiss-cpu", "nvidia-ml-py", "scipy", "six"):
        pypi.add(name, "1.0")
    publish_sdist(pypi, "scatter", "1.5", ["scipy", "torch"], torch=True, dynamic=True)
    ran = install(user, "model")
    assert pulled(ran).items() >= {
        ("torchvision", ("component", "model")),
        ("nvidia-cublas-cu12", ("dropped", "model")),
        ("scatter", ("built", "model")),
        ("scipy", ("kept", "scatter")),
    }
    there = installed(user.env)
    assert {"faiss-cpu", "scipy"} <= there.keys()
    assert not {"nvidia-cublas-cu12", "faiss-gpu"} & there.keys()
    assert python_says(user.env, "import scatter.built as b; print(b.TORCH)") == TORCH
    assert "nvidia-ml-py 1.0 needs CUDA: it asks NVIDIA's driver" in ran.err
    assert not [path for path in pypi.asked if path.startswith("/torch/torch")]

    pypi.asked.clear()
    assert set(install(user, "model").actions.values()) == {"present"}
    assert pypi.asked == []
    user.asks("install", "six")
    assert installed(user.env) == there | {"six": "1.0"}
    user.asks("verify")

    install(user, "model")  # it is met, and what it pulls in is overruled all the same
    assert installed(user.env) == there | {"six": "1.0"}
    assert "nvidia-cublas-cu12" not in user.asks("lock", "-r", "requirements.txt").json["packages"]


def test_an_extension_stays_until_an_update_moves_it_within_its_pin(user, pypi, rocm):
    pypi.add("six", "1.0")
    publish_sdist(pypi, "scatter", "1.0", torch=True)
    install(user, "scatter<3")
    for version in ("2.0", "3.0"):
        publish_sdist(pypi, "scatter", version, torch=True)
    assert install(user, "scatter<3\nsix").actions["scatter"] == "present"
    user.asks("update", "--yes")
    assert installed(user.env)["scatter"][:4] == "2.0+"


def test_an_update_keeps_to_the_constraints_until_an_install_overrules_them(user, pypi):
    pypi.add("six", "1.0")
    (user.folder / "limits.txt").write_text("six<2\n")
    install(user, "-c limits.txt\nsix")
    for version in ("1.5", "2.0", "3.0"):
        pypi.add("six", version)
    user.asks("update", "--yes")
    assert installed(user.env)["six"] == "1.5"
    user.asks("install", "six>=2,<3")
    pypi.add("six", "2.5")
    user.asks("update", "--yes")
    assert installed(user.env)["six"] == "2.5"


def test_an_sdist_is_not_run_before_its_hash_is_checked(user, pypi, tmp_path):
    files = project_files("hashed", dynamic=True)
    files["backend.py"] += f"open({str(tmp_path / 'ran')!r}, 'w')"
    packed = {f"hashed-1.0/{name}": text for name, text in files.items()}
    sdist = pypi.publish("hashed", tarball(pypi.folder / ".made/hashed-1.0.tar.gz", packed))
    assert "sha256" in install(user, f"hashed==1.0 --hash=sha256:{'0' * 64}", status=3).err
    assert not (tmp_path / "ran").exists()
    install(user, f"hashed==1.0 --hash=sha256:{sha256(sdist)}")
    assert (tmp_path / "ran").exists()


def test_a_login_in_a_projects_own_dependency_is_used_and_not_kept(user, tmp_path):
    commit(tmp_path / "git/dep.git", project_files("dep"))
    with file_server(tmp_path / "git") as served:
        served.authorization = basic("me", "hunter2")
        url = served.url.replace("://", "://me:hunter2@")
        write(user.folder, project_files("app", requires=[f"dep @ git+{url}/dep.git"]))
        user.asks("install", "-e", ".")
        user.asks("lock", "-e", ".")
    assert "dep" in installed(user.env)
    kept = [*user.folder.glob("*lock*"), user.env / "current/gfxsmith.json"]
    assert "hunter2" not in "".join(path.read_text() for path in kept)


def test_an_extension_by_name_is_cached_removed_and_held_to_its_pin_and_hash(user, pypi, rocm):
    pypi.add("scipy", "1.0")
    old = publish_sdist(pypi, "scatter", "1.0", ["scipy"], torch=True)
    publish_sdist(pypi, "scatter", "2.0", ["scipy"], torch=True)
    ran = user.asks("install", "scatter")
    assert (ran.actions["scatter"], installed(user.env)["scatter"][:4]) == ("built", "2.0+")
    assert user.asks("install", "scatter", "--env", "second").actions["scatter"] == "cached"
    user.asks("build", "scatter", "--env", "second", "--out", "wheels")
    assert len(list(user.folder.glob("wheels/scatter-2.0*.whl"))) == 1
    assert "sha256" in install(user, f"scatter==1.0 --hash=sha256:{'0' * 64}", status=3).err
    install(user, f"scatter==1.0 --hash=sha256:{sha256(old)}")
    assert installed(user.env)["scatter"][:4] == "1.0+"
    user.asks("install", "scatter==9.9", status=3)
    user.asks("remove", "scatter")
    assert not {"scatter", "scipy"} & installed(user.env).keys()


def test_a_dependencys_pin_chooses_the_stack_or_is_refused_until_relaxed(user, pypi, rocm):
    pypi.add("newer", "1.0", requires=["torch==2.12.0"])
    pypi.add("older", "1.0", requires=["torch==2.1.0"])
    rocm.add("torch", "2.12.0+old", {"torch/version.py": "__version__ = '2.12.0'\nhip = '7.1'"})
    stack = {"rocm": "7.1", "index": rocm.url, "bundled": "rocm", "by-version": True}
    user.configure(stacks={"old": stack | {"packages": {"torch": "torch==2.12.0+old"}}})
    assert user.asks("lock", "newer").json["stack"] == "old"
    assert "--relax torch" in install(user, "older", status=3).json["error"]["hint"]
    install(user, "older", "--relax", "torch")
    assert installed(user.env).items() >= {("torch", TORCH), ("older", "1.0")}


def test_an_ordinary_pin_moves_only_if_it_has_to(user, pypi):
    for name, version in (("six", "1.0"), ("six", "2.0"), ("numpy", "1.0")):
        pypi.add(name, version)
    pypi.add("tool", "1.0", requires=["numpy>=2"])
    text = "six==1.0\nnumpy==1.0\ntool"
    assert "--relax numpy" in install(user, text, status=3).json["error"]["hint"]
    install(user, text, "--relax", "all")
    assert installed(user.env).items() >= {("six", "1.0"), ("numpy", "2.0")}


@pytest.mark.needs("cc")
def test_a_library_that_links_cuda_is_named(user, pypi, tmp_path):
    for name, words in (
        ("libcudart.so.12", []),
        ("k.so", ["-Wl,--no-as-needed", "-l:libcudart.so.12"]),
    ):
        argv = ["cc", "-shared", "-xc", "/dev/null", "-L.", *words, "-o", name]
        subprocess.run(argv, cwd=tmp_path, check=True)
    pypi.add("fast", "1.0", {"fast/k.so": (tmp_path / "k.so").read_bytes()})
    assert "fast 1.0 needs CUDA: k.so links libcudart.so.12" in install(user, "fast").err


@pytest.mark.parametrize("into", [False, True])
def test_an_editable_project_is_imported_from_its_unchanged_directory(user, rocm, tmp_path, into):
    commit(user.folder, project_files("app", requires=["sympy"], torch=True))
    before = contents(user.folder)
    prefix = venv(tmp_path / "venv") if into else user.env
    words = ["install", "-e", ".", *["--into", prefix] * into]
    assert user.asks(*words).actions["app"] == "built"
    assert contents(user.folder) == before

    write(user.folder, {"src/app/__init__.py": "VERSION = 'edited'", "src/app/new.py": ""})
    code = "import app.new, app.built; print(app.VERSION, app.built.TORCH)"
    assert python_says(prefix, code) == f"edited {TORCH}"
    assert user.asks(*words).actions["app"] == "present"
    write(user.folder, {"src/app/kernel.h": ""})
    assert user.asks(*words).actions["app"] == "built"

    user.folder = shutil.copytree(user.folder, tmp_path / "other")
    assert user.asks(*words).actions["app"] == "cached"
    assert python_says(prefix, "import app; print(app.__file__)").startswith(str(user.folder))
    words.remove("-e")
    user.asks(*words)
    assert "site-packages" in python_says(prefix, "import app; print(app.__file__)")


def test_git_urls_with_no_name_are_read_and_their_logins_are_not_kept(user, rocm, tmp_path):
    commit(tmp_path / "git/ext.git", project_files("real-name", torch=True))
    commit(tmp_path / "git/plain.git", project_files("plain-one"))
    with file_server(tmp_path / "git") as served:
        served.authorization = basic("me", "hunter2")
        url = served.url.replace("://", "://me:hunter2@")
        text = f"git+{url}/ext.git@main\ngit+{url}/plain.git"
        ran = install(user, text)
        assert {row["name"]: row["outcome"] for row in ran.json["requirements"]} == {
            "real-name": "built",
            "plain-one": "kept",
        }
        user.asks("lock", "-r", "requirements.txt")
        commit(tmp_path / "git/ext.git", {"src/real_name/__init__.py": "VERSION = 'moved'"})
        user.asks("install", "--locked", "--env", "locked")
    assert set(install(user, text).actions.values()) == {"present"}
    code = "import real_name, plain_one; print(real_name.VERSION)"
    assert python_says(user.folder / "locked", code) == "1.0"
    kept = [
        user.folder / "gfxsmith.lock",
        user.folder / "pylock.toml",
        user.env / "current/gfxsmith.json",
    ]
    assert "hunter2" not in "".join([*(path.read_text() for path in kept), ran.out, ran.err])


@pytest.mark.parametrize("words", [["--build"], []])
def test_a_project_goes_through_a_lock_and_a_bundle(user, pypi, rocm, tmp_path, words):
    publish_sdist(pypi, "scatter", torch=True)
    pypi.publish("ziglang", embedded_wheel())
    needs = ["torch==2.13.0+cu128", "scatter", "nvidia-cudnn-cu12", "bitsandbytes==0.1"]
    commit(user.folder, project_files("app", requires=needs, torch=True))
    user.asks("lock", "-e", ".", "--exclude", "bitsandbytes", *words)
    assert str(tmp_path) not in (user.folder / "gfxsmith.lock").read_text().replace(rocm.url, "")
    assert user.asks("lock").json["written"] == []
    user.asks("fetch", "--bundle", tmp_path / "bundle")

    node = User(tmp_path / "node")
    node.environ["UV_DEFAULT_INDEX"] = "http://127.0.0.1:9/simple"
    ran = node.asks("install", "--bundle", tmp_path / "bundle")
    assert ran.actions["app"] == ran.actions["scatter"] == ("cached" if words else "built")
    assert "not editable here" in ran.err
    assert python_says(node.env, "import app, scatter.built as b; print(b.TORCH)") == TORCH

    write(user.folder, {"src/app/__init__.py": "VERSION = 'edited'"})
    user.asks("install", "--locked")
    assert python_says(user.env, "import app; print(app.VERSION)") == "edited"
    write(user.folder, project_files("app", requires=[*needs, "sympy"], torch=True))
    assert "app's source has changed" in user.asks("lock", "--check", status=3).err


def test_a_line_that_is_removed_leaves_the_lock(user, rocm):
    write(user.folder, {"requirements.txt": "torchvision\nsympy"})
    assert "torch" in user.asks("lock", "-r", "requirements.txt").json["packages"]
    write(user.folder, {"requirements.txt": "sympy"})
    assert "torchvision was removed" in user.asks("install", "--locked", status=3).err
    assert "torch" not in user.asks("lock").json["packages"]


def test_real_backends_with_requirements_that_a_setup_py_computes(tmp_path):
    user = User(tmp_path).has_clang()
    script = "from setuptools import setup\nneeds = ['si' + 'x']\n"
    script += "setup(name='computed', install_requires=needs, package_dir={'computed': 'lib'},"
    script += " packages=['computed'], py_modules=['single'])"
    write(user.folder / "a", {"setup.py": script, "lib/__init__.py": "import six", "single.py": ""})
    hatch = (
        "[build-system]\nrequires = ['hatchling', 'hatch-vcs']\nbuild-backend = 'hatchling.build'\n"
    )
    hatch += (
        "[project]\nname = 'tagged'\ndynamic = ['version']\n[tool.hatch.version]\nsource = 'vcs'"
    )
    commit(user.folder / "b", {"pyproject.toml": hatch, "tagged/__init__.py": ""})
    subprocess.run(["git", "tag", "v3.1"], cwd=user.folder / "b", check=True)
    before = contents(user.folder)
    user.asks("install", "-e", "a", "-e", "b")
    assert contents(user.folder) == before
    assert installed(user.env)["tagged"].startswith("3.1+")
    code = "import computed, single, tagged; print(computed, single, tagged)"
    assert python_says(user.env, code).count(str(user.folder)) == 3


def test_cuda_that_a_switch_turns_on_is_not_demanded(tmp_path):
    script = "import os, setuptools\nfound = []\nif os.getenv('APP_EXT') == 'True':\n"
    script += "    from torch.utils.cpp_extension import CUDAExtension\n"
    script += "    found = [CUDAExtension('k', ['k.cu'])]\n"
    script += "setuptools.setup(name='app', ext_modules=found)"
    write(tmp_path / "app", {"setup.py": script, "k.cu": ""})
    uv = Services(load_settings(environ=User(tmp_path).environ, cwd=tmp_path), discard).uv
    for given, expected in (({}, (False, "APP_EXT=True")), ({"APP_EXT": "True"}, (True, ""))):
        found, _ = read_directory(tmp_path / "app", os.environ | given)
        answer, switch = ask_backend(tmp_path / "app", found, uv, os.environ)
        assert (answer.has_cuda, switch) == expected


def test_a_library_that_is_no_module_is_not_imported(tmp_path):
    files = {"ops.so": "", "mod.cpython-311.so": "PyInit_mod", "pkg/_C.so": ""}
    prefix = venv(tmp_path / "venv", wheel(tmp_path, "app", "1.0", files))
    python = inspect_python(prefix / "bin/python", os.environ)
    assert with_checks(Extension(name="app", uses_torch=True), python).imports == (
        "torch",
        "mod",
        "pkg",
    )
