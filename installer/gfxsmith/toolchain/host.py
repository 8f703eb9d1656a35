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


def host_identity(environ: Mapping[str, str]) -> str:
    """A digest of the C++ compiler's version, the C library's, and the CPU's kind."""
    compiler = host_compiler("CXX", environ)
    answer = proc.run([*compiler, "--version"], env={**environ, "LC_ALL": "C"}, timeout_s=60)
    if not answer.ok:
        raise BuildError(
            f"the C++ compiler {shlex.join(compiler)} does not run",
            hint="install g++ (Fedora, SUSE: gcc-c++), or name another compiler in CXX",
        )
    return json_digest([answer.stdout.splitlines()[:1], platform.libc_ver(), platform.machine()])
