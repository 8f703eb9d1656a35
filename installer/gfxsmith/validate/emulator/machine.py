"""Starts a grid of waves as the hardware would, and steps them to the end."""

import struct
from collections.abc import Mapping
from math import prod

import numpy as np
from numpy.typing import NDArray

from gfxsmith.validate.emulator.arithmetic import compute
from gfxsmith.validate.emulator.assembly import TTMP, VCC, Instruction, Label, Program, Register
from gfxsmith.validate.emulator.descriptor import Descriptor
from gfxsmith.validate.emulator.memory import Memory
from gfxsmith.validate.emulator.stops import Fault, Unsupported
from gfxsmith.validate.emulator.transfer import TRANSFER, transfer
from gfxsmith.validate.emulator.waves import SCC, Waves
from gfxsmith.validate.launch import Launch

MAX_STEPS = 20_000
# A compiler may widen a load of the last arguments up to the segment's alignment.
_KERNARG_ALIGNMENT = 16


def emulate(
    program: Program, descriptor: Descriptor, launch: Launch, *, max_steps: int = MAX_STEPS
) -> Mapping[str, bytes]:
    """The launch's buffers after the kernel has run."""
    memory = Memory()
    pointers = [memory.allocate(name, data) for name, data in launch.buffers.items()]
    arguments = struct.pack(f"<{len(pointers)}Q", *pointers)
    if descriptor.kernarg_bytes != len(arguments):
        raise Fault(
            f"the kernel takes {descriptor.kernarg_bytes} bytes of arguments, not {len(arguments)}"
        )
    kernarg = memory.allocate("arguments", arguments + bytes(-len(arguments) % _KERNARG_ALIGNMENT))

    pending = [_dispatch(descriptor, launch, kernarg)]
    for _ in range(max_steps):
        pending += _step(pending.pop(), program, memory)
        if not pending:
            return {name: data for name, data in memory.contents().items() if name != "arguments"}
    raise Fault(f"the kernel did not end within {max_steps} steps")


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
        raise Fault("the kernel ran past its last instruction")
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
    except (Fault, Unsupported) as stop:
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
