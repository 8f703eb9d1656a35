"""Decides what went wrong first, from the lines that match the rules and the GPUs in the log."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from gfxsmith.diagnose.collect_env import from_report
from gfxsmith.diagnose.errors import is_probe, is_quoted, printable
from gfxsmith.diagnose.findings import Finding, load_causes
from gfxsmith.diagnose.hangs import stalled_at
from gfxsmith.diagnose.inference import failures, from_driver, from_missing
from gfxsmith.diagnose.knowledge import Knowledge
from gfxsmith.diagnose.search import Hit, LogRule, Matches, fits, load_rules, match_rules
from gfxsmith.hardware.arch import ArchTable

# The facts whose lines are shown beside a rule's own, by the name that the rule needs.
_SUPPORT = {"igpu": "device", "override": "override", "cuda": "cuda-torch", "wsl": "wsl"}
_SAME_FAILURE_LINES = 6
_ARCH = re.compile(r"\bgfx[0-9]{1,2}[0-9a-f]{2}\b")
_INDEX = re.compile(
    r"(?i)(?:\b(?:device|dev|gpu|cuda|id|ROCm)[ :=#\[]{0,3}|^\W{0,9})(\d{1,2})\b(?![.:]\d)"
)
_PRODUCT = re.compile(
    r"(?i)\b(?:RX ?\d{3,4}[MS]?(?: ?(?:XTX|XT|GRE))?|MI\d{2,3}[AX]?|[WR]\d{4}|Radeon VII"
    r"|\d{3}M|80[456]0S)\b"
)
_INTEGRATED = re.compile(
    r"(?i)Radeon(?: ?\(TM\))? (?:Graphics|Vega (?:\d\b|1[01]|Graphics)|\d{3}M|80[456]0S)"
    r"|(?:ROCm|Device |cuda:)\d:? AMD Ryzen"
)
_UNNAMED = re.compile(r"(?i)Radeon(?: ?\(TM\))? (?:Graphics|Vega)")
_PROCESSOR = re.compile(r"(?i)Ryzen|Athlon|\[AMD/ATI\]")
_OVERRIDE = re.compile(r"(\d{1,2})\.(\d{1,3})\.(\d{1,3})")


@dataclass(frozen=True, slots=True)
class LoggedGpu:
    """A GPU that a log mentions. `named` says that the line gives its product name."""

    index: str | None
    arch: str | None
    integrated: bool
    named: bool


def arch_named(override: str | None) -> str | None:
    """Return the arch that a value of HSA_OVERRIDE_GFX_VERSION selects."""
    numbers = _OVERRIDE.fullmatch(override or "")
    return f"gfx{int(numbers[1])}{int(numbers[2]):x}{int(numbers[3]):x}" if numbers else None


def read_device(line: str, archs: ArchTable, override: str | None) -> LoggedGpu | None:
    """Parse a line that names exactly one GPU, and return None for any other.

    An arch that only repeats the override is ignored.
    """
    reported, product = set(_ARCH.findall(line)), _PRODUCT.search(line)
    if len(reported) > 1:
        return None
    sold_as = archs.archs_of_product(product[0]) if product else ()
    own = sold_as or tuple(reported - {arch_named(override)})
    if not (own or product or _INTEGRATED.search(line)):
        return None
    index = _INDEX.search(line)
    return LoggedGpu(
        index[1] if index else None,
        own[0] if len(own) == 1 else None,
        archs.info(own[0]).integrated if own else bool(_INTEGRATED.search(line)),
        named=bool(product),
    )


def implied_override(lines: Sequence[str], archs: ArchTable) -> str | None:
    """Infer an override from a card whose name and arch disagree.

    An override changes the arch that a card reports, and leaves its name.
    """
    lines = [line for line in lines if not _PROCESSOR.search(line)]
    # Some programs give the name and the arch on separate lines: then there must be one GPU.
    for text in [*lines, "\n".join(lines)]:
        reported = set(_ARCH.findall(text))
        cards = {archs.archs_of_product(name) for name in _PRODUCT.findall(text)}
        if len(reported) != 1 or len(cards) != 1 or _UNNAMED.search(text):
            continue
        arch, own = reported.pop(), cards.pop()
        if own and arch not in own and archs.exists(arch) and not archs.info(arch).integrated:
            return f"{arch[3:-2]}.{int(arch[-2], 16)}.{int(arch[-1], 16)}"
    return None


@dataclass(frozen=True, slots=True)
class Hardware:
    """The GPUs and the override that a log shows.

    `blamed` is the arch that an error names, and `index` the device that the program chose.
    """

    archs: ArchTable
    devices: Sequence[LoggedGpu]
    blamed: str | None
    index: str | None
    override: str | None

    def facts(self) -> Iterator[str]:
        """Yield the names of the facts that hold, which rules can require."""
        cards = [device for device in self.devices if not device.integrated]
        if cards and len(cards) < len(self.devices):
            yield "igpu-beside-card"
        if cards and self._integrated_in_use():
            yield "igpu-in-use"
        if self.override is None:
            return
        if not (named := arch_named(self.override)):
            yield "override-malformed"
            return
        own = self.own_archs
        if named in own:
            return
        others = map(self.archs.info, own)
        yield "override-suspect"
        if own:
            yield "override-foreign"
        if not self.archs.exists(named) or any(info.override != self.override for info in others):
            yield "override-unfit"

    @property
    def own_archs(self) -> list[str]:
        """The archs of the cards, or of the integrated GPU if there is no card."""
        cards = [device for device in self.devices if not device.integrated]
        return sorted({device.arch for device in cards or self.devices if device.arch})

    def values(self) -> dict[str, str]:
        """Return the values for the placeholders in a fix."""
        cards = [device for device in self.devices if not device.integrated]
        own = self.own_archs
        arch = self.blamed or (own[0] if len(own) == 1 else None)
        values = {
            "arch": arch,
            "stopgap": self.archs.info(arch).override if arch and not self.override else None,
            "discrete": next((card.index for card in cards if card.index), None),
            "override": self.override,
        }
        return {name: value for name, value in values.items() if value}

    def _integrated_in_use(self) -> bool:
        if self.blamed and self.blamed != arch_named(self.override):
            return self.archs.info(self.blamed).integrated
        chosen = [device for device in self.devices if device.index == (self.index or "0")]
        if not self.index and not any(device.index for device in self.devices):
            chosen = [device for device in self.devices if device.arch][:1]
        if not chosen or not all(device.integrated for device in chosen):
            return False
        # A card that libdrm cannot name is "Radeon Graphics" too, so another must stand beside it.
        return any(device.arch for device in chosen) or any(
            device.index or device.named for device in self.devices if not device.integrated
        )


@dataclass(frozen=True, slots=True)
class Excerpt:
    """An error's `text`, its `line` in the log, and its `context` of neighbouring lines.

    `hint` says how to narrow down the cause of a fault, a crash or a hang.
    """

    line: int
    text: str
    context: tuple[str, ...]
    hint: str | None = None


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """The causes found in a log, and its `first_error` if no finding accounts for that."""

    findings: tuple[Finding, ...]
    first_error: Excerpt | None


def diagnose_text(pieces: Iterable[str], archs: ArchTable, known: Knowledge) -> Diagnosis:
    """Find the causes of the failure in a log's text."""
    seen = match_rules(pieces, load_rules())
    hardware = _hardware(seen, archs)
    facts = {*seen.facts, *hardware.facts()}
    overridden = arch_named(hardware.override)
    inferred = [
        *from_missing(seen, known),
        *from_driver(seen, hardware.own_archs),
        *from_report(seen, [overridden] if overridden else hardware.own_archs, facts, known),
    ]
    decided = _choose_rules(seen, inferred, facts)
    values = hardware.values() | _values(seen.facts.get("gcc", ()))
    if decided:
        values |= _package(seen.facts.get("package", ()), known.component_of)
    findings = tuple(
        load_causes()[rule.name].finding(
            _evidence(rule, hit, seen), _with_own(values, hit), line=hit.line
        )
        for rule, hit in decided
    )
    error = seen.error if seen.error and not _build_recovered(seen.error, seen) else None
    error = error or (None if findings else _silent_failure(seen))
    stalled = None if error or findings else stalled_at(seen.ending)
    error = error or stalled
    if not error or any(hit.line <= error.line + _SAME_FAILURE_LINES for _, hit in decided):
        return Diagnosis(findings, None)
    text = printable(error.text, error.words)
    context = (*map(printable, error.above[-3:]), text, *map(printable, error.below[:4]))
    hint = load_rules().hints["stalled"] if stalled else _hint(error)
    return Diagnosis(findings, Excerpt(error.line, text, context, hint))


def _with_own(values: dict[str, str], hit: Hit) -> dict[str, str]:
    """Add what the line itself shows. A package that is no component gets no other's command."""
    merged = {**values, **hit.values}
    if "wanter" in hit.values and "component" not in hit.values:
        merged.pop("component", None)
    if library := merged.get("library"):
        merged["stem"] = library.partition(".so")[0]
    return merged


def _silent_failure(seen: Matches) -> Hit | None:
    """Find a crash or a hang that no line words as an error, or a report that shows no GPU."""
    ended = max((hit.offset for hit in seen.facts.get("progress", ())), default=-1)
    waits = (hit for hit in seen.facts.get("hang", ()) if not is_quoted(hit.text))
    hits = [
        *(hit for hit in failures(seen, "died") if not _build_recovered(hit, seen)),
        *(hit for hit in waits if hit.offset > ended),
    ]
    if "rocm-torch" in seen.facts:
        hits += (hit for hit in seen.facts.get("report", ()) if hit.values["value"] == "False")
    return min(hits, key=lambda hit: hit.offset, default=None)


def _hint(error: Hit) -> str | None:
    rules = load_rules()
    patterns = {fact.name: fact.match for fact in rules.facts}
    hints = (
        hint
        for name, hint in rules.hints.items()
        if any(fits(pattern, error.text) for pattern in patterns.get(name, ()))
    )
    return next(hints, None)


def _choose_rules(
    seen: Matches, inferred: Sequence[tuple[LogRule, Hit]], facts: set[str]
) -> list[tuple[LogRule, Hit]]:
    """Choose one rule for each cause, in the order of the log. On one line, inference wins."""
    matched = sorted(seen.causes.items(), key=_precedence)
    held = [
        (rule, hit)
        for rule, hit in sorted([*inferred, *matched], key=lambda match: match[1].line)
        if facts.issuperset(rule.needs)
        and facts.isdisjoint(rule.without)
        and all(later.offset < hit.offset for later in seen.facts.get(rule.until, ()))
        and not _build_recovered(hit, seen)
    ]
    held = [(rule, hit) for rule, hit in held if not (rule.weak or is_probe(hit.text))] or held
    symptoms = {name for rule, _ in held for name in load_causes()[rule.name].overrules}
    first: dict[str, tuple[LogRule, Hit]] = {}
    for rule, hit in held:
        if rule.name not in symptoms and all(hit.text != other.text for _, other in first.values()):
            first.setdefault(rule.name, (rule, hit))
    return list(first.values())


def _precedence(match: tuple[LogRule, Hit]) -> tuple[int, bool, int, int]:
    """Order the hits: a line has one cause, and the rule with the most conditions wins."""
    rule, hit = match
    return hit.line, bool(rule.words), -len(rule.needs), hit.offset


def _build_recovered(hit: Hit, seen: Matches) -> bool:
    """Tell whether the build finished after this line, and nothing in the log gave up."""
    built = seen.facts.get("built", ())
    return "gave-up" not in seen.facts and any(later.offset > hit.offset for later in built)


def _hardware(seen: Matches, archs: ArchTable) -> Hardware:
    lines = sorted(seen.facts.get("device", ()), key=lambda hit: hit.offset)
    named = _values([*seen.causes.values(), *seen.facts.get("target", ())])
    last = _values([*seen.facts.get("override", ()), *seen.facts.get("device-in-use", ())][::-1])
    override = last.get("override")
    texts = [hit.text for hit in lines]
    override = override or implied_override(texts, archs)
    devices = [device for text in texts if (device := read_device(text, archs, override))]
    return Hardware(archs, devices, named.get("arch"), last.get("index"), override)


def _values(hits: Sequence[Hit]) -> dict[str, str]:
    """Merge the values that the hits captured. The first of each name wins."""
    return {name: value for hit in reversed(hits) for name, value in hit.values.items()}


def _package(hits: Sequence[Hit], component_of: Callable[[str], str | None]) -> dict[str, str]:
    """Nearly every traceback passes through torch, so any other component says more."""
    known = [component_of(hit.values["package"]) for hit in hits]
    if other := next((name for name in known if name and name != "torch"), None):
        return {"component": other, "extension": other}
    return {"component": "torch"} if "torch" in known else {}


def _evidence(rule: LogRule, hit: Hit, seen: Matches) -> str:
    facts = [_SUPPORT.get(need.partition("-")[0], "") for need in rule.needs]
    if "override" in facts and "override" not in seen.facts:
        facts.append("device")
    support = [line for fact in facts for line in seen.facts.get(fact, ())[:4]]
    hits = sorted([*support, hit], key=lambda each: each.offset)
    return "\n".join(dict.fromkeys(printable(each.text, each.words) for each in hits))
