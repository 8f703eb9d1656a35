"""A pinned wheel goes wherever its symbols are. Another machine's glibc is simulated."""

import platform
import shutil
import tomllib

import pytest
import tomli_w

from tests.support.host_code import NEWER, OLD, compiled, needing
from tests.support.locks import locked
from tests.support.user import python_says

pytestmark = [
    pytest.mark.long,
    pytest.mark.needs("gcc"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the versions are x86-64's"),
]
EXPORT = ("export", "dockerfile", "--gfxsmith", "gfxsmith==0.1.0")


@pytest.fixture
def has_glibc(monkeypatch):
    return lambda version: monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", version))


def locks_with(user, library):
    shutil.copy(library, user.folder / "recipes/gadget/src/payload/native.so")
    user.asks("lock", "--build")
    return wheels(user)["gadget"]


def wheels(user):
    return {step["name"]: step["wheel"] for step in locked(user)["component"]}


def refusal(user, *words):
    return user.asks(*words, status=3).json["error"]


def test_old_symbols_install_on_an_older_machine(plain, has_glibc, tmp_path):
    has_glibc("2.43")
    pin = locks_with(plain, compiled(tmp_path / "a.so", OLD))
    assert pin["glibc"] == "2.2.5" and "glibc" not in wheels(plain)["split-qkv"]
    assert plain.asks(*EXPORT).json["base"] == "debian:12-slim"
    has_glibc("2.17")
    assert plain.asks("install", "--locked").actions["gadget"] == "cached"
    load = "import ctypes, gadget; print(bool(ctypes.CDLL(gadget.__path__[0] + '/native.so').copy))"
    assert python_says(plain.env, load) == "True"
    assert plain.asks("lock", "--build").json["written"] == []


def test_a_newer_symbol_is_named_and_the_exporting_machine_has_no_say(plain, has_glibc, tmp_path):
    pin = locks_with(plain, compiled(tmp_path / "a.so", NEWER))
    has_glibc("2.24")
    assert refusal(plain, "install", "--locked")["message"] == (
        f"{pin['name']} needs glibc 2.25 (for getrandom), and this machine has glibc 2.24"
    )
    assert plain.asks(*EXPORT).json["base"] == "debian:12-slim"
    assert "must build gadget again" in plain.types(*EXPORT).err
    has_glibc("2.25")
    assert plain.asks("plan", "--locked").actions["gadget"] == "cached"


def test_the_base_image_must_be_new_enough(plain, has_glibc, tmp_path):
    has_glibc("2.43")
    locks_with(plain, needing(tmp_path / "made", "libc.so.6", "GLIBC_2.38"))
    assert plain.asks(*EXPORT).json["base"] == "debian:13-slim"
    plain.asks(*EXPORT, "--base", "ubuntu:24.04")
    said = refusal(plain, *EXPORT, "--base", "debian:12", "--out", "Dockerfile")["message"]
    assert said.endswith("needs glibc 2.38 (for answer), and debian:12 has glibc 2.36")
    assert not (plain.folder / "Dockerfile").exists()


def test_a_newer_cxx_library_counts_on_an_older_glibc(plain, has_glibc, tmp_path):
    has_glibc("2.28")
    locks_with(plain, needing(tmp_path / "made", "libstdc++.so.6", "GLIBCXX_3.4.99"))
    said = refusal(plain, "plan", "--locked")["message"]
    assert "needs GLIBCXX_3.4.99 of libstdc++.so.6" in said
    planned = plain.asks("plan", "--locked", LD_LIBRARY_PATH=str(tmp_path / "made"))
    assert planned.actions["gadget"] == "cached"


def test_a_lock_with_the_builders_glibc_holds_until_it_is_measured(plain, has_glibc, tmp_path):
    pin = locks_with(plain, compiled(tmp_path / "a.so", OLD))
    lock = tomllib.loads((path := plain.folder / "gfxsmith.lock").read_text())
    (wheel,) = (step["wheel"] for step in lock["component"] if step["name"] == "gadget")
    del wheel["needs"]
    wheel["glibc"] = "2.39"  # as 0.1.0 wrote it
    path.write_text(tomli_w.dumps(lock))
    has_glibc("2.39")
    assert plain.asks("plan", "--locked").actions["gadget"] == "cached"
    has_glibc("2.28")
    error = refusal(plain, "plan", "--locked")
    assert "was built on glibc 2.39" in error["message"] and "again" in error["hint"]
    assert plain.asks(*EXPORT).json["base"] == "debian:13-slim"
    plain.asks("lock", "--build")
    assert wheels(plain)["gadget"] == pin
