"""Just enough reading of C++ for generated code: comments, and nested blocks."""

import re
from dataclasses import dataclass, field

from ckbuild.errors import Unrecognized

_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_BRACE = re.compile(r'"(?:[^"\\\n]|\\.)*"|([{}])')
_BRANCH = re.compile(r"\s*(else\b)?\s*(?:if\s*(?:constexpr\s*)?\((.*)\))?\s*", re.DOTALL)


@dataclass
class Block:
    """`head` is the text between the last statement and the opening brace."""

    head: str
    body: list["Block | str"] = field(default_factory=list)
    is_else: bool = False
    condition: str | None = None

    def text(self) -> str:
        return "".join(
            item if isinstance(item, str) else f"{item.head}{{{item.text()}}}" for item in self.body
        )

    def conditions(self) -> list[str]:
        blocks = [item for item in self.body if isinstance(item, Block)]
        inner = [condition for block in blocks for condition in block.conditions()]
        return inner if self.condition is None else [self.condition, *inner]


def without_comments(text: str) -> str:
    return _COMMENT.sub(lambda match: match[1] or "", text)


def parse(text: str) -> Block:
    """The blocks of `text`, which has no comments."""
    stack, start = [Block("")], 0
    for match in _BRACE.finditer(text):
        if not match[1]:
            continue
        before, start = text[start : match.start()], match.end()
        if match[1] == "{":
            statements, semicolon, head = before.rpartition(";")
            block = Block(head)
            if branch := _BRANCH.fullmatch(head):
                block.is_else, block.condition = bool(branch[1]), branch[2]
            stack[-1].body += [statements + semicolon, block]
            stack.append(block)
        elif len(stack) > 1:
            stack.pop().body.append(before)
        else:
            raise Unrecognized("generated code closes a block that it did not open")
    if len(stack) > 1:
        raise Unrecognized("generated code leaves a block open")
    stack[0].body.append(text[start:])
    return stack[0]
