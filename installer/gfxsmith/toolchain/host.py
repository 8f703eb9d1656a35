"""The compilers for the CPU's side of a build."""

import platform
import shlex
from collections.abc import Mapping

from gfxsmith import proc
from gfxsmith.errors import BuildError, UsageError
from gfxsmith.files import json_digest

_DEFAULTS = {"CC": "cc", "CXX": "c++"}


def host_compiler(variable: str, environ: Mapping[str, str]) -> list[str]:
    """The argv prefix that CC or CXX names."""
    try:
        return shlex.split(environ.get(variable, "")) or [_DEFAULTS[variable]]
    except ValueError as error:
        raise UsageError(
            f"{variable} is not a command: {error}", hint="mend or unset it"
        ) from error


def named_compilers(environ: Mapping[str, str]) -> dict[str, list[str]]:
    """Describe the compilers that CC and CXX name by version and flags, and not by their paths."""
    named = {name: host_compiler(name, environ) for name in _DEFAULTS if environ.get(name)}
    return {
        name: [_version(argv, environ) or argv[0], *(word for word in argv if word.startswith("-"))]
        for name, argv in named.items()
    }


def native_identity(environ: Mapping[str, str]) -> str:
    """A digest of whichever of the two compilers there are, the C library and the CPU's kind."""
    versions = [_version(host_compiler(name, environ), environ) for name in _DEFAULTS]
    return json_digest([versions, platform.libc_ver(), platform.machine()])


def _version(compiler: list[str], environ: Mapping[str, str]) -> str | None:
    answer = proc.run([*compiler, "--version"], env={**environ, "LC_ALL": "C"}, timeout_s=60)
    return answer.stdout.partition("\n")[0] if answer.ok else None


def host_identity(environ: Mapping[str, str]) -> str:
    """A digest of the C++ compiler's version, the C library's, and the CPU's kind."""
    compiler = host_compiler("CXX", environ)
    if (version := _version(compiler, environ)) is None:
        raise BuildError(
            f"the C++ compiler {shlex.join(compiler)} does not run",
            hint="install g++ (Fedora, SUSE: gcc-c++), or name another compiler in CXX",
        )
    return json_digest([[version], platform.libc_ver(), platform.machine()])
