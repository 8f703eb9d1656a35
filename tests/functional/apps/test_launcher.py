"""An application's wheel, unpacked and started."""

import dataclasses
import json
import os
import signal
import subprocess
import sys
import zipfile

import psutil
import pydantic
import pytest

from gfxsmith.base.errors import BuildError, TimeLimitReached
from gfxsmith.base.files import file_digest
from gfxsmith.builder.backends import build_application
from gfxsmith.catalog.app import App
from gfxsmith.engine.units import BuildJob
from gfxsmith.environment.managed import MARKER

TELLS = "import json, os, sys; print(json.dumps([sys.argv[1:], os.getcwd(), os.getenv('HOLD')]))"
COMMAND = ["{python}", "-S", "{source}/main.py", "{data}"]


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    (folder / "models").mkdir(parents=True)
    (folder / "main.py").write_text(TELLS)
    (folder / "models/a, b.txt").write_text("sample")
    return folder


def build(source, deadline=None, **table):
    blank = {field.name: None for field in dataclasses.fields(BuildJob)}
    out = source.parent
    job = {"name": "my-app", "version": "1.0+x", "source": source, "out": out, "log": out / "log"}
    job = BuildJob(**blank | job | {"env": {"PATH": os.environ["PATH"]}})
    return build_application(job, App.model_validate({"command": COMMAND} | table), None, deadline)


def launcher(wheel, site):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    return [sys.executable, "-S", site / "gfxsmith_app_my_app/launcher.py"]


def start(argv, cwd, **env):
    return subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True, check=False)


def test_data_outlives_a_generation_and_is_never_replaced(source, tmp_path):
    root = tmp_path / "an {env}"
    root.mkdir()
    (root / MARKER).touch()
    table = {"data": ["models", "output"], "env": {"HOLD": "{data}/db"}}
    argv = launcher(build(source, **table), root / "generations/1/site")
    data = root / "data/my-app"
    told = json.loads(start([*argv, "{data} $HOME"], tmp_path).stdout)
    assert told == [[str(data), "{data} $HOME"], str(tmp_path), f"{data}/db"]
    assert (data / "output").is_dir()

    (data / "models/a, b.txt").unlink()
    (data / "models/both").write_text("the user's")
    for name in ("both", "new"):
        (source / "models" / name).write_text("upstream's")
    argv = launcher(build(source, **table, cwd="{data}"), root / "generations/2/site")
    assert json.loads(start(argv, tmp_path, HOLD="mine").stdout)[1:] == [str(data), "mine"]
    held = {path.name: path.read_text() for path in (data / "models").iterdir()}
    assert held == {"both": "the user's", "new": "upstream's"}


@pytest.mark.parametrize(
    ("variable", "inside"),
    [
        ("HOME", ".local/share/gfxsmith/data"),
        ("GFXSMITH_HOME", "data"),
        ("GFXSMITH_APP_DATA", "."),
    ],
)
def test_in_another_environment_the_data_is_the_users(source, tmp_path, variable, inside):
    argv = launcher(build(source), tmp_path / "venv")
    done = start(argv, tmp_path, **{variable: str(tmp_path)})
    assert done.stderr == f"my-app keeps its data in {tmp_path / inside / 'my-app'}\n"


def test_what_cannot_start_says_why_in_a_line(source, tmp_path):
    argv = launcher(build(source, command=["no-such-program"]), tmp_path / "venv")
    done = start(argv, tmp_path, HOME=str(tmp_path))
    assert done.stderr.endswith(": cannot start: no-such-program: No such file or directory\n")
    done = start(argv, tmp_path, GFXSMITH_APP_DATA=str(source / "main.py"))
    assert done.returncode == 1
    assert done.stderr.startswith("my-app: cannot keep its data in ")


@pytest.mark.parametrize(("ending", "status"), [("exit 3", 3), ("sleep 60", 128 + signal.SIGTERM)])
def test_the_commands_beside_it_end_with_it(source, tmp_path, ending, status):
    beside = ["sh", "-c", "sleep 60 & echo $!; wait"]
    wheel = build(source, command=["sh", "-c", f"read line; {ending}"], beside=[beside])
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(launcher(wheel, tmp_path / "venv"), env=env, **pipes) as process:
        grandchild = psutil.Process(int(process.stdout.readline()))
        if ending != "exit 3":
            process.terminate()
        process.communicate(timeout=20)  # which waits for all that hold the pipe
    assert process.returncode == status
    assert not grandchild.is_running() or grandchild.status() == psutil.STATUS_ZOMBIE


def test_the_wheel_has_what_was_built_with_links_followed_and_is_reproducible(source):
    (source / "ring").symlink_to(".")
    (source / "gone").symlink_to("nowhere")
    (source / "alias").symlink_to("models")
    steps = [{"folder": "models", "command": ["sh", "-c", "touch tool junk; chmod +x tool"]}]
    table = {"build": steps, "leave-out": ["models/junk", "alias/junk"]}
    wheel = build(source, **table)
    with zipfile.ZipFile(wheel) as archive:
        modes = {
            each.filename.partition("/source/")[2]: each.external_attr >> 16 & 0o777
            for each in archive.infolist()
            if "/source/" in each.filename
        }
    copies = {"a, b.txt": 0o644, "tool": 0o755}
    assert modes == {"main.py": 0o644} | {
        f"{folder}/{name}": mode for folder in ("models", "alias") for name, mode in copies.items()
    }
    assert "-py3-none-linux_" in wheel.name
    first = file_digest(wheel)
    os.utime(source / "main.py", (0, 0))
    assert file_digest(build(source, **table)) == first


def test_a_link_out_of_the_source_is_not_packed(source, tmp_path):
    (tmp_path / "private").touch()
    (source / "link").symlink_to(tmp_path / "private")
    with pytest.raises(BuildError, match="link is a link out of my-app's source"):
        build(source)


def test_a_build_step_that_fails_or_is_late_is_named(source):
    with pytest.raises(BuildError, match=r"did not build, at `sh -c .*`: error: no luck"):
        build(source, build=[{"command": ["sh", "-c", "echo error: no luck; exit 1"]}])
    with pytest.raises(BuildError, match="has no directory web"):
        build(source, build=[{"folder": "web", "command": ["true"]}])
    with pytest.raises(TimeLimitReached):
        build(source, deadline=0, build=[{"command": ["sleep", "60"]}])


@pytest.mark.parametrize(
    "table", [{"command": []}, {"command": ["{archs}"]}, {"command": ["x"], "data": ["../x"]}]
)
def test_a_bad_table_is_refused(table):
    with pytest.raises(pydantic.ValidationError):
        App.model_validate(table)
