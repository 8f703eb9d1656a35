"""Runs an instruction of the ALU table on a set of waves."""

import re
from collections.abc import Sequence

import numpy as np

from gfxsmith.validate.emulator.alu import IMPLICIT, OPERATIONS, Operation
from gfxsmith.validate.emulator.assembly import VCC, Instruction, Operand, Register
from gfxsmith.validate.emulator.stops import Unsupported
from gfxsmith.validate.emulator.waves import SCC, Value, Waves

_ENCODING = re.compile(r"_e(32|64)$")


def compute(waves: Waves, instructions: Sequence[Instruction]) -> None:
    """Both halves of a dual-issue instruction read their sources before either writes."""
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
