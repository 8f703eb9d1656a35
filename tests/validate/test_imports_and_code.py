"""Every component's modules import, and its libraries hold code for each arch."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from gfxsmith.base.files import tree_digests
from gfxsmith.catalog.recipe import Validate
from gfxsmith.validate import static
from gfxsmith.validate.static import check_code, check_imports
from gfxsmith.validate.subject import Component
from tests.support.smoke import checked, gpu, make_subject


def component(name="thing", built=False, **checks):
    return Component(name, None, name, {}, Validate(**checks), Path(), built)


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site/thing").mkdir(parents=True)
    (tmp_path / "site/thing/__init__.py").touch()
    return tmp_path / "site"


@pytest.fixture
def subject_of(kernel, site, tmp_path):
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(site)}
    return lambda **changes: make_subject(kernel, tmp_path, env=env, site=(site,), **changes)


def test_one_check_for_each_component_and_arch_and_nothing_is_written(subject_of, site, kernel):
    shutil.copy(kernel / "gfx942.hsaco", site / "thing/kernels.so")
    components = (
        component(imports=["thing"], code=["thing/*.so"], built=True),
        component("pure", imports=["json"]),
        component("absent", imports=["json", "not_there"]),
        component("unchecked"),
    )
    before = sorted(site.rglob("*")), tree_digests(site), tree_digests(kernel)
    report, checks = checked(subject_of(archs=["gfx1100", "gfx942"], components=components))
    assert [(c.name, c.arch, c.level, c.status) for c in report.checks[6:]] == [
        ("thing", "gfx1100", "compiled", "failed"),
        ("thing", "gfx942", "compiled", "passed"),
        ("pure", "gfx1100", "resolved", "passed"),
        ("pure", "gfx942", "resolved", "passed"),
        ("absent", "gfx1100", "resolved", "failed"),
        ("absent", "gfx942", "resolved", "failed"),
    ]
    assert checks["thing", "gfx1100", "compiled"].detail.startswith(
        "thing/kernels.so has no code for gfx1100 (it has gfx942). To fix it, run `gfxsmith install"
    )
    assert (sorted(site.rglob("*")), tree_digests(site), tree_digests(kernel)) == before


def test_each_failure_is_laid_on_the_module_that_caused_it(subject_of, site):
    sources = {
        "raises": "raise OSError('libamdhip64.so.6: cannot open\\nshared object file')",
        "exits": "raise SystemExit(0)",
        "crashes": "import os; os.kill(os.getpid(), 11)",
        "quits": "import os; os._exit(0)",
        "talks": "print('null\\n' * 9)",
    }
    for name, source in sources.items():
        (site / f"{name}.py").write_text(source)
    (site / "leftover/__pycache__").mkdir(parents=True)
    outcomes = check_imports(subject_of(), ["thing", *sources, "leftover", "hip"])
    assert {
        name: o.detail.removeprefix(f"import {name} failed: ") for name, o in outcomes.items()
    } == {
        "thing": "thing imports",
        "raises": "OSError: libamdhip64.so.6: cannot open shared object file",
        "exits": "SystemExit: 0",
        "crashes": "Python ended (killed by SIGSEGV): it printed nothing",
        "quits": "Python ended (exit status 0): it printed nothing",
        "talks": "talks imports",
        "leftover": f"only an empty directory is left of it: {site / 'leftover'}",
        "hip": "ModuleNotFoundError: No module named 'hip'",
    }
    assert {name for name, o in outcomes.items() if o.status == "passed"} == {"thing", "talks"}


def test_sound_modules_share_one_child(subject_of, site):
    (site / "second.py").write_text("import sys; assert 'thing' in sys.modules")
    assert check_imports(subject_of(), ["thing", "second"])["second"].status == "passed"


def test_an_import_that_hangs_fails(subject_of, site, monkeypatch):
    monkeypatch.setattr(static, "TIMEOUT_S", 0.2)
    (site / "hangs.py").write_text("import signal; signal.pause()")
    assert "not finish within 0.2 s" in check_imports(subject_of(), ["hangs"])["hangs"].detail


def test_a_python_that_is_gone_fails(subject_of, tmp_path):
    outcome = check_imports(subject_of(python=tmp_path / "gone"), ["json"])["json"]
    assert (outcome.status, "cannot run" in outcome.detail) == ("failed", True)


@pytest.mark.parametrize(
    ("library", "built", "status", "words"),
    [
        ("gfx1100", False, "passed", "has code for gfx1100"),
        ("gfx942", False, "failed", "has no code for gfx1100 (it has gfx942)"),
        ("host", False, "skipped", "holds no gfx code at all"),
        ("host", True, "failed", "holds no gfx code at all"),
        ("cut", False, "failed", "libthing_hip.so"),
        (None, False, "failed", "no file matches thing/lib*_hip.so, so this is not a ROCm build"),
    ],
)
def test_what_a_library_holds(library, built, status, words, site, kernel):
    path = site / "thing/libthing_hip.so"
    if library == "cut":
        path.write_bytes((kernel / "gfx1100.hsaco").read_bytes()[:40])
    elif library:
        shutil.copy(sys.executable if library == "host" else kernel / f"{library}.hsaco", path)
    outcome = check_code(component(built=built), "thing/lib*_hip.so", [site], ["gfx1100"])[
        "gfx1100"
    ]
    assert outcome.status == status
    assert words in outcome.detail


def test_a_nearer_copy_of_a_package_hides_the_code_of_a_farther_one(site, kernel, tmp_path):
    farther = shutil.copytree(site, tmp_path / "base")
    shutil.copy(kernel / "gfx1100.hsaco", farther / "thing/libthing_hip.so")

    def status(*folders):
        return check_code(component(), "thing/*.so", folders, ["gfx1100"])["gfx1100"].status

    assert (status(site, farther), status(tmp_path, farther)) == ("failed", "passed")


@pytest.mark.torch
def test_a_real_cpu_torch_imports_and_fails_for_having_no_code(cpu_torch_python, kernel, tmp_path):
    torch = component("torch", imports=["torch"], code=["torch/lib/libtorch_hip.so"])
    site = tuple(cpu_torch_python.parents[1].glob("lib/python*/site-packages"))
    _, checks = checked(
        make_subject(kernel, tmp_path, python=cpu_torch_python, site=site, components=(torch,))
    )
    check = checks["torch", "gfx1100", "compiled"]
    assert check.status == "failed"
    assert "not a ROCm build of torch" in check.detail
    assert check.detail.endswith("torch imports")


def test_exit_handlers_which_may_hang_are_not_waited_for(subject_of, site):
    (site / "lingers.py").write_text(f"import atexit, os; atexit.register(os.mkdir, '{site}/exit')")
    assert check_imports(subject_of(), ["lingers"])["lingers"].status == "passed"
    assert not (site / "exit").exists()


@pytest.mark.parametrize(
    ("error", "gpus", "status"),
    [
        ("No HIP GPUs are available", [], "skipped"),
        ("0 active drivers ([]). There should only be one.", [], "skipped"),
        ("No HIP GPUs are available", [gpu("gfx1100", None, visible=False)], "skipped"),
        ("No HIP GPUs are available", [gpu("gfx1100")], "failed"),
        ("Torch not compiled with CUDA enabled", [], "failed"),
    ],
)
def test_an_import_that_wants_a_gpu_fails_only_where_there_is_one(
    subject_of, site, error, gpus, status
):
    (site / "eager.py").write_text(f"raise RuntimeError({error!r})")
    outcome = check_imports(subject_of(gpus=gpus), ["eager"])["eager"]
    assert (outcome.status, error in outcome.detail) == (status, True)
