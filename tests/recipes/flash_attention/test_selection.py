"""Slicing the release's generated code. test_dispatch_grid.py runs the result."""

import re
from collections import Counter
from dataclasses import replace

import pytest
from ckbuild import dispatch
from ckbuild.errors import CannotBuild, Unrecognized
from ckbuild.options import Slice
from ckbuild.selection import select
from ckbuild.units import Units, add_selection

from tests.support import ck


@pytest.fixture(scope="module")
def one_model(generated):
    return select(generated, Slice.from_options(ck.ONE_MODEL))


@pytest.fixture(scope="module")
def everything(generated):
    return select(generated, Slice())


def test_one_model_needs_35_files(one_model):
    kinds = Counter(kernel.kind for kernel in one_model.kernels)
    assert kinds == {"fwd": 6, "fwd_splitkv": 14, "fwd_splitkv_combine": 3, "fwd_appendkv": 12}
    assert {(kernel.tile, kernel.dtype) for kernel in one_model.kernels} == {(128, "bf16")}


def test_the_full_build_leaves_out_only_forward_kernels_that_the_glue_cannot_ask_for(
    everything, generated
):
    kept = {kernel.name for kernel in everything.kernels}
    dropped = {path.stem for path in generated if not path.stem.endswith("_api")} - kept
    unreachable = re.compile(
        r"fmha_fwd_.*(_logits_|_nlse_|_group_.*_npagedkv|_fp8_|combine.*_pdv_)"
    )
    assert len(kept) == 2072
    assert [name for name in dropped if not unreachable.match(name)] == []


def test_a_wider_slice_has_the_same_units(one_model, everything):
    assert set(one_model.kernels) < set(everything.kernels)


def test_no_two_files_define_the_same_name(one_model):
    texts = [kernel.batchable() for kernel in one_model.kernels]
    defined = re.compile(r"^(?:using|struct) (\w+)|^void (run_\w+)", re.MULTILINE)
    names = Counter(name for text in texts for name in defined.findall(text))
    assert len(names) > 200 and set(names.values()) == {1}


@pytest.mark.parametrize(
    ("sizes", "padded", "tiles"),
    [
        ((), (), (32, 64, 128, 256)),
        ((128, 64), (64, 128), (64, 128)),
        ((80, 96), (80, 96), (128,)),
        ((20, 100, 192), (24, 104, 192), (32, 128, 256)),
    ],
)
def test_head_sizes_are_padded_as_flash_attn_pads_them(sizes, padded, tiles):
    wanted = Slice.from_options({"head-dims": sizes})
    assert (wanted.head_dims, wanted.tiles) == (padded, tiles)


@pytest.mark.parametrize(
    "options", [{"head-dims": [264]}, {"head-dims": [0]}, {"dtypes": []}, {"dtypes": ["fp32"]}]
)
def test_a_slice_that_ck_cannot_fill_is_refused(options):
    with pytest.raises(CannotBuild, match="CK has no kernel"):
        Slice.from_options(options)


def kernels_behind(*conditions, keyword="else if"):
    """Which branches of a made-up forward dispatcher stay."""
    branches = f" {keyword} ".join(
        f"({condition}) {{ using t_ = fmha_fwd_traits_<{n}>; return fmha_fwd_<t_>(s, a); }}"
        for n, condition in enumerate(conditions)
    )
    text = f'float fmha_fwd() {{ if(t.data_type.compare("bf16") == 0) {{ if{branches} }} }}'
    kernels = dispatch.prune("fwd", text, Slice()).kernels
    return sorted(int(re.search(r"\d+", traits)[0]) for traits, _ in kernels)


@pytest.mark.parametrize("keyword", ["else if", "if"])
def test_a_branch_that_an_earlier_one_covers_is_dropped(keyword):
    lengths = ["a.seqlen_q % 64 == 0", "a.seqlen_q % 128 == 0", "a.seqlen_q > 5000", "true", "true"]
    assert kernels_behind(*lengths, keyword=keyword) == [0, 2, 3]


def test_a_condition_that_is_not_understood_keeps_both_ways():
    unknown = ["t.is_new == true", "blocks(128) < cus * 0.8 && !t.has_lse", "x ? y : z", "true"]
    assert kernels_behind(*unknown) == [0, 2, 3]


def test_a_chain_whose_start_is_not_understood_keeps_its_other_branches():
    text = """float fmha_fwd() { if(t.data_type.compare("bf16") == 0) {
        #pragma something
        if(t.has_dropout) { using t_ = fmha_fwd_traits_<0>; return fmha_fwd_<t_>(s, a); }
        else { using t_ = fmha_fwd_traits_<1>; return fmha_fwd_<t_>(s, a); } } }"""
    assert len(dispatch.prune("fwd", text, Slice()).kernels) == 2


def test_a_backward_dispatcher_may_be_a_constructor_as_in_later_cks():
    branches = " else ".join(
        f"""if(t.has_dropout == {dropout} && t.seqlen_q % 64 == 0) {{
            using main_ = fmha_bwd_dq_dk_dv_traits_<{dropout}>;
            using convert_ = fmha_bwd_convert_dq_traits_<(8 > 0)>;
            this->init<main_, std::conditional_t<false, convert_, void>, ck_tile::gfx11_t>(t);
            return;
        }}"""
        for dropout in ("true", "false")
    )
    text = f'launcher(traits t) {{ if(t.data_type.compare("fp16") == 0) {{ {branches} }} }}'
    kernels = dispatch.prune("bwd", text, Slice(dropout=False)).kernels
    assert kernels == {("fmha_bwd_dq_dk_dv_traits_<false>", "ck_tile::gfx11_t")}


def test_too_much_that_is_not_understood_is_unrecognized():
    with pytest.raises(Unrecognized, match="not understood"):
        kernels_behind(*(f"t.new_{n}" for n in range(30)))


@pytest.mark.parametrize(
    ("left_out", "reason"),
    [("fmha_bwd_api", "no dispatcher for bwd"), ("fmha_fwd_d32_bf16", "no file defines")],
)
def test_generated_code_with_a_part_missing_is_unrecognized(generated, left_out, reason):
    small = [path for path in generated if re.search("_api|_d32_bf16", path.name)]
    wanted = Slice.from_options({"head-dims": [32], "dtypes": ["bf16"]})
    with pytest.raises(Unrecognized, match=reason):
        select([path for path in small if not path.name.startswith(left_out)], wanted)


def test_files_that_set_a_macro_for_the_headers_are_batched_apart(one_model, tmp_path):
    plain, other = one_model.kernels[:2]
    steering = replace(other, text=f"#define CK_TILE_SOME_TRICK 1\n{other.text}")
    for kernels, groups in (((plain, other), 1), ((plain, steering), 2)):
        units = Units(tmp_path)
        add_selection(units, replace(one_model, kernels=kernels), [], {})
        assert len({unit["group"] for unit in units.units if unit["kernels"]}) == groups
