"""Activation: an environment's variables, and the line in a shell's start-up file."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gfxsmith.base.errors import InstallError, UsageError
from gfxsmith.base.files import MAX_TEXT_BYTES, publishing
from gfxsmith.environment import torch_guard
from gfxsmith.environment.record import Setting
from gfxsmith.hardware.host import Detection
from gfxsmith.scripts import run_directories

VARIABLES_FILE = "gfxsmith-variables.pth"
DIRECTORIES_MODULE = "_gfxsmith_directories"
SHELLS = ("bash", "zsh", "fish")
_MARK = b" # added by gfxsmith env"
# Where the file's last line had no end, the one that we gave it goes with our line.
_AND_BREAK = b", with the line break before it"
_OURS = re.compile(rb"^(.*)%b(%b)?[ \t\r]*$\n?" % (_MARK, _AND_BREAK), re.MULTILINE)


def activation(
    prefix: Path,
    scripts: Path,
    variables: Mapping[str, str],
    mask: Mapping[str, str],
    environ: Mapping[str, str],
) -> dict[str, str]:
    """Return the variables that activation sets. One that the user has set is left alone."""
    others = [
        part for part in environ.get("PATH", os.defpath).split(os.pathsep) if part != str(scripts)
    ]
    changes = {"PATH": os.pathsep.join([str(scripts), *others])}
    if (prefix / "pyvenv.cfg").is_file():
        changes["VIRTUAL_ENV"] = str(prefix)
    changes |= torch_guard.variables(prefix, environ)
    return changes | {k: v for k, v in {**variables, **mask}.items() if k not in environ}


def directory_variables(
    directories: Mapping[str, Setting], environ: Mapping[str, str]
) -> dict[str, str]:
    """Return the run-time directories on this machine, but not those that the user has set."""
    paths = {
        name: run_directories.prepared(each.directory, each.private, dict(environ))
        for name, each in directories.items()
        if not run_directories.is_users(environ.get(name))
    }
    return {name: path for name, path in paths.items() if path}


def visible_devices_mask(detection: Detection, archs: Sequence[str]) -> dict[str, str]:
    """Return the variable that hides an unused integrated GPU, which would else be device 0."""
    gpus = [gpu for gpu in detection.gpus if gpu.hip_index is not None]
    in_use = [gpu for gpu in detection.in_use if gpu in gpus]
    shown = [gpu for gpu in in_use if not gpu.integrated or gpu.runs_as in archs]
    if detection.masked or shown == gpus or not any(gpu.runs_as in archs for gpu in shown):
        return {}
    return {"HIP_VISIBLE_DEVICES": ",".join(str(gpu.hip_index) for gpu in shown)}


def variables_pth(variables: Mapping[str, str]) -> str:
    """Return a .pth file that sets the recipes' variables at start-up, without activation."""
    lines = (f"import os; os.environ.setdefault({k!a}, {v!a})\n" for k, v in variables.items())
    return "".join(lines)


def directories_pth(directories: Mapping[str, Setting], module: str = DIRECTORIES_MODULE) -> str:
    """Return the .pth lines that call scripts/run_directories.py, whose copy is `module`."""
    calls = ((name, each.directory, each.private) for name, each in directories.items())
    return "".join(f"import {module}; {module}.point{call!a}\n" for call in calls)


def shell_lines(changes: Mapping[str, str | None], shell: str) -> Iterator[str]:
    """Yield the shell commands that export these variables, and unset those that are None.

    A name cannot be quoted, so one that is not valid in a shell is left to the .pth file.
    """
    for name, value in changes.items():
        if not (name.isascii() and name.isidentifier()):
            continue
        if value is None:
            yield f"set -e {name};" if shell == "fish" else f"unset {name};"
        elif shell == "fish":
            words = value.split(os.pathsep) if name == "PATH" else [value]
            escaped = (word.replace("\\", "\\\\").replace("'", "\\'") for word in words)
            yield f"set -gx {name} " + " ".join(f"'{word}'" for word in escaped) + ";"
        else:
            yield f"export {name}={shlex.quote(value)};"


# One marked line in a shell's start-up file. Every other byte of the file stays as it is.


def startup_file(shell: str, environ: Mapping[str, str]) -> Path:
    home = Path(environ.get("HOME") or Path.home())
    if shell == "fish":
        return home / (environ.get("XDG_CONFIG_HOME") or ".config") / "fish/config.fish"
    if shell == "zsh":
        return home / environ.get("ZDOTDIR", "") / ".zshrc"
    return home / ".bashrc"


def eval_line(argv: Sequence[str], shell: str) -> str:
    """Return the shell line that evaluates what `argv` prints, if the program still exists."""
    if any("\n" in word for word in argv):
        raise UsageError(
            "cannot write a path with a line break to a shell start-up file", hint="rename it"
        )
    words = [quoted(word, shell) for word in argv]
    command = f"{' '.join(words)} 2>/dev/null"
    if shell == "fish":
        return f"if test -x {words[0]}; {command} | source; end"
    return f'if [ -x {words[0]} ]; then eval "$({command})"; fi'


def quoted(word: str, shell: str) -> str:
    if shell != "fish" or shlex.quote(word) == word:
        return shlex.quote(word)
    return "'" + word.replace("\\", "\\\\").replace("'", "\\'") + "'"


def line_in(path: Path) -> str | None:
    """Return gfxsmith's line in a start-up file, if it has one."""
    found = _OURS.search(_read(path))
    return os.fsdecode(found[1]) if found else None


def put_line(path: Path, line: str | None) -> bool:
    """Add or replace gfxsmith's line, or with None remove it. Return whether the file changed."""
    before = _read(path)
    ours = os.fsencode(line or "") + _MARK
    found = list(_OURS.finditer(before))
    after = before
    for match in reversed(found):
        head, tail = after[: match.start()], after[match.end() :]
        if line and match is found[0]:
            after = head + ours + (match[2] or b"") + b"\n" + tail
        else:
            after = head.removesuffix(b"\n") if match[2] and not tail else head + tail
    if line and not found:
        is_ended = not before or before.endswith(b"\n")
        after += ours + b"\n" if is_ended else b"\n" + ours + _AND_BREAK + b"\n"
    if after != before:
        try:
            write_users_file(path.resolve(), after)
        except OSError as error:
            todo = f"add this line yourself: {line}" if line else "delete gfxsmith's line yourself"
            raise InstallError(f"cannot write to {path}: {error.strerror}", hint=todo) from error
    return after != before


def _read(path: Path) -> bytes:
    if not os.path.lexists(path) or (path.is_symlink() and not path.exists()):
        return b""
    if not path.is_file() or path.stat().st_size > MAX_TEXT_BYTES:
        raise UsageError(
            f"{path} is not a file of at most {MAX_TEXT_BYTES >> 20} MiB", hint="check that path"
        )
    return path.read_bytes()


def write_users_file(path: Path, data: bytes) -> None:
    """Replace a file's contents, and keep its mode, its owner and its hard links."""
    if old := path.stat() if path.exists() else None:
        path.open("ab").close()  # a rename would succeed where its owner has made it read-only
        if old.st_nlink > 1:  # and would break its hard links
            path.write_bytes(data)
            return
    with publishing(path) as pending:
        pending.touch()
        if old:
            shutil.copymode(path, pending)
            with suppress(PermissionError):
                os.chown(pending, old.st_uid, old.st_gid)
        pending.write_bytes(data)
