"""Runs uv, unless a project command would replace ROCm torch.

A guarded venv has a copy as share/gfxsmith/uv, which activation puts on the PATH. Activation also
sets variables with which uv cannot install torch in any project, since uv can be started by its
path. This script knows the project, so it removes them where they are not needed.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

BLOCKING = ("UV_NO_BINARY_PACKAGE", "UV_NO_BUILD_PACKAGE")
# The second name is no package's. It tells our `torch` from one that the user has listed.
BLOCKED = "torch gfxsmith-guard"
DIRECTORY = "share/gfxsmith"
PINS = "gfxsmith-constraints.txt"
_SYNCING = ("sync", "run", "add", "remove", "version", "check")
_HARMLESS = {"--help", "-h", "--dry-run", "--check", "--no-sync", "--no-project", "--isolated"}
_IS_PROJECT = re.compile(r"^\s*\[(project|dependency-groups|tool\.uv)\b", re.MULTILINE)


def main(prefix: Path, arguments: list[str]) -> None:
    uv = _real_uv()
    command, place, options = _parse(uv, arguments)
    root = _project(options) if _changes_packages(command, options) else None
    stays_blocked = False
    if root and (why := _why_unsafe(prefix, root, options)):
        is_target = _is_same(_target(root, options), prefix)
        export = "gfxsmith export uv sets the project up for this environment"
        if not (is_target or (_is_same(prefix.parent, root) and _lacks_rocm_torch(root))):
            if _lacks_rocm_torch(root):
                _say(f"this project has its own environment, without ROCm torch; {export}")
        elif command == "run":
            _say(f"running in {prefix} without a sync, as {why}; {export}")
            arguments[place + 1 : place + 1] = _without_sync(options)
            stays_blocked = True
        else:
            _say(f"uv {command} could replace ROCm torch, as {why}")
            _say(f"{export}; to let uv go ahead instead, run it in a shell that is not activated")
            sys.exit(2)
    elif not root and "--active" in options:  # a script's own dependencies
        stays_blocked = True
    os.execve(uv, [uv, *arguments], os.environ if stays_blocked else _unblocked(command))


def _real_uv() -> str:
    for directory in os.get_exec_path():
        uv = Path(directory, "uv")
        if not uv.parent.match(DIRECTORY) and uv.is_file() and os.access(uv, os.X_OK):
            return str(uv.absolute())
    _say("uv is not on the PATH")
    sys.exit(127)


def _parse(uv: str, arguments: list[str]) -> tuple[str, int, dict[str, str]]:
    """Return the command, its position, and uv's options, without those of a program to run."""
    if set(_SYNCING).isdisjoint(arguments):
        return "", 0, {}
    usage = subprocess.run([uv, "run", "--help"], capture_output=True, text=True, check=False)
    with_values = re.findall(r"^ +(?:(-\w), )?(--[\w-]+) <", usage.stdout, re.MULTILINE)
    valued = {name for names in with_values for name in names}
    command, place, options = "", 0, {}
    words = enumerate(arguments)
    for position, word in words:
        if word == "--" or (command == "run" and not word.startswith("-")):
            break
        if word.startswith("-"):
            name, equals, value = word.partition("=")
            options[name] = next(words, (0, ""))[1] if name in valued and not equals else value
        elif not command:
            command, place = word, position
    return command, place, options


def _changes_packages(command: str, options: dict[str, str]) -> bool:
    if command not in _SYNCING or _HARMLESS & options.keys() or "--script" in options:
        return False
    if command != "sync" and _is_on("UV_NO_SYNC"):
        return False
    if command == "version":  # it syncs only after a change, which is given as a word or --bump
        return sys.argv[-1] not in ("version", "--short") and "--output-format" not in options
    return command in ("sync", "run", "check") or not _is_frozen(options)


def _project(options: dict[str, str]) -> Path | None:
    """Find the project as uv does, or the root of its workspace."""
    start = Path(options.get("--directory") or os.environ.get("UV_WORKING_DIR", ""))
    start = (start / (options.get("--project") or os.environ.get("UV_PROJECT", ""))).resolve()
    texts = {each: _read(each / "pyproject.toml") for each in (start, *start.parents)}
    projects = [directory for directory, text in texts.items() if _IS_PROJECT.search(text)]
    workspaces = [directory for directory in projects if "uv.workspace" in texts[directory]]
    return next(iter([*workspaces, *projects]), None)


def _target(root: Path, options: dict[str, str]) -> Path:
    if "--active" in options and os.environ.get("VIRTUAL_ENV"):
        return Path(os.environ["VIRTUAL_ENV"])
    return root / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")


def _why_unsafe(prefix: Path, root: Path, options: dict[str, str]) -> str:
    """Say why a sync of this project would not leave the pinned packages in place."""
    pins = dict(re.findall(r"^([\w.-]+)==([^\s;]+)", _read(prefix / PINS), re.MULTILINE))
    if "torch" not in pins:
        return ""
    project = _read(root / "pyproject.toml")
    for name in ("torch", *_installed_by_gfxsmith(prefix, pins)):
        if f"{name}=={pins[name]}" not in project:
            return f"{root / 'pyproject.toml'} does not have {name} {pins[name]}"
    if _is_frozen(options) and f'"{pins["torch"]}"' not in _read(root / "uv.lock"):
        return f"{root / 'uv.lock'} does not have torch {pins['torch']} (uv lock updates it)"
    # For another Python, uv deletes the environment and makes a new one.
    asked = options.get("--python") or options.get("-p") or os.environ.get("UV_PYTHON")
    asked = asked or re.sub("#.*", "", _read(root / ".python-version"))
    version = re.search(r"3\.\d+", asked)
    if version and not (prefix / f"lib/python{version[0]}").is_dir():
        return f"Python {version[0]} is asked for, which is not this environment's"
    return ""


def _installed_by_gfxsmith(prefix: Path, pins: dict[str, str]) -> list[str]:
    """Name the pinned distributions that are components."""
    try:
        components = json.loads(_read(prefix / "gfxsmith.json"))["components"].values()
    except (ValueError, KeyError):
        return []
    versions = {each.get("distribution"): each.get("version") for each in components}
    return [name for name in pins if versions.get(name) == pins[name]]


def _lacks_rocm_torch(root: Path) -> bool:
    text = _read(root / "pyproject.toml") + _read(root / "uv.lock")
    return bool(re.search(r"""["']torch\b""", text)) and "rocm" not in text


def _without_sync(options: dict[str, str]) -> list[str]:
    return ["--no-sync"] if "--active" in options else ["--no-sync", "--active"]


def _unblocked(command: str) -> dict[str, str]:
    """Return the variables without the block. `uv add` would read the pins as constraints."""
    environ = dict(os.environ)
    left = {name: environ.get(name, "").replace(BLOCKED, "").strip() for name in BLOCKING}
    if command == "add":
        files = environ.get("UV_CONSTRAINT", "").split()
        left["UV_CONSTRAINT"] = " ".join(name for name in files if not name.endswith(f"/{PINS}"))
    return {name: value for name, value in (environ | left).items() if value or name not in left}


def _is_frozen(options: dict[str, str]) -> bool:
    return "--frozen" in options or _is_on("UV_FROZEN")


def _is_on(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on", "y", "t")


def _is_same(one: Path, other: Path) -> bool:
    return one.exists() and one.samefile(other)


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""


def _say(text: str) -> None:
    sys.stderr.write(f"gfxsmith: {text}\n")


if __name__ == "__main__":
    main(Path(sys.argv[0]).absolute().parents[2], sys.argv[1:])
