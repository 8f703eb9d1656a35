"""The rules for logs, and the search of a log of any size for the lines that match them."""

import lzma
import re
import sys
import tomllib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import re2
import webencodings
from xopen import xopen

from gfxsmith.base.errors import UsageError
from gfxsmith.diagnose import errors
from gfxsmith.diagnose.findings import DATA, frozen

# The facts of which more than the first line matters.
_MANY = {"built": 64, "device": 16, "package": 16, "override": 4, "device-in-use": 16}
_MANY |= {"progress": 64, "hang": 64, "died": 4, "gpu-fault": 4, "report": 4, "listed": 96}
_MANY |= {"missing-library": 16, "missing-file": 8, "missing-module": 16}
_FIRST_ERRORS, _LAST_LINES = 3, 12
REACH_BYTES = 1000
# After this many lines that only looked like a match, each pattern gets few tries a window.
PATIENCE, FEW_TRIES = 30_000, 20
Lines = Callable[[], Sequence[str]]
_GAP = re.compile(r"(?:\.|\\D)(?:[*+]|\{[0-9,]+\})\??")
_TOKEN = re.compile(_GAP.pattern + r"|\\.|\[\^?(?:\\.|[^\]\\])*\]|\)[?*+]?|.", re.DOTALL)
_CASE_SENSITIVE = re.compile(r"\(\?-i:(.*)\)")
CHUNK_BYTES = 2**20
MARGIN_BYTES = 2**13
_WORD = re.compile(r"\{([a-z][a-z-]*)\}")
_CONDITIONS = {"needs", "weak", "near"}
_LINE = re.compile(rb"[^\n]+")
_BORROWED = re.compile(r"\{@([a-z-]+)\}")


@dataclass(frozen=True, slots=True, eq=False)
class LogRule:
    """A pattern that finds a cause or a fact in a log.

    `name` is what a line shows if it matches `match` and not `unless`. The facts in `needs` must be
    in the log too, none of `without`, and `until` not after the line. `near` must fit one of the
    lines around it, and `unless_near` none. With `warning`, a line counts even if it is worded as
    one, and with `quoted` if it is source. A `weak` rule counts only where no other does.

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
    quoted: bool = False
    weak: bool = False


@dataclass(frozen=True, slots=True)
class LogRules:
    causes: tuple[LogRule, ...]
    facts: tuple[LogRule, ...]
    hints: Mapping[str, str]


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

    return LogRules(
        tuple(rule(*cause) for cause in causes),
        tuple(rule(*fact) for fact in facts),
        shared["hints"],
    )


def _expanded(pattern: str, words: Mapping[str, str]) -> str:
    """A space is any white space, since CMake and uv fold their messages. Gaps are short."""
    while _WORD.search(pattern):
        pattern = _WORD.sub(lambda word: words[word[1]], pattern)
    pattern = re.sub(r"(?<!\\)\.\*(?!\?)", ".*?", pattern)
    return pattern.replace(" ?", r"\s*").replace(" +", " ").replace(" ", r"\s+")


# A log of any size, as overlapping windows of plain text.


@dataclass(frozen=True, slots=True)
class Window:
    """A part of a log, as UTF-8 without colour codes.

    Only `start:end` is this window's own; the rest is context. In `text` a carriage return ends a
    line too. Lines are numbered as an editor shows `saved`: by line feeds, unless the log has only
    carriage returns. `offset` and `line` are those of the first byte.
    """

    saved: bytes
    text: bytes
    start: int
    end: int
    offset: int
    line: int
    ending: bytes

    def line_at(self, position: int) -> int:
        """Return the line number of a position in `text`."""
        return self.line + self.saved.count(self.ending, 0, position)


def read_log(path: Path) -> Iterator[str]:
    """Yield the text of a log, which may be compressed, in pieces. `-` is standard input."""
    try:
        with xopen(sys.stdin.buffer if str(path) == "-" else path, "rb", threads=0) as stream:
            chunks = iter(partial(stream.read, CHUNK_BYTES), b"")
            yield from webencodings.iter_decode(chunks, "utf-8")[0]
    except OSError as error:
        raise UsageError(
            f"cannot read {path}: {error.strerror or error}",
            hint="name a log file, or - for standard input",
        ) from error
    except _decompression_errors() as error:
        raise UsageError(
            f"{path} is damaged or truncated: {error}",
            hint="decompress what is readable, and pipe it to `gfxsmith diagnose -`",
        ) from error


def _decompression_errors() -> tuple[type[Exception], ...]:
    """Each decompressor that xopen may have chosen has an error class of its own."""
    names = ("zlib", "isal.isal_zlib", "zlib_ng.zlib_ng", "backports.zstd", "compression.zstd")
    modules = [sys.modules[name] for name in names if name in sys.modules]
    own = (getattr(module, "error", None) or module.ZstdError for module in modules)
    return EOFError, lzma.LZMAError, *own


def windows(pieces: Iterable[str]) -> Iterator[Window]:
    """Split a log's text into overlapping windows."""
    saved, start, offset = b"", 0, 0
    ended = {b"\n": 0, b"\r": 0}

    def window(end: int) -> Window:
        ending = b"\n" if ended[b"\n"] or saved.find(b"\n", 0, -1) >= 0 else b"\r"
        text = saved.replace(b"\r", b"\n")
        return Window(saved, text, start, end, offset, ended[ending] + 1, ending)

    for piece in pieces:
        saved = errors.COLOUR_BYTES.sub(b"", saved + piece.encode(errors="replace"))
        if (passed := len(saved) - 2 * MARGIN_BYTES) > 0:
            yield window(len(saved) - MARGIN_BYTES)
            for ending in [b"\n"] if ended[b"\n"] else ended:
                ended[ending] += saved.count(ending, 0, passed)
            saved, start, offset = saved[passed:], MARGIN_BYTES, offset + passed
    yield window(len(saved))


# Says in one sweep which of many patterns a text may hold.
#
# One automaton for whole patterns would have to remember every gap (`.*`) that a line has opened,
# and how far each counted one (`.{0,40}`) has come, and its states would multiply. So it looks for
# the pieces between the gaps, and a pattern may be there if all the pieces of one of its
# alternatives are.


class Sieve:
    """A prefilter that rules out, in one pass, the patterns that a text cannot match."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._ways = [(pattern, way) for pattern in patterns for way in _alternatives(pattern)]
        self._pieces = list(dict.fromkeys(piece for _, way in self._ways for piece in way))
        self._sweep = re2.Set.SearchSet(options(memory_mib=48))
        for piece in self._pieces:
            self._sweep.Add(f"(?m){piece}".encode())
        self._sweep.Compile()

    def possible(self, text: bytes) -> set[str]:
        present = {self._pieces[index] for index in self._sweep.Match(text) or ()}
        return {pattern for pattern, way in self._ways if present.issuperset(way)}


def options(memory_mib: int) -> Any:
    """Return the RE2 options for searching logs."""
    chosen = re2.Options()
    chosen.encoding = re2.Options.Encoding.LATIN1  # bytes: far smaller automata than UTF-8's
    chosen.case_sensitive = False
    chosen.max_mem = memory_mib * 2**20
    return chosen


def _alternatives(pattern: str) -> Iterator[list[str]]:
    """A group with a gap in it counts as a gap, unless it only makes the whole case-sensitive."""
    parts, pieces = list(_parts(pattern)), [""]
    if len(parts) == 1 and (whole := _CASE_SENSITIVE.fullmatch(pattern)):
        yield from ([f"(?-i:{piece})" for piece in way] for way in _alternatives(whole[1]))
        return
    for part, has_gap in [*parts, ("|", False)]:
        if part == "|":
            yield list(filter(None, pieces))
            pieces = [""]
        elif has_gap:
            pieces.append("")
        else:
            pieces[-1] += part


def _parts(pattern: str) -> Iterator[tuple[str, bool]]:
    """The outermost groups and the tokens between them."""
    part, depth, has_gap = "", 0, False
    for token in _TOKEN.findall(pattern):
        part += token
        depth += (token == "(") - token.startswith(")")
        has_gap |= bool(_GAP.fullmatch(token))
        if not depth:
            yield part, has_gap
            part, has_gap = "", False


# Finds the first lines that fit each of many patterns, in one pass and in linear time.
#
# Only the patterns that pass the sieve are looked for, and only until enough lines are known.


@dataclass(frozen=True, slots=True)
class Hit:
    """A line that matched a pattern.

    `text` is the line, or the part of a long one near `words`, which the pattern matched.
    """

    offset: int
    line: int
    text: str
    words: str
    values: Mapping[str, str]
    above: tuple[str, ...]
    below: tuple[str, ...]


@dataclass(slots=True)
class Watch:
    """Collects in `hits` the first `keep` distinct lines that fit and that `accept` allows.

    `accept` gets the line, and can ask for those above and below it.
    """

    pattern: str
    accept: Callable[[str, Lines, Lines], bool]
    keep: int = 1
    hits: list[Hit] = field(default_factory=list)


def search(windows: Iterable[Window], watches: Sequence[Watch]) -> Window:
    """Search the windows, adding to each watch's `hits`, and return the last window."""
    patterns = tuple(dict.fromkeys(watch.pattern for watch in watches))
    skipped = 0
    for window in windows:
        present = _sieve(patterns).possible(window.text)
        for watch in watches:
            if watch.pattern in present and len(watch.hits) < watch.keep:
                skipped += _collect(watch, window, max(PATIENCE - skipped, FEW_TRIES))
    return window


def fits(pattern: str, line: str) -> bool:
    """Tell whether a pattern matches a line, ignoring case."""
    return bool(_compiled(pattern).search(line.encode()))


def _collect(watch: Watch, window: Window, tries: int) -> int:
    """Add a window's hits to a watch, and return how many lines were skipped."""
    text, position, skipped = window.text, window.start, 0
    while len(watch.hits) < watch.keep and skipped < tries:
        found = _compiled(watch.pattern).search(text, position)
        start, stop = found.span() if found else (window.end, 0)
        if start >= window.end:
            break
        start += text.startswith(b"\n", start)
        end = min(stop, start + REACH_BYTES)
        left, position = _line_around(text, start, end)
        line = "\n".join(_lines(text[left:position]))

        def above(left: int = left) -> tuple[str, ...]:
            return tuple(_lines(_whole(text, left - MARGIN_BYTES // 2, left)))[-6:]

        def below(right: int = position) -> tuple[str, ...]:
            return tuple(_lines(_whole(text, right, right + MARGIN_BYTES // 2)))[:6]

        if any(line == hit.text for hit in watch.hits) or not watch.accept(line, above, below):
            # To find the match, RE2 may have read on to the end of a long line.
            rest = text.find(b"\n", position) % (len(text) + 1) - position
            skipped += 1 + rest // REACH_BYTES
        else:
            values = {_text(name): _text(part) for name, part in found.groupdict().items() if part}
            where = window.offset + start, window.line_at(start)
            watch.hits.append(Hit(*where, line, _text(text[start:end]), values, above(), below()))
        position = max(position, stop, start + 1)
    return skipped


def _line_around(text: bytes, start: int, end: int) -> tuple[int, int]:
    """A long line is cut between words, so that no credential loses what marks it as one."""
    low, high = max(start - REACH_BYTES, 0), end + REACH_BYTES
    left, right = text.rfind(b"\n", low, start) + 1, text.find(b"\n", end - 1, high)
    if not left and low:
        left = text.find(b" ", low, start) + 1 or start
    if right < 0:
        right = len(text) if high >= len(text) else max(text.rfind(b" ", end, high), end)
    return left, right


def _whole(text: bytes, start: int, end: int) -> bytes:
    """The whole lines in that range."""
    if start > 0 and not text.startswith(b"\n", start):
        start = text.find(b"\n", start, end) + 1 or end
    if end < len(text):
        end = text.rfind(b"\n", max(start, 0), end + 1)
    return text[max(start, 0) : max(end, 0)]


def _lines(data: bytes) -> Iterator[str]:
    return filter(None, map(errors.strip_prefix, _text(data).split("\n")))


def _text(data: bytes | str) -> str:
    return data if isinstance(data, str) else data.decode(errors="replace")


@cache
def _compiled(pattern: str) -> Any:
    return re2.compile(f"(?m){pattern}".encode(), options(memory_mib=2))


_sieve = cache(Sieve)


@dataclass(frozen=True, slots=True)
class Matches:
    """The first line of each rule, the lines of each fact, the first error and the last lines."""

    causes: Mapping[LogRule, Hit]
    facts: Mapping[str, Sequence[Hit]]
    error: Hit | None
    ending: Sequence[Hit]


def match_rules(pieces: Iterable[str], rules: LogRules) -> Matches:
    """Search a log for every rule and for its first error, in one pass."""

    def watching(
        rule: LogRule, accept: Callable[[LogRule, str, Lines, Lines], bool]
    ) -> list[Watch]:
        keep = _MANY.get(rule.name, 1)
        return [Watch(pattern, partial(accept, rule), keep) for pattern in rule.match]

    causes = {rule: watching(rule, _shows_cause) for rule in rules.causes}
    facts = {rule: watching(rule, _shows_fact) for rule in rules.facts}
    real = Watch(f"(?-i:{errors.ERROR})", _is_real_error, _FIRST_ERRORS)
    echo = Watch(real.pattern, lambda line, *_: errors.is_error(line))
    watches = [watch for group in (causes | facts).values() for watch in group]
    last = search(windows(pieces), [*watches, real, echo])
    return Matches(
        {
            rule: min(hits, key=lambda hit: (hit.line, -len(hit.values)))
            for rule, group in causes.items()
            if (hits := _hits(group) or [hit for hit in real.hits if _has_words(rule, hit)])
        },
        {rule.name: hits for rule, group in facts.items() if (hits := _hits(group))},
        next(iter(real.hits + echo.hits), None),
        _ending(last),
    )


def _ending(window: Window) -> list[Hit]:
    """The last lines that are not empty."""
    start = max(len(window.text) - MARGIN_BYTES, 0)
    found = deque(_LINE.finditer(window.text, start), _LAST_LINES)
    if start and found and found[0].start() == start:  # it is cut, and so may a credential be
        found.popleft()
    lines = [(each.start(), text) for each in found for text in _lines(each[0])]
    texts = tuple(text for _, text in lines)
    return [
        Hit(window.offset + at, window.line_at(at), text, "", {}, texts[:n], texts[n + 1 :])
        for n, (at, text) in enumerate(lines)
    ]


def _hits(watches: Iterable[Watch]) -> list[Hit]:
    return [hit for watch in watches for hit in watch.hits]


def _is_real_error(line: str, above: Lines, below: Lines) -> bool:
    return errors.is_error(line) and not errors.is_echo(line)


def _has_words(rule: LogRule, error: Hit) -> bool:
    heading = "" if "CMake Error at" in error.text else error.text  # it names a file, no more
    message = " ".join([heading, *(error.below[:3] if error.text.endswith(":") else ())])
    return (
        bool(rule.words)
        and all(fits(word, message) for word in rule.words)
        and _shows_fact(rule, message, lambda: error.above, lambda: error.below)
    )


def _shows_fact(rule: LogRule, line: str, above: Lines, below: Lines) -> bool:
    if rule.unless and fits(rule.unless, line):
        return False
    if not (rule.near or rule.unless_near):
        return True
    around = "\n".join([*above(), line, *below()])
    return fits(rule.near, around) and not (rule.unless_near and fits(rule.unless_near, around))


def _shows_cause(rule: LogRule, line: str, above: Lines, below: Lines) -> bool:
    is_quoted = not rule.quoted and errors.is_quoted(line.rpartition("\n")[2])
    if is_quoted or (not rule.warning and errors.is_warning(line)):
        return False
    return _shows_fact(rule, line, above, below) and (
        rule.warning or not errors.is_warning(line, above())
    )
