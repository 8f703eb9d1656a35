"""The real uv's project commands, before and after `gfxsmith export uv`."""

import codecs
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from gfxsmith.environment import torch_guard
from tests.support.index import torch_files
from tests.support.user import contents, python_says
from tests.support.world import TORCH, fill_like_amd, gadget, venv

pytestmark = pytest.mark.long
UV = shlex.quote(find_uv_bin())
VISION = "0.28.0+rocm10.1.0"
PYTHON = f"3.{sys.version_info.minor}"
PROJECT = """\
[project]
name = "mine"  # my comment
version = "1"
requires-python = ">=3.9"
dependencies = ["torch>=2.6"]

[tool.uv]
package = false
"""
SAYS = "python -c 'import torch; print(torch.__version__)'"


@pytest.fixture
def project(user, amd, pypi, tmp_path):
    fill_like_amd(amd)
    pypi.add("torch", "2.14.0", torch_files("2.14.0", None), requires=["triton"])
    for name in ("triton", "torchvision", "six", "nvidia-nccl-cu12"):
        pypi.add(name, "9.0")
    pypi.add("timm", "1.0", requires=["torchvision"])
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/uv").symlink_to(find_uv_bin())
    user.environ |= {
        "PATH": f"{tmp_path}/bin:{Path(sys.executable).resolve().parent}:/usr/bin:/bin",
        "UV_DEFAULT_INDEX": pypi.url,
        "UV_CACHE_DIR": str(tmp_path / "uv"),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_SYSTEM_CONFIG": "1",
    }
    (user.folder / "pyproject.toml").write_text(PROJECT)
    return user.folder / "pyproject.toml"


def shell(user, script, status=0, cwd=None):
    argv, cwd = ["sh", "-ec", script], cwd or user.folder
    ran = subprocess.run(argv, env=user.environ, cwd=cwd, capture_output=True, text=True)
    assert bool(ran.returncode) == bool(status), f"{script}\n{ran.stdout}{ran.stderr}"
    return ran.stdout + ran.stderr


def torch_in(prefix):
    return python_says(prefix, "import torch; print(torch.__version__)")


def test_before_the_export_no_activated_uv_replaces_torch(user, project, tmp_path):
    own = venv(user.folder / ".venv")
    assert "gfxsmith export uv --into" in user.types("install", "torch", "--into", own).err
    shell(user, "uv lock")
    before = contents(own / "lib"), project.read_bytes()
    for activate in (". .venv/bin/activate;", user.types("env", "--into", own).out):
        for words in ("sync", "sync --frozen --active", "add six", f"--project {user.folder} sync"):
            assert "gfxsmith export uv" in shell(user, f"{activate} uv {words}", 1)
            shell(user, f"{activate} {UV} {words}", 1)
        shell(user, f"{activate} {UV} run {SAYS}", 1)
        said = shell(user, f"{activate} PYTHONDONTWRITEBYTECODE=1 uv run {SAYS} --project x --help")
        assert TORCH in said.splitlines() and "without a sync" in said
        shell(user, f"{activate} uv lock; uv sync --dry-run")
    user.waits_for("run", "--into", own, "--", "uv", "sync", status=2)
    assert (contents(own / "lib"), project.read_bytes()) == before

    # Another project, which has its own venv, is only warned.
    (other := tmp_path / "other").mkdir()
    shutil.copy(project, other)
    said = shell(user, f". {own}/bin/activate; uv add six", cwd=other)
    assert "without ROCm torch" in said and torch_in(other / ".venv") == "2.14.0"
    shell(user, f". {own}/bin/activate; uv sync --active", 1, cwd=other)

    script = "UV_NO_BUILD_PACKAGE=mine; . .venv/bin/activate; . .venv/bin/activate; deactivate; "
    assert shell(user, f"{script} echo $UV_NO_BUILD_PACKAGE ${{UV_NO_BINARY_PACKAGE-}}") == "mine\n"
    (own / torch_guard.PINS).write_text(torch_guard.HEADING)
    shell(user, ". .venv/bin/activate; uv sync")
    assert "2.14.0" in user.waits_for("run", "--into", own, "--", *shlex.split(SAYS)).out


@pytest.mark.parametrize("kind", ["into", "env"])
def test_the_next_command_restores_what_uv_replaced(user, project, kind):
    own = venv(user.folder / ".venv") if kind == "into" else user.env
    place = (f"--{kind}", own)
    gadget(user, needs=["torch"], options={"sizes": [1]})
    user.asks("install", "gadget", "--set", "gadget.sizes=2,3", *place)
    version = python_says(own, "import importlib.metadata as m; print(m.version('gadget'))")
    shell(user, f"VIRTUAL_ENV={own} uv sync --active")
    assert torch_in(own) == "2.14.0"
    assert "gfxsmith install torch" in user.asks("env", *place).err
    user.asks("export", "uv", "--yes", *place, status=2)
    ran = user.waits_for("run", *place, "--", *shlex.split(SAYS))
    assert ran.out == f"{TORCH}\n" and "was replaced by 2.14.0" in " ".join(ran.err.split())
    assert python_says(own, "import importlib.metadata as m; print(m.version('gadget'))") == version
    assert "replaced" not in user.asks("verify", *place).err

    shell(user, f"VIRTUAL_ENV={own} uv sync --active")
    assert user.asks("install", "split-qkv", *place).actions["gadget"] == "cached"
    assert torch_in(own) == TORCH


def test_after_the_export_uv_gives_rocm_torch_and_our_wheels(user, project, amd, pypi, tmp_path):
    shutil.rmtree(amd.folder / "torchvision")
    device = "amd-torchvision-device-gfx942"
    needs = ["torch", f'{device}=={VISION}; extra == "device-gfx942"']
    amd.add("torchvision", VISION, requires=needs, extras=["device-gfx942"])
    amd.add(device, VISION)
    pypi.add("torch", "2.13.0", torch_files("2.13.0", None))
    pypi.add("chatty", "1.0", requires=["nvidia-nccl-cu12"])
    text = PROJECT.replace(">=2.6", "==2.13.0+cu128") + (
        '\n[tool.uv.sources]\ntorch = { index = "cuda" }\n\n'
        f'[[tool.uv.index]]\nname = "cuda"\nurl = "{pypi.url}/whl/cu128"\nexplicit = true\n'
    )
    project.write_bytes(old := codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    (user.folder / ".python-version").write_text("3.9\n")
    own = venv(user.folder / ".venv")
    gadget(user, needs=["torch"], run={"env": {"GADGET": "on"}})
    install = ("install", "gadget", "--arch", "gfx942", "--into", own)
    install += ("--exclude", "nvidia-nccl-cu12")
    user.asks(*install)
    early = user.types("env", "--into", own).out

    assert '+dependencies = ["torch==2.13.0"]' in user.types("export", "uv", "--dry-run").out
    assert "--yes" in user.types("export", "uv", status=2).err
    assert project.read_bytes() == old and not (user.folder / "gfxsmith-wheels").exists()
    assert str(project) in user.asks("export", "uv", "--yes").json["written"]
    new = project.read_bytes()
    assert new.startswith(codecs.BOM_UTF8) and new.count(b"\n") == new.count(b"\r\n")
    assert b"# my comment" in new and b"cu128" not in new
    assert (user.folder / ".python-version").read_text() == f"{PYTHON}\n"
    assert "uv lock updates it" in shell(user, f"{early} uv sync --frozen", 1)

    assert TORCH not in shell(user, f"{early} uv sync; uv add six chatty")  # it is not reinstalled
    shell(user, f". .venv/bin/activate; {UV} add timm; {UV} remove six; {UV} sync --locked")
    assert "up to date" not in user.types("export", "uv", "--yes").out  # it has torchvision now
    shell(user, "uv lock")
    code = "import gadget, gfxsmith_split_qkv, os, amd_torchvision_device_gfx942"
    code += ", torch, torchvision as v; print(torch.__version__, v.VERSION, os.environ['GADGET'])"
    assert python_says(own, code) == f"{TORCH} {VISION} on"
    assert not list(own.glob("lib/*/site-packages/nvidia*"))
    again = user.asks(*install)
    assert set(again.actions.values()) == {"present"} and "export uv" not in again.err
    user.asks("verify", "--into", own)
    assert "+ torch==2.13.0\n" in shell(user, "uv sync --dry-run --python-platform macos")

    # A clone needs neither gfxsmith nor its cache.
    shutil.rmtree(user.home / "cache/wheels")
    assert "up to date" in user.types("export", "uv").out
    clone = shutil.copytree(user.folder, tmp_path / "clone", ignore=lambda *_: [".venv"])
    user.folder.rename(tmp_path / "gone")
    said = shell(user, f"uv run -q --locked python -c {shlex.quote(code)}", cwd=clone)
    assert said == f"{TORCH} {VISION} on\n"
    assert list(clone.glob(".venv/lib/*/site-packages/amd_torch_device_gfx942-*"))


def test_a_managed_environment_and_a_change_of_stack(user, project, amd):
    (user.folder / "gfxsmith.toml").write_text("schema = 1\n")
    own, newer = user.folder / ".gfxsmith", "2.13.1+rocm10.2.0"
    amd.add("torch", newer, torch_files(newer, "7.17.0"))
    gadget(user, needs=["torch"])
    assert "run: gfxsmith export uv\n" in user.types("install", "gadget").err
    activate = user.types("env").out
    assert TORCH in shell(user, f"{activate} uv run {SAYS}").splitlines()
    shell(user, f"{activate} uv sync", 1)
    shell(user, f". {own}/bin/activate; {UV} sync --active", 1)
    assert torch_in(own) == TORCH

    login = {k: url.replace("://", "://me:sesame@") for k, url in user.settings["mirrors"].items()}
    user.configure(mirrors=login)
    assert "login" in user.types("export", "uv", "--yes").err
    assert "sesame" not in project.read_text()
    shell(user, f"{activate} uv add --active six; uv sync --active")
    assert shell(user, f"{activate} uv run -q {SAYS}") == f"{TORCH}\n"
    python_says(own, "import six, pip, gadget, gfxsmith_split_qkv, _gfxsmith_generation")
    assert "Python 3.9" in shell(user, f"{activate} uv sync --active -p 3.9", 1)
    assert set(user.asks("install", "gadget").actions.values()) == {"present"}

    stack = {"rocm": "10.2", "index": amd.url, "packages": {"torch": f"torch=={newer}"}}
    user.configure(stacks={"next": stack | {"bundled": ["rocm"]}})
    assert "export uv" in user.types("install", "gadget", "--stack", "next").err
    assert newer in shell(user, f"{activate} uv sync --active", 1)
    assert user.asks("export", "uv", "--yes").json["deleted"]
    sources = tomllib.loads(project.read_text())["tool"]["uv"]["sources"]
    assert sources.keys() == {"torch", "gadget", "gfxsmith-split-qkv", "gfxsmith-start-up"}
    assert len(list((user.folder / "gfxsmith-wheels").iterdir())) == 3
    assert shell(user, f"{activate} uv run -q --active {SAYS}") == f"{newer}\n"

    shutil.rmtree(user.home / "cache/wheels")
    shutil.rmtree(user.folder / "gfxsmith-wheels")
    assert "gfxsmith build" in user.types("export", "uv", "--yes", status=2).err
    user.asks("build", "gadget", "--env", own, "--out", "out")
    user.asks("export", "uv", "--yes")
    user.asks("remove", "--all", "--yes")
    assert not list(own.rglob("uv"))  # the guard is not taken for a file of the user's


def test_a_torch_that_no_stack_pins_comes_from_its_publisher(user, project, amd, tmp_path):
    theirs = "2.6.0+rocm6.2.4"
    amd.add("torch", theirs, torch_files(theirs, "6.2.41134"))
    mirror = {"https://download.pytorch.org/whl/rocm6.2.4": amd.url}
    user.configure(mirrors=user.settings["mirrors"] | mirror)
    own = venv(user.folder / ".venv", amd.folder / f"torch/torch-{theirs}-py3-none-any.whl")
    user.asks("install", "split-qkv", "--into", own)
    user.asks("export", "uv", "--yes")
    assert shell(user, f"rm -r .venv; uv run -q {SAYS}") == f"{theirs}\n"


def test_a_workspace_is_set_up_at_its_root(user, project, pypi):
    project.write_text('[tool.uv.workspace]\nmembers = ["parts/*"]\n')
    (member := user.folder / "parts/mine").mkdir(parents=True)
    (member / "pyproject.toml").write_text(
        PROJECT.replace(">=2.6", "==2.8.0+cu128")
        + f'sources.torch = {{ url = "{pypi.url}/cu128/torch-2.8.0-py3-none-any.whl" }}\n'
    )
    own = venv(user.folder / ".venv")
    user.asks("install", "torch", "--into", own)
    user.folder = member
    shell(user, f". {own}/bin/activate; uv sync", 1)
    assert len(user.asks("export", "uv", "--yes").json["diff"].split("+++")) == 3
    assert shell(user, f". {own}/bin/activate; uv run -q {SAYS}") == f"{TORCH}\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[tool.ruff]\n", "uv init"),
        ("[project\n", "not valid TOML"),
        ('[project]\nname = "a"\nrequires-python = "<3"\n', "requires Python"),
        ('[project]\nname = "a"\n[tool.uv]\nsources = 1\n', "cannot edit"),
    ],
)
def test_a_project_that_cannot_be_set_up_is_left_alone(user, text, said):
    user.asks("install", "split-qkv")
    (user.folder / "pyproject.toml").write_text(text)
    assert said in user.types("export", "uv", "--yes", status=2).err
    assert contents(user.folder) == {Path("pyproject.toml"): text.encode()}
