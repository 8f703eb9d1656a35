import pytest

from gfxsmith.scripts.journal import Journal
from tests.support.index import torch_files, wheel
from tests.support.user import contents, python_says
from tests.support.world import TORCH, faulty_kernel, fill_like_amd, gadget, venv

OWN_TORCH = "2.8.0+rocm6.4.vendor"


@pytest.fixture
def theirs(tmp_path):
    """A venv with a torch that is on no index, and whose own requirement is on none either."""
    torch = wheel(tmp_path, "torch", OWN_TORCH, torch_files(OWN_TORCH), ["vendor-only==1"])
    return venv(tmp_path / "theirs", torch, wheel(tmp_path, "gadget", "0.1"))


def test_the_torch_that_is_there_is_kept_and_stands_for_the_stack(user, pypi, theirs):
    pypi.add("torch", "2.16.0")
    pypi.add("helper", "1.0", requires=["torch"], scripts={"helper": "helper:main"})
    gadget(user, needs=["torch"], when={"rocm": ">=6.4,<7"}, run={"requires": ["helper"]})
    ran = user.asks("install", "gadget", "--into", theirs)
    assert ran.json["stack"] == "existing"
    assert ran.actions == {
        "rocm": "present",
        "torch": "present",
        "gadget": "built",
        "split-qkv": "built",
    }
    said = python_says(
        theirs, "import torch, gadget, helper; print(torch.__version__, gadget.ANSWER)"
    )
    assert said == f"{OWN_TORCH} 42"
    assert str(theirs) in (theirs / "bin/helper").read_text()
    assert len(list(theirs.glob("lib/*/site-packages/gadget-*"))) == 1
    assert not any("torch" in path for path in pypi.asked)
    assert not user.env.exists()
    assert set(user.asks("install", "gadget", "--into", theirs).actions.values()) == {"present"}


def test_a_failure_leaves_every_file_as_it_was(user, theirs):
    gadget(user, needs=["torch"], run={"requires": ["sympy"], "env": {"A": "b"}})
    before = contents(theirs)
    faulty = faulty_kernel(user, "swapped")
    user.asks(
        "install", "gadget", "--into", theirs, "--recipes", faulty, "--recipes", "recipes", status=6
    )
    assert contents(theirs) == before


def test_a_package_that_needs_another_torch_is_refused(user, pypi, theirs):
    pypi.add("modern", "1.0", requires=["torch>=2.14"])
    gadget(user, needs=["torch"], run={"requires": ["modern"]})
    before = contents(theirs)
    assert (
        "modern 1.0 needs torch>=2.14"
        in user.asks("install", "gadget", "--into", theirs, status=3).err
    )
    assert contents(theirs) == before


def test_an_inherited_torch_is_not_downloaded_again(user, pypi, theirs, tmp_path):
    child = venv(tmp_path / "child")
    (site,) = child.glob("lib/*/site-packages")
    (site / "parent.pth").write_text(str(next(theirs.glob("lib/*/site-packages"))))
    pypi.add("helper", "1.0", requires=["torch"])
    gadget(user, needs=["torch"], run={"requires": ["helper"]})
    before = contents(theirs)
    user.asks("install", "gadget", "--into", child / "bin/python")
    assert not (site / "torch").exists()
    assert contents(theirs) == before


def test_a_cuda_torch_is_replaced_only_when_a_stack_is_named(user, amd, tmp_path):
    fill_like_amd(amd)
    target = venv(
        tmp_path / "cuda", wheel(tmp_path, "torch", "2.16.0", torch_files("2.16.0", None))
    )
    assert "not a ROCm build" in user.asks("install", "torch", "--into", target, status=3).err
    assert (
        user.asks("verify", "--into", target, status=6).checks["torch", "gfx1100", "compiled"]
        == "failed"
    )
    user.asks("install", "split-qkv", "--into", target)
    user.asks("install", "torch", "--into", target, "--stack", "rocm-10.1")
    assert python_says(target, "import torch; print(torch.__version__)") == TORCH


def test_verify_and_build_write_nothing_into_a_foreign_environment(user, theirs):
    gadget(user, "widget", needs=["torch"])
    before = contents(theirs)
    for flag in ("--into", "--env"):
        checks = user.asks("verify", flag, theirs, "--arch", "gfx942").checks
        assert checks["split_qkv", "gfx942", "emulated"] == "passed"
        assert checks["torch", "gfx942", "compiled"] == "passed"
    ran = user.asks("verify", "--into", theirs, "--arch", "gfx1032", status=6)
    assert "no code for gfx1032" in ran.json["error"]["message"]
    user.asks("build", "widget", "--into", theirs, "--out", "wheels")
    assert any((user.folder / "wheels").glob("widget-*.whl"))
    assert contents(theirs) == before


def test_the_next_install_undoes_one_that_was_killed(user, theirs):
    (version,) = theirs.glob("lib/*/site-packages/torch/version.py")
    stray = version.parent / "new/stray.py"
    dead = Journal(theirs / ".gfxsmith-journal")
    dead.make_way([version, stray])
    stray.write_text("half")
    dead.make_way([stray])
    ran = user.asks("install", "torch", "--into", theirs)
    assert "was interrupted" in ran.err
    assert ran.actions["torch"] == "present"
    assert not stray.parent.exists()


def test_byte_code_of_a_replaced_file_of_the_same_size_and_time_is_not_run(user, pypi, theirs):
    def install(version):
        code = f"import helper\nassert helper.VERSION == '{version}'"
        gadget(user, code=code, run={"requires": [f"helper=={version}"]})
        user.asks("install", "gadget", "--into", theirs)

    for version in ("2.0", "1.0"):
        pypi.add("helper", version)
        install(version)
    user.asks("verify", "--into", theirs)
    cached = [*user.home.rglob("helper/*.pyc"), *user.home.rglob("gadget/*.pyc")]
    assert len(cached) == 4  # of the preview, and of the environment
    for path in cached:  # now trusted whatever the source's time, as in one second (PEP 552)
        code = path.read_bytes()
        path.write_bytes(code[:4] + b"\1" + code[5:])
    install("2.0")
    user.asks("verify", "--into", theirs)
    assert python_says(theirs, "import helper; print(helper.VERSION)") == "2.0"


@pytest.mark.parametrize(("name", "status"), [("setuptools", 0), ("mine", 3)])
def test_what_came_with_the_venv_may_move_and_the_users_choice_may_not(
    user, pypi, tmp_path, name, status
):
    theirs = venv(tmp_path / "theirs", wheel(tmp_path, name, "65.5"))
    pypi.add(name, "79.0")
    gadget(user, run={"requires": [f"{name}>=78"]})
    user.asks("install", "gadget", "--into", theirs, status=status)
    said = python_says(theirs, f"import {name}; print({name}.VERSION)")
    assert said == ("65.5" if status else "79.0")


def test_a_recipes_start_up_module_is_imported_until_it_is_removed(user, theirs):
    files = {"first.py": "import sys\nsys.greeting = 'hello'\n"}
    gadget(user, files=files, run={"start-up": "first.py"})
    asking = "import sys; print(getattr(sys, 'greeting', None))"
    user.asks("install", "gadget", "--into", theirs)
    assert python_says(theirs, asking) == "hello"
    user.asks("remove", "gadget", "--into", theirs, "--yes")
    assert python_says(theirs, asking) == "None"
    assert not list(theirs.rglob("_gfxsmith_start_*.py"))
