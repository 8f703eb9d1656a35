"""Reads a kernel's descriptor, which says what the hardware puts in registers before it starts."""

import io
import struct
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from gfxsmith.validate.emulator.stops import Fault, Unsupported

# LDS, scratch and kernarg sizes; compute_pgm_rsrc2; kernel_code_properties; kernarg_preload.
_FIELDS = struct.Struct("<III40xIHH4x")
_SCRATCH_BUFFER, _KERNARG_POINTER, _USER_SGPRS, _WAVE32 = 1 << 0, 1 << 3, 0x7F, 1 << 10


@dataclass(frozen=True, slots=True)
class Descriptor:
    """`workgroup_sgprs` has the register for each of the ids x, y and z that the kernel wants."""

    lanes: int
    kernarg_bytes: int
    kernarg_sgpr: int
    workgroup_sgprs: dict[int, int]


def read_descriptor(code: bytes, kernel: str) -> Descriptor:
    try:
        fields = _FIELDS.unpack(symbol_bytes(code, f"{kernel}.kd"))
    except struct.error as error:
        raise Fault(f"the descriptor of {kernel} is not {_FIELDS.size} bytes long") from error
    lds_bytes, scratch_bytes, kernarg_bytes, rsrc2, properties, preload = fields
    if lds_bytes or scratch_bytes or preload:
        raise Unsupported("the kernel uses shared memory, scratch memory or preloaded arguments")
    if properties & _USER_SGPRS & ~_SCRATCH_BUFFER != _KERNARG_POINTER:
        raise Unsupported("the kernel asks for other pointers than the one to its arguments")
    # The ids follow the stated count of user registers, which gfx11 pads beyond those in use.
    user_sgprs = rsrc2 >> 1 & 0x1F
    axes = [axis for axis in range(3) if rsrc2 >> (7 + axis) & 1]
    return Descriptor(
        lanes=32 if properties & _WAVE32 else 64,
        kernarg_bytes=kernarg_bytes,
        kernarg_sgpr=4 if properties & _SCRATCH_BUFFER else 0,
        workgroup_sgprs={axis: user_sgprs + place for place, axis in enumerate(axes)},
    )


def symbol_bytes(code: bytes, name: str) -> bytes:
    """The bytes of a symbol that a code object exports."""
    try:
        elf = ELFFile(io.BytesIO(code))
        table = elf.get_section_by_name(".dynsym")
        symbols = table.get_symbol_by_name(name) if isinstance(table, SymbolTableSection) else None
        for symbol in symbols or ():
            for start in elf.address_offsets(symbol["st_value"], symbol["st_size"]):
                return code[start : start + symbol["st_size"]]
    except Exception as error:  # on damaged input, pyelftools raises built-in errors of any kind
        raise Fault(f"the code object is damaged: {error}") from error
    raise Fault(f"the code object does not export {name}")
