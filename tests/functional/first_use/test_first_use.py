"""Kernels at first use, with the real compiler and a recipe whose kernels take a moment."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path
from unittest import mock

import pytest

from gfxsmith.cli.output import Output
from tests.support.building import real_user
from tests.support.user import contents

pytestmark = pytest.mark.rig

FIRST_USE = ("--set", "toy.kernels=first-use")
KERNEL = '#include "base.h"\nextern "C" int answer() {{ return BASE + {}; }}\n'


def toy(user, base=40, one=""):
    files = {
        "build.py": Path(__file__).with_name("toy_hook.py").read_text(),
        "src/include/base.h": f"#pragma once\nconstexpr int BASE = {base};\n",
        "src/common.h": '#include "base.h"\n',
        "src/one.hip": one + KERNEL.format(1),
        "src/two.hip": KERNEL.format(2),
        "src/broken.hip": "no such type;\n",
    }
    user.environ["GFXSMITH_RECIPES"] = str(user.folder / "recipes")
    user.writes_recipe(
        "toy",
        files,
        version="1.0",
        source={"path": "src"},
        build={"compiler": "hip", "hook": "build.py"},
        cost=[{"cpu-seconds": 10**6, "options": {"kernels": "all", "called": []}}],
        options={
            "kernels": {"default": "auto", "choices": ["auto", "all", "first-use"], "label": ""},
            "called": {"default": [], "label": "called"},
        },
        **{"first-use": {"option": "kernels", "called": "called"}},
    )
    return user


def install(user, *words):
    return user.asks("install", "toy", "--arch", "gfx942", *words)


@pytest.fixture
def user(tmp_path):
    return toy(real_user(tmp_path))


def start(user, code, prefix=(), **variables):
    """A program has none of the variables with which gfxsmith was run, but for its home."""
    env = {name: user.environ[name] for name in ("PATH", "HOME", "GFXSMITH_HOME")} | variables
    argv = [*prefix, user.env / "bin/python", "-B", "-c", f"import toy\n{code}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(argv, env=env, start_new_session=True, **pipes)


def call(user, name, **keywords):
    out, err = start(user, f"print(toy.call({name!r}))", **keywords).communicate()
    return out.strip(), err


def test_a_kernel_is_compiled_once_and_an_upgrade_loads_nothing_stale(user):
    install(user, *FIRST_USE)
    out, err = call(user, "one")
    assert out == "41"
    assert "gfxsmith: Compiling toy's kernel one for gfx942, at first use" in err
    assert len(list(user.home.glob("cache/first-use/*/*.pch/*.pch"))) == 2
    assert "FAILED" not in "".join(p.read_text().upper() for p in user.home.glob("cache/logs/*"))
    assert call(user, "one") == ("41", "")

    shutil.rmtree(user.home / "cache")
    assert call(user, "one") == ("41", "")
    assert call(user, "two")[0] == "42"

    err = call(user, "broken")[1]
    assert "RuntimeError: toy was built without broken.\nIt cannot be compiled now" in err
    assert "unknown type name 'no'" in err

    install(toy(user, base=50), *FIRST_USE)
    assert call(user, "one")[0] == "51"

    user.asks("remove", "toy", "--yes")
    assert not list(user.env.glob("lib/*/site-packages/gfxsmith-first-use.json"))


def test_of_eight_ranks_one_compiles_and_a_dead_one_blocks_nobody(user, tmp_path):
    os.mkfifo(gate := tmp_path / "gate.h")
    install(toy(user, one=f'#include "{gate}"\n'), *FIRST_USE)
    first = start(user, "toy.call('one')")
    with gate.open("w"):  # this returns once the compiler reads it
        ranks = [start(user, "print(toy.call('one'))") for _ in range(8)]
        assert all("Waiting for" in rank.stderr.readline() for rank in ranks)
        (tmp_path / "empty.h").touch()
        (tmp_path / "empty.h").replace(gate)
        os.killpg(first.pid, signal.SIGKILL)
        first.communicate()
    outs, errs = zip(*(rank.communicate() for rank in ranks), strict=True)
    assert outs == ("41\n",) * 8
    assert "".join(errs).count("Compiled in") == 1


THREADS_AND_A_FORK = """
import multiprocessing.pool
with multiprocessing.pool.ThreadPool(2) as threads:
    pending = threads.map_async(toy.call, ["one", "one"])
    with multiprocessing.get_context("fork").Pool(1) as forked:
        print(forked.map(toy.call, ["one", "two"]), pending.get())
"""


def test_threads_a_fork_and_a_team(user, tmp_path):
    install(user, *FIRST_USE, "--cache", tmp_path / "shared")
    out, err = start(user, THREADS_AND_A_FORK).communicate(timeout=300)
    assert (out, err.count("Compiled in")) == ("[41, 42] [41, 41]\n", 2)

    colleague = toy(real_user(tmp_path / "colleague"))
    install(colleague, *FIRST_USE, "--cache", tmp_path / "shared")
    out, err = call(colleague, "two")
    assert (out, err) == ("42", "gfxsmith: 1 of the kernels came from the shared cache.\n")


def test_a_read_only_environment_and_the_wheel_of_what_it_called(user):
    install(user, *FIRST_USE)
    out = ("--out", user.folder / "dist")
    refused = user.asks("build", "--called", *out, status=2)
    assert "has compiled no kernel of toy" in refused.json["error"]["message"]

    before = contents(user.env)
    mount = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    alone = ["unshare", "--mount", "--propagation=unchanged", "sh", "-c", mount, user.env]
    assert call(user, "two", prefix=alone)[0] == "42"
    assert contents(user.env) == before

    elsewhere = {"GFXSMITH_KERNEL_DIR": str(user.folder / "kernels")}
    assert call(user, "one", **elsewhere)[0] == "41"
    user.environ |= elsewhere
    (wheel,) = (w for w in user.asks("build", "--called", *out).json["wheels"] if "/toy-" in w)
    with zipfile.ZipFile(wheel) as archive:
        assert archive.read("toy/__init__.py").startswith(b"ARCHIVE, HELD = ('', ['one', 'two'])")


def test_a_compiler_that_has_gone_is_found_again_or_named(user, tmp_path):
    install(user, *FIRST_USE)
    (path,) = user.env.glob("lib/*/site-packages/gfxsmith-first-use.json")
    gone = {"compiler": str(tmp_path / "gone"), "python": str(tmp_path / "gone/python")}
    path.write_text(json.dumps(json.loads(path.read_text()) | gone))
    assert "gfxsmith, which compiles it, is not on the PATH" in call(user, "one", PATH="/bin")[1]

    found = {"PATH": f"{Path(sys.executable).parent}:{user.environ['PATH']}"}
    err = call(user, "one", GFXSMITH_ROCM="embedded", **found)[1]
    assert "RuntimeError: toy was built without one." in err
    assert "toy compiles on first use, and needs a compiler" in err
    path.write_text(json.dumps(json.loads(path.read_text()) | {"python": "/bin/false"}))
    assert call(user, "one", **found)[0] == "41"

    secret = ("--cache", "http://me:hunter2@127.0.0.1:1/cache")
    ran = install(user, *secret)
    assert (ran.actions["toy"], "has a secret" in ran.err) == ("present", True)
    stored = json.loads(path.read_text())
    assert (stored["python"], stored["cache"]) == (sys.executable, "http://127.0.0.1:1/cache")


def kernels(ran):
    return next(step for step in ran.json["steps"] if step["name"] == "toy")["options"]["kernels"]


def test_wheels_that_are_handed_on_hold_their_kernels_and_serve_a_terminal(user):
    words = ("toy", "--arch", "gfx942", *FIRST_USE)
    built = user.asks("build", *words, "--out", user.folder / "dist")
    assert (kernels(built), "toy.kernels is ignored" in built.err) == ("all", True)
    with mock.patch.object(Output, "is_attended", True):
        assert kernels(user.asks("plan", "toy", "--arch", "gfx942")) == "first-use"
        ran = install(user)
        assert (kernels(ran), ran.actions["toy"]) == ("all", "cached")
        assert install(user).actions["toy"] == "present"
    user.asks("lock", *words, "--rocm", "/usr")
    assert kernels(user.asks("plan", "--locked")) == "first-use"
    assert kernels(user.asks("build", "--locked", "--out", user.folder / "dist")) == "all"
    user.asks("lock", *words, "--build", "--rocm", "/usr")
    assert kernels(user.asks("plan", "--locked")) == "all"
