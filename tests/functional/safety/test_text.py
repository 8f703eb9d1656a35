"""Paths and values with characters that mean something to a shell."""

import shutil
import subprocess

import pytest

from gfxsmith.environment.activation import shell_lines, variables_pth
from tests.support.user import User, python_says
from tests.support.world import gadget, venv

ODD = "it's \"$(touch ran)\" `touch ran` \\' ; * #1 50% café"


@pytest.mark.parametrize("shell", ["sh", "bash", "zsh", "fish"])
def test_activation_runs_nothing_that_a_name_or_a_value_holds(tmp_path, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    variables = {"A=1; touch ran; B": "x", "$(touch ran)": "x", "VALUE": f"{ODD}\n\\"}
    script = "\n".join([*shell_lines(variables, shell), "printenv VALUE"])
    env = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    said = subprocess.check_output([shutil.which(shell), "-c", script], cwd=tmp_path, env=env)
    assert said.decode() == f"{variables['VALUE']}\n"
    assert not (tmp_path / "ran").exists()


def test_a_variable_is_one_plain_line_of_the_pth_file():
    assert variables_pth({"A": f"{ODD}\nimport ran"}).count("\n") == 1


@pytest.mark.long
@pytest.mark.parametrize("name", ['it\'s "a" $HOME, café', "50%20 #1 [a]*; (b)?"])
def test_odd_paths_through_every_stage(tmp_path, pypi, name):
    """Home, project and recipes lie under the name, and every flag has it once more."""
    user = User(tmp_path / name, pypi).has_clang()
    pypi.add("tool", "1.0", {"tool.py": "def main(): print('hi')"}, scripts={"tool": "tool:main"})
    gadget(user, run={"requires": ["tool"]})
    del user.environ["GFXSMITH_RECIPES"]
    (user.folder / "gfxsmith.toml").write_text('components = "gadget"\nrecipes = "recipes"\n')
    managed, theirs = user.folder / f"env {name}", venv(user.folder / f"venv {name}")

    user.asks("lock")
    user.asks("install", "--locked", "--env", managed, "--junit", f"{name}.xml")
    user.asks("install", "--env", managed, "--arch", "gfx942")
    user.asks("install", "--into", theirs)
    for flag, prefix in (("--env", managed), ("--into", theirs)):
        user.asks("verify", flag, prefix)
        script = user.types("env", "--shell", "sh", flag, prefix).out + "tool"
        assert subprocess.check_output(["sh", "-c", script]) == b"hi\n"
        assert python_says(prefix, "import gadget; print(gadget.ANSWER)") == "42"
    user.asks("rollback", "--env", managed)
    user.asks("build", "--out", f"out {name}")
    assert any((user.folder / f"out {name}").glob("gadget-*.whl"))
    assert (user.folder / f"{name}.xml").exists()
