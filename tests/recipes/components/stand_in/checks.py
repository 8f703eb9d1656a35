"""A check script for the stand-in torch. The backend that a check asks for says what goes wrong."""

import atexit
import os
import subprocess
import time

import torch

ERRORS = {
    "no-code": RuntimeError("HIP error: invalid device function\nCompile with TORCH_USE_HIP_DSA"),
    "no-memory": RuntimeError("HIP out of memory. Tried to allocate 2.00 GiB"),
    "declines": NotImplementedError("no such kernel; add --set made-up.dtypes=bf16"),
    "typo": NameError("name 'x' is not defined"),
    "no-code-by-name": RuntimeError("the launch gave hipErrorInvalidDeviceFunction"),
    "no-cc": RuntimeError("Failed to find C compiler. Please specify via CC environment variable"),
    "no-headers": subprocess.CalledProcessError(1, ["gcc", "/tmp/x/hip_utils.c", "-O3"]),
}
ONE_GPU = ("cuda:0", "1")
SAID = {
    "aborts": "Memory access fault by GPU node-1\nFailed to create GPU coredump\n",
    "no-tensile": "rocBLAS error: Cannot read lib/TensileLibrary.dat: for GPU arch : gfx942\n"
    ' List of available TensileLibrary Files :\n"lib/TensileLibrary_lazy_gfx90a.dat"\n',
    "no-headers": "hip_utils.c:6:10: fatal error: Python.h: No such file or directory\n",
}


def observe(call, backend):
    os.write(2, SAID.get(backend, "").encode())
    if backend in ("aborts", "no-tensile"):
        os.kill(os.getpid(), 9)
    if backend == "lingers":
        atexit.register(os.mkdir, os.environ["EXIT_FOLDER"])
    if backend == "one-gpu" and (torch.current, os.getenv("HIP_VISIBLE_DEVICES")) != ONE_GPU:
        raise ERRORS["no-code"]
    if backend == "hangs":
        time.sleep(60)
    if backend in ERRORS:
        raise ERRORS[backend]
    out = call()
    if backend == "f32-only" and out.array.itemsize < 4:
        raise ERRORS["declines"]
    if backend == "wrong-on-gpu-1" and torch.current == "cuda:1":
        out.array[0] += 1
    if backend == "pid":
        with open(os.environ["PID_FILE"], "a") as pids:  # noqa: PTH123
            print(os.getpid(), file=pids)
    return out.cpu() if backend == "on-the-cpu" else out, backend


def vector_add(x, y):
    return torch.Tensor(x.array + y.array, "cuda")


def gemm(a, b):
    return torch.Tensor(a.float().array @ b.float().array.T, "cuda")


def square(x):
    return torch.Tensor(x.array * x.array, "cuda")


def cube(x):
    return square(x)


def square_reference(x):
    return torch.Tensor(x.array**2)


def cube_reference(x):
    return torch.Tensor(x.array**3)
