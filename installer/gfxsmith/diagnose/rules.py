"""Loads the rules that find a cause in a log, data/log-rules/*.toml."""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from gfxsmith.diagnose.findings import DATA, frozen

_WORD = re.compile(r"\{([a-z][a-z-]*)\}")
_CONDITIONS = {"needs", "weak", "near"}
_BORROWED = re.compile(r"\{@([a-z-]+)\}")


@dataclass(frozen=True, slots=True, eq=False)
class LogRule:
    """A pattern that finds a cause or a fact in a log.

    `name` is what a line shows if it matches `match` and not `unless`. The facts in `needs` must be
    in the log too, none of `without`, and `until` not after the line. `near` must fit one of the
    lines around it, and `unless_near` none. With `warning`, a line counts even if it is worded as
    one. A `weak` rule counts only where no other does.

    A rule with `words` in place of `match` is for wordings that nobody has listed. It is weak, and
    is matched only against the log's first errors, which must have all the words, in any order.
    """

    name: str
    match: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    unless: str = ""
    near: str = ""
    unless_near: str = ""
    needs: tuple[str, ...] = ()
    without: tuple[str, ...] = ()
    until: str = ""
    warning: bool = False
    weak: bool = False


@dataclass(frozen=True, slots=True)
class LogRules:
    causes: tuple[LogRule, ...]
    facts: tuple[LogRule, ...]


@cache
def load_rules() -> LogRules:
    files = {
        path.stem: tomllib.loads(path.read_text(encoding="utf-8"))
        for path in sorted((DATA / "log-rules").glob("*.toml"))
    }
    shared = files.pop("facts")
    facts = list(shared["facts"].items())
    causes = [(name, row) for file in files.values() for name in file for row in file[name]]
    # {@name} stands for the patterns of that fact, or of that cause's rules that need nothing.
    plain = [(name, row) for name, row in facts + causes if _CONDITIONS.isdisjoint(row)]

    def patterns(row: Mapping[str, Any]) -> Iterator[str]:
        for pattern in row.get("match", ()):
            if borrowed := _BORROWED.fullmatch(pattern):
                lenders = [other for name, other in plain if name == borrowed[1]]
                yield from (lent for other in lenders for lent in patterns(other))
            else:
                yield _expanded(pattern, shared["words"])

    def rule(name: str, row: Mapping[str, Any]) -> LogRule:
        fields = {key.replace("-", "_"): value for key, value in row.items()}
        for key in {"unless", "near", "unless_near"} & set(fields):
            fields[key] = _expanded(fields[key], shared["words"])
        if words := [_expanded(word, shared["words"]) for word in row.get("words", ())]:
            fields |= {"words": words, "weak": True}
        return LogRule(name, **frozen({**fields, "match": list(patterns(row))}))

    return LogRules(tuple(rule(*cause) for cause in causes), tuple(rule(*fact) for fact in facts))


def _expanded(pattern: str, words: Mapping[str, str]) -> str:
    """A space is any white space, since CMake and uv fold their messages. Gaps are short."""
    while _WORD.search(pattern):
        pattern = _WORD.sub(lambda word: words[word[1]], pattern)
    pattern = re.sub(r"(?<!\\)\.\*(?!\?)", ".*?", pattern)
    return pattern.replace(" ?", r"\s*").replace(" +", " ").replace(" ", r"\s+")
