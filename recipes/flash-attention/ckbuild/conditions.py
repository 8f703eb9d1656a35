"""Which of the glue's calls meet a C++ condition of a dispatcher.

Each kind of call is one bit of an integer, so a condition is a few bitwise operations. A test
that is not understood may come out either way, which can keep a kernel but never drop one.
"""

import ast
import functools
import math
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from ckbuild.calls import BOTH, FIELDS, LENGTHS, SAME_AS
from ckbuild.errors import Unrecognized

MAX_KINDS = 2**22
# A test, or "and", "or" or "not" with its operands.
Formula = str | tuple[str, tuple["Formula", ...]]

_TO_PYTHON = [
    (re.compile(pattern), replacement)
    for pattern, replacement in [
        (r'\.compare\(("\w+")\) == 0', r" == \1"),
        (r"\b\w+_enum::(\w+)", r'"\1"'),
        ("&&", " and "),
        (r"\|\|", " or "),
        ("!(?!=)", " not "),
        (r"\s+", " "),
    ]
]
_CONSTANTS = {"__builtins__": {}, "true": True, "false": False, "nullptr": None}
_FIELD = re.compile(r"\b[ta]\.(\w+)")
_PLAIN = re.compile(r'(?:[ta]\.\w+|"\w+"|\d+|true|false|nullptr|[=!<>%() ])+')


class CallSets:
    """Tells calls apart just as far as `conditions` do."""

    def __init__(self, conditions: Iterable[str]) -> None:
        self._formulas = {text: _parse(text) for text in set(conditions)}
        by_field = defaultdict(list)
        for test in sorted({t for formula in self._formulas.values() for t in _tests(formula)}):
            by_field[_field_of(test) or test].append(test)
        outcomes = {field: _outcomes(tests) for field, tests in by_field.items()}
        kinds = math.prod(map(len, outcomes.values()))
        if kinds > MAX_KINDS:
            raise Unrecognized("a dispatcher tests too much that is not understood")
        self.everything = (1 << kinds) - 1
        self._sets: dict[str, int] = {}
        self._lengths: list[tuple[int, int]] = []  # the stride and the number of outcomes
        stride = 1
        for field, rows in outcomes.items():
            for test, column in zip(by_field[field], zip(*rows, strict=True), strict=True):
                period = "".join("01"[holds] * stride for holds in column)
                self._sets[test] = int(period * (kinds // len(period)), 2)
            if field not in FIELDS:
                self._lengths.append((stride, len(rows)))
            stride *= len(rows)

    def meeting(self, condition: str) -> int:
        return self._evaluate(self._formulas[condition])

    def at_any_length(self, calls: int) -> int:
        """Add the calls that differ only in their lengths, or in what is not understood."""
        for stride, count in self._lengths:
            period = "0" * stride * (count - 1) + "1" * stride
            first = int(period * (self.everything.bit_length() // len(period)), 2)
            shifts = range(0, stride * count, stride)
            folded = first & functools.reduce(operator.or_, (calls >> shift for shift in shifts))
            calls = sum(folded << shift for shift in shifts)
        return calls

    def _evaluate(self, formula: Formula) -> int:
        if isinstance(formula, str):
            return self._sets[formula]
        name, operands = formula
        sets = map(self._evaluate, operands)
        if name == "not":
            return self.everything ^ next(sets)
        return functools.reduce(operator.and_ if name == "and" else operator.or_, sets)


def _parse(condition: str) -> Formula:
    for pattern, replacement in _TO_PYTHON:
        condition = pattern.sub(replacement, condition)
    text = condition.strip()

    def formula(node: ast.expr) -> Formula:
        if isinstance(node, ast.BoolOp):
            return type(node.op).__name__.lower(), tuple(map(formula, node.values))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            return "not", (formula(node.operand),)
        return text[node.col_offset : node.end_col_offset]

    try:
        return formula(ast.parse(text, mode="eval").body)
    except SyntaxError:
        return text


def _tests(formula: Formula) -> Iterator[str]:
    if isinstance(formula, str):
        yield formula
    else:
        for operand in formula[1]:
            yield from _tests(operand)


def _field_of(test: str) -> str | None:
    """The one known field that a plain comparison reads."""
    fields = {SAME_AS.get(name, name) for name in _FIELD.findall(test)}
    if len(fields) == 1 and _PLAIN.fullmatch(test) and fields <= {*FIELDS, *LENGTHS}:
        return fields.pop()
    return None


def _outcomes(tests: Sequence[str]) -> list[tuple[bool, ...]]:
    """Every way in which the tests of one field can come out together."""
    field = _field_of(tests[0])
    if field is None:
        known = {"true": [True], "false": [False]}
        return [(outcome,) for outcome in known.get(tests[0], BOTH)]
    largest = max(map(int, re.findall(r"\b\d+", " ".join(tests))), default=1)
    code = compile("(" + "),(".join(_FIELD.sub("x", t) for t in tests) + "),", field, "eval")
    values = FIELDS.get(field, range(4 * largest + 2))
    return sorted({tuple(map(bool, eval(code, _CONSTANTS, {"x": x}))) for x in values})
