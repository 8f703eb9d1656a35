"""The first real error in a build log: the cause, not the tools that reported it afterwards."""

import re

MAX_LINE = 400
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ERROR = re.compile(
    r"(?:^|[\s:])(?:fatal error|fatal|error|ERROR|LLVM ERROR):"
    r"|^CMake Error|undefined reference to|: cannot find -l|No space left on device"
    r"|^(?:\w+\.)*\w*(?:Error|Exception)(?::|$)|: (?:command )?not found$|^Killed$"
)
# Lines with which a driver repeats that something below it failed.
_ECHO = re.compile(
    r"ninja: build stopped|CalledProcessError|Error compiling objects|linker command failed"
    r"|ld returned \d+ exit|returned non-zero|The build backend returned|Failed to build"
    r"|subprocess-exited-with-error"
)
_HARMLESS = re.compile(r"^\$ |^\d*\s*\||\b[wW]arning:|\bnote:|^fatal: not a git repository")


def first_error(text: str) -> str:
    """That line, with what continues it; the last lines if none reads like an error."""
    lines = [line[: 4 * MAX_LINE].strip() for line in _COLOUR.sub("", text).splitlines()]
    lines = [line for line in lines if line and not line.startswith("$ ")]
    found = [
        i for i, line in enumerate(lines) if _ERROR.search(line) and not _HARMLESS.search(line)
    ]
    causes = [i for i in found if not _ECHO.search(lines[i])] or found
    if not causes:
        return "\n".join(line[:MAX_LINE] for line in lines[-3:]) or "it printed nothing"
    first = causes[0]
    shown = lines[first : first + (3 if lines[first].endswith(":") else 1)]
    return "\n".join(line[:MAX_LINE] for line in shown)
