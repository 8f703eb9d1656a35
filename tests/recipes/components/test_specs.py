"""How a recipe's [validate] table becomes cases, and what feeds them."""

from dataclasses import replace

import numpy as np
import pytest

from gfxsmith.base.errors import UsageError, ValidationError
from gfxsmith.validate.checks import specs_of
from gfxsmith.validate.components import Feed
from gfxsmith.validate.ops.attention import Attention, AttentionVarlen
from gfxsmith.validate.ops.base import split_on_cpu
from tests.support.components import made_up, shipped
from tests.support.paths import RECIPES


def labels(component):
    return {case.label for spec in specs_of(component) for case in spec.cases}


def test_a_slice_is_checked_in_its_own_shapes():
    sliced = shipped("flash-attention", "ck", head_dims=(96, 128), dtypes=("bf16",))
    assert labels(sliced) == {"bf16 d96", "bf16 d128"}
    assert {spec.params.backend for spec in specs_of(sliced)} == {"ck", "ck+triton"}


def test_a_build_that_defers_compiles_one_kernel_for_its_checks_unless_all_are_required():
    deferring = replace(shipped("flash-attention", "ck"), first_use=True)
    assert labels(deferring) == {"bf16 d128"}
    assert [s.name for s in specs_of(deferring) if not s.not_built] == [
        "flash_attention",
        "flash_attention_gqa",
    ]
    assert not any(spec.not_built for spec in specs_of(replace(deferring, is_thorough=True)))
    ahead = replace(shipped("flash-attention", "ck", head_dims=(64,)), first_use=True)
    assert not any(spec.not_built for spec in specs_of(ahead))


def test_a_whole_build_is_checked_in_each_kernel_size():
    wanted = {f"{dtype} d{size}" for dtype in ("f16", "bf16") for size in (32, 64, 96, 128, 256)}
    assert labels(shipped("flash-attention", "ck")) == wanted


@pytest.mark.parametrize(
    ("option", "left_out"),
    [
        ("kv_cache", ["kvcache", "paged"]),
        ("backward", ["backward", "backward", "dropout", "deterministic"]),
        ("alibi", ["alibi"]),
    ],
)
def test_what_a_slice_lacks_is_not_called(option, left_out):
    specs = specs_of(shipped("flash-attention", "ck", **{option: False}))
    assert [spec.name.split("_")[-1] for spec in specs if spec.not_built] == left_out
    assert [spec.name for spec in specs if spec.params.if_refused != "fail"] == [
        "flash_attention_softcap",
        "flash_attention_softcap_backward",
    ]


@pytest.mark.parametrize("name", ["torch", "triton", "causal-conv1d", "flash-attention"])
def test_a_shipped_script_has_every_function_that_its_recipe_names(name):
    specs = specs_of(shipped(name))
    script = (RECIPES / name / "checks.py").read_text()
    assert specs
    assert all(f"\ndef {spec.function}(" in script for spec in specs)


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"gem": {}}, "there is no op gem; did you mean gemm?"),
        ({"gemm": {"alnoe": True}}, "params.gemm.alnoe"),
        ({"gemm": {"set": {"rows": 3}}}, "params.gemm.rows"),
        ({"gemm": {"set": {"m": 0}}}, "greater than 0"),
        ({"gemm": {"set": {"m": 10**9}}}, "at most 4194304 elements"),
        ({"gemm": {"set": {"dtype": "f8"}}}, "checked in f32, f16, bf16, not f8"),
        ({"gemm": {"each": {"m": []}}}, "at least 1 item"),
        ({"gemm": {"tolerance": {"f16": 1}}}, "has its own tolerance"),
        ({"gemm": 3}, "is not a table"),
        ({"attention": {"set": {"kv-heads": 3}}}, "a multiple of kv-heads"),
        ({"mine": {"inputs": {"x": [2]}}}, "inputs need a tolerance"),
    ],
)
def test_a_bad_table_is_named(params, words):
    with pytest.raises(UsageError) as raised:
        specs_of(made_up(RECIPES / "torch/checks.py", params))
    assert words in raised.value.message
    assert "recipe.toml" in raised.value.message


def test_a_missing_script_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"there is no file gone\.py"):
        specs_of(made_up(tmp_path / "gone.py", {"gemm": {}}))


def test_attention_takes_what_the_kernel_wrote_and_the_reference_does_not():
    calls = []

    def swapping(fused, q_dim, kv_dim, gpu, arch):
        calls.append(arch)
        q, k, v = split_on_cpu(fused, q_dim, kv_dim)
        return q, v, k

    feed, op = Feed(swapping, "gfx942", None), Attention().small()
    assert np.array_equal(op.inputs(1, feed)["k"], op.inputs(1)["v"])
    AttentionVarlen().small().inputs(1, feed)
    assert calls == ["gfx942"]
    assert feed.remark([op]) == "; fed by split_qkv"


def test_a_kernel_that_cannot_run_is_not_claimed():
    def broken(*arguments):
        raise ValidationError("no")

    feed, op = Feed(broken, "gfx1250", None), Attention().small()
    assert np.array_equal(op.inputs(1, feed)["k"], op.inputs(1)["k"])
    assert "not fed by split_qkv" in feed.remark([op])


@pytest.mark.parametrize("kind", ["softcap", "softcap_backward", "backward"])
def test_ck_checks_that_meet_v_pk_mul_f32_allow_for_it_at_every_head_size(kind):
    specs = {spec.name: spec.params for spec in specs_of(shipped("flash-attention", "ck"))}
    assert "v_pk_mul_f32" in specs[f"flash_attention_{kind}"].simulator_faults
    assert not specs[f"flash_attention_{kind}"].simulator_faults_above
