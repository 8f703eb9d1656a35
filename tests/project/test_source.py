import os

import pytest

from gfxsmith.project.source import read_source, with_variables
from gfxsmith.sources.directory import digests_of, left_out_of, source_files
from tests.support.git import commit
from tests.support.projects import write

CUDA = """
import os, numpy
from torch.utils.cpp_extension import CUDAExtension
NEEDS = ["torch>=2", "scipy"]
os.getenv("WITH_EXTRAS"), os.environ["HF_TOKEN"], os.environ.get("CUDA_HOME")
setup(name="My_Ext", version="1.2", install_requires=NEEDS, extras_require={"Dev": ["ruff"]},
      ext_modules=[CUDAExtension("a", ["a.cu"])])
"""


def test_a_cuda_extension_is_read_without_running_it(tmp_path):
    write(tmp_path, {"setup.py": CUDA + "open('ran', 'w')", "a.cu": ""})
    found, is_certain = read_source(tmp_path, os.environ)
    assert (found.name, found.version, found.has_cuda, is_certain) == ("my-ext", "1.2", True, False)
    assert found.declared == ("torch>=2", "scipy", "ruff ; (extra == 'dev')")
    assert {"setuptools", "ninja", "numpy"} <= set(found.build_requires)
    environ = dict.fromkeys(["WITH_EXTRAS", "HF_TOKEN", "CUDA_HOME", "OTHER"], "1")
    assert with_variables(found, environ).env == {"WITH_EXTRAS": "1"}
    assert not (tmp_path / "ran").exists()


def test_nothing_that_may_be_secret_is_taken_from_a_setup_py_or_its_variables(tmp_path):
    environ = {"GH_PAT": "ghp_a1", "DB_PIN": "1234", "WITH_SEARCH": "True", "DIMS": "64,128"}
    script = "".join(f"os.getenv({name!r})\n" for name in environ) + "'USE_X' in os.environ\n"
    script += "setup(name='a', install_requires=['c @ git+https://me:hunter2@h.invalid/c'],"
    script += " python_requires='>=3.12')"
    found, _ = read_source(write(tmp_path, {"setup.py": script}), os.environ)
    passed = with_variables(found, environ | {"USE_X": "1"}).env
    assert passed == {"WITH_SEARCH": "True", "DIMS": "64,128", "USE_X": "1"}
    assert found.declared == ("c @ git+https://h.invalid/c", "python>=3.12")


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "from tools import kw\nsetup(**kw)", "tools.py": CUDA},
        {
            "pyproject.toml": "build-system.requires = ['scikit-build-core']",
            "CMakeLists.txt": "find_package(Torch)",
            "csrc/CMakeLists.txt": "if(CUDA_FOUND)",
        },
    ],
)
def test_cuda_is_found_behind_a_helper_and_cmake(tmp_path, files):
    found, is_certain = read_source(write(tmp_path, files | {"a.cu": ""}), os.environ)
    assert (found.has_cuda, is_certain) == (True, False)


@pytest.mark.parametrize(
    ("files", "uses_torch"),
    [
        ({"setup.py": "setup(name='a')", "vendor/setup.py": CUDA, "vendor/a.cu": ""}, False),
        ({"setup.py": "import torch\nsetup(name='a', ext_modules=[cpp])", "a.cpp": ""}, True),
        ({"pyproject.toml": "build-system.requires = ['torch']\nproject.name = 'a'"}, True),
    ],
)
def test_what_compiles_no_cuda(tmp_path, files, uses_torch):
    found, _ = read_source(write(tmp_path, files), os.environ)
    assert (found.has_cuda, found.uses_torch) == (False, uses_torch)


@pytest.mark.parametrize(
    "script",
    [
        "setup(name='a', install_requires=read('requirements.txt'))",
        "needs = ['a']\nneeds.append('b')\nsetup(name='a', install_requires=needs)",
        "setup(**arguments)",
        "print 'Python 2'",
    ],
)
def test_what_a_setup_py_computes_is_not_certain(tmp_path, script):
    assert not read_source(write(tmp_path, {"setup.py": script}), os.environ)[1]


@pytest.mark.needs("git")
@pytest.mark.parametrize("is_checkout", [False, True])
def test_a_directory_does_not_change_by_being_built_locked_or_run(tmp_path, is_checkout):
    files = {"setup.py": "", "pkg/__init__.py": "", "pkg/k.cu": "", ".gitignore": "runs/"}
    (commit if is_checkout else write)(tmp_path, files)
    before = digests_of(tmp_path, os.environ)
    litter = ["gfxsmith.lock", "pylock.toml", "build/lib/x.py", "pkg.egg-info/PKG-INFO", "a.log"]
    litter += ["env/pyvenv.cfg", "env/x.py", "carry/.gfxsmith-bundle-1", ".gfxsmith/x"]
    litter += ["pkg/_C.cpython-312-x86_64-linux-gnu.so", *["runs/1.txt"] * is_checkout]
    write(tmp_path, dict.fromkeys(litter, "x"))
    assert source_files(tmp_path, os.environ) == sorted(files)

    write(tmp_path, {"pkg/__init__.py": "edited"})
    after = digests_of(tmp_path, os.environ)
    assert (after.files != before.files, after.build) == (True, before.build)
    write(tmp_path, {"pkg/new.cuh": ""})
    after = digests_of(tmp_path, os.environ)
    assert (after.build != before.build, after.metadata) == (True, before.metadata)


@pytest.mark.parametrize(
    ("name", "for_build", "for_metadata"),
    [
        ("deps.txt", True, True),
        ("tools/generate.py", True, True),
        ("csrc/kernel.jinja", True, False),
        ("kernel.tpp", True, False),
        ("README.md", False, False),
        ("pkg/model.py", False, False),
        ("outputs/result.txt", False, False),
    ],
)
def test_what_a_build_reads(tmp_path, name, for_build, for_metadata):
    script = "from tools.generate import run\nopen('deps.txt'), open('README.md')"
    before = digests_of(write(tmp_path, {"setup.py": script, "csrc/k.cu": "", name: ""}), {})
    after = digests_of(write(tmp_path, {name: "edited"}), {})
    assert (after.build != before.build, after.metadata != before.metadata) == (
        for_build,
        for_metadata,
    )


@pytest.mark.needs("git")
def test_what_git_tracks_is_source_and_other_secrets_are_not(tmp_path):
    files = {"setup.py": "", "a.log": "", "pkg/node_modules/a.js": "", "dist/k.o": ""}
    commit(tmp_path, files)
    write(tmp_path, {".env": "", "pkg/.netrc": ""})
    assert source_files(tmp_path, os.environ) == sorted(files)
    assert left_out_of(tmp_path, os.environ) == [".env", ".git", "pkg/.netrc"]
