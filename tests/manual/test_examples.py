"""Runs the examples, in the order of their page.

The indexes are on loopback, and what would compile for long is a small stand-in of the same name.
Each such command is also planned with the shipped recipes.
"""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import gfxsmith
from tests.manual.pages import PAGES, blocks, shell_lines
from tests.support.downloads import pypi_wheel
from tests.support.index import tarball
from tests.support.projects import project_files, write
from tests.support.world import fill_like_amd, gadget, source_files, venv

pytestmark = pytest.mark.long

CANNOT_RUN = {
    r"^(make|pip|dask|docker|sbatch) |python -m ": "another tool, with tests of its own",
    r"tests/rig/|-- hipcc |--fetch-compiler": "a real compiler; the tests in the rig have one",
    r"^uv |--into \.venv|gfxsmith export uv": "a uv project; the tests of `export uv` make one",
    r"s3://|--scheduler|meta-llama/": "a server elsewhere; tests/cache and tests/engine start one",
    r"gfxsmith bench|--stack NAME": "a GPU",
    r"gfxsmith (system(?! --script)|install (amdgpu-driver|rocm-system))": "root; see tests/system",
    r"--require simulated": "AMD's simulator; tests/functional/simulator has it, or a stand-in",
    r"kernels=|--called": "hipcc; tests/functional/first_use has it in the rig",
    r"--gfx-override": "a card; tests/functional/stacks has one",
    r"gfxsmith rollback": "earlier installs; tests/functional/safety makes them",
    r"gfxsmith install my-ext": "hipcc; tests/catalog builds such a recipe in the rig",
    r"gfxsmith run comfyui": "a server that does not end; tests/functional/apps starts it",
}
# What a page takes to be there already.
BEFORE = {"ci.md": "gfxsmith init torch --arch gfx942 && gfxsmith install"}
LLAMA = {"model_type": "llama", "hidden_size": 4096, "num_attention_heads": 32, "dtype": "bfloat16"}


def runnable(page):
    return [s for s in shell_lines(page) if not any(re.search(p, s) for p in CANNOT_RUN)]


@pytest.fixture
def reader(user, pypi, amd, tmp_path):
    fill_like_amd(amd)
    for name in ("wandb", "comfyui", "transformers"):
        pypi.add(name, "9.0")
    pypi.publish("pip", pypi_wheel("pip"))
    for path in ("config.json", *(f"{n}/config.json" for n in ("Llama-3.1-8B", "qwen", "whisper"))):
        (user.folder / path).parent.mkdir(exist_ok=True)
        (user.folder / path).write_text(json.dumps(LLAMA))
    (user.folder / "train.py").write_text("import torch")
    (user.folder / "rocminfo.txt").write_text("Agent 2\n  Name: gfx942\n  Device Type: GPU\n")
    (user.folder / "build.log").write_text("error: unknown target CPU 'gfx9999'\n")
    (user.folder / "DIR").mkdir()
    write(user.folder, project_files("app", requires=["torch"]) | {"requirements.txt": "torch"})
    venv(tmp_path / "venvs/train")
    user.environ["HOME"] = str(tmp_path)
    user.environ["PATH"] = f"{Path(sys.executable).parent}:{user.environ['PATH']}"
    return user


def with_stand_ins(user, pypi, tmp_path):
    dims = {"head-dims": {"default": [32]}}
    keys = {"needs": "torch", "options": dims, "model": {"options": {"head-dims": "head-dims"}}}
    keys |= {"variant": [{"name": "ck"}], "validate": {"imports": "flash_attention"}}
    gadget(user, "flash-attention", env={"NAME": "flash_attention"}, **keys)
    for name in ("wandb", "comfyui"):
        user.writes_recipe(name, package=name)
    pypi.add("ipykernel", "1.0")
    stand_ins = (user.folder / "recipes").rename(user.folder / "stand-ins")
    user.environ["GFXSMITH_RECIPES"] = str(stand_ins)
    files = {f"my_ext-1.0/{name}": text for name, text in source_files().items()}
    pypi.publish("my-ext", tarball(tmp_path / "my_ext-1.0.tar.gz", files))


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_the_commands_of_a_page(page, reader, pypi, tmp_path):
    lines = runnable(page)
    for line in lines:
        if re.match(r"gfxsmith install [\w\"]", line) and "--recipes" not in line:
            reader.asks("plan", *shlex.split(line)[2:], "--arch", "gfx942")
    with_stand_ins(reader, pypi, tmp_path)
    script = "\n".join([BEFORE.get(page, ""), *lines])
    done = subprocess.run(
        ["bash", "-exc", script], env=reader.environ, cwd=reader.folder, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()


def test_the_examples_of_the_python_api(user):
    argv = [sys.executable, "-c", "\n".join(blocks("python-api.md", "python"))]
    subprocess.run(argv, env=user.environ, cwd=user.folder, check=True)


def test_call_gives_progress_and_the_checks_of_a_failure(user):
    lines = []
    where = {"cwd": user.folder, "environ": user.environ, "progress": lines.append}
    with pytest.raises(gfxsmith.GfxsmithError) as raised:
        gfxsmith.call("install", "split-qkv", "--require", "gpu", **where)
    assert raised.value.exit_code == 6
    assert {check["status"] for check in raised.value.document["checks"]} == {"passed", "skipped"}
    assert "Validating for gfx1100" in lines
    with pytest.raises(gfxsmith.GfxsmithError, match="cannot run"):
        gfxsmith.call("run", "--", "python")
