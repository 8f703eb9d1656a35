"""Binaries that real compilers, and other people, made."""

import os
import subprocess
from pathlib import Path

import pytest

from gfxsmith.binaries.scan import scan
from gfxsmith.binaries.targets import GENERICS, MACHINES, CodeFit
from tests.support.code_objects import code_objects, kernel_names
from tests.support.downloads import pypi_wheel

pytestmark = pytest.mark.rig

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")
TARGETS = ("gfx11-generic", "gfx90a:xnack-")
SOURCE = 'extern "C" __attribute__((global)) void fill(int *p) { p[0] = 7; }\n'
HOST = ["-c", "-fPIC", "-include", "hip/hip_runtime_api.h"]


def run(*argv, cwd=None, env=None):
    done = subprocess.run(argv, cwd=cwd, env=os.environ | (env or {}), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def hipcc(folder, *flags, targets=TARGETS, env=None):
    (folder / "fill.hip").write_text(SOURCE)
    archs = [f"--offload-arch={target}" for target in targets]
    run("hipcc", "-O1", "-nogpuinc", *archs, *flags, "fill.hip", "-o", "out", cwd=folder, env=env)
    return folder / "out"


def llvm(tool):
    return Path(run("hipconfig", "-l").strip()) / tool


@pytest.mark.parametrize(
    ("flags", "version"),
    [
        (["--genco"], None),
        (HOST, None),
        ([*HOST, "--offload-new-driver"], None),
        ([*HOST, "--offload-compress"], 2),
        ([*HOST, "--offload-compress"], 3),
    ],
)
def test_linked_code(tmp_path, flags, version):
    path = hipcc(tmp_path, *flags, env={"COMPRESSED_BUNDLE_FORMAT_VERSION": str(version or 2)})
    if version:
        assert b"CCOB" + bytes([version]) in path.read_bytes()
    assert scan(path).files[0].target_ids == TARGETS
    assert kernel_names(path, "gfx90a") == {"fill"}


@pytest.mark.parametrize("driver", ["--no-offload-new-driver", "--offload-new-driver"])
def test_relocatable_device_code_also_in_a_static_library(tmp_path, driver):
    path = hipcc(tmp_path, *HOST, "-fgpu-rdc", driver)
    run("ar", "rcs", "lib.a", path.name, cwd=tmp_path)
    for binary in (path, tmp_path / "lib.a"):
        assert scan(binary).files[0].target_ids == TARGETS
        assert [code.data[:2] for code in code_objects(binary)] == [b"BC", b"BC"]


def test_extracted_code_is_what_llvm_unbundles(tmp_path):
    path = hipcc(tmp_path, "--genco", "--offload-compress")
    entry = "--targets=hipv4-amdgcn-amd-amdhsa--gfx90a:xnack-"
    bare = tmp_path / "bare"
    options = ("--unbundle", "--type=o", entry, f"--input={path}", f"--output={bare}")
    run(llvm("clang-offload-bundler"), *options)
    (code,) = code_objects(path, "gfx90a")
    assert code.data == bare.read_bytes()
    assert code.kernels()["fill"].endswith(bytes.fromhex("000081bf"))  # s_endpgm
    assert scan(bare).files[0].target_ids == ("gfx90a:xnack-",)


def test_the_machine_table_agrees_with_the_assembler(tmp_path):
    unknown_to_this_compiler = {"gfx940", "gfx941", "gfx1251"}
    archs = set(MACHINES.values()) - unknown_to_this_compiler
    assert archs >= set(GENERICS)
    assembler = llvm("llvm-mc")
    for arch in archs:
        options = ("-triple=amdgcn-amd-amdhsa", f"-mcpu={arch}", "-filetype=obj")
        run(assembler, *options, os.devnull, "-o", tmp_path / arch)
    assert {f.path: f.targets for f in scan(tmp_path).files} == {arch: (arch,) for arch in archs}


def test_rocblas():
    library = scan(LIBRARIES / "librocblas.so")
    kernels = scan(LIBRARIES / "rocblas")
    indexes = (LIBRARIES / "rocblas").rglob("TensileLibrary_lazy_*.dat")
    archs = tuple(sorted(path.stem.rpartition("_")[2] for path in indexes))
    assert "gfx1100" in archs
    assert library.targets == kernels.targets == archs
    for found in (library, kernels):
        assert found.verdict("gfx90a:xnack-").fit is CodeFit.YES
        assert found.verdict("gfx1032").fit is CodeFit.NO


def test_bitsandbytes():
    found = scan(pypi_wheel("bitsandbytes==0.50.2"))
    assert len(found.files) == 6
    assert all("_rocm" in file.path for file in found.files)
    assert found.verdict("gfx942").fit is CodeFit.YES
    assert "bitsandbytes/libbitsandbytes_rocm64.so" in found.verdict("gfx1032").lacking
