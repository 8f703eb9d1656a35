"""The edits to upstream's glue. test_wheel.py calls the compiled guards."""

import re
import shutil

import pytest
from ckbuild.errors import CannotBuild
from ckbuild.guards import add_guards

DISPATCH_CALL = re.compile(r"(.*)\bfmha_(?:fwd|bwd|fwd_splitkv|fwd_appendkv)\((\w.*\n.*)")


@pytest.fixture
def glue(release, tmp_path):
    return shutil.copytree(release / "csrc/flash_attn_ck", tmp_path / "glue")


def unchecked_calls(glue):
    calls = [
        call for path in glue.glob("*.cpp") for call in DISPATCH_CALL.findall(path.read_text())
    ]
    assert len(calls) == 7
    return [
        after
        for before, after in calls
        if not ("TORCH_CHECK(" in before and ">= 0" in after)
        and not ("float t =" in before and "TORCH_CHECK(t >= 0" in after)
    ]


def refused(path):
    return set(re.findall(r"does not support (softcap|seqused_k|leftpad_k);", path.read_text()))


def test_the_result_of_every_dispatch_call_is_checked(glue):
    assert len(unchecked_calls(glue)) == 2
    add_guards(glue)
    assert unchecked_calls(glue) == []


def test_every_parameter_that_the_glue_leaves_unnamed_is_guarded(glue):
    unnamed = re.compile(r"(?:float|&) ?/\*(\w+?)_?\*/")
    ignored = {path: set(unnamed.findall(path.read_text())) for path in glue.glob("mha_*.cpp")}
    add_guards(glue)
    assert {path: refused(path) for path in ignored} == ignored
    assert ignored[glue / "mha_varlen_fwd.cpp"] == {"seqused_k", "leftpad_k"}
    assert ignored[glue / "mha_bwd.cpp"] == {"softcap"}


def test_a_parameter_that_a_later_commit_uses_is_left_alone(glue):
    path = glue / "mha_varlen_fwd.cpp"
    text = (
        path.read_text().replace("/*seqused_k*/", "seqused_k").replace("/*leftpad_k*/", "leftpad_k")
    )
    path.write_text(text.replace("bool has_lse = true;", "bool has_lse = true; use(seqused_k);"))
    add_guards(glue)
    assert refused(path) == {"leftpad_k"}


def test_glue_that_cannot_be_guarded_is_not_built(glue):
    path = glue / "mha_bwd.cpp"
    path.write_text(path.read_text().replace("/*softcap*/", ""))
    with pytest.raises(CannotBuild, match="parameters of mha_bwd in"):
        add_guards(glue)
