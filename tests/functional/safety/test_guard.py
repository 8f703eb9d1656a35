"""Real pip and uv, against an index that has a newer torch without ROCm."""

import shlex
import subprocess
import sys
from configparser import RawConfigParser

import pytest
from uv import find_uv_bin

from gfxsmith.environment import torch_guard
from tests.support.downloads import pypi_wheel
from tests.support.index import torch_files, wheel
from tests.support.user import User, python_says
from tests.support.world import TORCH, fill_like_amd, gadget, venv

URL = "file:///env/gfxsmith-pip.txt"
UV = f"{shlex.quote(find_uv_bin())} pip install --no-cache"
OWN_TORCH = "2.8.0+rocm6.4"


@pytest.fixture
def cuda(pypi):
    pypi.publish("pip", pypi_wheel("pip"))
    pypi.add("torch", "2.14.0", torch_files("2.14.0", None))
    pypi.add("triton", "9.0")
    pypi.add("modern", "1.0", requires=["torch>=2.14"])
    pypi.add("modest", "1.0", requires=["torch"])
    pypi.add("modest", "2.0", requires=["torch>=2.14"])
    return {"PIP_INDEX_URL": pypi.url, "UV_DEFAULT_INDEX": pypi.url, "PIP_NO_CACHE_DIR": "1"}


def shell(user, script, variables):
    env = (
        user.environ | variables | {"HOME": str(user.folder), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    )
    argv = ["sh", "-c", script]
    return subprocess.run(argv, env=env, cwd=user.folder, capture_output=True, text=True)


def torch_in(prefix):
    return python_says(prefix, "import torch; print(torch.__version__)")


@pytest.mark.long
def test_neither_pip_nor_uv_replaces_a_managed_torch(user, amd, cuda):
    fill_like_amd(amd)
    newer = "2.13.1+rocm10.2.0"
    amd.add("torch", newer, torch_files(newer, "7.17.0"))
    user.asks("install", "torch")
    activated = user.types("env", "--shell", "sh").out
    for script in (
        f"{user.env}/bin/python -m pip install modern",
        f"{activated} {UV} modern",
        f". {user.env}/bin/activate; {UV} 'triton>=9'",
    ):
        ran = shell(user, script, cuda)
        assert ran.returncode and "rocm10.1.0" in ran.stdout + ran.stderr, script
    shell(user, f"{activated} {UV} --upgrade torch", cuda)
    user.waits_for("run", "--", *shlex.split(UV), "modern", status=1, **cuda)
    assert torch_in(user.env) == TORCH
    assert shell(user, f"{activated} {UV} modest", cuda).returncode == 0
    assert python_says(user.env, "import modest; print(modest.VERSION)") == "1.0"

    # gfxsmith's own change of stack, from a shell that is guarded
    stack = {"rocm": "10.2", "index": amd.url, "packages": {"torch": f"torch=={newer}"}}
    user.configure(stacks={"next": stack | {"bundled": ["rocm"]}})
    guarded = user.asks("env").json["variables"]
    user.asks("install", "torch", "--stack", "next", **guarded)
    assert torch_in(user.env) == newer
    assert newer in shell(user, f"{activated} pip install modern", cuda).stdout
    user.asks("rollback")
    assert f"torch=={TORCH}" in (user.env / torch_guard.PINS).read_text()

    (user.env / torch_guard.PINS).write_text(torch_guard.HEADING)  # as its first lines advise
    assert shell(user, f"{activated} pip install modern", cuda).returncode == 0
    assert torch_in(user.env) == "2.14.0"


@pytest.mark.long
def test_the_rest_of_the_stack_is_guarded_before_it_is_installed(user, amd, pypi, cuda):
    fill_like_amd(amd)
    for name in ("torchvision", "torchaudio", "triton-rocm", "gadget"):
        pypi.add(name, "9.0")
    pypi.add("timm", "1.0", requires=["torchvision"])
    gadget(user, needs=["torch"])
    user.asks("install", "gadget")
    activated = user.types("env", "--shell", "sh").out
    for tool in ("pip install", UV):
        for wanted in ("timm", "torchaudio", "triton-rocm", "gadget==9.0"):
            assert shell(user, f"{activated} {tool} {wanted}", cuda).returncode, (tool, wanted)
    user.asks("install", "torchvision")
    assert shell(user, f"{activated} pip install timm", cuda).returncode == 0
    assert python_says(user.env, "import torchvision as t; print(t.VERSION)") == "0.28.0+rocm10.1.0"


@pytest.mark.long
@pytest.mark.parametrize("pip", ["pip", "pip==23.0.1"])
def test_the_users_own_settings_hold_beside_the_guard(tmp_path, pypi, cuda, pip):
    user = User(tmp_path / "it's a $HOME, café", pypi).has_clang()
    torch = wheel(tmp_path, "torch", OWN_TORCH, torch_files(OWN_TORCH))
    theirs = venv(user.folder / "my env", torch, pypi_wheel(pip))
    pypi.add("sympy", "3.0")
    (tmp_path / "mine.txt").write_text("sympy<3\n")
    conf = f"# mine\n[global]\nindex-url = {pypi.url}\nconstraint = {tmp_path}/mine.txt\n"
    (theirs / "pip.conf").write_text(conf)
    (theirs / "pip.conf").chmod(0o600)
    for number in range(2):
        gadget(user, code=f"NUMBER = {number}")
        user.asks("install", "gadget", "--into", theirs)
    assert (theirs / "pip.conf").read_text().startswith(conf)
    assert (theirs / "pip.conf").read_text().count(torch_guard.FOR_PIP) == 1
    assert (theirs / "pip.conf").stat().st_mode & 0o777 == 0o600

    install = "'my env/bin/python' -m pip install --no-cache-dir"
    ran = shell(user, f"{install} sympy modest", {})
    assert "modest-1.0 sympy-2.0" in ran.stdout, ran.stderr
    ran = shell(user, f"{install} modern", {"PIP_CONSTRAINT": f"{tmp_path}/mine.txt"})
    assert f"=={OWN_TORCH}" in ran.stdout

    script = f". 'my env/bin/activate'; {UV} modern; echo $?; deactivate; echo $UV_CONSTRAINT"
    ran = shell(user, script, cuda | {"UV_CONSTRAINT": f"{tmp_path}/mine.txt"})
    assert ran.stdout.splitlines() == ["1", f"{tmp_path}/mine.txt"], ran.stderr
    assert torch_in(theirs) == OWN_TORCH


@pytest.mark.long
def test_the_standard_librarys_activate_script(user, tmp_path):
    theirs = tmp_path / "theirs"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", theirs], check=True)
    torch = wheel(tmp_path, "torch", OWN_TORCH, torch_files(OWN_TORCH))
    shell(user, f"{UV} --python {theirs} {torch}", {})
    user.asks("install", "split-qkv", "--into", theirs)
    script = f"set -eu; . {theirs}/bin/activate; . {theirs}/bin/activate; echo $UV_CONSTRAINT; "
    ran = shell(user, script + "deactivate; echo ${UV_CONSTRAINT-unset}", {})
    assert ran.stdout.split() == [(theirs / torch_guard.PINS).as_uri(), "unset"]


@pytest.mark.parametrize(
    "conf",
    [
        "",
        "[global]\ntimeout = 5",
        "[install]",
        "[install]\r\n# why\r\nconstraint = a\r\n  b\r\n[freeze]\r\nrequirement = c\r\n",
        "[global]\n  timeout = 5\n[install]\n\n  ; why\n  no-compile = yes\n",
        "[install]\nRequirement:\n    a.txt\n    b.txt\n",
        "[install]\nrequirement=a.txt\n",
    ],
)
def test_pip_conf_gains_one_value_and_loses_none(conf):
    def values(text):
        parser = RawConfigParser()
        parser.read_string(text)
        return {(s, k, word) for s in parser for k, v in parser[s].items() for word in v.split()}

    once = torch_guard.with_requirement(conf, URL)
    assert values(once) == values(conf) | {("install", "requirement", URL)}
    assert torch_guard.with_requirement(once, URL) == once


def test_activation_drops_the_pins_of_another_environment(tmp_path):
    environ = {"UV_CONSTRAINT": f"mine.txt file:///other/{torch_guard.PINS}"}
    assert torch_guard.variables(tmp_path, environ) == {"UV_CONSTRAINT": "mine.txt"}
    assert torch_guard.variables(tmp_path, {}) == {}
