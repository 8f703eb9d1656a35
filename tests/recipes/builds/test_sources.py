"""Rewrites, patches and lists of requirements, against upstream's own files."""

import subprocess
import tarfile
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gfxsmith.catalog.load import read_recipe
from gfxsmith.hardware.arch import load_archs
from gfxsmith.packages.requirements import Listing, read_pip_file
from tests.support.downloads import pypi_wheel, sdist
from tests.support.paths import RECIPES


def variants(name):
    return read_recipe(RECIPES / name, load_archs()).variants


def rewritten(name, folder, *more):
    """Makes in `folder` the files of the sdist that are rewritten or named, with every rewrite."""
    variant = variants(name)[-1]
    wanted = {*more, *(rewrite.file for rewrite in variant.build.rewrite)}
    with tarfile.open(sdist(name), "r|gz") as archive:
        for member in archive:
            if (file := member.name.partition("/")[2]) in wanted:
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                (folder / file).write_bytes(archive.extractfile(member).read())
                wanted.remove(file)
            if not wanted:
                break
    assert not wanted
    for rewrite in variant.build.rewrite:
        text = (folder / rewrite.file).read_text()
        assert rewrite.old in text, rewrite
        (folder / rewrite.file).write_text(text.replace(rewrite.old, rewrite.new))
    return variant


@pytest.mark.long
@pytest.mark.parametrize("name", ["causal-conv1d", "mamba-ssm", "deepspeed", "cupy"])
def test_every_rewrite_finds_its_text_and_leaves_python(name, tmp_path):
    rewritten(name, tmp_path)
    for script in tmp_path.rglob("*.py"):
        compile(script.read_text(), script, "exec")
    assert "c++17" not in (tmp_path / "setup.py").read_text()


@pytest.mark.long
@pytest.mark.needs("git")
def test_llama_cpps_patch_applies(tmp_path):
    variant = rewritten("llama-cpp", tmp_path, "CMakeLists.txt")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    for patch in variant.source.patches:
        subprocess.run(["git", "apply", RECIPES / "llama-cpp" / patch], cwd=tmp_path, check=True)
    assert "include(contents.cmake)" in (tmp_path / "CMakeLists.txt").read_text()


@pytest.mark.long
def test_vllm_has_upstreams_archs_and_no_cuda_requirement(tmp_path):
    variant = rewritten("vllm", tmp_path, "requirements/rocm.txt", "requirements/common.txt")
    archs = (tmp_path / "CMakeLists.txt").read_text().split('HIP_SUPPORTED_ARCHS "')[1]
    assert set(variant.when.arch) == set(archs.partition('"')[0].split(";"))
    read_pip_file(tmp_path / variant.run.requires_from[0], listing := Listing(), tmp_path)
    assert listing.ignored == []
    listed = [line.requirement for line in listing.lines]
    names = {Requirement(text).name for text in listed}
    assert {"transformers", "numba"} <= names
    assert not [name for name in names if name.startswith(("nvidia", "cuda", "flashinfer"))]


@pytest.mark.long
def test_transformer_engine_admits_every_flash_attention_that_we_build():
    """AMD's port is on GitHub alone. It has this line from NVIDIA's release of the same number."""
    (variant,) = variants("transformer-engine")
    (rewrite,) = variant.build.rewrite
    with zipfile.ZipFile(pypi_wheel(f"transformer-engine=={variant.version}")) as wheel:
        assert rewrite.old in wheel.read(rewrite.file).decode()
    theirs, ours = (Version(text.split('"')[1]) for text in (rewrite.old, rewrite.new))
    for each in variants("flash-attention"):
        assert theirs < Version(f"{each.version}+rocm10.1.torch2.13.gfx942") <= ours


@pytest.mark.rig
@pytest.mark.parametrize(
    ("arch", "lanes"), [("gfx942", 64), ("gfx950", 64), ("gfx1151", 32), ("gfx1201", 32)]
)
def test_mamba_knows_the_wave_size_without_the_compilers_macro(arch, lanes, tmp_path):
    rewritten("mamba-ssm", tmp_path)
    header = (tmp_path / "csrc/selective_scan/reverse_scan.cuh").read_text()
    choice = header[header.index("// In hipcub") : header.index("static constexpr bool IS_ARCH")]
    (tmp_path / "wave.hip").write_text(f"#undef __AMDGCN_WAVEFRONT_SIZE\n{choice}\nWARP_THREADS")
    argv = ["hipcc", f"--offload-arch={arch}", "--offload-device-only", "-nogpuinc", "-DUSE_ROCM"]
    done = subprocess.run([*argv, "-E", "wave.hip"], cwd=tmp_path, capture_output=True, check=True)
    assert int(done.stdout.split()[-1]) == lanes
