"""The emulated registers and memory, and the loads and stores between them.

Every value is a uint64 array that broadcasts to `[waves, lanes]`; a scalar one has one column. One
numpy call thus runs an instruction for a whole grid.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gfxsmith.emulator.assembly import (
    EXEC,
    Instruction,
    KernelFault,
    Operand,
    Register,
    Unsupported,
    number,
)

# Always uint64. numpy's stubs infer a signed type for any arithmetic with a Python int.
Value = NDArray[Any]
WORD = 0xFFFF_FFFF
# What a register holds before its first write.
POISON = 0xDEAD_BEEF
SCC = Register(False, 253)
_SPACING_BITS = 40
TRANSFER = re.compile(r"(s|global|flat)_(load|store)_(\w+)")
_BYTES = {
    **dict.fromkeys(("ushort", "short", "u16", "b16", "d16_b16", "short_d16"), 2),
    "dword": 4,
    "b32": 4,
    **{f"dwordx{words}": 4 * words for words in (2, 3, 4, 8, 16)},
    **{f"b{32 * words}": 4 * words for words in (2, 3, 4, 8, 16)},
}
_CACHE_HINTS = {"glc", "slc", "dlc", "sc0", "sc1", "nt", "scope", "th"}


@dataclass(slots=True)
class Waves:
    """The registers of a set of waves that are at the same instruction."""

    count: int
    lanes: int
    next_line: int = 0
    words: dict[tuple[bool, int], Value] = field(default_factory=dict)

    @property
    def exec(self) -> Register:
        return Register(False, EXEC, self.lanes // 32)

    @property
    def active(self) -> NDArray[np.bool_]:
        return self.read_mask(self.exec).astype(np.bool_)

    def read(self, operand: Operand, words: int) -> Value:
        """Read an operand of one or two words."""
        if operand is None or isinstance(operand, int):
            return np.full((self.count, 1), (operand or 0) % 2 ** (32 * words), np.uint64)
        register = sized(operand, words)
        low = self._word(register.vector, register.first)
        return low | self._word(register.vector, register.first + 1) << 32 if words > 1 else low

    def write(self, operand: Operand, words: int, value: Value) -> None:
        """Write the low `words` of a value. A vector register changes in the active lanes only."""
        if operand is None:
            return
        register = sized(operand, words)
        if not register.vector and value.shape[1] > 1:
            raise Unsupported("a vector result cannot go to a scalar register")
        for place in range(words):
            word = value >> 32 * place & WORD
            if register.vector:
                word = np.where(self.active, word, self._word(True, register.first + place))
            self.words[register.vector, register.first + place] = word

    def read_mask(self, operand: Operand) -> Value:
        """Read 0 or 1 for each lane, from a scalar operand with one bit a lane."""
        return self.read(operand, self.lanes // 32) >> self._lane_numbers() & 1

    def write_mask(self, operand: Operand, bits: Value) -> None:
        """Write one bit a lane to a scalar operand. Inactive lanes give 0."""
        spread = (bits & self.read_mask(self.exec)) << self._lane_numbers()
        self.write(operand, self.lanes // 32, spread.sum(axis=1, keepdims=True))

    def only(self, chosen: NDArray[np.bool_]) -> Self:
        """Select some of the waves, to continue by themselves."""
        words = {key: value[chosen] for key, value in self.words.items()}
        return replace(self, count=int(chosen.sum()), words=words)

    def _word(self, vector: bool, number: int) -> Value:
        value = self.words.get((vector, number))
        return np.full((self.count, 1), POISON, np.uint64) if value is None else value

    def _lane_numbers(self) -> Value:
        return np.arange(self.lanes, dtype=np.uint64)


def sized(operand: Operand, words: int) -> Register:
    """Return the operand, raising Unsupported unless it is a register of that size."""
    if not isinstance(operand, Register) or operand.count != words:
        raise Unsupported(f"an operand is not a register of {32 * words} bits")
    return operand


class Memory:
    """Device memory: separate buffers, far apart, with every access checked.

    Each buffer lies across a 4 GiB boundary, so that a lost carry in an address is a fault.
    """

    def __init__(self) -> None:
        self._names: list[str] = []
        self._bases: list[int] = []
        self._buffers: list[NDArray[np.uint8]] = []

    def allocate(self, name: str, data: bytes) -> int:
        """Add a buffer, and return its address."""
        base = ((len(self._names) + 1) << _SPACING_BITS) - len(data) // 32 * 16
        self._names.append(name)
        self._bases.append(base)
        self._buffers.append(np.frombuffer(data, np.uint8).copy())
        return base

    def contents(self) -> Mapping[str, bytes]:
        return {name: data.tobytes() for name, data in zip(self._names, self._buffers, strict=True)}

    def load(self, addresses: NDArray[np.uint64], size: int) -> NDArray[np.uint8]:
        """Read one row of `size` bytes for each address."""
        rows = np.empty((len(addresses), size), np.uint8)
        for buffer, chosen, places in self._locate(addresses, size, "read"):
            rows[chosen] = buffer[places]
        return rows

    def store(self, addresses: NDArray[np.uint64], rows: NDArray[np.uint8]) -> None:
        for buffer, chosen, places in self._locate(addresses, rows.shape[1], "write"):
            buffer[places] = rows[chosen]

    def _locate(
        self, addresses: NDArray[np.uint64], size: int, verb: str
    ) -> list[tuple[NDArray[np.uint8], NDArray[np.bool_], NDArray[np.int64]]]:
        nearest = (addresses + 2 ** (_SPACING_BITS - 1)) >> _SPACING_BITS
        found = []
        for slot in set(nearest.tolist()):
            chosen = nearest == slot
            if not 1 <= slot <= len(self._names):
                raise KernelFault(f"a {verb} at {addresses[chosen][0]:#x} is in no buffer")
            name, buffer = self._names[slot - 1], self._buffers[slot - 1]
            offsets = addresses[chosen].astype(np.int64) - self._bases[slot - 1]
            if (stray := offsets[(offsets < 0) | (offsets + size > len(buffer))]).size:
                raise KernelFault(
                    f"a {verb} at byte {stray[0]} of {name} is outside its {len(buffer)} bytes"
                )
            found.append((buffer, chosen, offsets[:, None] + np.arange(size)))
        return found


def transfer(waves: Waves, instruction: Instruction, memory: Memory) -> None:
    """Run a load or a store on a set of waves."""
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
