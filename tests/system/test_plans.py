"""What is planned for recorded machines. Nothing here runs a command."""

import json
import shlex
import subprocess
import sys

import pytest

from tests.support.machines import CPU, gpu_node, machine, pci_card

RELEASES = {
    "noble": 'PRETTY_NAME="Ubuntu 24.04"\nID=ubuntu\nID_LIKE=debian\nVERSION_ID="24.04"\n',
    "mint": 'ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_ID="22"\nUBUNTU_CODENAME=noble\n',
    "resolute": "ID=ubuntu\nVERSION_ID=26.04\n",
    "rhel": 'ID="rhel"\nID_LIKE="fedora"\nVERSION_ID="9.6"\n',
    "rocky": "\ufeffID='Rocky'\r\nID_LIKE=\"rhel centos fedora\" \r\nVERSION_ID=9.6\r\n",
    "sles": 'ID="sles"\nID_LIKE="suse"\nVERSION_ID="15.7"\n',
    "fedora": "ID=fedora\nVERSION_ID=43\n",
    "arch": "ID=arch\n",
    "nixos": "ID=nixos\n",
}
RADEON, STRIX_HALO = pci_card(0x744C), pci_card(0x1586)
WORKING = [CPU, gpu_node(110000)]


def record(admin, release="noble", nodes=(), cards=(RADEON,), files=None):
    known = {"etc/os-release": RELEASES[release], "proc/version": "Linux version 6.8.0-60-generic"}
    machine(admin.sysroot, nodes, cards=cards, files=known | (files or {}))


def commands(answer):
    return "\n".join(f"{shlex.join(c['argv'])} {c['input'] or ''}" for c in answer["commands"])


@pytest.mark.parametrize(
    ("release", "what", "expected"),
    [
        ("noble", "driver", "amdgpu/31.60/ubuntu\nSuites: noble|linux-headers-6.8.0-60-generic"),
        ("mint", "rocm==10.2", "packages/ubuntu2404\n|amdrocm-core-dev10.2-gfx1100"),
        ("noble", "rocm-7.14", "repo.amd.com/rocm/packages-multi-arch/ubuntu2404|amdrocm7.14-"),
        ("noble", "ROCm==7.2.0", "rocm/apt/7.2\n|graphics/7.2/ubuntu|rocm-hip-sdk7.2.0|Pin: "),
        ("noble", "rocm==7.2.2", "rocm/apt/7.2.2\n|graphics/7.2.1/ubuntu"),
        ("rhel", "driver", "amdgpu/31.60/el/9.6/main/x86_64|epel/9/|codeready-builder-for-rhel-9"),
        ("rocky", "rocm==6.4", "rocm/el9/6.4.3/main|amdgpu/6.4.3/el/9.6/|--setopt=crb.enabled=1"),
        ("sles", "driver,rocm==7.1", "amdgpu/31.60/sle/15.7/|rocm/zyp/7.1.1/main|/etc/zypp/"),
        ("noble", "driver,rocm==10.2", "amdgpu/31.70/ubuntu"),
        ("noble", "driver,rocm==6.4", "amdgpu/30.30.4/ubuntu|amdgpu/6.4.3/ubuntu"),
        ("fedora", "driver", "dnf install -y amd-gpu-firmware"),
        ("arch", "driver,c++", "pacman -S --needed --noconfirm linux-firmware-amdgpu gcc"),
    ],
)
def test_each_distribution_gets_its_own_repositories_and_packages(admin, release, what, expected):
    record(admin, release)
    answer = admin.asks("system", what, "--yes").json
    assert [text for text in expected.split("|") if text not in commands(answer)] == []
    assert not answer["ran"]


@pytest.mark.parametrize(
    ("machine_", "status", "words"),
    [
        ({"nodes": WORKING, "cards": ()}, "present", "amdgpu drives"),
        ({"cards": ()}, "skipped", "no AMD GPU"),
        ({"files": {".dockerenv": ""}}, "skipped", "--device /dev/kfd"),
        ({"files": {"proc/1/cgroup": "0::/kubepods/pod1"}}, "skipped", "container"),
        ({"files": {"proc/version": "Linux version 6.6-microsoft"}}, "skipped", "Windows"),
        ({"files": {"dev/dxg": "", "run/systemd/container": "wsl"}}, "present", "Windows"),
        ({"cards": [pci_card(0x744C, driver="vfio-pci")]}, "blocked", "vfio-pci"),
        ({"files": {"etc/modprobe.d/x.conf": "blacklist amdgpu\n"}}, "blocked", "modprobe.d/x"),
        ({"files": {"proc/cmdline": "ro modprobe.blacklist=a,amdgpu"}}, "blocked", "command line"),
        ({"release": "nixos"}, "blocked", "recent kernel"),
        ({"release": "fedora", "files": {"run/ostree-booted": ""}}, "blocked", "recent kernel"),
    ],
)
def test_no_driver_is_installed_where_it_would_not_help(admin, machine_, status, words):
    record(admin, **machine_)
    answer = admin.asks("system", "driver", status=3 * (status == "blocked")).json
    assert (answer["needs"][0]["status"], answer["commands"]) == (status, [])
    assert words in answer["needs"][0]["detail"]


def test_an_apu_gets_a_newer_kernel_and_not_amds_driver(admin):
    record(admin, cards=[STRIX_HALO])
    answer = admin.asks("system", "driver").json
    assert answer["needs"][0]["packages"] == ["linux-oem-24.04c", "linux-firmware"]
    assert answer["due"] == "reboot"


def test_a_card_that_the_working_driver_passes_over_gets_amds(admin):
    record(admin, nodes=[CPU, gpu_node(100306)])
    assert "amdgpu-dkms" in admin.asks("system", "driver").json["needs"][0]["packages"]


def test_amds_driver_replaces_a_working_one_only_by_name_and_secure_boot_is_mentioned(admin):
    variable = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
    record(admin, nodes=WORKING, cards=(), files={variable: "\x06\0\0\0\x01"})
    answer = admin.asks("system", "amdgpu-driver[dkms]").json
    assert "amdgpu-dkms" in commands(answer)
    assert "Secure Boot" in answer["notes"][0]


@pytest.mark.parametrize(("loaded", "status"), [("6.16.13", "missing"), ("7.1.9", "present")])
def test_amds_driver_is_brought_up_to_date_only_by_name(admin, loaded, status):
    record(admin, nodes=WORKING, cards=(), files={"sys/module/amdgpu/version": loaded})
    assert admin.asks("system", "driver").json["commands"] == []
    assert admin.asks("system", "amdgpu-dkms").json["needs"][0]["status"] == status


def test_a_driver_that_is_too_new_for_the_rocm_is_named_and_not_downgraded(admin):
    record(admin, nodes=WORKING, cards=(), files={"sys/module/amdgpu/version": "7.1.3"})
    assert "too new for ROCm 6.4" in admin.types("system", "amdgpu-dkms", "rocm-6.4", status=3).err


def test_only_the_missing_group_is_joined_and_a_login_is_due(admin):
    record(admin, nodes=WORKING, cards=(), files={"etc/group": "video:x:44:tester\nrender:x:9:\n"})
    answer = admin.asks("system", "groups").json
    assert (commands(answer), answer["due"]) == ("usermod -a -G render -- tester ", "login")


def test_a_release_that_is_not_published_points_to_pip(admin):
    record(admin, "resolute")
    assert "gfxsmith install rocm" in admin.types("system", "rocm==7.2", status=3).err


@pytest.mark.parametrize(("off", "added"), [("", False), ("Enabled: no\n", True)])
def test_a_repository_that_is_there_already_is_not_added_again(admin, off, added):
    entry = f"Types: deb\nURIs: https://repo.radeon.com/amdgpu/31.60/ubuntu/\n{off}"
    record(admin, files={"etc/apt/sources.list.d/amd.sources": entry})
    assert ("gfxsmith-amdgpu" in commands(admin.asks("system", "driver").json)) == added


def test_a_mirror_is_used_and_its_password_goes_nowhere(admin):
    record(admin)
    admin.configure(mirrors={"https://repo.radeon.com": "https://me:secret@mirror.example/r"})
    for flag in ("--json", "--script", "--yes"):
        ran = admin.types("system", "driver", flag)
        assert "URIs: https://mirror.example/r/amdgpu/31.60/ubuntu" in ran.out
        assert "secret" not in ran.out + ran.err


def test_a_mirror_cannot_add_a_line_to_a_repositorys_file(admin):
    record(admin)
    admin.configure(mirrors={"https://repo.radeon.com": "https://mirror.example\nTrusted: yes"})
    assert "[mirrors]" in admin.types("system", "driver", status=2).err


@pytest.mark.needs("sh")
def test_text_stays_text_in_the_script(admin, tmp_path):
    record(admin, nodes=WORKING, cards=())
    name = "it's $(me); `too`"
    script = admin.types("system", "groups", "--script", USER=name).out
    (tmp_path / "bin").mkdir()
    for program, body in {"id": "echo 1000", "sudo": 'printf "%s\\n" "$@"'}.items():
        (tmp_path / "bin" / program).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / "bin" / program).chmod(0o755)
    env = {"PATH": str(tmp_path / "bin")}
    done = subprocess.run("/bin/sh", input=script, env=env, capture_output=True, text=True)
    assert done.stdout.splitlines()[:6] == ["usermod", "-a", "-G", "render,video", "--", name]


def test_a_misspelt_word_or_folder_is_refused(admin):
    assert "no sysroot at" in admin.types("system", "--sysroot", "absent", status=2).err
    assert "did you mean driver?" in admin.types("system", "drivr", status=2).err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[managers.apt]\ninstall = ["sh"]', "cannot set managers"),
        ('[prerequisites.x]\nsummary = "x"\npackages.apt = "-oAPT::x=y"', "prerequisites.x"),
        ('[keys.amd]\nurl = "https://a.example"\nfingerprints = "1A693C5C"', "fingerprints"),
    ],
)
def test_a_users_file_cannot_bring_commands_options_or_short_key_ids(admin, text, words):
    (admin.folder / "system.toml").write_text(text)
    assert words in admin.types("system", "--recipes", admin.folder, status=2).err


@pytest.mark.field
def test_every_recorded_host_plans_and_only_those_without_a_driver_get_one(admin, field_data):
    without = set()
    for file in sorted((field_data / "hosts").glob("*.json")):
        root = admin.folder / file.stem
        subprocess.check_output([sys.executable, "-S", field_data / "sysroot", file, root])
        answer = admin.asks("system", "--sysroot", root, "--yes").json
        assert answer["machine"]["manager"], file.stem
        assert "gcc" in commands(answer)
        status = answer["needs"][0]["status"]
        if not json.loads(file.read_text())["expect"]["gpus"]:
            assert status in ("skipped", "present"), file.stem
        if file.stem.startswith("container"):
            assert answer["machine"]["container"], file.stem
        if status == "missing":
            without.add(file.stem)
    assert without == {"driver-not-loaded-dgpu-igpu", "kfd-cpu-node-only"}


@pytest.mark.parametrize(
    ("words", "package"),
    [([], "amdrocm10.1-gfx1100"), (["torch", "--stack", "rocm-7.2"], "rocm-hip-sdk7.2")],
)
def test_the_component_rocm_system_is_the_stacks_release(admin, words, package):
    record(admin, nodes=WORKING, cards=())
    assert "lacks rocm==" in admin.types("plan", "rocm-system", *words).err
    error = admin.asks("install", "rocm-system", *words, status=3).json["error"]
    assert package in error["hint"]
    assert package in commands(admin.asks("system", "rocm-system", *words).json)


def test_a_part_of_rocm_is_looked_for_on_the_machine_if_the_stack_brings_none(admin, tmp_path):
    record(admin, nodes=WORKING, cards=())
    (include := tmp_path / "rocm/include/amd_smi").mkdir(parents=True)
    admin.environ["ROCM_PATH"] = str(tmp_path / "rocm")
    assert "amdsmi.h" in admin.types("plan", "amd-smi", "--stack", "rocm-6.4").err
    (include / "amdsmi.h").touch()
    assert "amdsmi.h" not in admin.types("plan", "amd-smi", "--stack", "rocm-6.4").err


def test_a_script_does_not_call_it_done_while_something_is_blocked(admin):
    record(admin, files={"proc/cmdline": "quiet nomodeset"})
    script = admin.asks("system", "--script", "driver", status=3).json["script"]
    said = subprocess.run(["sh", "-c", script], capture_output=True, text=True, check=True).stdout
    assert said.startswith("to fix by hand: driver: amdgpu is turned off by nomodeset")
