"""What is derived from a report: the flags, --require, JUnit and Markdown."""

from dataclasses import FrozenInstanceError, asdict
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from gfxsmith.environment.report import Check, FusedOpCaps, Level, Report, Status
from gfxsmith.validate.formats import junit, markdown
from gfxsmith.validate.judge import Result, summary
from gfxsmith.validate.run import unmet


def check(level, status="passed", name="split_qkv", arch="gfx942", detail="why", **marks):
    return Check(name, arch, Level(level), Status(status), detail, **marks)


def flags(*checks):
    return {flag for flag, shown in asdict(FusedOpCaps.shown_by(checks)).items() if shown}


def test_only_a_pass_on_a_gpu_sets_a_flag():
    assert flags(*(check(level) for level in Level if level != "gpu")) == set()
    assert flags(check("gpu", "skipped")) == set()
    assert flags(check("gpu"), check("gpu", "failed", arch="gfx90a")) == set()
    assert flags(check("gpu"), check("gpu", "skipped", arch="gfx90a")) == {"rocm_split_qkv"}
    with pytest.raises(FrozenInstanceError):
        FusedOpCaps().rocm_gemm = True


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("rms_norm", "rocm_rms_norm"),
        ("silu_mul", "rocm_swiglu"),
        ("gemm", "rocm_gemm"),
        ("flash_attention", "rocm_flash_attn"),
        ("flash_attention_gqa", "rocm_gqa"),
    ],
)
def test_each_op_sets_its_own_flag(name, flag):
    assert flags(check("gpu", name=name), check("gpu", name="sdpa")) == {flag}


@pytest.mark.parametrize(
    ("checks", "met"),
    [
        ([], ""),
        ([check("compiled"), check("emulated", "skipped"), check("interpreted")], "compiled"),
        ([check("compiled"), check("emulated"), check("gpu", "skipped")], "compiled emulated"),
        ([check("emulated", "skipped"), check("gpu")], "compiled emulated simulated gpu"),
        ([check("simulated"), check("gpu", "skipped")], "compiled emulated simulated"),
        ([check("simulated"), check("gpu", "skipped", "gemm")], "compiled emulated"),
        (
            [check("simulated"), check("gpu", "skipped", "gemm"), check("simulated", name="gemm")],
            "compiled emulated simulated",
        ),
        ([check("gpu", stored=True)], ""),
        ([check("gpu", arch="gfx90a"), check("gpu", name="gemm")], ""),
        ([check("gpu"), check("gpu", "skipped", "gemm")], "compiled emulated"),
        ([check("gpu"), check("gpu", name="gemm", stored=True)], "compiled emulated"),
        (
            [check("gpu"), check("gpu", "skipped", "gemm", waived=True)],
            "compiled emulated simulated gpu",
        ),
    ],
)
def test_which_requirements_are_met(checks, met):
    levels = (Level.COMPILED, Level.EMULATED, Level.SIMULATED, Level.GPU)
    report = Report(tuple(checks))
    assert [level for level in levels if not unmet(report, level, ["gfx942"])] == met.split()


def test_one_components_pass_does_not_cover_anothers_skip():
    checks = (check("gpu"), check("gpu", name="gemm"), check("gpu", "skipped", name="gemm"))
    assert "gemm on gfx942 was skipped" in unmet(Report(checks), Level.GPU, ["gfx942"])


def test_a_check_that_every_build_has_is_not_waived_when_all_its_cases_are_refused():
    refused = Result(Status.SKIPPED, "not built", "f16 d64", waived=True, essential=True)
    assert not summary([refused, refused]).waived
    assert summary([refused, Result(Status.PASSED, "", "f16 d128", 0.0)]).status == "passed"


def test_gpu_is_required_of_the_archs_that_the_machine_has():
    checks = (check("gpu"), check("gpu", "skipped", arch="gfx90a", detail="no permission"))
    archs = ["gfx90a", "gfx942"]
    assert unmet(Report(checks, gpu_archs=("gfx942",)), Level.GPU, archs) is None
    for present in ((), ("gfx90a", "gfx942")):
        assert unmet(Report(checks, gpu_archs=present), Level.GPU, archs) == (
            "the level gpu is required, but split_qkv on gfx90a was skipped: no permission"
        )


HOSTILE = '<b>&amp; "a|b" `c` *d* _e_ x_y [f](g) ~~h~~ \\| ]]> $x$ @all :tada: https://x.example é'
REPORT = Report(
    (
        check("compiled"),
        check("gpu", "skipped", detail="no GPU"),
        check("compiled", "failed", "torch", "gfx1100", f"{HOSTILE}\n# more \x1b\udcff"),
    )
)


def test_junit_has_a_case_for_each_check_and_keeps_text_as_text():
    root = ElementTree.fromstring(junit(REPORT).encode())
    assert [root.get(key) for key in ("tests", "failures", "skipped")] == ["3", "1", "1"]
    assert [(suite.get("name"), suite.get("tests")) for suite in root] == [
        ("gfx1100", "1"),
        ("gfx942", "2"),
    ]
    assert [(c.get("classname"), c.get("name"), c[0].tag) for c in root.iter("testcase")] == [
        ("torch", "gfx1100 compiled", "failure"),
        ("split_qkv", "gfx942 compiled", "system-out"),
        ("split_qkv", "gfx942 gpu", "skipped"),
    ]
    assert root.find(".//failure").get("message") == f"{HOSTILE}\n# more \ufffd\ufffd"


def test_markdown_puts_failures_first_and_keeps_text_as_text():
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown(REPORT))
    cells = [token.children for token in tokens if token.type == "inline"]
    texts = ["".join(child.content for child in cell) for cell in cells]
    assert texts[0] == "gfxsmith: 1 passed, 1 failed, 1 skipped"
    assert texts[6:11] == [
        "torch",
        "gfx1100",
        "compiled",
        "failed",
        f"{HOSTILE} # more \ufffd\ufffd",
    ]
    assert [child.type for child in cells[10]] == ["text"]
    assert (len(texts), texts[-1]) == (22, "Nothing passed on an AMD GPU.")


def test_reports_mark_stored_results_and_name_the_flags():
    report = Report((check("gpu", stored=True),), FusedOpCaps(rocm_split_qkv=True))
    assert "(from an earlier run) why" in junit(report)
    assert markdown(report).endswith(
        "| split_qkv | gfx942 | gpu | passed | (from an earlier run) why |\n\n"
        "Shown on an AMD GPU: `rocm_split_qkv`.\n"
    )
