"""The shipped recipes of applications, against local repositories of their upstreams' shape."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from tests.sources.test_sources import commit, git
from tests.support.downloads import pypi_wheel
from tests.support.index import index, torch_files
from tests.support.paths import RECIPES
from tests.support.rocms import over_the_real_hipcc, rocm_folder
from tests.support.user import python_says
from tests.support.world import fill_like_amd

pytestmark = [pytest.mark.long, pytest.mark.needs("git")]
TEXTGEN = """
import argparse, functools, http.server, pathlib, gradio, llama_cpp_binaries
parser = argparse.ArgumentParser()
parser.add_argument("--user-data-dir", type=pathlib.Path)
parser.add_argument("--listen-port", type=int)
args = parser.parse_args()
assert (args.user_data_dir / "presets/Top-P.yaml").is_file()
handler = functools.partial(
    http.server.SimpleHTTPRequestHandler, directory="css"
)
http.server.HTTPServer(("127.0.0.1", args.listen_port), handler).serve_forever()
"""
# Stands for `next build`. Like Next.js, the server takes every address unless it is told one.
NEXT = """
const fs = require("fs");
fs.mkdirSync(".next/standalone", { recursive: true });
fs.writeFileSync(".next/standalone/server.js", `
  require("http").createServer((request, response) => {
    response.statusCode = process.env.HOSTNAME === "127.0.0.1" ? 200 : 500;
    response.end();
  }).listen(process.env.PORT, "127.0.0.1");`);
"""
CONTROLLER = """
const env = process.env as Record<string, string>;
await Bun.write(env.VLLM_STUDIO_DB_PATH, "");
const fetch = () => new Response("", { status: 200 });
Bun.serve({ hostname: env.VLLM_STUDIO_HOST, port: Number(env.VLLM_STUDIO_PORT), fetch });
"""
SERVES = """
import os, sys
from gfxsmith_app_{} import serving
os.chdir(sys.prefix)
page, other = serving.free_port(), serving.free_port()
with serving.started({}) as server:
    print(server.ask(page)[0])
"""


@pytest.fixture
def github(user, tmp_path):
    folder = tmp_path / "github"
    user.configure(mirrors=user.settings["mirrors"] | {"https://github.com": folder.as_uri()})
    return folder


def test_comfyui_runs_a_workflow_and_keeps_its_data_through_an_update(user, pypi, amd, github):
    fill_like_amd(amd)
    pypi.publish("pillow", pypi_wheel("pillow"))
    pypi.add("torchvision", "9.0")
    repository = github / "Comfy-Org/ComfyUI"
    files = {
        "main.py": Path(__file__).with_name("stand_in").joinpath("comfyui.py").read_text(),
        "requirements.txt": "torch\ntorchvision\n\n#non essential dependencies:\nPillow>=10.1.0\n",
        "custom_nodes/example.py": "",
    }
    commit(repository, files)
    commit(github / "Comfy-Org/vendored", {"__init__.py": "RELEASE = 'old'"})
    git(repository, "submodule", "add", (github / "Comfy-Org/vendored").as_uri(), "vendored")
    commit(repository, {})
    git(repository, "tag", "v0.46.0")
    recipe = shutil.copytree(RECIPES / "comfyui", user.folder / "recipes/comfyui") / "recipe.toml"
    shipped = recipe.read_text().replace("[run]", 'submodules = ["vendored"]\n[run]')
    recipe.write_text(shipped)

    request = ("install", "comfyui", "--arch", "gfx1100", "--recipes", "recipes")
    ran = user.asks(*request)
    assert ran.checks["comfyui_workflow", "gfx1100", "resolved"] == "passed"
    assert ran.checks["comfyui_workflow", "gfx1100", "gpu"] == "skipped"
    assert not (user.env / "data").exists()
    start = ("run", "comfyui", "--quick-test-for-ci")
    assert user.waits_for(*start).out == "old 0.28.0+rocm10.1.0 example.py\n"
    (user.env / "data/comfyui/custom_nodes/mine.py").touch()

    commit(repository, {"main.py": files["main.py"].replace("print(RELEASE", "print('new'")})
    git(repository, "tag", "v0.47.0")
    recipe.write_text(shipped.replace("0.46.0", "0.47.0"))
    assert user.asks(*request).actions["comfyui"] == "built"
    assert user.waits_for(*start).out == "new 0.28.0+rocm10.1.0 example.py mine.py\n"
    for fault, words in {"wrong": "[0] is 32, not 223", "dies": "ImportError: no luck"}.items():
        said = user.asks("verify", status=6, STAND_IN_FAULT=fault).json["error"]["message"]
        assert words in said


@pytest.mark.rig
def test_textgen_takes_the_rocm_that_its_llama_cpp_is_for(user, pypi, github, tmp_path):
    rocm = over_the_real_hipcc(rocm_folder(user.sysroot / "opt/rocm-7.2.4", "7.2.53211"))
    (rocm / "lib").mkdir()
    with index(tmp_path / "pytorch") as pytorch, index(tmp_path / "releases") as releases:
        pytorch.add("torch", "2.13.0+rocm7.2", torch_files("2.13.0+rocm7.2", "7.2.0"))
        mirror = {"https://download.pytorch.org/whl/rocm7.2": pytorch.url}
        user.configure(mirrors=user.settings["mirrors"] | mirror)
        pypi.add("torch", "9.0")
        pypi.add("accelerate", "1.13.0", requires=["torch"])
        gradio = releases.add("gradio", "4.37.2+custom.21").name
        llama = releases.add("llama_cpp_binaries", "0.136.0+rocm7.2").name
        requirements = (
            f"accelerate==1.13.*\n\n# Gradio\n{releases.url}/gradio/{gradio}\n"
            f'{releases.url}/gone/{llama}; platform_system == "Windows"\n'
            f'{releases.url}/llama-cpp-binaries/{llama}; platform_system == "Linux"\n'
        )
        files = {"server.py": TEXTGEN, "requirements/full/requirements_amd.txt": requirements}
        files |= {"css/index.html": "<gradio-app>", "user_data/presets/Top-P.yaml": ""}
        commit(github / "oobabooga/textgen", files)
        git(github / "oobabooga/textgen", "tag", "v4.9")
        # Its check needs a real llama-server, which tests/recipes/servers gives it.
        recipe = shutil.copytree(RECIPES / "textgen", user.folder / "recipes/textgen")
        text = (recipe / "recipe.toml").read_text().replace('validate.script = "checks.py"', "")
        (recipe / "recipe.toml").write_text(text)
        request = ("text-generation-webui", "--arch", "gfx1100", "--recipes", "recipes")
        ran = user.asks("install", *request)
    assert ran.json["stack"] == "rocm-7.2"
    for_its_server = "import llama_cpp_binaries, os; print(os.environ['LD_LIBRARY_PATH'])"
    assert python_says(user.env, for_its_server).split(":")[0] == str(rocm / "lib")
    assert python_says(user.env, SERVES.format("textgen", '"--listen-port", page')) == "200"


@pytest.mark.needs("node", "npm")
def test_vllm_studio_is_built_by_npm_and_runs_under_node_and_bun(user, github):
    package = {"name": "frontend", "scripts": {"build": "node build.js"}}
    lock = {"name": "frontend", "lockfileVersion": 3, "packages": {"": {"name": "frontend"}}}
    files = {
        "package.json": "{}",
        "controller/package.json": json.dumps({"type": "module", "scripts": {"prepare": "false"}}),
        "controller/src/main.ts": CONTROLLER,
        "frontend/package.json": json.dumps(package),
        "frontend/package-lock.json": json.dumps(lock),
        "frontend/build.js": NEXT,
        "frontend/scripts/start-standalone.mjs": 'import "../.next/standalone/server.js";',
    }
    pinned = commit(github / "0xSero/vllm-studio", files)
    recipe = shutil.copytree(RECIPES / "vllm-studio", user.folder / "recipes/vllm-studio")
    text = (recipe / "recipe.toml").read_text().replace('needs = ["vllm"]', "")
    (recipe / "recipe.toml").write_text(re.sub("[0-9a-f]{40}", pinned, text))
    del user.environ["GFXSMITH_SYSROOT"]  # so that node is found
    user.environ |= {k: v for k, v in os.environ.items() if k.upper().startswith(("NODE_", "NPM_"))}

    user.asks("install", "vllm-studio", "--arch", "gfx942", "--recipes", "recipes")
    code = SERVES.format("vllm_studio", "PORT=page, VLLM_STUDIO_PORT=other")
    assert python_says(user.env, f"{code}    print(server.ask(other)[0])").split() == ["200"] * 2
