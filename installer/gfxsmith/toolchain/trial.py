"""A tiny compile before a long one, so that a broken toolchain costs seconds."""

import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from gfxsmith import proc
from gfxsmith.errors import BuildError
from gfxsmith.logs.errors import first_error
from gfxsmith.model.toolchain import Toolchain
from gfxsmith.toolchain.host import host_compiler

_TIMEOUT_S = 300
_SOURCES = {
    "trial.c": "#include <stdlib.h>\nint main(void) { return EXIT_SUCCESS; }\n",
    "trial.cpp": "#include <Python.h>\n#include <cstdlib>\nint main() { return std::abs(0); }\n",
    "trial.hip": "#include <hip/hip_runtime.h>\n__global__ void f(float* x) { *x = expf(*x); }\n",
}
_HINTS = {
    "Python.h": "install Python's headers (python3-dev or python3-devel), or use another --python",
    "ROCm device library": "install the package rocm-device-libs of that ROCm",
    "invalid target ID": "this compiler is older than that arch; take a newer stack",
    "unsupported HIP gpu architecture": "this compiler is older than that arch; take a newer stack",
    "' file not found": "install libstdc++-N-dev for the highest N under /usr/lib/gcc/*/",
}


def try_compilers(
    toolchain: Toolchain,
    archs: Sequence[str],
    *,
    python_include: Path,
    env: Mapping[str, str],
    folder: Path,
    log: Path,
) -> None:
    folder.mkdir()
    for name, text in _SOURCES.items():
        (folder / name).write_text(text)
    targets = [f"--offload-arch={arch}" for arch in archs]
    trials = [
        (host_compiler("CC", env), ["trial.c"], "install gcc, or name a compiler in CC"),
        (
            host_compiler("CXX", env),
            ["-I", str(python_include), "trial.cpp"],
            "install g++, or name a compiler in CXX",
        ),
        (
            [str(toolchain.hipcc)],
            ["-x", "hip", *targets, "--offload-device-only", "-c", "trial.hip"],
            "mend that ROCm, or choose another with --rocm",
        ),
    ]
    for compiler, arguments, advice in trials:
        argv = [*compiler, *arguments, "-o", "trial.out"]
        done = proc.run(argv, env=env, cwd=folder, log=log, timeout_s=_TIMEOUT_S)
        if not done.ok:
            cause = first_error(done.output)
            raise BuildError(
                f"{shlex.join(compiler)} fails on a tiny test program: {cause}",
                hint=next((hint for sign, hint in _HINTS.items() if sign in cause), advice),
                log=log,
            )
