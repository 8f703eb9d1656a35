"""Runs a load or a store on a set of waves."""

import re

import numpy as np

from gfxsmith.validate.emulator.assembly import Instruction, Operand, Register, number
from gfxsmith.validate.emulator.memory import Memory
from gfxsmith.validate.emulator.stops import Unsupported
from gfxsmith.validate.emulator.waves import Value, Waves, sized

TRANSFER = re.compile(r"(s|global|flat)_(load|store)_(\w+)")
_BYTES = {
    **dict.fromkeys(("ushort", "short", "u16", "b16", "d16_b16", "short_d16"), 2),
    "dword": 4,
    "b32": 4,
    **{f"dwordx{words}": 4 * words for words in (2, 3, 4, 8, 16)},
    **{f"b{32 * words}": 4 * words for words in (2, 3, 4, 8, 16)},
}
_CACHE_HINTS = {"glc", "slc", "dlc", "sc0", "sc1", "nt", "scope", "th"}


def transfer(waves: Waves, instruction: Instruction, memory: Memory) -> None:
    match = TRANSFER.fullmatch(instruction.mnemonic)
    if not match or match[3] not in _BYTES or {*instruction.modifiers} - _CACHE_HINTS - {"offset"}:
        raise Unsupported("unknown instruction")
    space, direction, size = match[1], match[2], _BYTES[match[3]]
    operands = instruction.operands + ((None,) if space == "flat" else ())
    if len(operands) != 3 or (space, direction) == ("s", "store"):
        raise Unsupported("unknown instruction")
    data, place = operands[:2] if direction == "load" else operands[1::-1]
    register = sized(data, -(-size // 4))
    if register.vector == (space == "s"):
        raise Unsupported("the data is in the wrong kind of register")

    offset = waves.read(number(instruction.modifiers.get("offset", "0")), 2)
    if space == "s":
        addresses = (_scalar_address(waves, place, operands[2]) + offset) >> 2 << 2
        active = np.ones((waves.count, 1), np.bool_)
    else:
        addresses = _vector_address(waves, place, operands[2]) + offset
        active = waves.active
    if addresses.shape[1] > active.shape[1]:
        raise Unsupported("a scalar load has a vector address")
    chosen = np.broadcast_to(addresses, active.shape)[active]
    parts = [Register(register.vector, register.first + i) for i in range(register.count)]

    words = np.zeros((len(chosen), len(parts)), "<u4")
    if direction == "store" or "d16" in match[3]:  # a d16 load keeps the upper half
        for column, part in enumerate(parts):
            words[:, column] = np.broadcast_to(waves.read(part, 1), active.shape)[active]
    if direction == "store":
        memory.store(chosen, words.view(np.uint8)[:, :size])
        return
    words.view(np.uint8)[:, :size] = memory.load(chosen, size)
    for column, part in enumerate(parts):
        value = np.zeros(active.shape, np.uint64)
        value[active] = words[:, column]
        waves.write(part, 1, value)


def _scalar_address(waves: Waves, base: Operand, offset: Operand) -> Value:
    """An immediate offset is signed, and one in a register is not."""
    return waves.read(base, 2) + waves.read(offset, 2 if isinstance(offset, int) else 1)


def _vector_address(waves: Waves, place: Operand, base: Operand) -> Value:
    """Either a whole address in each lane, or a scalar base and a 32-bit offset in each lane."""
    if base is None:
        return waves.read(place, 2)
    return waves.read(base, 2) + waves.read(place, 1)
