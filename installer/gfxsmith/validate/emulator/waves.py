"""The registers of many wavefronts that are at the same instruction.

Every value is a uint64 array that broadcasts to `[waves, lanes]`; a scalar one has one column. One
numpy call thus runs an instruction for a whole grid.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gfxsmith.validate.emulator.assembly import EXEC, Operand, Register
from gfxsmith.validate.emulator.stops import Unsupported

# Always uint64. numpy's stubs infer a signed type for any arithmetic with a Python int.
Value = NDArray[Any]
WORD = 0xFFFF_FFFF
# What a register holds before its first write.
POISON = 0xDEAD_BEEF
SCC = Register(False, 253)


@dataclass(slots=True)
class Waves:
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
        """The value of one or two words."""
        if operand is None or isinstance(operand, int):
            return np.full((self.count, 1), (operand or 0) % 2 ** (32 * words), np.uint64)
        register = sized(operand, words)
        low = self._word(register.vector, register.first)
        return low | self._word(register.vector, register.first + 1) << 32 if words > 1 else low

    def write(self, operand: Operand, words: int, value: Value) -> None:
        """Keep the low `words` of a value. A vector register changes in the active lanes only."""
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
        """0 or 1 for each lane, from a scalar operand with one bit a lane."""
        return self.read(operand, self.lanes // 32) >> self._lane_numbers() & 1

    def write_mask(self, operand: Operand, bits: Value) -> None:
        """Inactive lanes give 0."""
        spread = (bits & self.read_mask(self.exec)) << self._lane_numbers()
        self.write(operand, self.lanes // 32, spread.sum(axis=1, keepdims=True))

    def only(self, chosen: NDArray[np.bool_]) -> Self:
        """The chosen waves, to go on by themselves."""
        words = {key: value[chosen] for key, value in self.words.items()}
        return replace(self, count=int(chosen.sum()), words=words)

    def _word(self, vector: bool, number: int) -> Value:
        value = self.words.get((vector, number))
        return np.full((self.count, 1), POISON, np.uint64) if value is None else value

    def _lane_numbers(self) -> Value:
        return np.arange(self.lanes, dtype=np.uint64)


def sized(operand: Operand, words: int) -> Register:
    if not isinstance(operand, Register) or operand.count != words:
        raise Unsupported(f"an operand is not a register of {32 * words} bits")
    return operand
