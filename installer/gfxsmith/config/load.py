"""Merges the layers of settings: flag, GFXSMITH_* variable, the project's file, the user's."""

import os
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gfxsmith.base.activated import without_build_variables
from gfxsmith.base.errors import UsageError
from gfxsmith.base.proc import Limits
from gfxsmith.base.text import key_name, parse_bool
from gfxsmith.base.urls import PYPI, conceal, is_vendor_index, name_and_url
from gfxsmith.config import settings
from gfxsmith.config.settings import Settings

MANIFEST = "gfxsmith.toml"
ROCM_WORDS = ("auto", "pip", "system", "tarball", "embedded")
NO_SIMULATOR = "none"
_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL")
_READERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("strict", "keep_failed", "training", "offline", "yes"), parse_bool),
    **dict.fromkeys(("gfx_override", "cache_read_only", "locked"), parse_bool),
    **dict.fromkeys(("env", "into", "sysroot", "python", "rocm", "scheduler", "bundle"), str),
    **dict.fromkeys(("driver", "kernel", "cache", "simulator"), str.strip),
    "stack": lambda text: text.strip().lower(),
    "require": settings.one_of("compiled", "emulated", "simulated", "gpu"),
    "jobs": settings.count,
    "memory": settings.size_bytes,
    "time_limit": settings.duration_s,
}
# What a variable's value is split at, for the options that repeat.
_NAMES = ("extra", "group", "relax", "exclude", "cpu_only")
_LISTS = {"arch": "\n", "set": ";", "editable": "\n"} | dict.fromkeys(_NAMES, ",")
_LISTS |= dict.fromkeys(("for_model", "recipes", "requirements"), os.pathsep)
_PATH_ARGUMENT = re.compile(r"([.~][^\[]*|[^\[@]*/[^\[]*|[^\[@]*\.(?:whl|zip|tar\.gz))(\[.*\])?")


def load_settings(
    flags: Mapping[str, object] | None = None,
    *,
    environ: Mapping[str, str] | None = None,
    cwd: Path | None = None,
) -> Settings:
    """Merge flags, variables and gfxsmith.toml files into one Settings value.

    `flags` has command-line options by name (`for_model`), with values as they are typed.
    """
    environ = without_build_variables(os.environ if environ is None else environ)
    cwd = cwd or Path.cwd()
    config_dir, data_dir, cache_dir = _directories(environ, cwd)
    project = _project_of(cwd, config_dir)
    layers = [_from_file(config_dir / MANIFEST), _from_file(project / MANIFEST)]
    for key in ("components", "editable"):
        layers[0].pop(key, None)
    layers.append(_read(_variables(environ), cwd, lambda key: f"GFXSMITH_{key.upper()}"))
    layers.append(_read(flags or {}, cwd, lambda key: f"--{key_name(key)}"))
    if "env" in layers[-1] and "into" in layers[-1]:
        raise UsageError(
            "--env and --into conflict: each names an environment", hint="give one of them"
        )
    merged: dict[str, Any] = {key: value for layer in layers for key, value in layer.items()}
    if "env" in layers[-1]:
        merged.pop("into", None)

    options: dict[str, dict[str, object]] = {}
    for component, option, value in (entry for layer in layers for entry in layer.get("set", ())):
        options.setdefault(key_name(component), {})[key_name(option)] = value
    _, index = name_and_url(next(filter(None, map(environ.get, _INDEX_VARIABLES)), ""))
    mirrors = {PYPI: index} if index and not is_vendor_index(index) else {}
    own = [*mirrors.values(), *layers[0].get("mirrors", {}).values()]
    own += (stack.index or "" for stack in layers[0].get("stacks", {}).values())
    for url in own:
        conceal(url)
    for layer in layers:
        mirrors |= layer.get("mirrors", {})
    time_limit_s = merged.pop("time_limit", None)
    limits = Limits(
        jobs=merged.pop("jobs", None),
        memory_bytes=merged.pop("memory", None),
        deadline=None if time_limit_s is None else time.monotonic() + time_limit_s,
        scheduler=merged.pop("scheduler", None),
    )
    merged.pop("set", None)
    merged |= {
        "env_was_named": "env" in merged,
        "options": options,
        "typed": layers[-2] | layers[-1],
        "from_project": frozenset(
            key
            for key in layers[1].keys() - layers[2].keys() - layers[3].keys()
            if layers[1][key] != layers[0].get(key)
        ),
        "mirrors": mirrors,
        "stacks": {k: v for layer in layers for k, v in layer.get("stacks", {}).items()},
        "recipes": tuple(path for layer in layers[::-1] for path in layer.get("recipes", ())),
    }
    if "bundle" in merged:
        merged |= {"locked": True, "offline": True}
    in_project = (project / MANIFEST).is_file() and project != config_dir
    merged.setdefault("env", project / ".gfxsmith" if in_project else data_dir / "envs" / "default")
    return Settings(environ, data_dir, cache_dir, limits=limits, project=project, cwd=cwd, **merged)


def _project_of(cwd: Path, config_dir: Path) -> Path:
    """Find the nearest directory with a gfxsmith.toml, or else stay in `cwd`.

    The search ends at a lock or the top of a git checkout. A file of another owner does not count,
    as anybody can put one in /tmp.
    """
    for directory in (cwd, *cwd.parents):
        with suppress(OSError):
            owners = (os.getuid(), cwd.stat().st_uid)
            if directory != config_dir and (directory / MANIFEST).lstat().st_uid in owners:
                return directory
        ends = (directory / name for name in (MANIFEST, "gfxsmith.lock", ".git/HEAD"))
        if any(map(os.path.lexists, ends)):
            break
    return cwd


def _directories(environ: Mapping[str, str], cwd: Path) -> tuple[Path, Path, Path]:
    """Return the config, data and cache directories.

    platformdirs cannot do this: it reads only os.environ, and ignores a relative XDG path.
    """
    if named := environ.get("GFXSMITH_HOME"):
        home = _path(named, cwd)
        return home, home, home / "cache"

    def xdg(kind: str, default: str) -> Path:
        user = Path(environ.get("HOME") or Path.home())
        return user / (environ.get(f"XDG_{kind}_HOME") or default) / "gfxsmith"

    return xdg("CONFIG", ".config"), xdg("DATA", ".local/share"), xdg("CACHE", ".cache")


def _variables(environ: Mapping[str, str]) -> dict[str, object]:
    found: dict[str, object] = {}
    for key in (*_READERS, *_LISTS):
        if text := environ.get(f"GFXSMITH_{key.upper()}", "").strip():
            found[key] = (
                [part for part in text.split(_LISTS[key]) if part] if key in _LISTS else text
            )
    return found


def _from_file(path: Path) -> dict[str, Any]:
    if not os.path.lexists(path):
        return {}
    from gfxsmith.config.manifest import read_manifest  # pydantic is slow to import

    given = read_manifest(path)
    options = given.pop("options", {})
    layer = _read(given, path.parent, lambda key: f"{path}: {key_name(key)}")
    layer["set"] = [(name, *option) for name, table in options.items() for option in table.items()]
    return layer


def _read(given: Mapping[str, Any], base: Path, where: Callable[[str], str]) -> dict[str, Any]:
    """Parse one layer's values, resolving its paths from `base`."""
    layer: dict[str, Any] = {}
    for key, value in given.items():
        if value is None or value in ([], ()):
            continue
        try:
            layer[key] = _value(key, value, base)
        except ValueError as error:
            raise UsageError(f"{where(key)} cannot be {value!r}", hint=str(error)) from error
    return layer


def _value(key: str, value: Any, base: Path) -> object:
    if key in _READERS:
        value = _READERS[key](str(value))
    elif key in (*_LISTS, "components", "packages"):
        value = (value,) if isinstance(value, str | Path) else tuple(value)
    match key:
        case "env" | "into" | "sysroot" | "bundle":
            return _path(value, base)
        case "recipes" | "requirements":
            return tuple(_path(text, base) for text in value)
        case "components" | "editable":
            return tuple(_argument(str(text), base, key == "editable") for text in value)
        case _ if key in _NAMES:
            return tuple(
                key_name(name) for text in value for name in text.replace(",", " ").split()
            )
        case "set":
            return [settings.assignment(text) for text in value]
        case "rocm":
            word = value.strip().lower()
            return word if word in ROCM_WORDS else _url_or_path(value, base)
        case "simulator":
            return NO_SIMULATOR if value.lower() == NO_SIMULATOR else str(_path(value, base))
        case "cache":
            return _url_or_path(value, base)
        case "python" if "/" in value:
            return str(_path(value, base))
        case "for_model":
            return tuple(str(p) if (p := _path(text, base)).exists() else text for text in value)
    return value


def _argument(text: str, base: Path, is_editable: bool) -> str:
    """Make an argument's path absolute, if it is one. Extras may follow it."""
    found = _PATH_ARGUMENT.fullmatch(
        f"./{text}" if is_editable and text[:1].isalnum() else text.strip()
    )
    return f"{_path(found[1], base)}{found[2] or ''}" if found and "://" not in text else text


def _url_or_path(text: str, base: Path) -> str:
    return text.strip() if "://" in text else str(_path(text, base))


def _path(text: str | Path, base: Path) -> Path:
    """Make a path absolute without following links, since a venv's Python is a link."""
    if not str(text).strip():
        raise ValueError("expected a path")
    return Path(os.path.normpath(base / os.path.expanduser(text)))  # noqa: PTH111 - never raises
