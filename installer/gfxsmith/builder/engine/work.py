"""The engine's values: sources and commands known by their content, and batches of them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gfxsmith.files import json_digest
from gfxsmith.model.units import Compiler, Group


@dataclass(frozen=True, slots=True)
class Source:
    """A unit. `key` covers its name and text, and its command's key."""

    path: Path
    key: str
    cpu_s: float
    memory_bytes: int
    kernels: int


@dataclass(frozen=True, slots=True)
class Command:
    """A group. `key` covers all that decides an object's bytes, but for the sources.

    `tree_digests` is by the trees' names, and `variables` are those that steer a compiler.
    """

    name: str
    group: Group
    key: str
    tree_digests: Mapping[str, str]
    variables: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Order:
    """All that any machine needs, beside the trees and a toolchain, to compile a batch."""

    key: str
    text: bytes
    suffix: str
    compiler: Compiler
    flags: tuple[str, ...]
    variables: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class Batch:
    """Sources for one run of a compiler."""

    command: Command
    sources: tuple[Source, ...]

    @cached_property
    def key(self) -> str:
        return json_digest([source.key for source in self.sources])

    @cached_property
    def cpu_s(self) -> float:
        return self.command.group.cpu_s + sum(source.cpu_s for source in self.sources)

    @cached_property
    def memory_bytes(self) -> int:
        return self.command.group.memory_bytes + sum(each.memory_bytes for each in self.sources)

    @property
    def kernels(self) -> int:
        return sum(source.kernels for source in self.sources)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(source.path.name for source in self.sources)

    @property
    def title(self) -> str:
        if len(self.sources) == 1:
            return self.sources[0].path.name
        return f"{len(self.sources)} files of {self.command.name}"

    def halves(self) -> tuple["Batch", "Batch"]:
        middle = len(self.sources) // 2
        return (
            Batch(self.command, self.sources[:middle]),
            Batch(self.command, self.sources[middle:]),
        )

    def order(self) -> Order:
        group = self.command.group
        text = b"".join(_with_line_marker(source.path) for source in self.sources)
        suffix = self.sources[0].path.suffix
        return Order(self.key, text, suffix, group.compiler, group.flags, self.command.variables)


def _with_line_marker(path: Path) -> bytes:
    """Diagnostics and `__FILE__` then name the unit, and not the batch or its folder."""
    name = os.fsencode(path.name).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'#line 1 "%s"\n%s\n' % (name, path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
