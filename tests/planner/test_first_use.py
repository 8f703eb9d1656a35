"""When kernels are left for their first use."""

import sys
from dataclasses import replace
from unittest import mock

import pytest

from gfxsmith.catalog.catalog import ComponentSpec
from gfxsmith.catalog.load import load_catalog
from gfxsmith.cli.output import Output
from gfxsmith.environment.record import Installed
from gfxsmith.hardware.arch import Known
from gfxsmith.modelconfig.needs import ModelNeeds
from gfxsmith.planner.plan import Request
from gfxsmith.planner.solver import resolve

SMALL = ("head-dims=64", "dtypes=bf16", "backward=false", "kv-cache=false", "softcap=false")


@pytest.mark.parametrize(
    ("at_terminal", "options", "kernels"),
    [
        (True, (), "first-use"),
        (False, (), "all"),
        (True, ("kernels=all",), "all"),
        (False, ("kernels=First-Use",), "first-use"),
        (True, ("builder=upstream",), "all"),
        (True, (*SMALL, "alibi=false", "dropout=false"), "all"),
    ],
)
def test_auto_defers_only_a_long_build_at_a_terminal(user, at_terminal, options, kernels):
    words = [word for option in options for word in ("--set", f"flash-attention.{option}")]
    with mock.patch.object(Output, "is_attended", at_terminal):
        ran = user.asks("plan", "flash-attention", "--arch", "gfx942", "--jobs", "1", *words)
    step = ran.json["steps"][-2]
    assert step["options"]["kernels"] == kernels
    assert ("compiled at first use" in step["why"]) == (at_terminal and not options)


def test_at_a_terminal_a_model_is_compiled_ahead_and_no_other_is_refused(user):
    (user.folder / "config.json").write_text('{"num_attention_heads": 8, "head_dim": 64}')
    words = ("flash-attention", "--arch", "gfx942", "--jobs", "2", "--for-model", "config.json")
    with mock.patch.object(Output, "is_attended", True):
        step = user.asks("plan", *words).json["steps"][-2]
    assert (step["options"]["kernels"], step["options"]["head-dims"]) == ("first-use", [64])


def test_a_model_without_attention_is_told_what_it_wants(user):
    (user.folder / "config.json").write_text('{"model_type": "mamba", "hidden_size": 768}')
    ran = user.asks("plan", "flash-attention", "--for-model", "config.json", status=2)
    assert "mamba-ssm" in ran.json["error"]["hint"]


@pytest.mark.parametrize(
    ("piped", "json", "ci", "is_attended"),
    [
        ("", True, "", True),
        ("stdout", False, "", True),
        ("stdout", True, "", False),
        ("stdin", False, "", False),
        ("stderr", False, "", False),
        ("", False, "true", False),
    ],
)
def test_scripts_and_ci_jobs_are_not_attended(piped, json, ci, is_attended, monkeypatch):
    monkeypatch.setenv("CI", ci)
    streams = {n: mock.Mock(isatty=lambda n=n: n != piped) for n in ("stdin", "stdout", "stderr")}
    with mock.patch.multiple(sys, **streams):
        assert Output(json=json).is_attended == is_attended


def test_models_are_compiled_ahead_in_an_environment_that_defers():
    asked = (ComponentSpec("flash-attention"),)
    request = Request(asked, Known("gfx942"), ("gfx942",), pythons=("3.12",))
    options, kept = {"flash-attention": {"kernels": "first-use"}}, {}
    for sizes, ahead in (((), ()), ((), ()), ((64,), (64,)), ((128,), (64, 128))):
        models = tuple(ModelNeeds("a", frozenset({size}), frozenset({"bf16"})) for size in sizes)
        plan = resolve(replace(request, options=options, kept=kept, models=models), load_catalog())
        step = plan.steps[-2]
        assert (step.defers, step.options["head-dims"]) == (True, ahead)
        assert step.options["backward"] == (not sizes)
        options, kept = {}, {step.name: Installed(variant="ck", options=step.options)}
