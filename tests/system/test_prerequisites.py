"""What plans want of the system, and the consent that mending it takes."""

import sysconfig
from dataclasses import replace
from pathlib import Path

import pytest

from gfxsmith.base import proc
from gfxsmith.base.errors import FetchError, InstallError, ResolveError
from gfxsmith.config.load import load_settings
from gfxsmith.operations import system
from gfxsmith.operations.catalog import catalog
from gfxsmith.operations.plan import plan
from gfxsmith.operations.system import site_for
from gfxsmith.packages.interpreter import inspect_python
from gfxsmith.system.facts import Machine
from gfxsmith.system.needs import (
    Need,
    NeedStatus,
    SearchPaths,
    SystemCommand,
    SystemFix,
    groups_need,
    prerequisite_need,
)
from tests.support.machines import machine, pci_card

DEBIAN = {"etc/os-release": "ID=debian\nVERSION_ID=12\n", "proc/version": "Linux version 6.1.0-9"}
OWN = '[prerequisites.frob]\nsummary = "frob"\nprograms = "frob"\npackages.apt = "frob-bin"\n'
GIT = SystemFix(
    Machine(),
    (Need("git", NeedStatus.MISSING, "git", ("git",)),),
    (SystemCommand(("apt-get", "install", "git")),),
)


@pytest.fixture
def settings(admin):
    machine(admin.sysroot, files=DEBIAN)
    return load_settings({}, environ=admin.environ, cwd=admin.folder)


@pytest.fixture
def ran(admin, monkeypatch, tmp_path):
    """The commands that would have been started. There is a sudo."""
    started = []
    monkeypatch.setattr(proc, "run_attended", lambda argv, **_: started.append(argv))
    (tmp_path / "sudo").touch(mode=0o755)
    admin.environ["PATH"] = str(tmp_path)
    return started


def widget(admin, **keys):
    source = {"version": "1", "source": {"path": "."}}
    return admin.writes_recipe("widget", {"system.toml": OWN}, **source, **keys).parent


def test_every_name_that_a_shipped_recipe_lists_is_defined(settings):
    variants = [v for recipe in catalog(settings).recipes.values() for v in recipe.variants]
    listed = {name for v in variants for name in (*v.build.system, *v.run.system)}
    assert {"driver", "mpi"} <= listed <= system.system_names(settings).keys()


def test_plan_warns_and_install_stops_with_the_commands_before_any_download(admin, settings):
    words = ("widget", "--recipes", widget(admin, build={"system": ["frob"]}), "--offline")
    assert "lacks frob (for widget)" in admin.types("plan", *words).err
    hint = admin.asks("install", *words, "--yes", status=3).json["error"]["hint"]
    assert "sudo apt-get" in hint
    assert hint.endswith("frob-bin")
    assert not (admin.env / "current").exists()


@pytest.mark.parametrize(("table", "lacking"), [("build", []), ("run", ["frob"])])
def test_what_only_a_build_needs_does_not_count_for_a_ready_wheel(admin, settings, table, lacking):
    folder = widget(admin, **{table: {"system": ["frob"]}})
    settings = replace(settings, components=("widget",), recipes=(folder,))
    remedy = system.missing_prerequisites(plan(settings), settings, building=())
    assert [need.name for need in remedy.having(NeedStatus.MISSING)] == lacking


def test_a_misspelt_prerequisite_gets_a_suggestion(admin):
    folder = widget(admin, run={"system": ["cmak"]})
    assert "did you mean cmake?" in admin.types("plan", "widget", "--recipes", folder, status=2).err


def test_the_driver_is_a_component(admin):
    machine(admin.sysroot, cards=[pci_card(0x744C)], files=DEBIAN)
    assert "lacks driver (for amdgpu-driver)" in admin.types("plan", "amdgpu-driver").err
    hint = admin.asks("install", "amdgpu-driver", status=3).json["error"]["hint"]
    assert "linux-headers-6.1.0-9 amdgpu-dkms" in hint
    assert "usermod -a -G render,video -- tester" in hint


@pytest.mark.parametrize(
    ("name", "part", "include", "status", "packages"),
    [
        ("python-headers", "python", "usr/include/python3.12", "missing", ("python3.12-dev",)),
        ("python-headers", "python", "opt/python/include", "blocked", ()),
        ("python-headers", "rocm", "a Python that uv downloads", "present", ()),
        ("hipblas", "rocm", "usr/include", "missing", ("libhipblas-dev",)),
        ("hipblas", "rocm", "opt/rocm/include", "blocked", ()),
    ],
)
def test_a_package_mends_only_the_distributions_own(
    settings, name, part, include, status, packages
):
    root, site = settings.sysroot, site_for(settings)
    places = SearchPaths(root, {}, "3.12", {part: root / include})
    need = prerequisite_need(name, site, places)
    assert (need.status, need.packages) == (status, packages)
    machine(root / include, files={"Python.h": "", "hipblas/hipblas.h": ""})
    assert prerequisite_need(name, site, places).status == "present"


def test_the_headers_are_those_of_the_environments_python(settings):
    own = inspect_python(Path(sysconfig.get_path("scripts"), "python"), {})
    other = replace(own, full_version="3.13.1", include=Path("/usr/include/python3.13-absent"))
    (headers,) = system.prerequisites(settings, ["python-headers"], other)
    assert (headers.present, headers.command) == (False, "sudo apt-get install python3.13-dev")


def test_a_compiler_that_the_user_names_counts(settings):
    site, bare = site_for(settings), SearchPaths(settings.sysroot, {}, "3.12")
    assert prerequisite_need("c++", site, bare).packages == ("g++",)
    assert prerequisite_need("c++", site, replace(bare, environ={"CXX": "icx"})).packages == ()


def test_a_container_is_told_the_ids_of_its_devices(settings):
    guest = Machine(container="docker", user="tester", device_gids=(44, 992))
    need = groups_need(replace(site_for(settings), machine=guest), gpu_expected=True)
    assert (need.commands, need.status) == ((), "skipped")
    assert "--group-add 44 --group-add 992" in need.detail


def test_nothing_runs_without_consent(ran, settings):
    questions = []
    with pytest.raises(ResolveError) as refusal:
        system.install_prerequisites(GIT, settings, confirm=questions.append)
    assert "sudo apt-get install git" in questions[0]
    assert "sudo apt-get install git" in refusal.value.hint
    with pytest.raises(FetchError):
        system.install_prerequisites(GIT, replace(settings, yes=True, offline=True))
    assert ran == []


def test_sudo_is_used_after_consent_and_never_by_root(ran, settings):
    system.install_prerequisites(GIT, settings, confirm=lambda question: True)
    system.install_prerequisites(
        replace(GIT, machine=Machine(is_root=True)), replace(settings, yes=True)
    )
    assert ran == [("sudo", "apt-get", "install", "git"), ("apt-get", "install", "git")]


def test_a_failed_command_is_named(ran, settings, monkeypatch):
    monkeypatch.setattr(proc, "run_attended", lambda argv, **_: 100)
    with pytest.raises(InstallError, match="sudo apt-get install git failed with status 100"):
        system.install_prerequisites(GIT, replace(settings, yes=True))


def test_a_project_cannot_give_consent(admin):
    (admin.folder / "gfxsmith.toml").write_text("yes = true\n")
    assert "yes" in admin.types("system", status=2).err
