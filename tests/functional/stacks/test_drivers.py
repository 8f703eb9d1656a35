import pytest

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.catalog.load import load_catalog
from gfxsmith.hardware.drivers import load_drivers
from gfxsmith.hardware.host import Driver
from gfxsmith.hardware.sysfs import read_driver
from tests.support.machines import gpu_node, machine


def host(root, version=90402, module=None, kernel="6.8.0-60-generic", **more):
    files = {"proc/version": f"Linux version {kernel} (b@h) #1 SMP\n"} | more
    files["sys/module/amdgpu/initstate"] = "live\n"
    files |= {"sys/module/amdgpu/version": f"{module}\n"} if module else {}
    return machine(root, [gpu_node(version)], files=files)


@pytest.mark.parametrize(
    ("version", "release"),
    [
        ("6.12.12", "6.4"),
        ("6.3.6", "6.0"),
        ("6.3.4", "6.3.4"),
        ("30.30", "30.30"),
        ("6.16.13-2341068.24.04", "30.30"),
        ("6.12.12.60404-2202139.24.04", "6.4.4"),
        ("7.1.3.31500000", "31.50.0"),
        ("7.9.9", None),
        ("garbage", None),
    ],
)
def test_the_release_of_a_version(version, release):
    assert load_drivers().release_of(version) == release


@pytest.mark.parametrize(
    ("driver", "rocm", "arch", "fits"),
    [
        (Driver("30.10.2"), "10.1.0", "gfx942", []),
        (Driver("30.10.1"), "10.1.0", "gfx942", ["unsupported"]),
        (Driver("6.14.14"), "10.1.0", "gfx942", ["doubtful"]),
        (Driver("6.14.14"), "10.0.0rc1", "gfx942", []),
        (Driver("31.40"), "6.4.3", "gfx942", ["unsupported"]),
        (Driver("32.10"), "7.2", "gfx942", []),
        (Driver("31.60"), "10.2.0", "gfx942", ["unknown"]),
        (Driver("6.4"), "10.2.0", "gfx942", ["unsupported", "unknown"]),
        (Driver(kernel="6.8.0", loaded=True), "10.1.0", "gfx1399", ["unknown"]),
        (Driver(kernel="3.10.0-1160.el7.x86_64"), "6.4", "gfx942", ["unsupported"]),
        (Driver(kernel="6.18.10-200.fc43.x86_64"), "6.4", "gfx1151", ["unsupported"]),
        (Driver(kernel="6.18.10-200.fc43.x86_64"), "7.2", "gfx1151", []),
        (Driver(kernel="6.14.0-1018-oem"), "10.1.0", "gfx1151", []),
        (Driver(kernel="6.14.0-1017-oem"), "10.1.0", "gfx1151", ["doubtful"]),
        (Driver(kernel="6.14.0-1018-aws"), "7.2.0", "gfx1151", ["unsupported", "doubtful"]),
        (Driver(kernel="6.17.0-19-generic"), "7.2.0", "gfx1151", []),
        (Driver(kernel="6.17.9-arch1-1"), "7.2", "gfx1151", ["doubtful"]),
        (Driver(firmware=({"mes": 0x83},)), "10.1.0", "gfx1151", ["doubtful"]),
        (Driver(firmware=({"mes": 0x83},)), "10.1.0", "gfx1201", []),
    ],
)
def test_what_fits(driver, rocm, arch, fits):
    assert [misfit.fit for misfit in load_drivers().misfits(driver, rocm, [arch])] == fits


def test_every_shipped_rocm_that_amd_gives_a_range_for_has_one():
    table, stacks = load_drivers(), load_catalog().stacks.values()
    found = {s.rocm for s in stacks if ".".join(s.rocm.split(".")[:2]) not in table.ranges}
    assert found == {"10.2.0", "7.13.0"}


def test_the_driver_is_read_under_the_sysroot(tmp_path):
    mes = {"sys/class/drm/card1/device/fw_version/mes_fw_version": "0x00000083\n"}
    found = read_driver(host(tmp_path / "dkms", module="6.16.13", **mes))
    assert found == Driver("6.16.13", "6.8.0-60-generic", True, ({"mes": 0x83},))
    assert read_driver(host(tmp_path / "own")) == Driver(None, "6.8.0-60-generic", True)
    assert read_driver(host(tmp_path / "wsl", kernel="5.15.153.1-microsoft-standard")) == Driver()


def test_an_old_driver_gets_the_first_stack_that_it_fits_and_the_reason(planner):
    host(planner.sysroot, module="6.12.12")
    plan = planner.plans("torch")
    assert plan.stack.name == "rocm-7.2"
    assert "it fits amdgpu 6.12.12 on Linux 6.8.0-60-generic" in plan.stack_why
    assert "rocm-10.1, rocm-10.2: it needs amdgpu >=30.10.2, not 6.4 (module" in plan.stack_why
    assert planner.plans("torch", driver="30.30").stack.name == "rocm-10.1"
    assert planner.plans("torch", arch="gfx950").stack.name == "rocm-10.1"  # another machine's

    named = planner.plans("torch", stack="10.1")
    assert "it needs amdgpu >=30.10.2" in named.warnings[0]


def test_a_login_node_states_the_driver(planner):
    assert planner.plans("torch", arch="gfx90a", driver="1:6.10.5.60304").stack.name == "rocm-6.4"
    with pytest.raises(ResolveError, match=r"not 5\.7") as refusal:
        planner.plans("torch", arch="gfx90a", driver="5.7")
    assert "--stack" in refusal.value.hint
    with pytest.raises(UsageError, match="--kernel cannot be"):
        planner.plans("torch", kernel="newest")


def test_a_users_stack_of_a_later_release_brings_its_own_ranges(planner):
    stack = {"rocm": "11.0.0", "hip": "8.0", "driver": ">=32", "kernel": ">=7"}
    stack |= {"archs": ["gfx1399", "gfx942"], "index": "https://wheels.example/11"}
    packages = {"rocm": "rocm[{devices}]==11.0.0", "torch": "torch==3.0+rocm11.0.0"}
    planner.configure(stacks={"rocm-11": stack | {"packages": packages}})
    plan = planner.plans("torch", arch="gfx1399", driver="32.10", kernel="7.2.1")
    assert plan.steps[0].requirement == "rocm[device-gfx1399]==11.0.0"
    old = planner.plans("torch", arch="gfx942", driver="32.10", kernel="6.8")
    assert old.stack.name == "rocm-10.1"
    assert "rocm-11: it needs Linux >=7, not 6.8" in old.stack_why
