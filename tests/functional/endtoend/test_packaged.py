"""gfxsmith as users get it: installed from a wheel or a git URL, and run outside the checkout."""

import json
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from tests.support.paths import CHECKOUT
from tests.support.world import venv


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    for name in ("installer", "recipes"):
        shutil.copytree(
            CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(CHECKOUT / name, folder)
    return folder


def as_wheel(source):
    run(find_uv_bin(), "build", "--wheel", "--out-dir", source.with_name("dist"), source)
    return next(source.with_name("dist").glob("*.whl"))


def as_git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init"], ["add", "."], [*identity, "commit", "-m", "A release"]):
        run("git", *words, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize(
    "packaged", [as_wheel, pytest.param(as_git_url, marks=pytest.mark.needs("git"))]
)
def test_the_main_job_works_from_an_installed_package(user, source, tmp_path, packaged):
    tool = venv(tmp_path / "tool")
    run(find_uv_bin(), "pip", "install", "--python", tool, packaged(source))
    shutil.rmtree(source)

    def gfxsmith(*words):
        return json.loads(
            run(tool / "bin/gfxsmith", *words, "--json", env=user.environ, cwd=user.folder)
        )

    result = gfxsmith("install", "split-qkv")
    assert result["arch"]["kind"] == "default"
    assert [check["status"] for check in result["checks"]] == ["passed", "passed", "skipped"]
    assert gfxsmith("list") == user.asks("list").json
