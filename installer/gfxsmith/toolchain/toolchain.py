"""Describes compilers for gfx code and for the host, and tests them before a build."""

import platform
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from gfxsmith.base import proc
from gfxsmith.base.errors import BuildError, UsageError
from gfxsmith.base.files import json_digest
from gfxsmith.base.text import release_of
from gfxsmith.catalog.stack import Tarball
from gfxsmith.diagnose.errors import first_error

_DEFAULTS = {"CC": "cc", "CXX": "c++"}
_TIMEOUT_S = 300
_SOURCES = {
    "trial.c": "#include <stdlib.h>\nint main(void) { return EXIT_SUCCESS; }\n",
    "trial.cpp": "#include <Python.h>\n#include <cstdlib>\nint main() { return std::abs(0); }\n",
    "trial.hip": "#include <hip/hip_runtime.h>\n__global__ void f(float* x) { *x = expf(*x); }\n",
}
_HINTS = {
    "Python.h": "install Python's headers (python3-dev or python3-devel), or use another --python",
    "ROCm device library": "install the package rocm-device-libs of that ROCm",
    "invalid target ID": "this compiler is older than that arch; use a newer stack",
    "unsupported HIP gpu architecture": "this compiler is older than that arch; use a newer stack",
    "' file not found": "install libstdc++-N-dev for the highest N under /usr/lib/gcc/*/",
}


@dataclass(frozen=True, slots=True)
class RocmTree:
    """An installed ROCm with a compiler. HIP's version is not ROCm's: ROCm 10.1 has HIP 7.16.

    A distribution's has no `rocm_version`. `archs` are those of its rocBLAS, if it has one.
    """

    prefix: Path
    hip_version: str
    rocm_version: str | None = None
    archs: tuple[str, ...] = ()

    @property
    def hip_release(self) -> tuple[int, ...]:
        return release_of(self.hip_version)


@dataclass(frozen=True, slots=True)
class Toolchain:
    """A compiler for gfx code that is ready to run.

    `clang` and `lld` are argv prefixes; a full ROCm has `hipcc` too. `env` holds the variables that
    its tools need, on top of a build's own. `identity` is a digest that is the same on any machine
    with the same compiler, HIP and device libraries.
    """

    provider: Literal["pip", "system", "tarball", "embedded"]
    clang: tuple[str, ...]
    lld: tuple[str, ...]
    clang_version: str
    identity: str
    env: Mapping[str, str]
    hipcc: Path | None = None
    prefix: Path | None = None
    hip_version: str | None = None

    @property
    def from_amd(self) -> bool:
        """Whether it is AMD's fork of LLVM, which takes flags that make upstream LLVM very slow."""
        return self.clang_version.startswith("AMD ")


def host_compiler(variable: str, environ: Mapping[str, str]) -> list[str]:
    """Return the argv prefix that CC or CXX names."""
    try:
        return shlex.split(environ.get(variable, "")) or [_DEFAULTS[variable]]
    except ValueError as error:
        raise UsageError(f"{variable} is not a command: {error}", hint="fix or unset it") from error


def named_compilers(environ: Mapping[str, str]) -> dict[str, list[str]]:
    """Describe the compilers that CC and CXX name by version and flags, and not by their paths."""
    named = {name: host_compiler(name, environ) for name in _DEFAULTS if environ.get(name)}
    return {
        name: [_version(argv, environ) or argv[0], *(word for word in argv if word.startswith("-"))]
        for name, argv in named.items()
    }


def native_identity(environ: Mapping[str, str]) -> str:
    """Hash the versions of the C and C++ compilers, if any, the C library's, and the CPU's kind."""
    versions = [_version(host_compiler(name, environ), environ) for name in _DEFAULTS]
    return json_digest([versions, platform.libc_ver(), platform.machine()])


def _version(compiler: list[str], environ: Mapping[str, str]) -> str | None:
    answer = proc.run([*compiler, "--version"], env={**environ, "LC_ALL": "C"}, timeout_s=60)
    return answer.stdout.partition("\n")[0] if answer.ok else None


def host_identity(environ: Mapping[str, str]) -> str:
    """Hash the C++ compiler's version, the C library's, and the CPU's kind."""
    compiler = host_compiler("CXX", environ)
    if (version := _version(compiler, environ)) is None:
        raise BuildError(
            f"the C++ compiler {shlex.join(compiler)} does not run",
            hint="install g++ (Fedora, SUSE: gcc-c++), or name another compiler in CXX",
        )
    return json_digest([[version], platform.libc_ver(), platform.machine()])


def try_compilers(
    toolchain: Toolchain,
    archs: Sequence[str],
    *,
    python_include: Path,
    env: Mapping[str, str],
    folder: Path,
    log: Path,
) -> None:
    """Compile tiny C, C++ and HIP programs, so that a broken toolchain fails in seconds."""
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
            "fix that ROCm, or choose another with --rocm",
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


@dataclass(frozen=True, slots=True)
class Compiler:
    """Where the toolchain will come from. With the provider "none", `why` says what is missing.

    `whole` says that HIP is needed, and not just a clang. `relax` is as in RelaxableError.
    """

    provider: Literal["pip", "system", "tarball", "embedded", "none"]
    why: str
    tree: RocmTree | None = None
    hint: str = ""
    tarball: Tarball | None = None
    whole: bool = False
    relax: Mapping[str, str] = field(default_factory=dict)
