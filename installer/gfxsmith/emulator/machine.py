"""Reads a kernel's descriptor, starts a grid of waves as the hardware would, and runs them."""

import io
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection
from numpy.typing import NDArray

from gfxsmith.emulator.alu import compute
from gfxsmith.emulator.assembly import (
    TTMP,
    VCC,
    Instruction,
    KernelFault,
    Label,
    Program,
    Register,
    Unsupported,
)
from gfxsmith.emulator.state import SCC, TRANSFER, Memory, Waves, transfer

MAX_STEPS = 20_000
# A compiler may widen a load of the last arguments up to the segment's alignment.
_KERNARG_ALIGNMENT = 16
# LDS, scratch and kernarg sizes; compute_pgm_rsrc2; kernel_code_properties; kernarg_preload.
_FIELDS = struct.Struct("<III40xIHH4x")
_SCRATCH_BUFFER, _KERNARG_POINTER, _USER_SGPRS, _WAVE32 = 1 << 0, 1 << 3, 0x7F, 1 << 10


@dataclass(frozen=True, slots=True)
class Descriptor:
    """What the hardware puts in a kernel's registers before it starts.

    `workgroup_sgprs` has the register for each of the ids x, y and z that the kernel wants.
    """

    lanes: int
    kernarg_bytes: int
    kernarg_sgpr: int
    workgroup_sgprs: dict[int, int]


def read_descriptor(code: bytes, kernel: str) -> Descriptor:
    """Read a kernel's descriptor from its code object."""
    try:
        fields = _FIELDS.unpack(symbol_bytes(code, f"{kernel}.kd"))
    except struct.error as error:
        raise KernelFault(f"the descriptor of {kernel} is not {_FIELDS.size} bytes long") from error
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
    """Return the bytes of a symbol that a code object exports."""
    try:
        elf = ELFFile(io.BytesIO(code))
        table = elf.get_section_by_name(".dynsym")
        symbols = table.get_symbol_by_name(name) if isinstance(table, SymbolTableSection) else None
        for symbol in symbols or ():
            for start in elf.address_offsets(symbol["st_value"], symbol["st_size"]):
                return code[start : start + symbol["st_size"]]
    except Exception as error:  # on damaged input, pyelftools raises built-in errors of any kind
        raise KernelFault(f"the code object is damaged: {error}") from error
    raise KernelFault(f"the code object does not export {name}")


@dataclass(frozen=True, slots=True)
class Launch:
    """One call of a kernel, described so that the emulator and a GPU get the same bytes.

    The kernel takes one pointer for each of `buffers`, in order. `grid` counts blocks.
    """

    kernel: str
    grid: tuple[int, int, int]
    block: int
    buffers: Mapping[str, bytes]


def emulate(
    program: Program, descriptor: Descriptor, launch: Launch, *, max_steps: int = MAX_STEPS
) -> Mapping[str, bytes]:
    """Run a kernel, and return the launch's buffers afterwards."""
    memory = Memory()
    pointers = [memory.allocate(name, data) for name, data in launch.buffers.items()]
    arguments = struct.pack(f"<{len(pointers)}Q", *pointers)
    if descriptor.kernarg_bytes != len(arguments):
        raise KernelFault(
            f"the kernel takes {descriptor.kernarg_bytes} bytes of arguments, not {len(arguments)}"
        )
    kernarg = memory.allocate("arguments", arguments + bytes(-len(arguments) % _KERNARG_ALIGNMENT))

    pending = [_dispatch(descriptor, launch, kernarg)]
    for _ in range(max_steps):
        pending += _step(pending.pop(), program, memory)
        if not pending:
            return {name: data for name, data in memory.contents().items() if name != "arguments"}
    raise KernelFault(f"the kernel did not end within {max_steps} steps")


def _dispatch(descriptor: Descriptor, launch: Launch, kernarg: int) -> Waves:
    lanes = descriptor.lanes
    shape = (*reversed(launch.grid), -(-launch.block // lanes))
    z, y, x, wave = np.indices(shape, np.uint64).reshape(4, -1, 1)
    items = wave * lanes + np.arange(lanes, dtype=np.uint64)

    waves = Waves(prod(shape), lanes)
    waves.write(waves.exec, lanes // 32, waves.read(-1, 2))
    waves.write_mask(waves.exec, (items < launch.block).astype(np.uint64))
    waves.write(Register(True, 0), 1, items)
    waves.write(Register(False, descriptor.kernarg_sgpr, 2), 2, waves.read(kernarg, 2))
    for axis, sgpr in descriptor.workgroup_sgprs.items():
        waves.write(Register(False, sgpr), 1, (x, y, z)[axis])
    # gfx12 has the ids here instead. No kernel for an older arch reads these registers.
    waves.write(Register(False, TTMP + 9), 1, x)
    waves.write(Register(False, TTMP + 7), 1, y | z << 16)
    return waves


def _step(waves: Waves, program: Program, memory: Memory) -> list[Waves]:
    """Run one line. The waves that go on come back, in two sets if a branch parted them."""
    if waves.next_line == len(program.lines):
        raise KernelFault("the kernel ran past its last instruction")
    line = program.lines[waves.next_line]
    waves.next_line += 1
    try:
        match line.instructions:
            case [Instruction("s_endpgm")]:
                return []
            case [Instruction(mnemonic, [Label(name)])] if name in program.labels:
                return _branch(waves, _taken(waves, mnemonic), program.labels[name])
            case [instruction] if TRANSFER.match(instruction.mnemonic):
                transfer(waves, instruction, memory)
            case _:
                compute(waves, line.instructions)
    except (KernelFault, Unsupported) as stop:
        raise type(stop)(f"{stop} ({line})") from None
    return [waves]


def _taken(waves: Waves, mnemonic: str) -> NDArray[np.bool_]:
    vcc = Register(False, VCC, waves.lanes // 32)
    conditions = {
        "s_branch": (SCC, None),
        "s_cbranch_scc0": (SCC, False),
        "s_cbranch_scc1": (SCC, True),
        "s_cbranch_execz": (waves.exec, False),
        "s_cbranch_execnz": (waves.exec, True),
        "s_cbranch_vccz": (vcc, False),
        "s_cbranch_vccnz": (vcc, True),
    }
    if mnemonic not in conditions:
        raise Unsupported("unknown instruction")
    register, when = conditions[mnemonic]
    is_set = waves.read(register, register.count)[:, 0].astype(np.bool_)
    return np.ones_like(is_set) if when is None else is_set == when


def _branch(waves: Waves, taken: NDArray[np.bool_], target: int) -> list[Waves]:
    jumping, staying = waves.only(taken), waves.only(~taken)
    jumping.next_line = target
    return [part for part in (jumping, staying) if part.count]
