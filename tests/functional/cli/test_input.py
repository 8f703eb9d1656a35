"""Flags, variables and files: their order, their spellings, and their errors."""

import subprocess
import sys
from importlib import import_module

import pytest

from gfxsmith.cli.app import COMMANDS
from gfxsmith.config.load import load_settings

MANIFEST = """\
components = ["torch", "flash-attention[ck]"]
arch = ["gfx942"]
stack = "rocm-10.1"

[options.flash-attention]
head-dims = [128]
dtypes = ["bf16"]
backward = false
"""


def test_flag_then_variable_then_project_then_user_then_detection(user):
    def archs(*words, **variables):
        return user.asks("detect", *words, GPU_ARCHS="gfx900", **variables).json["build_for"]

    assert archs() == ["gfx900"]
    user.configure(arch="gfx906")
    assert archs() == ["gfx906"]
    (user.folder / "gfxsmith.toml").write_text('arch = ["gfx908"]')
    assert archs() == ["gfx908"]
    assert archs(GFXSMITH_ARCH="gfx90a") == ["gfx90a"]
    flags = ["--arch", "RX 7900 XTX", "--arch", "GFX942:sramecc+:xnack-"]
    assert archs(*flags, GFXSMITH_ARCH="gfx90a") == ["gfx1100", "gfx942"]


@pytest.mark.parametrize(
    "saved",
    [
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.replace("\n", "\r\n").encode("utf-16"),
        MANIFEST.replace('["gfx942"]', '" GFX942 "').replace("[128]", '"128"').encode(),
        MANIFEST.replace("bf16", "BFloat16").replace("head-dims", "head_dims").encode(),
        MANIFEST.replace("options.flash-attention", "options.Flash_Attn").encode(),
        MANIFEST.replace("rocm-10.1", "ROCm-10.1").replace("false", '"No"').encode(),
        MANIFEST.replace("components", "Components").replace("stack", "STACK").encode(),
    ],
)
def test_a_manifest_as_people_save_it_reads_like_a_clean_one(user, saved):
    path = user.folder / "gfxsmith.toml"
    path.write_text(MANIFEST)
    clean = user.asks("plan").json
    assert clean["steps"][2]["options"]["head-dims"] == [128]
    path.write_bytes(saved)
    assert user.asks("plan").json == clean


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('componets = ["torch"]', "did you mean components?"),
        ("components = [", "not valid TOML"),
        ("schema = 2", "schema"),
        ("python = 3.10", "in quotes"),
        ('mirrors.pipy = "http://m"', "may also be pypi"),
        ('packages = ["not a requirement!"]', "packages.0"),
        ('memory = "lots"', "such as 16G"),
        ('[stacks.mine]\nrocm = "7.0"\npackages.torch = "=="', "stacks.mine.packages"),
        ("arch = " + "[" * 5000, "nested too deeply"),
        ("#" * 2**21, "larger than the limit"),
    ],
    ids=range(10),
)
def test_a_bad_manifest_is_named_with_its_fault(user, text, told):
    (user.folder / "gfxsmith.toml").write_text(text)
    ran = user.asks("plan", "torch", status=2)
    assert "gfxsmith.toml" in ran.err
    assert told in ran.err


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["plan"], "gfxsmith install flash-attention"),
        (["plan", "flash-atention"], "did you mean flash-attention?"),
        (["plan", "flash-attention[trition]"], "did you mean triton?"),
        (["plan", "flash-attention[ck]", "flash-attention[triton]"], "cannot share"),
        (["plan", "flash-attention[ck,triton]"], "NAME[VARIANT]"),
        (["plan", "tourch"], "did you mean torch?"),
        (["plan", "apex"], "ROCm/apex"),
        (["plan", "requirements.txt"], "use -r requirements.txt"),
        (["plan", "./nowhere"], "not a directory with a pyproject.toml"),
        (["plan", "-e", "nowhere"], "not a directory with a pyproject.toml"),
        (["plan", "two words"], "is not a requirement"),
        (["plan", "torch", "--stack", "rocm10.1"], "did you mean rocm-10.1?"),
        (["plan", "torch", "--arch", "gfx"], "not a gfx arch"),
        (["plan", "torch", "--jobs", "0"], "whole number"),
        (["plan", "torch", "--time-limit", "soon"], "45m"),
        (["plan", "torch", "--rocm", "/nowhere"], "no bin/hipcc"),
        (["plan", "torch", "--into", "/nowhere"], "no Python at"),
        (["plan", "torch", "--into", "/bin/true"], "does not run as Python"),
        (["plan", "torch", "--into", "a", "--env", "b"], "--env and --into conflict"),
        (["plan", "torch", "--recipes", "."], "no recipe in"),
        (["plan", "torch", "--for-model", "missing.json"], "missing.json"),
        (["plan", "torch", "--set", "backward"], "COMPONENT.OPTION=VALUE"),
        (["plan", "flash-attn", "--set", "flash-attn.bakward=0"], "did you mean backward?"),
        (["plan", "flash-attn[ck]", "--set", "flash-attn.dtypes=fp8"], "choose from"),
        (["plan", "flash-attn[ck]", "--set", "flash-attn.head-dims=512"], "the maximum is 256"),
        (["plan", "--no-such-flag"], "gfxsmith plan --help"),
        (["build", "torch"], "--out"),
        (["verify"], "there is no environment"),
        (["verify", "--require", "interpreted"], "compiled, emulated, simulated, gpu"),
        (["instal"], "install"),
    ],
)
def test_bad_usage_is_one_json_object_with_a_next_step(user, words, told):
    ran = user.asks(*words, status=2)
    assert ran.json["schema"] == 1
    assert told in "{message} {hint}".format(**ran.json["error"])
    assert "Traceback" not in ran.err


def test_sizes_durations_and_folders(tmp_path):
    flags = {"memory": "1.5 GiB", "jobs": "3"}
    settings = load_settings(
        flags, environ={"HOME": "/home/a", "XDG_CACHE_HOME": "/c"}, cwd=tmp_path
    )
    assert (settings.limits.memory_bytes, settings.limits.jobs) == (3 * 2**29, 3)
    assert str(settings.cache_dir) == "/c/gfxsmith"
    assert str(settings.env) == "/home/a/.local/share/gfxsmith/envs/default"


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(user, name):
    subcommands = getattr(import_module(f"gfxsmith.cli.commands.{name}"), "SUBCOMMANDS", ())
    for words in [[name, word] for word in subcommands] or [[name]]:
        assert "--json" in user.types(*words, "--help").out


def test_list_show_and_features_keep_their_keys(user):
    listed = {entry["name"]: entry for entry in user.asks("list").json["components"]}
    assert listed["flash-attention"]["variants"] == ["ck", "triton", "prebuilt"]
    assert all(entry["summary"] in user.types("list").out for entry in listed.values())
    assert "untried" in user.types("show", "flash-attn[ck]").out
    assert "head-dims" in user.asks("show", "flash-attn").json["variants"][0]["options"]
    assert user.asks("features", "MI300X").json["wave_sizes"] == [64]
    assert "bf16 x bf16 -> f32" in user.types("features", "gfx1100").out


def test_help_and_detect_import_nothing_heavy(user):
    code = (
        "import sys; from gfxsmith.cli.app import execute; execute(['--help']); "
        "execute(['detect']); print({'numpy', 'pydantic', 'requests', 'rich'} & set(sys.modules))"
    )
    (user.home / "gfxsmith.toml").unlink()
    said = subprocess.run([sys.executable, "-c", code], env=user.environ, capture_output=True)
    assert said.stdout.endswith(b"set()\n")
