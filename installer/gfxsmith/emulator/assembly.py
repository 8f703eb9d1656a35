"""Parses one function of LLVM's AMDGPU assembly text."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

MAX_INSTRUCTIONS = 10_000
MAX_LINE_CHARS = 500
VCC, TTMP, EXEC = 106, 108, 126
_FILES = {"v": (True, 0, 256), "s": (False, 0, VCC), "ttmp": (False, TTMP, 16)}
_REGISTER = re.compile(r"(v|s|ttmp)(?:(\d{1,3})|\[(\d{1,3}):(\d{1,3})\])", re.ASCII)
_NUMBER = re.compile(r"-?(?:0x[0-9a-f]{1,16}|0|[1-9][0-9]{0,18})")
_OPERANDS = re.compile(r"((?:[^\s,]+,\s*)*[^\s,]*)(.*)")
# These order or pace the hardware, and change no value.
_NO_EFFECT = ("s_wait", "s_delay_alu", "s_clause", "s_nop", "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)")
_NO_CODE = (".p2align", ".cfi_", ".loc")
_END = (".Lfunc_end", ".section")


@dataclass(frozen=True, slots=True)
class Register:
    """`count` consecutive registers. Named scalar registers have their hardware numbers."""

    vector: bool
    first: int
    count: int = 1


@dataclass(frozen=True, slots=True)
class Label:
    name: str


# None is `null` or `off`: it reads as zero, and discards what is written.
Operand = Register | int | Label | None
_NAMED: dict[str, Operand] = {
    "vcc": Register(False, VCC, 2),
    "vcc_lo": Register(False, VCC),
    "vcc_hi": Register(False, VCC + 1),
    "exec": Register(False, EXEC, 2),
    "exec_lo": Register(False, EXEC),
    "exec_hi": Register(False, EXEC + 1),
    "null": None,
    "off": None,
}


@dataclass(frozen=True, slots=True)
class Instruction:
    """An instruction. `modifiers` maps `offset:8` to {"offset": "8"}, and a bare word to ""."""

    mnemonic: str
    operands: tuple[Operand, ...] = ()
    modifiers: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class SourceLine:
    """One instruction, or the two halves of a dual-issue one."""

    number: int
    text: str
    instructions: tuple[Instruction, ...]

    def __str__(self) -> str:
        return f"line {self.number}, `{self.text}`"


@dataclass(frozen=True, slots=True)
class Program:
    """A parsed function. `labels` gives indices into `lines`."""

    lines: tuple[SourceLine, ...]
    labels: Mapping[str, int]


def parse(text: str, function: str) -> Program:
    """Parse one function, leaving out the instructions that change no value."""
    lines: list[SourceLine] = []
    labels: dict[str, int] = {}
    for number, statement in _body(text, function):
        if len(statement) > MAX_LINE_CHARS:
            raise Unsupported(f"line {number} is longer than {MAX_LINE_CHARS} characters")
        if len(lines) == MAX_INSTRUCTIONS:
            raise Unsupported(f"{function} has more than {MAX_INSTRUCTIONS} instructions")
        if statement.endswith(":"):
            labels[statement[:-1]] = len(lines)
        elif not statement.startswith(_NO_EFFECT + _NO_CODE):
            try:
                halves = tuple(map(_instruction, statement.split("::", 1)))
            except Unsupported as error:
                raise Unsupported(f"{error} (line {number}, `{statement}`)") from None
            lines.append(SourceLine(number, statement, halves))
    return Program(tuple(lines), labels)


def number(word: str) -> int:
    """Parse an integer operand."""
    if not _NUMBER.fullmatch(word):
        raise Unsupported(f"unknown operand {word!r}")
    return int(word, 0)


def _body(text: str, function: str) -> Iterator[tuple[int, str]]:
    statements = (
        (number, " ".join(line.partition(";")[0].split()))
        for number, line in enumerate(text.split("\n"), 1)
    )
    if not any(statement == f"{function}:" for _, statement in statements):
        raise KernelFault(f"the assembly text has no function {function}")
    for numbered in statements:
        if numbered[1].startswith(_END):
            return
        if numbered[1]:
            yield numbered


def _instruction(text: str) -> Instruction:
    mnemonic, _, rest = text.strip().partition(" ")
    match = _OPERANDS.match(rest)
    assert match is not None  # every part of the pattern may be empty
    if "(" in rest:  # hwreg(...), sendmsg(...) and the like reach state that is not modelled
        raise Unsupported("unknown instruction")
    operands = tuple(_operand(word.strip()) for word in match[1].split(",")) if rest else ()
    return Instruction(
        mnemonic, operands, dict(word.partition(":")[::2] for word in match[2].split())
    )


def _operand(word: str) -> Operand:
    if word in _NAMED:
        return _NAMED[word]
    if word.startswith(".L"):
        return Label(word)
    if match := _REGISTER.fullmatch(word):
        vector, base, size = _FILES[match[1]]
        first, last = int(match[2] or match[3]), int(match[2] or match[4])
        if not first <= last < size:
            raise Unsupported(f"no such register: {word}")
        return Register(vector, base + first, last - first + 1)
    return number(word)


# The two ways in which emulation ends early. Only one of them is the kernel's fault.


class Unsupported(Exception):
    """The emulator does not model something that the kernel uses, so nothing was shown."""


class KernelFault(Exception):
    """The kernel went wrong."""
