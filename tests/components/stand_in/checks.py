"""A check script for the stand-in torch. The backend that a check asks for says what goes wrong."""

import os
import time

import torch

ERRORS = {
    "no-code": RuntimeError("HIP error: invalid device function\nCompile with TORCH_USE_HIP_DSA"),
    "no-memory": RuntimeError("HIP out of memory. Tried to allocate 2.00 GiB"),
    "declines": NotImplementedError("no such kernel; add --set made-up.dtypes=bf16"),
    "typo": NameError("name 'x' is not defined"),
}


def observe(call, backend):
    if backend == "aborts":
        os.write(2, b"Memory access fault by GPU node-1\n")
        os.kill(os.getpid(), 9)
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
