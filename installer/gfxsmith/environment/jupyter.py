"""An environment's kernel in the user's Jupyter directory."""

import json
import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gfxsmith.base.errors import InstallError, UsageError
from gfxsmith.base.files import json_digest, publishing, read_text

SPEC_FILE = "kernel.json"


def kernels_directory(environ: Mapping[str, str]) -> Path:
    """Return where `jupyter kernelspec install --user` puts a kernel."""
    home = Path(environ.get("HOME") or Path.home())
    data = home / (environ.get("XDG_DATA_HOME") or ".local/share") / "jupyter"
    return Path(environ.get("JUPYTER_DATA_DIR") or data).absolute() / "kernels"


def kernel_of(environment: Path, environ: Mapping[str, str]) -> Path | None:
    """Find the directory of the kernel that gfxsmith registered for an environment."""
    for path in sorted(kernels_directory(environ).glob(f"gfxsmith-*/{SPEC_FILE}")):
        with suppress(UsageError, OSError, ValueError, LookupError, TypeError):
            if json.loads(read_text(path))["metadata"]["gfxsmith"] == str(environment):
                return path.parent
    return None


def register(environment: Path, python: Path, activating: str, environ: Mapping[str, str]) -> Path:
    """Write the kernel, which runs the shell line `activating` first, and return its directory.

    A kernel's own `env` would replace the user's variables, and go stale at the next install.
    """
    title = environment.parent.name if environment.name.startswith(".") else environment.name
    directory = kernel_of(environment, environ) or _free_directory(title, environment, environ)
    script = f'{activating}; exec {shlex.quote(str(python))} -m ipykernel_launcher "$@"'
    spec = {
        "argv": ["/bin/sh", "-c", script, directory.name, "-f", "{connection_file}"],
        "display_name": f"Python (gfxsmith: {directory.name.removeprefix('gfxsmith-')})",
        "language": "python",
        "metadata": {"debugger": True, "gfxsmith": str(environment)},
    }
    try:
        with publishing(directory / SPEC_FILE) as pending:
            pending.write_text(json.dumps(spec, indent=1) + "\n")
    except OSError as error:
        raise InstallError(
            f"cannot write to {directory}: {error.strerror}",
            hint="name another of Jupyter's directories in JUPYTER_DATA_DIR",
        ) from error
    return directory


def unregister(directory: Path) -> None:
    """Delete a kernel. Files that the user has added, such as a logo, stay."""
    try:
        (directory / SPEC_FILE).unlink(missing_ok=True)
    except OSError as error:
        raise InstallError(
            f"cannot delete {directory / SPEC_FILE}: {error.strerror}", hint="delete it yourself"
        ) from error
    with suppress(OSError):
        directory.rmdir()


def _free_directory(title: str, environment: Path, environ: Mapping[str, str]) -> Path:
    word = re.sub(r"[^a-z0-9._]+", "-", title.lower()).strip("-")[:64] or "environment"
    plain = kernels_directory(environ) / f"gfxsmith-{word}"
    if not (plain / SPEC_FILE).exists():
        return plain
    return plain.with_name(f"{plain.name}-{json_digest(str(environment))[:8]}")
