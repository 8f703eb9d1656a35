"""CUDA extensions, built by the real hipcc against a torch that builds ROCm extensions."""

import pytest

from tests.support.building import real_user, timed, venv_with
from tests.support.code_objects import kernel_names
from tests.support.git import commit
from tests.support.index import index
from tests.support.projects import write
from tests.support.user import contents, python_says

SETUP = """
import torch
from setuptools import find_packages, setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

flags = {"nvcc": ["--expt-relaxed-constexpr", "-gencode", "arch=compute_80,code=sm_80"]}
modules = [CUDAExtension("splat._C", ["csrc/bind.cpp", "csrc/scale.cu"], extra_compile_args=flags)]
setup(
    name="splat",
    version="0.3",
    packages=find_packages(),
    install_requires=open("requirements.txt").read().split(),
    ext_modules=modules if torch.cuda.is_available() else [],
    cmdclass={"build_ext": BuildExtension},
)
"""
BIND = """
#include <Python.h>
int factor();
static PyObject* get(PyObject*, PyObject*) { return PyLong_FromLong(factor()); }
static PyMethodDef methods[] = {{"factor", get, METH_NOARGS, nullptr}, {}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1, methods};
PyMODINIT_FUNC PyInit__C() { return PyModule_Create(&module); }
"""
SCALE = """
#include <cuda_runtime.h>
__global__ void scale_kernel(float* x) { x[threadIdx.x] *= FACTOR; }
void scale(float* x) { scale_kernel<<<1, 64>>>(x); }
int factor() { return FACTOR; }
"""
PROJECT = {
    "setup.py": SETUP,
    "requirements.txt": "torch>=2.1\nnvidia-cudnn-cu12\nsix\n",
    "splat/__init__.py": "import six, torch\nfrom splat._C import factor\n",
    "csrc/bind.cpp": BIND,
    "csrc/scale.cu": SCALE.replace("FACTOR", "2"),
}
FACTOR = "import splat; print(splat.factor())"


@pytest.mark.rig
@pytest.mark.extended
def test_a_cuda_project_goes_through_an_install_a_lock_and_a_bundle(rocm_torch_wheel, tmp_path):
    user, node = real_user(tmp_path), real_user(tmp_path / "node")
    commit(user.folder, PROJECT)
    before = contents(user.folder)
    with index(tmp_path / "index", missing=403) as served:
        served.publish("torch", rocm_torch_wheel)
        packages = {"torch": f"torch=={rocm_torch_wheel.name.split('-')[1]}"}
        stack = {"rocm": "6.4.3", "index": served.url, "bundled": "rocm", "packages": packages}
        user.configure(stacks={"rig": stack}, stack="rig", arch="gfx942")

        ran = user.asks("install", "-e", ".")
        outcomes = {row["name"]: row["outcome"] for row in ran.json["requirements"]}
        assert outcomes == {
            "splat": "built",
            "torch": "component",
            "nvidia-cudnn-cu12": "dropped",
            "six": "kept",
        }
        assert ran.checks["splat", "gfx942", "compiled"] == "passed"
        assert python_says(user.env, FACTOR) == "2"
        assert contents(user.folder) == before

        write(user.folder, {"csrc/scale.cu": SCALE.replace("FACTOR", "3")})
        assert "Compiled 1 of 2 files" in user.asks("install", "-e", ".").err
        assert python_says(user.env, FACTOR) == "3"
        user.asks("lock", "-e", ".", "--build")
        user.asks("fetch", "--bundle", tmp_path / "bundle")

    ran = node.asks("install", "--bundle", tmp_path / "bundle")
    assert ran.actions["splat"] == "cached"
    assert ran.checks["splat", "gfx942", "compiled"] == "passed"
    assert python_says(node.env, FACTOR) == "3"
    (library,) = node.env.glob("lib/*/site-packages/splat/_C*.so")
    assert "scale_kernel" in " ".join(kernel_names(library, "gfx942"))

    # The check can fail: the environment has no code for another arch.
    ran = user.asks("verify", "--arch", "gfx1100", status=6)
    assert ran.checks["splat", "gfx1100", "compiled"] == "failed"


@pytest.mark.slow
@pytest.mark.parametrize(
    "wanted",
    [
        *("torch-scatter", "torch-cluster", "torch-spline-conv", "spatial-correlation-sampler"),
        *("torchsort", "torch-linear-assignment<0.1"),  # 0.1 is written in Triton
    ],
)
def test_an_extension_on_pypi_installs_by_name(wanted, rocm_torch_wheel, tmp_path):
    user, target = real_user(tmp_path), venv_with(tmp_path / "venv", rocm_torch_wheel)
    ran = timed(user, "install", wanted, "--arch", "gfx942", "--into", target)
    name = wanted.partition("<")[0]
    assert ran.actions[name] == "built"
    assert (
        ran.checks[name, "gfx942", "resolved"] == ran.checks[name, "gfx942", "compiled"] == "passed"
    )
