"""Take the code objects out of a binary, to compare or disassemble them."""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import Symbol, SymbolTableSection

from gfxsmith.binaries import elf
from gfxsmith.binaries.bundles import Bundle, ExpansionBudget
from gfxsmith.binaries.elf import Span, errors_naming
from gfxsmith.binaries.scan import device_code
from gfxsmith.binaries.targets import TargetId


@dataclass(frozen=True, slots=True)
class CodeObject:
    """One translation unit's code for one target: an ELF file, or bitcode if it is not linked."""

    target: TargetId
    data: bytes = field(repr=False)

    def kernels(self) -> dict[str, bytes]:
        """Return each kernel's machine code, by mangled name. Bitcode has none."""
        if not self.data.startswith(elf.MAGIC):
            return {}
        file = ELFFile(io.BytesIO(self.data))
        symbols: dict[str, Symbol] = {}
        for section in file.iter_sections():
            if isinstance(section, SymbolTableSection):
                symbols.update((symbol.name, symbol) for symbol in section.iter_symbols())
        kernels = {}
        for name, symbol in symbols.items():
            if f"{name}.kd" in symbols:
                text = file.get_section(symbol["st_shndx"])
                start = text["sh_offset"] + symbol["st_value"] - text["sh_addr"]
                kernels[name] = self.data[start : start + symbol["st_size"]]
        return kernels


def code_objects(path: Path, arch: str | None = None) -> Iterator[CodeObject]:
    """Yield the code objects in a library, object or bundle, optionally for one `arch` only."""
    with errors_naming(path), path.open("rb") as stream:
        for bundle in device_code(Span.whole(stream), ExpansionBudget()):
            if not isinstance(bundle, Bundle):
                continue
            if wanted := [entry for entry in bundle.entries if arch in (None, entry.target.arch)]:
                contents = bundle.contents()
                for entry in wanted:
                    yield CodeObject(entry.target, contents.after(entry.offset).head(entry.size))


def kernel_names(path: Path, arch: str | None = None) -> set[str]:
    return {name for code in code_objects(path, arch) for name in code.kernels()}
