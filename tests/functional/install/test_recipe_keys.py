"""The keys with which recipes get round their upstreams' traps."""

import pytest

from tests.support.git import commit, git
from tests.support.index import index
from tests.support.user import python_says
from tests.support.world import TORCH, fill_like_amd, gadget, source_files

pytestmark = pytest.mark.long
INSTALLED = "import importlib.metadata as m; print({d.name: d.version for d in m.distributions()})"


def installed(user):
    return eval(python_says(user.env, INSTALLED))


def recipe(user, name, **keys):
    user.environ["GFXSMITH_RECIPES"] = str(user.folder / "recipes")
    return user.writes_recipe(name, **keys)


def test_ignored_pins_leave_the_stacks_torch_and_bring_no_cuda_wheel(user, pypi, amd):
    fill_like_amd(amd)
    for name, version in (("torch", "2.12.0"), ("torchvision", "0.27.0"), ("cuda-only", "1.0")):
        pypi.add(name, version)
    pypi.add(
        "video", "1.0", requires=["torch==2.12.0", "torchvision==0.27.0", "cuda-only", "sympy"]
    )
    ignore = ["torch", "torchvision", "cuda_only"]
    recipe(user, "video", package="video", needs="torch", run={"ignore": ignore})
    user.asks("install", "video", "--arch", "gfx942")
    there = installed(user)
    assert (there["torch"], there["torchvision"]) == (TORCH, "0.28.0+rocm10.1.0")
    assert "cuda-only" not in there


def test_a_package_comes_from_its_makers_index_and_not_a_namesake(user, pypi, tmp_path):
    pypi.add("graphs", "99.0")
    with index(tmp_path / "makers", missing=403) as makers:
        makers.add("graphs", "2.0", requires=["numpy"])
        makers.add("numpy", "9.0")
        user.configure(mirrors=user.settings["mirrors"] | {"https://example.invalid": makers.url})
        recipe(user, "graphs", package="graphs", indexes={"graphs": "https://example.invalid/"})
        user.asks("install", "graphs")
    assert installed(user).items() >= {"graphs": "2.0", "numpy": "2.0"}.items()


@pytest.mark.needs("git")
def test_a_ref_stays_at_its_commit_and_a_subdirectory_is_built(user, pypi, tmp_path):
    pypi.add("listed", "1.0")
    files = {f"python/{name}": text for name, text in source_files().items()}
    files["python/other.toml"] = files["python/pyproject.toml"] + (
        '[project]\nname = "gadget"\ndynamic = ["version"]\n[project.optional-dependencies]\n'
        'hip = ["gadget[base]", "cuda-only"]\nbase = ["listed"]\nunused = ["absent"]\n'
    )
    files["python/pyproject.toml"] = "for CUDA"
    commit(upstream := tmp_path / "upstream", files)
    git(upstream, "tag", "-a", "-m", "A release", "v1")
    source = {"git": upstream.as_uri(), "ref": "v1", "subdirectory": "python"}
    source["copy"] = {"python/pyproject.toml": "python/other.toml"}
    run = {"requires-from": "python/pyproject.toml[hip]", "ignore": "cuda-only"}
    gadget(user, source=source, run=run)
    user.asks("install", "gadget")
    assert "listed" in installed(user)

    commit(upstream, {"python/payload/__init__.py": "ANSWER = 43\n"})
    git(upstream, "tag", "-f", "v1")
    assert user.asks("install", "gadget").actions["gadget"] == "present"
    gadget(user, source=source | {"ref": "v2"}, run=run)
    assert "no tag or branch v2" in user.asks("install", "gadget", status=4).err


def test_a_part_of_another_component_is_put_on_the_path(user, pypi):
    pypi.add("sdk", "1.0", {"_sdk/share/bindings/smi.py": "ANSWER = 7"})
    recipe(user, "sdk", package="sdk")
    recipe(user, "smi", needs="sdk", run={"paths": "_sdk/share/bindings"})
    assert user.asks("install", "smi").actions["smi"] == "installed"
    assert python_says(user.env, "import smi; print(smi.ANSWER)") == "7"
    assert user.asks("install", "smi").actions["smi"] == "present"
