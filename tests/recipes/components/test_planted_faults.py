"""torch's own ops on the CPU pass every check, and each planted fault fails it in every type."""

import os

import pytest

from gfxsmith.validate.runner import Place, Runner
from tests.support.components import PLANTED, RIGHT, planted_results

pytestmark = pytest.mark.torch
WORDS = {
    "nan": "NaN",
    "unwritten": "never written",
    "fallback": "a silent fallback: the backend that ran is math",
    "not-dropped": "0% of the weights were dropped, not 25%",
    "not-appended": "_cache[",
}


@pytest.fixture(scope="module")
def results(cpu_torch_python, tmp_path_factory):
    runner = Runner(cpu_torch_python, dict(os.environ), tmp_path_factory.mktemp("scratch"))
    return planted_results(runner, Place("cpu"), tokens=48, head_dim=32)


@pytest.mark.parametrize("check", PLANTED)
def test_right_results_pass(results, check):
    assert {(result.status, result.detail) for result in results[check, RIGHT]} == {("passed", "")}


@pytest.mark.parametrize(
    ("check", "fault"), [(check, fault) for check, row in PLANTED.items() for fault in row[2]]
)
def test_a_planted_fault_fails(results, check, fault):
    assert results[check, fault]
    for result in results[check, fault]:
        assert result.status == "failed"
        assert WORDS.get(fault, "NMSE") in result.detail
