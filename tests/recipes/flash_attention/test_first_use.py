"""Which kernels a partial build holds. tests/functional/simulator/test_first_use.py runs them."""

import re

import pytest
from ckbuild import first_use
from ckbuild.errors import CannotBuild
from ckbuild.options import Slice
from ckbuild.selection import select

from tests.support import ck


@pytest.fixture(scope="module")
def open_build(generated):
    return first_use.select(generated, Slice(softcap=True), {"kernels": "first-use"})


def names(kernels, pattern=""):
    return [kernel.name for kernel in kernels if re.search(pattern, kernel.name)]


def test_it_holds_nothing_and_has_a_stub_for_each_kernel_of_a_whole_build(open_build, generated):
    whole = select(generated, Slice(softcap=True))
    assert (open_build.kernels, open_build.at_first_use) == ((), whole.kernels)
    for api, text in whole.dispatchers.items():
        assert open_build.dispatchers[api].endswith(text)
    stubs = re.findall(
        r'_loaded\(slot, .*, "(\w+)", s, a', "".join(open_build.dispatchers.values())
    )
    assert sorted(stubs) == sorted(names(whole.kernels))


def test_a_model_is_compiled_ahead_behind_the_same_dispatchers(open_build, generated):
    ahead = first_use.select(generated, Slice.from_options(ck.ONE_MODEL), {"kernels": "first-use"})
    assert len(ahead.kernels) == 35
    assert ahead.dispatchers == open_build.dispatchers


def test_a_called_kernel_brings_those_for_other_lengths_and_no_more(open_build, generated):
    usual = [each for each, _ in first_use.families(open_build.at_first_use)]
    (forward,) = names(usual, "fmha_fwd_d128_bf16_batch.*_psskddv_nlogits_nbias_mask_lse_ndropout")
    called = [forward, *names(usual, "fmha_bwd_d64_fp16")]
    called += names(open_build.at_first_use, "bwd_(dot_do_o|convert_dq)_d64_fp16.*batch")
    held = first_use.select(generated, Slice(), {"called": called})
    assert held.at_first_use == ()
    assert names(held.kernels, "fwd") == [forward.replace("psskddv", "psddv"), forward]
    pads = {re.search(r"_(npad|ps\w*?|pd\w*?)_nbias", n)[1] for n in names(held.kernels, "bwd_d64")}
    assert len(pads) > 1
    assert names(held.kernels, "_group_|_alibi|_nmask|_dropout|_d32|_d256") == []


def test_an_unknown_kernel_is_refused(generated):
    with pytest.raises(CannotBuild, match="CK has no kernel fmha_none"):
        first_use.select(generated, Slice(), {"called": ["fmha_none"]})
