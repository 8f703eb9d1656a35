"""What a setup.py is shown, and what is read from a source before it is built."""

import json

import pytest

from gfxsmith.builder.cuda_source import BuildScripts

TORCH = {
    "torch/__init__.py": "from . import backends, cuda, version",
    "torch/backends.py": "class cuda: pass",
    "torch/cuda.py": "def is_available(): return False",
    "torch/version.py": "cuda, hip = None, '6.4'",
}
ASKING = """
import json, os, shutil, torch
print(json.dumps([
    torch.cuda.is_available(), torch.cuda.get_device_capability(0), torch.cuda.get_arch_list(),
    torch.version.cuda, "CUDA_HOME" in os.environ, "/work/" in (shutil.which("nvcc") or ""),
    os.environ["FORCE_CUDA"], os.environ["PYTORCH_ROCM_ARCH"],
]))
"""


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("# not for torch.version.hip", [[8, 0], ["sm_80"], "12.4", True, True]),
        ("torch.version.hip", [[9, 4], ["gfx942", "gfx1100"], None, False, False]),
        ("import tools.build", [[9, 4], ["gfx942", "gfx1100"], None, False, False]),
    ],
)
def test_setup_py_sees_a_gpu_and_cuda_only_if_it_knows_no_rocm(prepared, more, expected):
    files = {"setup.py": more, "tools/build.py": "name = 'cpp_extension.ROCM_HOME'"}
    build = prepared(files, TORCH, archs=("gfx942", "gfx1100"))
    said = json.loads(build.run(build.job.python, "-c", ASKING))
    assert said == [True, *expected, "1", "gfx942;gfx1100"]


def test_nvcc_gives_its_version_and_compiles_with_hipcc(prepared):
    build = prepared({"setup.py": ""})
    assert "release 12.4," in build.run("nvcc", "--version")
    argv = build.run("nvcc", "-arch=sm_80", "-S", "a.hip", "-o", "a.s").split()
    assert "--offload-arch=gfx942" in argv
    assert "-arch=sm_80" not in argv


def test_a_prebuilt_wheel_is_not_found(prepared):
    script = """
import http.server, os, threading, urllib.error, urllib.request
server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print(os.getenv("THING_FORCE_BUILD", "FALSE") == "TRUE")
for name in ("data.txt", "thing-1+cu12.whl"):
    try:
        print(urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}/{name}").status)
    except urllib.error.HTTPError as error:
        print(error.code)
"""
    build = prepared({"setup.py": script, "data.txt": "", "thing-1+cu12.whl": ""})
    assert build.run(build.job.python, "setup.py").split() == ["True", "200", "404"]


def test_a_variable_that_was_set_stays(prepared):
    assert prepared({}, env={"FORCE_CUDA": "0"}).job.env["FORCE_CUDA"] == "0"


def test_possible_switches_are_found(tmp_path):
    (tmp_path / "setup.py").write_text("""
import os
os.getenv("WITH_GPU"), os.environ["BUILD_OPS"] == "1", os.environ.get('MAX_JOBS')
"LEGACY" in os.environ, check_env_flag("USE_KERNELS")  # os.getenv("OLD")
os.environ["WRITTEN"] = os.getenv("CC")
""")
    assert BuildScripts.of(tmp_path).switches == ["BUILD_OPS", "LEGACY", "USE_KERNELS", "WITH_GPU"]


def test_spaced_launch_brackets_are_joined_and_nothing_else(prepared):
    other = "friend S& operator<< <A<B<int> > >(S&, A);\nv<v<v<int>> >(3);\n"
    build = prepared({"a.cu": f"{other}k<T> << <n >> 1,\n 256 >> > (x);"})
    assert (build.source / "a.cu").read_text() == f"{other}k<T> <<<n >> 1,\n 256 >>> (x);"


@pytest.mark.parametrize(
    ("text", "is_renamed"),
    [
        ("#if __CUDA_ARCH__ >= 800\nf();\n#endif", True),
        ("#if A && \\\n __CUDA_ARCH__\n#if B\n#else\ng();\n#endif\n#else\n// no\n#endif", True),
        ("#if __CUDA_ARCH__ >= 800\nptx();\n#else\nplain();\n#endif", False),
        ("#if __CUDA_ARCH__ >= 800 || USE_ROCM\nf();\n#endif", False),
    ],
)
def test_code_for_cuda_does_not_vanish_unless_other_code_takes_its_place(
    prepared, text, is_renamed
):
    expected = text.replace("__CUDA_ARCH__", "GFXSMITH_CUDA_ARCH") if is_renamed else text
    assert (prepared({"a.ipp": text}).source / "a.ipp").read_text() == expected


@pytest.mark.parametrize(
    ("text", "arch", "emulated"),
    [
        ("int n = 32; // warpSize", "gfx942", True),
        ("int n = warpSize;", "gfx942", False),
        ("#define WARP_SIZE 64", "gfx942", False),
        ("int n = warpSize;", "gfx1100", True),
        ("template <class T> T __shfl_sync(unsigned, T, int);", "gfx1100", False),
    ],
)
def test_warps_of_32_are_emulated_only_where_that_is_exact(prepared, text, arch, emulated):
    build = prepared({"a.cu": text}, archs=(arch,))
    header = (build.root / "work/cuda/include/from-cuda.h").read_text()
    assert header.startswith("#define GFXSMITH_WARPS_OF_32") == emulated
