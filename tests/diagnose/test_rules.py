import json
import re
from pathlib import Path

import pytest

from gfxsmith.diagnose.diagnosis import diagnose_text
from gfxsmith.diagnose.errors import ERROR
from gfxsmith.diagnose.findings import load_causes
from gfxsmith.diagnose.search import Sieve, fits, load_rules
from gfxsmith.hardware.arch import load_archs
from gfxsmith.operations.diagnose import diagnose
from gfxsmith.operations.knowledge import KNOWLEDGE
from tests.support.paths import CHECKOUT

# Each log follows its answer: a cause, "unknown" for a failure without one, or "harmless".
FACTS = (
    "igpu-beside-card",
    "igpu-in-use",
    "override-malformed",
    "override-suspect",
    "override-foreign",
    "override-unfit",
)
INFERRED = {"cuda-build", "missing-system-library", "missing-component"}
WORDINGS = [
    tuple(case.split("\n", 1))
    for case in Path(__file__).with_name("wordings.txt").read_text("utf-8").split("=== ")[1:]
]
DRESSES = {
    "plain": "{}\n",
    "github": "2026-01-05T10:00:00.1234567Z \x1b[36;1m{}\x1b[0m\r\n",
    "gitlab": "2026-01-05T10:00:00.123456Z 01E {}\n",
    "buildkit": "#14 10.47 {}\n",
    "journal": "Jan  5 10:00:00 box run[41]: {}\n",
    "compose": "app-1  | {}\n",
    "slurm-ray": "12: (Worker pid=7, ip=10.0.0.2) [rank3]: {}\n",
}


def answer(text):
    found = diagnose_text([text], load_archs(), KNOWLEDGE)
    if found.findings:
        return found.findings[0].cause
    return "unknown" if found.first_error else "harmless"


@pytest.mark.parametrize("dress", DRESSES)
def test_each_wording_gets_its_answer(dress):
    dressed = [
        (want, "".join(map(DRESSES[dress].format, log.splitlines()))) for want, log in WORDINGS
    ]
    assert [(want, got, log) for want, log in dressed if (got := answer(log)) != want] == []


def test_the_sieve_passes_every_pattern_that_fits():
    rules = load_rules()
    patterns = sorted({pattern for rule in rules.causes + rules.facts for pattern in rule.match})
    patterns.append(f"(?-i:{ERROR})")
    sieve = Sieve(patterns)
    for start in range(0, len(WORDINGS), 10):
        log = "".join(log for _, log in WORDINGS[start : start + 10])
        assert not [
            each for each in set(patterns) - sieve.possible(log.encode()) if fits(each, log)
        ]
    assert not sieve.possible(b"all is well")


@pytest.mark.parametrize("gap", [".*", ".+?", ".{0,4}", r"\D{1,30}"])
def test_the_sieve_looks_only_for_the_pieces_around_a_gap(gap):
    """An automaton that follows a gap has so many states that a large log takes minutes."""
    plain, cased = f"GPU{gap}failed", f"(?-i:panic|GPU{gap}failed)"
    sieve = Sieve([plain, cased])
    assert sieve.possible(b"failed, said the GPU") == {plain, cased}
    assert sieve.possible(b"failed, said the gpu") == {plain}
    assert sieve.possible(b"the GPU works") == set()


def test_every_cause_with_a_rule_has_a_row_and_a_wording():
    ruled = {rule.name for rule in load_rules().causes} | INFERRED
    assert ruled <= set(load_causes())
    assert ruled == {want for want, _ in WORDINGS} - {"unknown", "harmless"}
    assert {name for cause in load_causes().values() for name in cause.overrules} <= ruled


def test_rules_name_only_facts_that_exist():
    facts = {"", *FACTS, *(fact.name for fact in load_rules().facts)}
    for rule in load_rules().causes:
        assert bool(rule.match) != bool(rule.words)
        assert {*rule.needs, *rule.without, rule.until} <= facts, rule.name


def test_the_manual_lists_every_cause():
    page = (CHECKOUT / "docs/troubleshooting.md").read_text("utf-8")
    listed = dict(re.findall(r"^\| `([a-z]+(?:-[a-z]+)+)` \| (.*?) \| .+ \|$", page, re.MULTILINE))
    assert listed == {cause.id: cause.summary for cause in load_causes().values()}


@pytest.mark.field
def test_field_failures(field_data):
    logs = sorted((field_data / "failures").glob("*.log"))
    assert logs
    for log in logs:
        cause = json.loads(log.with_suffix(".json").read_text())["cause"]
        found = diagnose(log)
        assert [finding.cause for finding in found.findings] == [cause] * bool(cause), log.name
        assert found.first_error is None, log.name


@pytest.mark.field
def test_more_field_failures(field_data):
    logs = sorted((field_data / "more-failures").glob("*.log"))
    assert logs
    for log in logs:
        answer = json.loads(log.with_suffix(".json").read_text())
        found = diagnose(log)
        assert found.first_error is None, log.name
        assert len(found.findings) == (not answer["harmless"]), log.name
        for finding in found.findings:
            said = " ".join([finding.summary, finding.fix, *finding.commands]).lower()
            assert any(word in said for word in answer["keywords"]), log.name
