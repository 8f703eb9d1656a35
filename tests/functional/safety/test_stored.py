"""What a release stored still opens, whole."""

import json
import shutil
import sysconfig
from pathlib import Path

import pytest

from gfxsmith.cache.wheels import WheelCache
from gfxsmith.config.load import load_settings
from gfxsmith.environment import external
from gfxsmith.environment.record import read_record, record_text
from gfxsmith.sources.archives import unpack
from tests.support.index import wheel
from tests.support.user import contents, python_says
from tests.support.world import venv

STORED = Path(__file__).parent / "stored/0.1.0"
LINKS = ("bin", "lib", "lib64", "include", "share", "etc", "pyvenv.cfg", "gfxsmith.json")


def moved(path, folder):
    return path.read_text().replace("/tmp/stored", str(folder))


def is_within(old, new):
    if isinstance(old, dict):
        return all(key in new and is_within(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new


def test_the_manifest(tmp_path):
    settings = load_settings({}, environ={"GFXSMITH_HOME": str(tmp_path)}, cwd=STORED)
    assert (settings.components, settings.packages) == (("gadget",), ("sympy",))
    assert (settings.arch, settings.recipes) == (("gfx942",), (STORED / "recipes",))
    assert settings.options == {"gadget": {"size": 7}}


def test_the_record():
    stored = json.loads((STORED / "gfxsmith.json").read_text())
    assert is_within(stored, json.loads(record_text(read_record(STORED))))


def test_the_wheel_cache(tmp_path):
    cache = WheelCache(shutil.copytree(STORED / "wheels", tmp_path / "wheels"), pytest.fail)
    entries = dict(cache.entries())
    assert len(entries) == 2
    for entry, manifest in entries.items():
        stored = json.loads((entry / "manifest.json").read_text())
        assert cache.get(entry.name) == entry / stored["wheel"]
        assert manifest.inputs == stored["inputs"]


def test_the_journal(tmp_path):
    prefix = tmp_path / "theirs"
    journal = shutil.copytree(STORED / "journal", prefix / ".gfxsmith-journal") / "journal.json"
    journal.write_text(moved(journal, tmp_path))
    for entry in json.loads(journal.read_text())["entries"]:
        if "folder" in entry:
            Path(entry["folder"]).mkdir(parents=True, exist_ok=True)
        elif "saved" not in entry:
            Path(entry["file"]).write_text("new")
    external.recover(prefix, print)
    left = contents(prefix / "lib/python3.11/site-packages")
    info = "helper-1.0.dist-info"
    names = {"helper", "helper/__init__.py", info, f"{info}/METADATA", f"{info}/RECORD"}
    assert set(map(str, left)) == names
    assert left[Path("helper/__init__.py")] == b"OLD = True\n"


@pytest.mark.long
def test_the_environment_is_verified_kept_and_returned_to(user, pypi, tmp_path):
    shutil.copy(STORED / "gfxsmith.toml", user.folder)
    unpack(STORED / "recipes.tar.gz", user.folder / "recipes")
    shutil.copytree(STORED / "wheels", user.home / "cache/wheels")
    others = [pypi.add("helper", "2.0"), wheel(tmp_path, "sympy", "2.0")]
    others.append(wheel(tmp_path, "pip", "1.0"))
    root = user.folder / ".gfxsmith"
    first = venv(root / "generations/1", *STORED.glob("wheels/*/*.whl"), *others)
    (first / "gfxsmith.json").write_text(moved(STORED / "gfxsmith.json", tmp_path))
    (root / ".gfxsmith-environment-1").touch()
    (root / "generations/lock").touch()
    (root / "current").symlink_to("generations/1")
    for name in LINKS:
        (root / name).symlink_to(f"current/{name}")

    assert user.asks("verify").checks["split_qkv", "gfx942", "emulated"] == "passed"
    if sysconfig.get_config_var("SOABI") == "cpython-311-x86_64-linux-gnu":  # it is in the key
        assert user.asks("install").actions["gadget"] == "present"
        assert user.asks("install", "--env", "second").actions["gadget"] == "cached"
    assert user.asks("install", "--set", "gadget.size=8").actions["gadget"] == "built"
    user.asks("rollback", "--to", "1")
    assert python_says(root, "import gadget; print(gadget.ANSWER)") == "42"
