import os
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest
from uv import find_uv_bin

from gfxsmith.environment import managed
from tests.support.downloads import pypi_wheel
from tests.support.index import wheel
from tests.support.user import User, contents, python_says
from tests.support.world import faulty_kernel, gadget, venv


def test_the_main_job_on_default(user):
    ran = user.asks("install", "split-qkv")
    assert "Default (gfx1100)" in ran.err
    assert ran.json["arch"]["kind"] == "default"
    assert ran.actions == {"split-qkv": "built"}
    assert ran.checks == {
        ("split_qkv", "gfx1100", "compiled"): "passed",
        ("split_qkv", "gfx1100", "emulated"): "passed",
        ("split_qkv", "gfx1100", "gpu"): "skipped",
    }
    assert python_says(user.env, "import sys, gfxsmith_split_qkv; print(sys.prefix)") == str(
        user.env
    )

    again = user.asks("install", "split-qkv")
    assert again.actions == {"split-qkv": "present"}
    assert all(check["stored"] for check in again.json["checks"])
    required = user.asks("install", "split-qkv", "--require", "emulated")
    assert not any(check["stored"] for check in required.json["checks"])
    assert "gpu" in user.asks("verify", "--require", "gpu", status=6).json["error"]["message"]
    user.asks("verify", "--strict", status=3)

    elsewhere = user.asks("install", "split-qkv", "--env", "second", "--arch", "gfx1100")
    assert elsewhere.actions == {"split-qkv": "cached"}
    assert elsewhere.json["arch"]["kind"] == "known"


@pytest.mark.parametrize("fault", ["swapped", "off-by-one"])
def test_a_faulty_kernel_is_rejected_and_nothing_changes(user, fault):
    user.asks("install", "split-qkv")
    before = contents(user.env)
    ran = user.asks("install", "split-qkv", "--recipes", faulty_kernel(user, fault), status=6)
    assert ran.checks["split_qkv", "gfx1100", "emulated"] == "failed"
    assert "validation failed" in ran.json["error"]["message"]
    assert contents(user.env) == before


def test_a_wheel_for_another_arch_fails_verify(user):
    user.asks("install", "split-qkv", "--arch", "gfx942")
    assert user.asks("verify").json["build_for"] == ["gfx942"]
    ran = user.asks("verify", "--arch", "gfx1201", status=6)
    assert ran.checks["split_qkv", "gfx1201", "compiled"] == "failed"


def test_a_failed_build_shows_its_first_error_and_its_log(user):
    gadget(
        user,
        before="print('a.c:3:1: error: no such type')\n"
        "import time; time.sleep(.1); raise SystemExit('error: make')",
    )
    error = user.asks("install", "gadget", status=5).json["error"]
    assert error["message"] == "gadget did not build: a.c:3:1: error: no such type"
    with open(error["log"]) as log:  # noqa: PTH123
        assert "error: make" in log.read()
    assert not (user.env / "bin").exists()
    assert not any((user.home / "cache/builds").iterdir())

    assert "is kept" in user.asks("install", "gadget", "--keep-failed", status=5).err
    assert any((user.home / "cache/builds").glob("gadget-*/source/backend.py"))


def test_a_later_install_keeps_components_and_what_pip_added(user, pypi, tmp_path):
    pypi.publish("pip", pypi_wheel("pip"))
    gadget(user, options={"size": 1}, env={"SIZE": "{options.size}"})
    gadget(user, "widget")
    user.asks("install", "gadget", "--set", "gadget.size=7")
    code = {"mine.py": "import sys\ndef main(): print(sys.prefix)"}
    local = wheel(tmp_path, "mine", "1.0", code, scripts={"mine": "mine:main"})
    user.waits_for("run", "--", "pip", "install", "--no-index", local)
    local.unlink()

    ran = user.asks("install", "widget")
    assert ran.actions == {"gadget": "present", "widget": "built", "split-qkv": "present"}
    assert (
        python_says(user.env, "import widget, gadget.variables as v; print(v.SEEN['SIZE'])") == "7"
    )
    assert user.waits_for("run", "mine").out.strip() == str(user.env)


def test_a_conflict_with_the_users_package_is_named(user, pypi):
    pypi.publish("pip", pypi_wheel("pip"))
    pypi.add("base", "1.0")
    pypi.add("base", "2.0")
    pypi.add("mine", "1.0", requires=["base<2"])
    gadget(user, run={"requires": ["base>=2"]})
    user.asks("install", "split-qkv")
    user.waits_for("run", "--", "pip", "install", "--index-url", pypi.url, "mine")
    assert "base<2" in user.asks("install", "gadget", status=3).json["error"]["message"]
    assert python_says(user.env, "import base; print(base.VERSION)") == "1.0"


def test_a_build_inherits_only_a_short_list_of_variables(user):
    gadget(user, env={"ARCHS": "{archs}", "LDFLAGS": "-s"}, run={"env": {"GADGET_MODE": "it's on"}})
    stale = {"GPU_ARCHS": "gfx900", "SECRET_TOKEN": "x", "CXX": "my-c++", "LDFLAGS": "-L/x"}
    user.asks("install", "gadget", "--arch", "gfx942 gfx90a", "--jobs", "1", **stale)
    seen = eval(python_says(user.env, "import gadget.variables as v; print(v.SEEN)"))
    assert (seen["ARCHS"], seen["MAX_JOBS"], seen["CXX"]) == ("gfx90a;gfx942", "1", "my-c++")
    assert seen["LDFLAGS"] == "-s -L/x"
    assert not {"GPU_ARCHS", "SECRET_TOKEN"} & set(seen)
    assert python_says(user.env, "import os; print(os.environ['GADGET_MODE'])") == "it's on"


def test_the_cache_is_keyed_by_content(user):
    folder = gadget(user)

    def action(out):
        return user.asks("build", "gadget", "--out", out).actions["gadget"]

    assert action("first") == "built"
    (folder / "recipe.toml").write_text("# a remark\n" + (folder / "recipe.toml").read_text())
    assert action("second") == "cached"
    assert contents(user.folder / "first") == contents(user.folder / "second")
    next((user.home / "cache/wheels").glob("*/gadget-*.whl")).write_bytes(b"damaged")
    assert action("third") == "built"
    (folder / "src/payload/__init__.py").write_text("ANSWER = 43\n")
    assert action("fourth") == "built"
    assert not user.env.exists()


def test_build_leaves_no_wheel_that_failed_its_check(user):
    gadget(user, code="import no_such_module\n")
    ran = user.asks("build", "gadget", "--out", "wheels", status=6)
    assert "no_such_module" in ran.json["error"]["message"]
    assert not any((user.folder / "wheels").iterdir())


def test_paths_with_spaces_quotes_and_accents(tmp_path, pypi):
    user = User(tmp_path / "it's $HOME, café", pypi).has_clang()
    pypi.add("tool", "1.0", {"tool.py": "def main(): print('hi')"}, scripts={"tool": "tool:main"})
    gadget(user, run={"requires": ["tool"], "env": {"GADGET": "a'b $c"}})
    for arch in ("gfx942", "gfx90a", "gfx1100", "gfx1201"):
        user.asks("install", "gadget", "--arch", arch)
    assert [folder.name for folder in managed.kept(user.env)] == ["2", "3", "4"]
    script = user.types("env", "--shell", "sh").out + 'tool; echo "$GADGET"; command -v python'
    said = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert said.splitlines() == ["hi", "a'b $c", str(user.env / "bin/python")]


def test_a_folder_that_is_not_ours_is_refused(user):
    (user.folder / "data").mkdir()
    (user.folder / "data/thesis.txt").write_text("mine")
    assert "--into" in user.asks("install", "split-qkv", "--env", "data", status=2).err
    assert os.listdir(user.folder / "data") == ["thesis.txt"]  # noqa: PTH208


def test_an_active_venv_is_left_alone_and_the_output_says_so(user):
    ran = user.types("install", "split-qkv", VIRTUAL_ENV=sys.prefix)
    assert f"{sys.prefix} is left alone" in ran.err


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_signal_ends_the_compilers_and_the_next_run_finishes(user, tmp_path, sent, status):
    started = tmp_path / "pid"
    wait_once = (
        f"import time; p = pathlib.Path({str(started)!r})\n"
        "if not p.exists(): p.write_text(str(os.getpid())); time.sleep(600)"
    )
    gadget(user, before=wait_once)
    process = user.starts("install", "gadget")
    while not (started.exists() and started.read_text()):
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    compiler = psutil.Process(int(started.read_text()))
    process.send_signal(sent)
    process.communicate()
    assert process.returncode == status
    deadline = time.monotonic() + 30
    while compiler.is_running() and time.monotonic() < deadline:
        try:
            if compiler.status() == psutil.STATUS_ZOMBIE:
                break
        except psutil.NoSuchProcess:
            break
        time.sleep(0.05)
    assert time.monotonic() < deadline
    assert user.asks("install", "gadget").actions["gadget"] == "built"


def test_the_time_limit_stops_a_build_with_status_7(user):
    gadget(user, before="import time; time.sleep(600)")
    user.asks("install", "gadget", "--time-limit", "1s", status=7)


def test_two_installs_at_once_build_once(user):
    gadget(user)
    processes = [user.starts("install", "gadget", "--env", name, "--json") for name in "ab"]
    said = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], said
    assert said.count("Building gadget") == 1


def test_a_project_that_looks_like_an_environment_is_not_taken_for_one(user):
    (user.folder / "generations/1").mkdir(parents=True)
    (user.folder / "generations/1/samples.txt").write_text("mine")
    (user.folder / ".gitignore").write_text("*.pyc")
    theirs = venv(user.folder / ".venv")
    user.asks("install", "split-qkv", "--into", theirs)
    user.asks("install", "split-qkv", "--env", ".", status=2)
    assert (user.folder / "generations/1/samples.txt").read_text() == "mine"
    assert (theirs / "gfxsmith.json").exists()


def test_a_component_that_the_user_replaced_is_left_alone(user, tmp_path):
    gadget(user)
    gadget(user, "widget")
    user.asks("install", "gadget")
    theirs = wheel(tmp_path, "gadget", "7.0", {"gadget/__init__.py": "ANSWER = 7"})
    subprocess.run([find_uv_bin(), "pip", "install", "--python", user.env, theirs], check=True)
    (next(user.env.glob("lib/*/site-packages")) / "~orch-2.1.0.dist-info").mkdir()
    assert "gadget was replaced" in user.asks("install", "widget").err
    assert python_says(user.env, "import gadget; print(gadget.ANSWER)") == "7"
    path = user.waits_for("run", "printenv", "PYTHONPATH", PYTHONPATH="src").out
    assert path == "src\n"


def test_a_reader_that_has_gone_does_not_change_the_status(user):
    gadget(user, code="raise ImportError('no')")
    process = user.starts("install", "gadget")
    process.stdout.close()
    process.stderr.close()
    assert process.wait() == 6


def test_downloads_by_uv_are_reported(user, pypi):
    pypi.add("big", "1.0", {"big/data": random.Random(1).randbytes(2**21)})
    gadget(user, run={"requires": ["big"]})
    assert "Downloaded big" in user.asks("install", "gadget").err


def test_checks_run_under_the_new_variables_alone(user):
    gadget(user, run={"env": {"OLD_BACKEND": "1"}})
    user.asks("install", "gadget")
    gadget(user, code="import os\nassert 'OLD_BACKEND' not in os.environ")
    user.asks("install", "gadget")
