"""What a change of the lock does to wheels and environments."""

import shutil

import pytest

from tests.support.index import torch_files, wheel
from tests.support.locks import describe, locked
from tests.support.user import python_says
from tests.support.world import gadget, venv

pytestmark = pytest.mark.long
USES_TOOL = "import tool; open('payload/tool.py', 'w').write(f'V = {tool.VERSION!r}')"


def wheels(user):
    return {step["name"]: step.get("wheel") for step in locked(user)["component"]}


def test_a_moved_build_requirement_builds_again(plain, pypi):
    pypi.add("tool", "1.0")
    gadget(plain, before=USES_TOOL, build={"requires": ["tool"]})
    gadget(plain, "middle", needs=["gadget"])
    gadget(plain, "top", needs=["middle"])
    describe(plain, components=["top"])
    plain.asks("lock", "--build")
    plain.asks("install", "--locked")
    pypi.add("tool", "2.0")
    plain.asks("lock", "--upgrade", "tool")
    assert [name for name, pinned in wheels(plain).items() if pinned] == ["split-qkv"]
    assert plain.asks("install", "--locked").actions["gadget"] == "built"
    assert python_says(plain.env, "import gadget.tool; print(gadget.tool.V)") == "2.0"


def test_a_pinned_wheel_wins_over_this_machines_own_build(plain, tmp_path):
    gadget(plain, before="open('payload/noise', 'wb').write(os.urandom(8))")
    shared = ["--cache", tmp_path / "shared"]
    plain.asks("lock", "--build", *shared)
    pinned = wheels(plain)
    shutil.rmtree(plain.home / "cache/wheels")
    plain.asks("install")
    assert plain.asks("lock", "--build", *shared).json["written"] == []
    assert plain.asks("install", "--locked", *shared).actions["gadget"] == "cached"

    built = plain.asks("build", "--locked", "--out", "dist", *shared)
    assert set(built.actions.values()) == {"cached"}
    assert {path.name for path in plain.folder.glob("dist/*.whl")} == {
        each["name"] for each in pinned.values()
    }


def test_a_new_torch_pin_replaces_torch_and_rebuilds_on_it(plain, amd):
    def release(version):
        amd.add("torch", version, torch_files(version))

    release("2.9.0+rocm6.4")
    stack = {"rocm": "6.4", "index": amd.url, "bundled": "rocm", "packages": {"torch": "torch"}}
    gadget(plain, needs=["torch"])
    describe(plain, stack="own", stacks={"own": stack})
    plain.asks("install")
    plain.asks("lock")
    release("2.9.1+rocm6.4")
    assert plain.asks("install", "--locked").actions["torch"] == "installed"
    plain.asks("lock", "--upgrade", "pytorch")
    actions = plain.asks("install", "--locked").actions
    assert (actions["torch"], actions["gadget"]) == ("installed", "built")
    assert python_says(plain.env, "import torch; print(torch.__version__)") == "2.9.1+rocm6.4"
    assert set(plain.asks("install").actions.values()) == {"present"}


def test_a_users_own_version_is_not_replaced_in_silence(plain, tmp_path):
    describe(plain, packages=["mine"])
    plain.asks("lock")
    theirs = venv(tmp_path / "theirs", wheel(tmp_path, "mine", "0.9"))
    warnings = plain.asks("install", "--locked", "--into", theirs).json["warnings"]
    assert "the lock's packages replace your own mine 0.9" in warnings
