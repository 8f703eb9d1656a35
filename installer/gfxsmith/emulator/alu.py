"""The integer instructions: a table of signatures and functions, and their execution.

A signature is `results = sources`. Each word of it takes the next operand: `1` and `2` are values
of that many words, and `mask` has one bit a lane. `scc`, `exec` and `execmask` take no operand. A
function may return more bits than its result holds.
"""

import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gfxsmith.emulator.assembly import VCC, Instruction, Operand, Register, Unsupported
from gfxsmith.emulator.state import SCC, WORD, Value, Waves

IMPLICIT = ("scc", "exec", "execmask")
Function = Callable[..., Any]
_LOGIC: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "and_not1": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "or_not1": lambda a, b: a | ~b,
}
_ORDER: dict[str, Function] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_ENCODING = re.compile(r"_e(32|64)$")


@dataclass(frozen=True, slots=True)
class Operation:
    """One instruction's signature and function."""

    results: tuple[str, ...]
    sources: tuple[str, ...]
    function: Function


# By mnemonic (with any modifiers, after a slash) and number of operands: gfx8's v_add_u32 writes a
# carry, and gfx9's does not.
OPERATIONS: dict[tuple[str, int], Operation] = {}


def _define(mnemonics: str, signature: str, function: Function) -> None:
    results, sources = (tuple(side.split()) for side in signature.split("="))
    operands = sum(kind not in IMPLICIT for kind in results + sources)
    for mnemonic in mnemonics.split():
        OPERATIONS[mnemonic, operands] = Operation(results, sources, function)


def _signed(word: Value) -> Any:
    return word.astype(np.int32).astype(np.int64)


def _carrying(total: Value) -> tuple[Value, Any]:
    """A sum or difference of words, and whether it left their range."""
    return total, total > WORD


def _overflowing(total: Any) -> tuple[Any, Any]:
    return total, total != _signed(total)


def _flagging(function: Function, words: int) -> Function:
    """Most scalar logic also says whether its result is not zero."""

    def flagged(*sources: Value) -> tuple[Value, Any]:
        result = function(*sources) & 2 ** (32 * words) - 1
        return result, result != 0

    return flagged


def _saving_exec(function: Function, words: int) -> Function:
    return lambda source, old: (old, *_flagging(function, words)(source, old))


def _on_signed(function: Function) -> Function:
    return lambda *words: function(*map(_signed, words))


def _multiply_add(a: Value, b: Value, c: Value) -> tuple[Value, Any]:
    total = a * b + c
    return total, total < c


def _define_scalar(words: int) -> None:
    n, bits = words, f"b{32 * words}"
    last_bit = 32 * words - 1
    _define(f"s_mov_{bits}", f"{n} = {n}", lambda a: a)
    _define(f"s_not_{bits}", f"{n} scc = {n}", _flagging(operator.invert, n))
    _define(f"s_cselect_{bits}", f"{n} = {n} {n} scc", lambda a, b, scc: np.where(scc, a, b))
    _define(f"s_lshl_{bits}", f"{n} scc = {n} 1", _flagging(lambda a, b: a << (b & last_bit), n))
    _define(f"s_lshr_{bits}", f"{n} scc = {n} 1", _flagging(lambda a, b: a >> (b & last_bit), n))
    for name, function in _LOGIC.items():
        _define(f"s_{name}_{bits}", f"{n} scc = {n} {n}", _flagging(function, n))
        _define(f"s_{name}_saveexec_{bits}", f"{n} exec scc = {n} exec", _saving_exec(function, n))


def _define_comparisons(name: str, function: Function) -> None:
    for kind, compare in (("u32", function), ("i32", _on_signed(function))):
        _define(f"s_cmp_{name.replace('ne', 'lg')}_{kind}", "scc = 1 1", compare)
        _define(f"v_cmp_{name}_{kind}", "mask = 1 1", compare)
        _define(f"v_cmpx_{name}_{kind}", "execmask = 1 1", compare)


_define_scalar(1)
_define_scalar(2)
for _name, _function in _ORDER.items():
    _define_comparisons(_name, _function)

_define("s_movk_i32", "1 = 1", lambda a: a.astype(np.int16))
_define("s_add_u32 s_add_co_u32", "1 scc = 1 1", lambda a, b: _carrying(a + b))
_define("s_sub_u32 s_sub_co_u32", "1 scc = 1 1", lambda a, b: _carrying(a - b))
_define("s_addc_u32 s_add_co_ci_u32", "1 scc = 1 1 scc", lambda a, b, c: _carrying(a + b + c))
_define("s_subb_u32 s_sub_co_ci_u32", "1 scc = 1 1 scc", lambda a, b, c: _carrying(a - b - c))
_define("s_add_i32 s_add_co_i32", "1 scc = 1 1", _on_signed(lambda a, b: _overflowing(a + b)))
_define("s_sub_i32 s_sub_co_i32", "1 scc = 1 1", _on_signed(lambda a, b: _overflowing(a - b)))
_define("s_add_nc_u64", "2 = 2 2", operator.add)
_define("s_mul_i32 v_mul_lo_u32", "1 = 1 1", operator.mul)
_define("s_mul_hi_u32 v_mul_hi_u32", "1 = 1 1", lambda a, b: a * b >> 32)

_define("v_mov_b32", "1 = 1", lambda a: a)
_define("v_mov_b64", "2 = 2", lambda a: a)
_define("v_not_b32", "1 = 1", operator.invert)
_define("v_and_b32", "1 = 1 1", operator.and_)
_define("v_or_b32", "1 = 1 1", operator.or_)
_define("v_xor_b32", "1 = 1 1", operator.xor)
_define("v_cndmask_b32", "1 = 1 1 mask", lambda a, b, take_b: np.where(take_b, b, a))
_define("v_add_u32 v_add_nc_u32", "1 = 1 1", operator.add)
_define("v_sub_u32 v_sub_nc_u32", "1 = 1 1", operator.sub)
_define("v_subrev_u32 v_subrev_nc_u32", "1 = 1 1", lambda a, b: b - a)
_define("v_add3_u32", "1 = 1 1 1", lambda a, b, c: a + b + c)
_define("v_xad_u32", "1 = 1 1 1", lambda a, b, c: (a ^ b) + c)
_define("v_add_u32 v_add_co_u32", "1 mask = 1 1", lambda a, b: _carrying(a + b))
_define("v_sub_u32 v_sub_co_u32", "1 mask = 1 1", lambda a, b: _carrying(a - b))
_define("v_subrev_u32 v_subrev_co_u32", "1 mask = 1 1", lambda a, b: _carrying(b - a))
_define(
    "v_addc_u32 v_addc_co_u32 v_add_co_ci_u32",
    "1 mask = 1 1 mask",
    lambda a, b, carry: _carrying(a + b + carry),
)
_define("v_mad_u64_u32 v_mad_co_u64_u32", "2 mask = 1 1 2", _multiply_add)
_define("v_lshlrev_b32", "1 = 1 1", lambda shift, a: a << (shift & 31))
_define("v_lshrrev_b32", "1 = 1 1", lambda shift, a: a >> (shift & 31))
_define("v_lshlrev_b64", "2 = 1 2", lambda shift, a: a << (shift & 63))
_define("v_lshl_or_b32", "1 = 1 1 1", lambda a, shift, b: a << (shift & 31) | b)
_define("v_lshl_add_u32", "1 = 1 1 1", lambda a, shift, b: (a << (shift & 31)) + b)
_define("v_add_lshl_u32", "1 = 1 1 1", lambda a, b, shift: a + b << (shift & 31))
_define("v_lshl_add_u64", "2 = 2 1 2", lambda a, shift, b: (a << (shift & 7)) + b)
# The one choice of halves that compilers use, to copy a pair of registers.
_define("v_pk_mov_b32/op_sel:[0,1]", "2 = 2 2", lambda a, b: a & WORD | b >> 32 << 32)


def compute(waves: Waves, instructions: Sequence[Instruction]) -> None:
    """Run an ALU instruction on a set of waves.

    Both halves of a dual-issue instruction read their sources before either writes.
    """
    for kind, operand, value in [w for half in instructions for w in _evaluate(waves, half)]:
        if kind.endswith("mask"):
            waves.write_mask(operand, value)
        else:
            waves.write(operand, _words(kind, waves), value)


def _evaluate(waves: Waves, instruction: Instruction) -> list[tuple[str, Operand, Value]]:
    operands = list(instruction.operands)
    if instruction.mnemonic == "v_dual_cndmask_b32":  # its mask is not written out
        operands.append(Register(False, VCC))
    operation = _operation(instruction, len(operands))
    implicit = dict(zip(IMPLICIT, (SCC, waves.exec, waves.exec), strict=True))
    results, sources = (
        [(kind, implicit[kind] if kind in implicit else operands.pop(0)) for kind in kinds]
        for kinds in (operation.results, operation.sources)
    )
    values = operation.function(
        *(
            waves.read_mask(operand) if kind == "mask" else waves.read(operand, _words(kind, waves))
            for kind, operand in sources
        )
    )
    return [
        (kind, operand, value.astype(np.uint64))
        for (kind, operand), value in zip(
            results, values if isinstance(values, tuple) else (values,), strict=True
        )
    ]


def _operation(instruction: Instruction, operands: int) -> Operation:
    mnemonic = _ENCODING.sub("", instruction.mnemonic).replace("v_dual_", "v_")
    name = "/".join([mnemonic, *map(":".join, instruction.modifiers.items())])
    if (name, operands) not in OPERATIONS:
        raise Unsupported("unknown instruction")
    return OPERATIONS[name, operands]


def _words(kind: str, waves: Waves) -> int:
    return {"1": 1, "2": 2, "scc": 1, "exec": waves.lanes // 32}[kind]
