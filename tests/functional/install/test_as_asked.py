"""What was asked for is what is installed: versions, hashes, constraints, indexes and builds."""

import os

import pytest

from tests.support.index import index, sha256
from tests.support.locks import describe, texts
from tests.support.user import python_says
from tests.support.world import fill_like_amd, gadget, venv

NATIVE = (
    "import subprocess; pathlib.Path('n.c').write_text('int f(void) {{ return VALUE; }}')\n"
    "subprocess.run('$(echo $CC | grep . || echo cc) -shared $CFLAGS n.c -o payload/n.so', shell=1)"
)


def requirements(user, text, name="requirements.txt"):
    (user.folder / name).write_text(text)
    return ["--requirements", name]


def version_of(prefix, name):
    return python_says(prefix, f"import {name}; print({name}.VERSION)")


@pytest.mark.parametrize(
    "line",
    ["Gadget==9.9", "gadget @ https://example.invalid/g.whl", "torch==2.3.0", "torchvision<0.2"],
)
def test_a_version_that_gfxsmith_would_replace_is_refused_by_the_plan(user, line):
    gadget(user, needs=["torch"])
    assert line.split()[0] in user.asks("plan", "gadget", *requirements(user, line), status=3).err
    requirements(user, line, "limits.txt")
    user.asks("plan", "gadget", *requirements(user, "-c limits.txt"), status=3)


@pytest.mark.long
def test_a_build_that_gives_another_version_than_its_recipe_says_is_refused(user):
    recipe = gadget(user) / "recipe.toml"
    recipe.write_text(recipe.read_text().replace('version = "1.0"', 'version = "9.9"'))
    assert "would have gadget 1.0" in user.asks("install", "gadget==9.9", status=3).err
    user.asks("install", "gadget", *requirements(user, "gadget>=9"), status=3)


@pytest.mark.long
@pytest.mark.parametrize("into", [False, True])
def test_hashes_and_constraints_hold(user, pypi, tmp_path, into):
    prefix = venv(tmp_path / "theirs") if into else user.env
    command = ["install", "split-qkv", *(["--into", prefix] if into else [])]
    right = sha256(pypi.add("mine", "1.0", requires=["sympy"]))
    pypi.add("sympy", "3.0")
    wrong = requirements(user, f"mine==1.0 --hash=sha256:{'0' * 64}")
    assert "Hash mismatch" in user.asks(*command, *wrong, status=4).err
    user.asks(*command, *requirements(user, f"mine==1.0 --hash=sha256:{right}"))
    assert version_of(prefix, "sympy") == "3.0"
    requirements(user, "sympy<3", "limits.txt")
    user.asks(*command, *requirements(user, "mine==1.0\n-c limits.txt"))
    assert version_of(prefix, "sympy") == "2.0"


@pytest.mark.long
def test_require_hashes_covers_what_the_lines_lead_to(user, pypi):
    mine, sympy = pypi.add("mine", "1.0", requires=["sympy"]), pypi.add("sympy", "3.0")
    text = f"--require-hashes\nmine==1.0 --hash=sha256:{sha256(mine)}\n"
    ran = user.asks("install", "split-qkv", *requirements(user, text), status=3)
    assert "no hash for sympy" in ran.err
    requirements(user, f"{text}sympy==3.0 --hash=sha256:{sha256(sympy)}")
    user.asks("install", "split-qkv", "--requirements", "requirements.txt")


@pytest.mark.long
def test_a_lock_keeps_to_hashes_and_constraints(user, amd, pypi):
    fill_like_amd(amd)
    right = sha256(pypi.add("mine", "1.0"))
    pypi.add("sympy", "3.0")
    describe(user, components=["torch"], recipes=[], requirements="requirements.txt")
    torch = f"torch==2.13.0 --hash=sha256:{'1' * 64}\n"
    requirements(user, f"{torch}mine==1.0 --hash=sha256:{right}")
    assert "your hashes do not apply" in user.asks("lock").err
    requirements(user, f"{torch}mine==1.0 --hash=sha256:{'0' * 64}")
    assert "whose hash" in user.asks("install", "--locked", status=3).err
    assert "no file of mine" in user.asks("lock", status=3).err
    requirements(user, "sympy<3", "limits.txt")
    requirements(user, f"{torch}mine==1.0\n-c limits.txt")
    assert "outside the constraint" in user.asks("lock", "--check", status=3).err
    assert "sympy: 3.0 -> 2.0" in user.asks("lock").json["changes"]


CONFIGS = {
    "../config/pip/pip.conf": "[global]\nextra-index-url =\n  {url}\n",
    "../config/pip/pip.conf ": "[global]\nindex-url = http://127.0.0.1:9\n[install]\nIndex_URL={url}",
    "../config/uv/uv.toml": "[[index]]\nurl = '{url}'\n",
    "uv.toml": "index-url = '{url}'\n",
    "pyproject.toml": "[[tool.uv.index]]\nname = 'a'\nurl = '{url}'\nexplicit = true\n"
    "[tool.uv.sources]\nsecret = {{ index = 'a' }}",
    "requirements.txt": "secret\n--find-links {url}/secret/",
}


@pytest.mark.long
@pytest.mark.parametrize("name", CONFIGS)
def test_a_private_name_comes_from_the_index_that_pip_or_uv_is_set_up_with(
    user, pypi, tmp_path, name
):
    pypi.add("secret", "99.0")
    describe(user, components=["split-qkv"], recipes=[], requirements="requirements.txt")
    requirements(user, "secret")
    user.asks("lock")
    with index(tmp_path / "company") as company:
        company.add("secret", "1.0")
        company.add("pip", "1.0")
        (path := user.folder / name.strip()).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(CONFIGS[name].format(url=company.url))
        if "index-url" in CONFIGS[name].replace("extra-index-url", ""):
            user.configure(mirrors={})
        user.asks("install")
        assert version_of(user.folder / ".gfxsmith", "secret") == "1.0"
        user.asks("lock")
        assert "99.0" not in texts(user)[0]


@pytest.mark.long
def test_a_directory_with_copies_of_public_wheels_does_not_stop_a_lock(user, pypi, tmp_path):
    (wheels := tmp_path / "wheels").mkdir()
    os.link(pypi.add("sympy", "1.0"), wheels / "sympy-1.0-py3-none-any.whl")
    describe(user, components=["split-qkv"], recipes=[], packages=["sympy"])
    user.asks("lock", PIP_FIND_LINKS=f"{wheels} /not/there")
    assert str(wheels) not in texts(user)[0]


@pytest.mark.long
@pytest.mark.needs("cc")
def test_flags_and_compilers_are_in_the_key_of_every_build(user):
    code = "import ctypes; VALUE = ctypes.CDLL(__path__[0] + '/n.so').f()"
    gadget(user, code=code, before=NATIVE)
    for variables, action, value in (
        ({"CFLAGS": "-DVALUE=1"}, "built", "1"),
        ({"CFLAGS": "-DVALUE=2"}, "built", "2"),
        ({"CC": "cc -DVALUE=3"}, "built", "3"),
        ({"CFLAGS": "-DVALUE=1"}, "cached", "1"),
        ({"CFLAGS": "-DVALUE=1"}, "present", "1"),
    ):
        assert user.asks("install", "gadget", **variables).actions["gadget"] == action
        assert python_says(user.env, "import gadget; print(gadget.VALUE)") == value
    (user.folder / "cc").write_text(
        '#!/bin/sh\n[ "$1" = --version ] && echo 99 || /usr/bin/cc "$@"'
    )
    (user.folder / "cc").chmod(0o755)
    other = {"CFLAGS": "-DVALUE=1", "PATH": f"{user.folder}:{os.environ['PATH']}"}
    assert user.asks("build", "gadget", "--out", "out", **other).actions["gadget"] == "built"


@pytest.mark.long
def test_links_modes_rewrites_and_build_requirements_are_in_the_key(user, pypi, tmp_path):
    def action(*flags):
        return user.asks("build", "gadget", "--out", "out", *flags).actions["gadget"]

    pypi.add("headers", "1.0")
    rewrite = {"file": "payload/__init__.py", "old": "42", "new": "7", "when": {"arch": "gfx942"}}
    source = gadget(user, build={"rewrite": [rewrite], "requires": ["headers"]}) / "src"
    (outside := tmp_path / "outside").mkdir()
    (source / "linked").symlink_to(outside)
    assert [action(), action()] == ["built", "cached"]
    for change in (
        lambda: (outside / "a.h").write_text("1"),
        lambda: (source / "backend.py").chmod(0o755),
        lambda: pypi.add("headers", "2.0"),
    ):
        change()
        assert [action(), action()] == ["built", "cached"]
    assert action("--arch", "gfx942") == "built"
    assert action("--offline") == "cached"
