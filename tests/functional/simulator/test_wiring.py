"""When the simulator is used, and what its results mean. A stand-in simulates nothing here."""

import shutil
import subprocess
import sys
from functools import partial

import pytest

from gfxsmith.validate import simulated, simulation
from tests.support.hip import with_hip_double, with_simulator_stand_in
from tests.support.machines import CPU, gpu_node, machine
from tests.support.rocms import over_the_real_hipcc, rocm_folder
from tests.support.world import fill_like_amd, gadget

pytestmark = pytest.mark.rig
SMOKE, OP = ("split_qkv", "gfx942", "simulated"), ("op", "gfx942", "simulated")
CHECKS = """
import json, os, pathlib, time

def op(gpu, act=""):
    exec(act)
    return 42, True

def config(gpu):
    named = pathlib.Path(os.environ["ROCJITSU_RUNTIME_DIR"], "config_path").read_text().strip()
    device = json.loads(pathlib.Path(named).read_text())["vm"]["gpu"]["device"]
    return device | {"mask": os.environ.get("ROCR_VISIBLE_DEVICES")}, True
"""
CRASH = "os.kill(os.getpid(), 11)"


@pytest.fixture(scope="module")
def rocm(tmp_path_factory):
    return with_simulator_stand_in(with_hip_double(tmp_path_factory.mktemp("sim") / "a b:c"))


@pytest.fixture
def user(user):
    user.environ["DOUBLE_IS_ANY_ARCH"] = "1"
    return user


@pytest.fixture
def install(user, rocm):
    def run(*words, status=0, arch="gfx942", tried="simulated", params=None, **op):
        params = params or {"op": {"expect": 42, **op}}
        checks = {"script": "checks.py", "ops": list(params), "params": params}
        params["all"] = {"torch": False}
        gadget(user, files={"checks.py": CHECKS}, validate=checks, tried=tried)
        request = ["install", "gadget", "--arch", arch, "--simulator", rocm, *words]
        return user.asks(*request, status=status)

    return run


def detail(ran, name="op"):
    return next(c for c in ran.json["checks"] if (c["name"], c["level"]) == (name, "simulated"))[
        "detail"
    ]


def test_only_what_this_command_built_is_simulated(user, install, rocm, tmp_path):
    first = install()
    assert first.checks[SMOKE] == first.checks[OP] == "passed"
    assert first.checks["op", "gfx942", "gpu"] == "skipped"
    assert not any(first.json["caps"].values())
    cached = install("--env", tmp_path / "other")
    assert cached.checks[SMOKE] == cached.checks[OP] == "skipped"
    assert "--require simulated" in detail(cached)
    everything = user.asks("verify", "--simulator", rocm, "--require", "simulated")
    assert everything.checks[SMOKE] == everything.checks[OP] == "passed"
    user.asks("verify", "--simulator", rocm, "--require", "gpu", status=6)


def test_a_locked_install_is_not_simulated(user, rocm):
    user.types("lock", "split-qkv", "--arch", "gfx942")
    ran = user.asks("install", "--locked", "--simulator", rocm)
    assert (ran.actions["split-qkv"], ran.checks[SMOKE]) == ("built", "skipped")


def test_the_child_gets_a_small_gpu_and_none_of_the_users_masks(user, install):
    user.environ["ROCR_VISIBLE_DEVICES"] = "3"
    device = {"gfx_target_version": 90402, "drm_render_minor": 128, "simd_count": 16}
    ran = install(params={"config": {"expect": device}})
    assert ran.checks["config", "gfx942", "simulated"] == "passed"


def test_a_wrong_number_fails_every_time_where_the_simulator_is_reliable(user, install, tmp_path):
    for _ in range(2):
        ran = install("--cache", tmp_path / "shared", expect=43, status=6)
        assert (ran.actions["gadget"], ran.checks[OP]) == ("built", "failed")
        assert "--simulator none" in ran.json["error"]["hint"]
    assert len(list(tmp_path.glob("shared/**/*.whl"))) == 1  # the smoke kernel's
    assert OP not in install("--simulator", "none", expect=43).checks


@pytest.mark.parametrize("op", [{"expect": 43}, {"set": {"act": CRASH}}], ids=["wrong", "crash"])
def test_elsewhere_it_is_inconclusive(install, op):
    ran = install(arch="gfx1100", **op)
    assert ran.checks["op", "gfx1100", "simulated"] == "skipped"
    assert "inconclusive" in detail(ran) and "inconclusive" in " ".join(ran.json["warnings"])
    install("--require", "simulated", arch="gfx1100", status=6, **op)


def test_a_crash_fails_only_code_that_has_passed_before_and_hides_no_other_check(install):
    def params():
        return {"op": {"expect": 42, "set": {"act": CRASH}}, "next": {"op": "op", "expect": 42}}

    ran = install(params=params(), status=6)
    assert ran.checks[OP] == "failed"
    assert ran.checks["next", "gfx942", "simulated"] == "passed"
    assert "SIGSEGV" in detail(ran) and "dmesg" not in ran.out
    untried = install(params=params(), tried="compiled")
    assert untried.checks[OP] == "skipped"
    assert "untried" in detail(untried, "next")


def test_an_error_fails_only_code_that_has_passed_before(install):
    raises = {"set": {"act": "raise LookupError('no such device')"}}
    assert install(status=6, **raises).checks[OP] == "failed"
    untried = partial(install, "--require", "simulated", tried="compiled", status=6)
    assert "inconclusive" in detail(untried(**raises))
    assert untried(expect=43).checks[OP] == "failed"


def test_a_check_with_no_gfx_code_is_waived(install):
    ran = install("--require", "simulated", expect=43, simulated=False)
    assert ran.checks[OP] == "skipped"
    assert "no gfx code" in detail(ran)


def test_a_known_fault_of_the_simulator_excuses_only_the_checks_that_name_it(install, monkeypatch):
    wrong = {"expect": 43, "simulator-faults": "v_pk_mov_b32"}
    monkeypatch.setattr(simulated, "has_fault", lambda *_: True)
    assert "v_pk_mov_b32" in detail(install(**wrong))
    install("--require", "simulated", expect=43, status=6)
    monkeypatch.setattr(simulated, "has_fault", lambda *_: None)
    assert "cannot tell whether" in detail(install("--require", "simulated", status=6, **wrong))
    monkeypatch.setattr(simulated, "has_fault", lambda *_: False)
    assert install("--require", "simulated", status=6, **wrong).checks[OP] == "failed"


def test_time_runs_out_by_default_but_not_when_the_level_is_required(install, monkeypatch):
    monkeypatch.setattr(simulated, "BUDGET_S", 4)
    slow = {"set": {"act": "time.sleep(5)"}}
    ran = install(**slow)
    assert (ran.checks[OP], ran.json["warnings"]) == ("skipped", [])
    assert "not reached" in detail(ran) and "reboot" not in ran.out
    assert install("--require", "simulated", **slow).checks[OP] == "passed"


def test_a_child_that_takes_too_much_memory_is_stopped(install, monkeypatch):
    monkeypatch.setattr(simulation, "MAX_MEMORY_BYTES", 10**8)
    ran = install(set={"act": "held = b'x' * 200_000_000; time.sleep(60)"})
    assert ran.checks[OP] == "skipped"
    assert "memory" in detail(ran)


def test_a_simulator_that_does_not_work_fails_nothing_and_meets_nothing(user, install):
    user.environ["DOUBLE_FAULT"] = "hipInit:abort"
    ran = install()
    assert ran.checks[SMOKE] == ran.checks[OP] == "skipped"
    assert "the simulator does not work here" in ran.json["warnings"][0]
    install("--require", "simulated", status=6)


def test_an_arch_that_it_lacks_is_named(install):
    ran = install("--require", "simulated", arch="gfx90a", status=6)
    assert "the simulator has no gfx90a, only gfx1100, gfx942" in ran.json["error"]["message"]


def test_a_wrong_path_is_refused_before_any_build(user, rocm, tmp_path):
    alone = shutil.copy(rocm / "lib/librocjitsu.so", tmp_path)
    for path, words in ((tmp_path / "nowhere", "no simulator at"), (alone, "no GPU configs")):
        ran = user.asks("install", "split-qkv", status=2, GFXSMITH_SIMULATOR=str(path))
        assert words in ran.json["error"]["message"]
        assert "Building" not in ran.err


def test_the_one_in_the_environments_rocm_is_found(user, rocm):
    prefix = over_the_real_hipcc(rocm_folder(user.sysroot / "opt/rocm", "6.4.0"))
    shutil.copytree(rocm, prefix, dirs_exist_ok=True)
    assert user.asks("install", "split-qkv", "--arch", "gfx942").checks[SMOKE] == "passed"


def test_it_is_fetched_when_it_is_required(user, amd, rocm, tmp_path):
    request = ["install", "split-qkv", "--arch", "gfx942"]
    assert SMOKE not in user.asks(*request).checks
    ran = user.asks(*request, "--require", "simulated", status=6)
    assert "no simulator was found" in ran.json["error"]["message"]
    devel = over_the_real_hipcc(rocm_folder(tmp_path / "_rocm_sdk_devel", "7.16.0"))
    shutil.copytree(rocm, devel, dirs_exist_ok=True)
    fill_like_amd(amd, sdk=f"print({str(devel)!r})")
    assert user.asks(*request, "--require", "simulated").checks[SMOKE] == "passed"


def test_a_preloaded_simulator_is_no_gpu(user, rocm, tmp_path):
    own = shutil.copytree(rocm, tmp_path / "own")
    (tmp_path / "config_path").write_text(f"{own}/share/rocjitsu/configs/b_gfx942.json\n")
    preloaded = {"LD_PRELOAD": f"{own}/lib/librocjitsu.so", "ROCJITSU_RUNTIME_DIR": str(tmp_path)}
    del user.environ["GFXSMITH_SYSROOT"]
    found = user.waits_for("detect", "--json", **preloaded).json
    assert (found["gpus"], found["build_for"]) == ([], ["gfx942"])
    ran = user.waits_for(
        "install", "split-qkv", "--json", LD_LIBRARY_PATH=f"{own}/lib", **preloaded
    )
    assert (ran.checks[SMOKE], ran.checks["split_qkv", "gfx942", "gpu"]) == ("passed", "skipped")
    assert not any(ran.json["caps"].values())
    for command in ("doctor", "system"):
        assert "hides this machine's" in user.waits_for(command, status=2, **preloaded).err


def test_it_cannot_answer_for_a_gpu_that_is_there(user, rocm, tmp_path):
    machine(user.sysroot, [CPU, gpu_node(90402)])
    own = shutil.copytree(rocm, tmp_path / "own")
    (own / "lib/librocjitsu.so").rename(own / "lib/renamed.so")
    on_gpu, path = ("split_qkv", "gfx942", "gpu"), {"LD_LIBRARY_PATH": f"{own}/lib"}
    assert user.asks("install", "split-qkv", **path).checks[on_gpu] == "passed"
    ran = user.asks("verify", LD_PRELOAD=f"{own}/lib/renamed.so", **path)
    assert ran.checks[on_gpu] == "skipped"
    assert not any(ran.json["caps"].values())


@pytest.mark.parametrize(("variables", "is_counted"), [({"LD_PRELOAD": ""}, True), ({}, False)])
def test_a_compiler_below_the_simulator_is_not_counted_in_its_memory(variables, is_counted):
    large = "held = b'x' * 10**8; print(flush=True); input()"
    parent = f"import subprocess; subprocess.run({[sys.executable, '-c', large]}, env={variables})"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", parent], **pipes) as child:
        child.stdout.readline()
        used_bytes = simulation._private_bytes(child.pid)
        child.communicate(b"\n")
    assert (used_bytes > 10**8) == is_counted
