"""Rewrites, patches and lists of requirements, against upstream's own files."""

import json
import os
import re
import subprocess
import tarfile
import zipfile

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from gfxsmith.binaries.scan import scan
from gfxsmith.catalog.load import read_recipe
from gfxsmith.hardware.arch import load_archs
from gfxsmith.packages.requirements import Listing, read_pip_file
from tests.support.downloads import downloads, pypi_wheel
from tests.support.paths import RECIPES


def variants(name):
    return read_recipe(RECIPES / name, load_archs()).variants


def other_releases(*names):
    """A test parameter for each release that these recipes list, with its variant moved there."""
    return [
        pytest.param(name, variant.at(each), id=f"{name}-{variant.name or ''}{each.version}")
        for name in names
        for variant in variants(name)
        for each in variant.releases
    ]


def sdist_of(variant):
    source, ending = variant.source, f"-{variant.version}.tar.gz"
    archive = downloads().from_index(source.sdist, source.sha256, name_has=ending)
    assert archive.name.endswith(ending)  # so the hash is that of this version
    return archive


def files_of(variant, is_wanted):
    with tarfile.open(sdist_of(variant), "r|gz") as archive:
        for member in archive:
            if member.isfile() and is_wanted(file := member.name.partition("/")[2]):
                yield file, archive.extractfile(member).read()


def rewritten(name, folder, *more, variant=None):
    """Makes in `folder` the files of the sdist that are rewritten or named, with every rewrite."""
    variant = variant or variants(name)[-1]
    wanted = {*more, *(rewrite.file for rewrite in variant.build.rewrite)}
    for file, data in files_of(variant, wanted.__contains__):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        (folder / file).write_bytes(data)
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
@pytest.mark.parametrize("variant", variants("vllm")[-2:], ids=lambda variant: variant.version)
def test_vllm_has_upstreams_archs_and_no_cuda_requirement(variant, tmp_path):
    rewritten("vllm", tmp_path, "requirements/rocm.txt", "requirements/common.txt", variant=variant)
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
    for each in (each for each in variants("flash-attention") if each.source):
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


SDISTS = ("flash-attention", "causal-conv1d", "mamba-ssm", "deepspeed")
# Some sdists lack their C++ sources.
ALSO_NEEDED = {
    "causal-conv1d": ["csrc/causal_conv1d.cpp", "csrc/causal_conv1d_fwd.cu"],
    "mamba-ssm": ["csrc/selective_scan/selective_scan.cpp"],
    "deepspeed": ["csrc/adam/multi_tensor_adam.cu", "op_builder/builder.py"],
}


@pytest.mark.slow
@pytest.mark.needs("git")
@pytest.mark.parametrize(("name", "variant"), other_releases(*SDISTS))
def test_patches_and_rewrites_apply_to_each_other_release(name, variant, tmp_path):
    patches = [RECIPES / name / patch for patch in variant.source.patches]
    patched = re.findall(r"^--- a/(\S+)", "".join(p.read_text() for p in patches), re.MULTILINE)
    more = ["setup.py", *patched, *ALSO_NEEDED.get(name, ()), *variant.run.requires_from]
    if "ops" in variant.options:
        more += [f"op_builder/{op}.py" for op in variant.options["ops"].choices]
    rewritten(name, tmp_path, *more, variant=variant)
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    for patch in patches:
        subprocess.run(["git", "apply", "--whitespace=nowarn", patch], cwd=tmp_path, check=True)
    scripts = {script: script.read_text() for script in tmp_path.rglob("*.py")}
    for script, text in scripts.items():
        compile(text, script, "exec", dont_inherit=True)
    # The linker reads the first, and a file of deepspeed that is not unpacked here the second.
    for variable in variant.build.env.keys() - {"LDFLAGS", "DS_ACCELERATOR"}:
        assert any(variable in text for text in scripts.values()), variable


@pytest.mark.slow
def test_cks_hook_gets_the_same_sources_from_each_release():
    def sources(variant):
        ck = re.compile(r"csrc/(flash_attn_ck|composable_kernel/(include|example/ck_tile))/")
        files = dict(files_of(variant, lambda file: file == "setup.py" or ck.match(file)))
        files["setup.py"] = files["setup.py"].partition(b"def get_wheel_url")[0]
        assert b"generate.py" in files["setup.py"]
        return files

    variant = variants("flash-attention")[0]
    own = sources(variant)
    assert len(own) > 500
    for release in variant.releases:
        other = sources(variant.at(release))
        assert [file for file in own | other if own.get(file) != other.get(file)] == []


@pytest.mark.slow
@pytest.mark.needs("cpp")
@pytest.mark.parametrize(("name", "variant"), other_releases("mamba-ssm"))
def test_each_mamba_has_the_backward_scan_of_the_recipes_own(name, variant, tmp_path):
    def code(folder, macros):
        text = (tmp_path / folder / "csrc/selective_scan/reverse_scan.cuh").read_text()
        argv = ["cpp", "-P", "-xc++", "-DUSE_ROCM", *(f"-D{macro}" for macro in macros.split())]
        text = re.sub(r"#\s*(include|pragma).*", "", text)
        return subprocess.check_output(argv, input=text, text=True).split()

    rewritten(name, tmp_path / "own")
    rewritten(name, tmp_path / "other", variant=variant)
    gpus = ["__gfx942__ __GFX9__", "__gfx1201__ __GFX12__", "__AMDGCN_WAVEFRONT_SIZE=32"]
    assert code("own", gpus[0]) != code("own", gpus[1])
    for macros in gpus:
        assert code("other", macros) == code("own", macros)


# Prints what each release would give torch to compile, ahead of time and on first use.
DEEPSPEEDS_FLAGS = """
import json, os, runpy, sys, torch, torch.utils.cpp_extension as extension
from types import SimpleNamespace
from unittest.mock import patch

def op_from(file):
    class Op(runpy.run_path(file)["CUDAOpBuilder"]):
        absolute_name = lambda self: "op"
        sources = lambda self: []
    return Op("op")

def lanes(flags):
    return [flag.partition("=")[2] for flag in flags if "WAVEFRONT" in flag]

extension.CUDAExtension = extension.load = SimpleNamespace
extension.verify_ninja_availability = lambda: None
sys.modules["ninja"] = SimpleNamespace()
found = {}
for release in sys.argv[1:]:
    found[release] = []
    for archs in ("gfx90a;gfx942", "gfx1100"):
        os.environ["PYTORCH_ROCM_ARCH"] = archs
        flags = op_from(f"{release}/op_builder/builder.py").builder().extra_compile_args
        found[release] += [os.environ["PYTORCH_ROCM_ARCH"], *lanes(flags["nvcc"])]
    gpu = SimpleNamespace(gcnArchName="gfx942:sramecc+:xnack-")
    with patch.multiple(torch.cuda, is_available=lambda: True, get_device_properties=lambda _: gpu):
        op = op_from(f"{release}/deepspeed/ops/op_builder/builder.py")
        found[release] += lanes(op.jit_load(verbose=False).extra_cflags)
print(json.dumps(found))
"""


@pytest.mark.slow
def test_older_deepspeeds_follow_our_archs_and_not_rocminfo(rocm_torch_python, tmp_path):
    (own,) = variants("deepspeed")
    older = [each for each in own.releases if Version(each.version) < Version("0.20.3")]
    for release in older:
        rewritten("deepspeed", tmp_path / release.version, variant=own.at(release))
    (rocminfo := tmp_path / "rocminfo").write_text(
        "#!/bin/sh\necho 'Name: gfx1030'; echo 'Wavefront Size: 32(0x20)'\n"
    )
    rocminfo.chmod(0o755)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    argv = [rocm_torch_python, "-c", DEEPSPEEDS_FLAGS, *(each.version for each in older)]
    said = subprocess.check_output(argv, cwd=tmp_path, env=env, text=True)
    expected = ["gfx90a;gfx942", "64", "gfx1100", "32", "64"]
    assert json.loads(said.splitlines()[-1]) == {each.version: expected for each in older}


@pytest.mark.slow
@pytest.mark.parametrize(
    "version", sorted({each.values[1].version for each in other_releases("bitsandbytes")})
)
def test_each_bitsandbytes_has_code_for_the_archs_that_it_is_offered_for(version):
    found = {f.path: f.targets for f in scan(pypi_wheel(f"bitsandbytes=={version}")).files}
    for variant in variants("bitsandbytes"):
        whens = [each.when for each in variant.releases if each.version == version]
        for when in [*whens, *([variant.when] if variant.version == version else [])]:
            archs = map(load_archs().info, variant.when.arch)
            offered = {arch.name for arch in archs if not when.family or arch.family in when.family}
            assert offered == set(found[variant.checks.code[0]])
