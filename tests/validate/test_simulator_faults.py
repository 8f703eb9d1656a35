"""Which wrong numbers a known fault of the simulator accounts for."""

import pytest

from gfxsmith.environment.report import Status
from gfxsmith.validate.checks import Params, Spec
from gfxsmith.validate.judge import Result
from gfxsmith.validate.ops.attention import Attention
from gfxsmith.validate.simulated import _allow_for_known_faults


@pytest.mark.parametrize(("head_dim", "status"), [(128, "failed"), (256, "skipped")])
def test_a_fault_that_only_large_heads_meet_excuses_no_other(head_dim, status):
    table = {"simulator-faults": "v_mfma", "simulator-faults-above": {"head-dim": 128}}
    case = Attention.model_validate({"dtype": "f16", "head-dim": head_dim})
    spec = Spec("attention", "attention", Params.model_validate(table), (case,))
    wrong = Result(Status.FAILED, "NaN", case.label, mismatch=True)
    assert _allow_for_known_faults(wrong, spec, lambda name: True, True).status == status


@pytest.mark.parametrize(
    ("is_tried", "has", "status"),
    [(False, True, "skipped"), (False, None, "failed"), (True, True, "failed")],
)
def test_an_untried_component_may_meet_any_fault_that_is_shown(is_tried, has, status):
    case = Attention(dtype="f16")
    spec = Spec("attention", "attention", Params(), (case,))
    wrong = Result(Status.FAILED, "NaN", case.label, mismatch=True)
    assert _allow_for_known_faults(wrong, spec, lambda name: has, is_tried).status == status
