"""The edit of a pyproject.toml, in the layouts that people write."""

import re
import tomllib
from dataclasses import replace

import pytest

from gfxsmith.export.uv_pyproject import UvSetup, edited, on_this_platform
from gfxsmith.packages.exported import OTHER_PLATFORMS, THIS_PLATFORM, read_without_export

VERSION = "2.13.0+rocm10.1.0"
OURS = {"index": "gfxsmith-rocm", "marker": THIS_PLATFORM}
SETUP = UvSetup(
    indexes={"gfxsmith-rocm": {"url": "https://amd.invalid/"}},
    sources={"torch": {"index": "gfxsmith-rocm"}, "rocm": {"index": "gfxsmith-rocm"}},
    versions={"torch": VERSION, "rocm": "10.1.0"},
    pythons=["3.12"],
    requirements=[on_this_platform(f"torch=={VERSION}")],
    constraints=[on_this_platform("torchaudio==2.11.0")],
    overrides=[],
    exclusions=["nvidia-nccl-cu12", {"package": {"name": "vllm"}, "dependencies": ["torch"]}],
    unisolated=[],
)
NEXT = replace(
    SETUP,
    indexes={"gfxsmith-other": {"url": "wheels", "format": "flat"}},
    sources={"torch": {"index": "gfxsmith-other"}, "ext": {"path": "gfxsmith-wheels/0/e.whl"}},
    pythons=["3.11", "3.12", "3.13"],
    constraints=[],
    exclusions=[],
)
HEAD = '[project]  # 1\nname = "mine"\ndependencies = [\n  "torch",  # 2\n]\n'
CUDA = "https://download.pytorch.org/whl/cu128"
LAYOUTS = {
    "bare": "",
    "no last line end": "[tool.ruff]  # 3\nline-length = 1",
    "as in uv's guide": f"""
[tool.uv.sources]  # 3
torch = [  # 4
  {{ index = "cuda", marker = "sys_platform == 'linux'" }},  # 5
  {{ index = "cpu", marker = "sys_platform != 'linux'" }},
]
mine = {{ git = "https://example.invalid/#mine" }}  # 6

# 7
[[tool.uv.index]]
name = "cuda"  # 8
url = "{CUDA}"
explicit = true

# 9
[[tool.uv.index]]
name = "cpu"
url = "https://download.pytorch.org/whl/cpu"
explicit = true
""",
    "scattered": f"""
[tool.uv]
exclude-dependencies = ["theirs"]  # 3
constraint-dependencies = [  # 4
    "six<2"  # 5
]
[build-system]
requires = []
[[tool.uv.index]]
url = "{CUDA}"
[tool.ruff]
line-length = 1  # 6
[tool.uv.sources.torch]
url = "{CUDA}/torch-2.8.0%2Bcu128-cp312-none-any.whl"  # 7
[dependency-groups]
lint = ["ruff"]
""",
    "inline": f"""
[tool.uv]
index = [{{ name = "cuda", url = "{CUDA}" }}, {{ name = "own", url = "https://own.invalid" }}]
sources = {{ torch = {{ index = "cuda" }} }}  # 3
default-groups = []
""",
    "dotted sources": """
[tool.uv]
sources.mine = { path = "mine" }  # 3
package = false
""",
    "dotted": """
[tool]
uv.package = false  # 3
uv.sources.mine = { path = "mine" }
ruff.line-length = 1
""",
}


def uv_of(text):
    return tomllib.loads(text)["tool"]["uv"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_edit_keeps_the_rest_and_a_later_one_replaces_it(layout):
    old = HEAD + LAYOUTS[layout]
    new = edited(old, SETUP)
    before, after = tomllib.loads(old), tomllib.loads(new)
    assert sorted(re.findall(r"# \d", new)) == re.findall(r"# \d", old)
    assert new.startswith(HEAD) and "cu128" not in new
    assert edited(new, SETUP) == new
    uv, theirs = after["tool"].pop("uv"), before.setdefault("tool", {}).pop("uv", {})
    assert after.pop("dependency-groups")["gfxsmith"] == SETUP.requirements
    before.pop("dependency-groups", None)
    assert after == before
    assert uv["sources"]["torch"][0] == uv["sources"]["rocm"][0] == OURS
    assert uv["sources"].get("mine") == theirs.get("sources", {}).get("mine")
    assert uv["index"][-1] == {
        "name": "gfxsmith-rocm",
        "url": "https://amd.invalid/",
        "explicit": True,
    }
    assert "gfxsmith" in uv["default-groups"]
    excluded = [*SETUP.exclusions, *theirs.get("exclude-dependencies", ())]
    assert uv["exclude-dependencies"] == excluded
    assert tomllib.loads(later := edited(new, NEXT)) == tomllib.loads(edited(old, NEXT))
    assert tomllib.loads(edited(later, SETUP)) == tomllib.loads(new)


@pytest.mark.parametrize(
    ("line", "becomes"),
    [
        ("torch==2.13.0+cu128", "torch==2.13.0"),
        (
            "Torch[opt] == 2.8.0+cu128 ; os_name == 'posix'",
            "Torch[opt]==2.13.0 ; os_name == 'posix'",
        ),
        ("torch (>=2.4,<2.6)", "torch ==2.13.0"),
        ("torch>=2.6", "torch>=2.6"),
        ("torch==2.8.0+cu128; os_name == 'nt'", "torch==2.8.0+cu128; os_name == 'nt'"),
        ("other==1+cu128", "other==1+cu128"),
    ],
)
def test_a_requirement_changes_only_as_far_as_it_must(line, becomes):
    text = f'[project]\nname = "mine"\noptional-dependencies.gpu = ["{line}"]\n'
    (new,) = tomllib.loads(edited(text, SETUP))["project"]["optional-dependencies"]["gpu"]
    assert new.replace(" ", "") == becomes.replace(" ", "")


def test_other_platforms_keep_their_sources_and_get_them_back(tmp_path):
    both = "sys_platform == 'linux' or sys_platform == 'win32'"
    old = f"""{HEAD}
[tool.uv]
environments = ["sys_platform == 'linux'", "sys_platform == 'win32'"]
exclude-newer = "2026-01-01"
index = [{{ name = "cuda", url = "{CUDA}", explicit = true }}]
[tool.uv.sources]
torch = {{ index = "cuda", marker = "{both}" }}
rocm = {{ git = "https://example.invalid/rocm" }}
"""
    uv = uv_of(new := edited(old, SETUP))
    windows = {"index": "cuda", "marker": f"({both}) and ({OTHER_PLATFORMS})"}
    assert uv["sources"]["torch"] == [OURS, windows]
    assert [index.get("exclude-newer") for index in uv["index"]] == [None, False]
    assert uv["environments"] == [
        f"(sys_platform == 'linux') and ({OTHER_PLATFORMS} or python_version == '3.12')",
        "sys_platform == 'win32'",
    ]
    assert edited(new, SETUP) == new
    (tmp_path / "pyproject.toml").write_text(new)
    read = read_without_export(tmp_path / "pyproject.toml")
    assert read["tool"]["uv"]["sources"] == {k: [v] for k, v in uv_of(old)["sources"].items()}
    assert not read["tool"]["uv"]["constraint-dependencies"]
    assert "gfxsmith" not in read["dependency-groups"]
    later = uv_of(edited(new, NEXT))
    assert later["sources"]["rocm"] == [uv_of(old)["sources"]["rocm"]]
    assert later["environments"] == uv_of(edited(old, NEXT))["environments"]


def test_a_workspace_member_only_loses_what_contradicts_its_root():
    old = f'{HEAD}[tool.uv.sources]\ntorch = {{ url = "{CUDA}/torch.whl" }}\n'
    assert uv_of(edited(old, SETUP, is_root=False)) == {"sources": {}}
    assert edited(HEAD, SETUP, is_root=False) == HEAD
