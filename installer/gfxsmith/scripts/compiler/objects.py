"""The cache of an extension's objects.

An object is stored under a digest of its preprocessed text, so it serves any command that comes to
the same text. A record for each source lists what its commands read, and spares the preprocessor
while none of those files has changed. Every entry starts with its own sha256.
"""

import hashlib
import json
import os
import re
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from .build import Build, digest_of
from .flags import Command, macro_name

_VARIABLES = re.compile(r"C\w*PATH|HIP\w*|ROCM_PATH|GCC_\w+|CCC_\w+|SOURCE_DATE_EPOCH")
_COMMAND_LINE = re.compile(rb'\n# \d+ "<command[- ]line>"[ \d]*(?:\n#(?:define|undef) .*)*')
_KEPT_COMMANDS = 16


class Objects:
    """The cache, as one command sees it."""

    def __init__(self, build: Build, command: Command) -> None:
        self._build, self._command = build, command
        self._record = record_path(build, build.outline(command.source)[0])

    def recorded(self) -> tuple[str, list[str]] | None:
        """Return the object's key and the files that it was made from, if none has changed."""
        if entry := self._entries.get(self._command_key):
            files = list(map(self._build.local, entry["files"]))
            with suppress(OSError):
                if self._state_of(files) == entry["state"]:
                    return entry["object"], files
        return None

    def has_new_flags(self) -> bool:
        """Tell whether the source is known, but only from earlier builds with other commands."""
        builds = {entry["build"] for entry in self._entries.values()}
        return bool(builds) and self._this_build not in builds

    def key_of(self, text: bytes) -> str:
        """Hash preprocessed text, with what of the command does not show in it."""
        root = re.escape(os.fsencode(self._build.root))
        text = re.sub(rb'(\n# \d+ ")' + root, rb"\1", _COMMAND_LINE.sub(b"", b"\n" + text))
        macros = self._command.macros
        if _reached_by_pragmas(text).isdisjoint(macro_name(flag).encode() for flag in macros):
            macros = []
        return digest_of([self._setting, macros, hashlib.sha256(text).hexdigest()])

    def fetch(self, key: str) -> bool:
        """Copy an object to the command's output, if it is cached and whole."""
        if (data := _load(Path(self._build.cache, f"{key}.o"))) is None:
            return False
        Path(self._command.output).write_bytes(data)
        return True

    def store(self, key: str) -> None:
        _save(Path(self._build.cache, f"{key}.o"), Path(self._command.output).read_bytes())

    def record(self, key: str, files: Collection[str]) -> None:
        """Note that the command read these files, and came to the object `key`."""
        own = (Path(path) for path in files if path.startswith(f"{self._build.source}/"))
        if any(b"__has_include" in path.read_bytes() for path in own):
            return  # the text also depends on files that it did not read
        entry = {"object": key, "build": self._this_build, "state": self._state_of(files)}
        others = [item for item in self._entries.items() if item[0] != self._command_key]
        entries: dict[str, object] = dict(others[1 - _KEPT_COMMANDS :])
        entries[self._command_key] = entry | {"files": list(map(self._build.portable, files))}
        _save(self._record, zlib.compress(json.dumps(entries).encode(), 1))

    @cached_property
    def _entries(self) -> dict[str, Any]:
        data = _load(self._record)
        return dict(json.loads(zlib.decompress(data))) if data else {}

    @cached_property
    def _this_build(self) -> int:
        """A second build of the same source has the same directory, but not the same time."""
        return Path(self._build.work, "build.json").stat().st_mtime_ns

    @cached_property
    def _setting(self) -> list[object]:
        build, command = self._build, self._command
        variables = sorted(f"{k}={v}" for k, v in os.environ.items() if _VARIABLES.fullmatch(k))
        words = [str(Path.cwd()), *command.compiler, *command.flags, *variables]
        if any(flag.endswith("=native") for flag in command.flags):
            words += re.findall(r"(?m)^(?:flags|Features).*", Path("/proc/cpuinfo").read_text())[:1]
        return [build.identity, list(map(build.portable, words))]

    @cached_property
    def _command_key(self) -> str:
        command = self._command
        paths = list(map(self._build.portable, [command.source, *command.directories]))
        return digest_of([self._setting, command.macros, paths])

    def _state_of(self, files: Iterable[str]) -> str:
        """Hash the files, and the names of those that could be found in their place."""
        state, by_name = hashlib.sha256(), self._build.by_name
        for path in sorted(files, key=self._build.portable):
            state.update(hashlib.sha256(Path(path).read_bytes()).digest())
            namesakes = by_name.get(path.rpartition("/")[2], ())
            state.update(os.fsencode("\n".join(map(self._build.portable, namesakes))))
        for directory in (re.sub(r"^-(I|i[a-z]+)", "", flag) for flag in self._command.directories):
            is_outside = directory.startswith("/") and not directory.startswith(self._build.root)
            if is_outside and Path(directory).is_dir():
                names = sorted(path.name for path in Path(directory).iterdir())
                state.update(os.fsencode("\n".join(names)))
        return state.hexdigest()


def record_path(build: Build, outline: str) -> Path:
    return Path(build.cache, f"{outline}.record")


def _reached_by_pragmas(text: bytes) -> set[bytes]:
    """Name the macros that a #pragma may use. -E does not expand them, but the compiler may."""
    bodies = defaultdict(list)
    for name, body in re.findall(rb"\n#define (\w+)(.*)", text):
        bodies[name].append(body)
    reached: set[bytes] = set()
    lines = list(set(re.findall(rb"#pragma (.*)", text)))
    for line in lines:
        for word in set(re.findall(rb"\w+", line)) - reached:
            reached.add(word)
            lines += bodies[word]
    return reached


def _load(path: Path) -> bytes | None:
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # for `cache prune`
    return data[32:] if hashlib.sha256(data[32:]).digest() == data[:32] else None


def _save(path: Path, data: bytes) -> None:
    pending = path.with_name(f".pending-{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        pending.write_bytes(hashlib.sha256(data).digest() + data)
        pending.replace(path)
    finally:
        pending.unlink(missing_ok=True)
