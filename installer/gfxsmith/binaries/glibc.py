"""Finds the oldest glibc that a wheel's host code loads on, from the symbol versions it needs.

A version of another system library, such as GLIBCXX_3.4.30, counts as the glibc of the first
manylinux policy that promises it. The policies are auditwheel's. Its own analysis is not used,
since it follows links to torch and ROCm on this machine, which no policy allows.
"""

import json
import platform
import posixpath
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version

from gfxsmith.binaries import elf
from gfxsmith.binaries.elf import Span, errors_naming, limited
from gfxsmith.binaries.targets import Malformed

_ELF_MACHINES = {"x86_64": 62, "aarch64": 183, "ppc64le": 21, "riscv64": 243, "loongarch64": 258}
_SHT_RELR, _VER_FLG_WEAK, _MAX_NAME_BYTES = 19, 2, 256
_SYMBOL = struct.Struct("<I20x")
_NUMBERED = re.compile(r"([A-Z]+)_(\d+(?:\.\d+)*)")
_SYSTEM_DIRECTORIES = (
    *("/usr/local/lib64", "/usr/local/lib", "/usr/lib64", "/lib64", "/usr/lib"),
    *(f"{top}/{platform.machine()}-linux-gnu" for top in ("/usr/lib", "/lib")),
)


@dataclass(frozen=True, slots=True)
class SymbolVersion:
    """A version that host code needs of a system library, and one symbol that has that version.

    `glibc` is that of the oldest systems which are sure to have it.
    """

    library: str
    version: str
    glibc: str
    symbol: str | None = None

    @property
    def is_glibc_release(self) -> bool:
        """Whether only a newer glibc brings it. Any other can be installed or backported."""
        return self.version == f"GLIBC_{self.glibc}"

    def __str__(self) -> str:
        if self.is_glibc_release:
            return f"glibc {self.glibc}" + (f" (for {self.symbol})" if self.symbol else "")
        return f"{self.version} of {self.library} (counted as glibc {self.glibc})"


@dataclass(frozen=True, slots=True)
class Floor:
    """The oldest glibc for a wheel, and the newest version of each series that it needs."""

    glibc: str
    needs: tuple[SymbolVersion, ...]


def floor_of(wheel: Path, built_on: str | None) -> Floor | None:
    """Read a wheel's floor, or return None if it has no code for this machine's processor.

    `built_on` is the builder's glibc, which counts only for a version that no policy has.
    """
    from gfxsmith.binaries.scan import opened, unpacked  # which a plan need not load

    files: list[list[tuple[str, str, str | None]]] = []
    with errors_naming(wheel), opened(wheel) as archive:
        bundled = {posixpath.basename(name) for name in archive.namelist()}
        for member in archive.infolist():
            # A damaged file, as in a package's test data, loads nowhere and so sets no floor.
            with unpacked(archive, member) as data, suppress(Malformed):
                if _is_host_code(data):
                    files.append(list(_needed_versions(data, ".so" in member.filename)))
    if not files:
        return None
    policies = _policies(platform.machine())
    newest: dict[str, SymbolVersion] = {}
    found = (need for file in files for need in file if need[0] not in bundled)
    for library, version, symbol in sorted(found, key=lambda need: _order(*need)):
        if policies.covers(library, version):
            glibc = policies.glibc_for(version, built_on)
            newest[_series(version)[0]] = SymbolVersion(library, version, glibc, symbol)
    needs = sorted(newest.values(), key=lambda need: Version(need.glibc), reverse=True)
    return Floor(needs[0].glibc if needs else policies.levels[0][0], tuple(needs))


def beyond(needs: Iterable[SymbolVersion], glibc: str) -> list[SymbolVersion]:
    """List the needs that a system with this glibc is not sure to meet."""
    return [need for need in needs if Version(need.glibc) > Version(glibc)]


def is_installed(need: SymbolVersion, directories: Iterable[Path]) -> bool:
    """Tell whether the library has the version, in these directories or the system's."""
    for directory in (*directories, *map(Path, _SYSTEM_DIRECTORIES)):
        with suppress(OSError, Malformed), (directory / need.library).open("rb") as stream:
            if _is_host_code(data := Span.whole(stream)) and need.version in _defined(data):
                return True
    return False


def _series(version: str) -> tuple[str, Version]:
    """Split GLIBC_2.34 into its series and number. GLIBC_ABI_DT_RELR is a series of its own."""
    numbered = _NUMBERED.fullmatch(version)
    return (numbered[1], Version(numbered[2])) if numbered else (version, Version("0"))


def _order(library: str, version: str, symbol: str | None) -> tuple[object, ...]:
    return (*_series(version), symbol or "", library)


@dataclass(frozen=True, slots=True)
class _Policies:
    """`levels` has each policy's glibc and the versions that it promises, oldest first."""

    levels: Sequence[tuple[str, frozenset[str]]]
    libraries: frozenset[str]
    prefixes: frozenset[str]

    def covers(self, library: str, version: str) -> bool:
        is_system = library in self.libraries or library.startswith(("ld-linux", "ld64"))
        return is_system and version.partition("_")[0] in self.prefixes

    def glibc_for(self, version: str, built_on: str | None) -> str:
        series, number = _series(version)
        if series == "GLIBC":  # exact, where the policies skip releases
            return str(number)
        for glibc, promised in self.levels:
            if version in promised:
                return glibc
        last = Version(self.levels[-1][0])
        return max(f"{last.major}.{last.minor + 1}", built_on or "0", key=Version)


@cache
def _policies(machine: str) -> _Policies:
    from importlib.resources import files

    text = files("auditwheel").joinpath("policy/manylinux-policy.json").read_text("utf-8")
    levels, libraries, prefixes = [], set(), set()
    for policy in sorted(json.loads(text), key=lambda policy: -policy["priority"]):
        if table := policy["symbol_versions"].get(machine):
            glibc = policy["name"].removeprefix("manylinux_").replace("_", ".")
            promised = frozenset(f"{prefix}_{each}" for prefix in table for each in table[prefix])
            levels.append((glibc, promised))
            libraries.update(policy["lib_whitelist"])
            prefixes.update(table)
    return _Policies(levels, frozenset(libraries), frozenset(prefixes))


def _is_host_code(data: Span) -> bool:
    """Code objects are ELF files too, and so are libraries for other processors."""
    head = data.head(20)
    machine = int.from_bytes(head[18:], "little")
    return head.startswith(elf.MAGIC) and machine == _ELF_MACHINES.get(platform.machine())


def _needed_versions(data: Span, is_library: bool) -> Iterator[tuple[str, str, str | None]]:
    """Yield each library and version that the loader insists on, with a symbol of that version."""
    sections = list(elf.sections(data))
    tables = {section.name: section.data for section in sections}
    strings, needs = _read(tables, ".dynstr"), tables.get(".gnu.version_r")
    rows, indexes = _read(tables, ".dynsym"), _read(tables, ".gnu.version")
    if len(rows) % _SYMBOL.size or len(indexes) % 2:
        raise Malformed("its symbol table ends inside a symbol")
    pairs = zip(struct.iter_unpack("<H", indexes), _SYMBOL.iter_unpack(rows), strict=False)
    symbols = {index: name_at for (index,), (name_at,) in pairs}
    for entry in limited(_chain(needs, 12), "libraries"):
        library_at, versions_at = entry.unpack("<4xII", 0, "a needed library")
        for version in limited(_chain(entry.after(versions_at), 12), "versions"):
            flags, index, name_at = version.unpack("<4xHHI", 0, "a needed version")
            if not flags & _VER_FLG_WEAK:
                symbol = _name(strings, symbols[index]) if index in symbols else None
                yield _name(strings, library_at), _name(strings, name_at), symbol
    # lld's --pack-dyn-relocs=relr packs relocations without naming the version that reads them.
    # A static program applies its own.
    if (needs or is_library) and any(section.kind == _SHT_RELR for section in sections):
        yield "libc.so.6", "GLIBC_ABI_DT_RELR", None


def _defined(data: Span) -> Iterator[str]:
    tables = {section.name: section.data for section in elf.sections(data)}
    strings = _read(tables, ".dynstr")
    for entry in limited(_chain(tables.get(".gnu.version_d"), 16), "versions"):
        (names_at,) = entry.unpack("<I", 12, "a defined version")
        yield _name(strings, *entry.unpack("<I", names_at, "a defined version"))


def _chain(entry: Span | None, link_at: int) -> Iterator[Span]:
    """Follow a list of entries that each have the distance to the next one at `link_at`."""
    while entry:
        yield entry
        (distance,) = entry.unpack("<I", link_at, "a symbol version")
        entry = entry.after(distance) if distance else None


def _read(tables: Mapping[str, Span], name: str) -> bytes:
    return tables[name].table(0, tables[name].size, name) if name in tables else b""


def _name(strings: bytes, at: int) -> str:
    return strings[at : at + _MAX_NAME_BYTES].partition(b"\0")[0].decode("latin-1")
