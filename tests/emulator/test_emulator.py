"""The emulator by itself: single instructions, what it refuses, and damaged input."""

import random
import re
import struct
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from gfxsmith.emulator.alu import compute
from gfxsmith.emulator.assembly import KernelFault, Register, Unsupported, parse
from gfxsmith.emulator.machine import Descriptor, Launch, emulate, read_descriptor, symbol_bytes
from gfxsmith.emulator.state import POISON, SCC, Waves
from gfxsmith.validate.smoke import Trial
from gfxsmith.validate.split_qkv import SplitQkvOp

MAX = 2**32 - 1


def after(statements):
    """One wave of 32 lanes, all active and with its lane numbers in v0, after the statements."""
    waves = Waves(1, 32)
    waves.write(waves.exec, 1, waves.read(-1, 1))
    waves.write(Register(True, 0), 1, np.arange(32, dtype=np.uint64)[None])
    for line in parse("f:\n" + statements.replace(" / ", "\n"), "f").lines:
        compute(waves, line.instructions)
    return waves


def value(waves, register):
    return waves.read(register, register.count)[0].tolist()


@pytest.mark.parametrize(
    ("statements", "s0", "scc"),
    [
        ("s_add_u32 s0, -1, 2", 1, 1),
        ("s_add_i32 s0, -1, 2", 1, 0),
        ("s_add_co_i32 s0, 0x7fffffff, 1", 2**31, 1),
        ("s_sub_u32 s0, 1, 2", MAX, 1),
        ("s_sub_i32 s0, 1, 2", MAX, 0),
        ("s_sub_i32 s0, 0x80000000, 1", 2**31 - 1, 1),
        ("s_add_u32 s0, -1, 1 / s_addc_u32 s0, 5, 0", 6, 0),
        ("s_sub_u32 s0, 0, 1 / s_subb_u32 s0, 5, 5", MAX, 1),
        ("s_lshl_b32 s0, 2, 31", 0, 0),
        ("s_lshr_b32 s0, 8, 33", 4, 1),
        ("s_andn2_b32 s0, 6, 3", 4, 1),
        ("s_or_not1_b32 s0, 1, -2", 1, 1),
        ("s_not_b32 s0, -1", 0, 0),
        ("s_cmp_lt_i32 -1, 0 / s_cselect_b32 s0, 7, 8", 7, 1),
        ("s_cmp_lt_u32 -1, 0 / s_cselect_b32 s0, 7, 8", 8, 0),
        ("s_cmp_lg_u32 1, 2 / s_movk_i32 s0, 0x8000", 0xFFFF8000, 1),
        ("s_cmp_eq_u32 1, 2 / s_mul_hi_u32 s0, -1, -1", MAX - 1, 0),
        ("s_mov_b32 exec_lo, 3 / s_and_not1_saveexec_b32 s1, 6 / s_mov_b32 s0, exec_lo", 4, 1),
        ("s_mov_b32 exec_lo, 3 / s_and_saveexec_b32 s0, 4", 3, 0),
        ("s_and_b32 exec_lo, 5, 7 / v_cmp_ge_u32_e64 s0, v0, 0", 5, 1),
        ("v_cmpx_gt_u32_e64 3, v0 / s_and_b32 s0, exec_lo, -1", 7, 1),
        ("v_add_co_u32 v1, vcc_lo, -2, v0 / s_not_b32 s0, vcc_lo", 3, 1),
    ],
)
def test_scalar_results_and_flags(statements, s0, scc):
    waves = after(statements)
    assert (value(waves, Register(False, 0)), value(waves, SCC)) == ([s0], [scc])


@pytest.mark.parametrize(
    ("statements", "v1"),
    [
        ("s_mov_b32 exec_lo, 5 / v_mov_b32_e32 v1, 9", [9, POISON, 9]),
        ("v_subrev_nc_u32_e32 v1, 1, v0", [MAX, 0, 1]),
        ("v_sub_u32_e32 v1, 1, v0", [1, 0, MAX]),
        ("v_cndmask_b32_e64 v1, 7, v0, 6", [7, 1, 2]),
        ("v_add_co_ci_u32_e64 v1, null, 10, v0, 2", [10, 12, 12]),
        ("v_add3_u32 v1, v0, v0, -1", [MAX, 1, 3]),
        ("v_xad_u32 v1, v0, 1, 10", [11, 10, 13]),
        ("v_lshl_add_u32 v1, v0, 4, 1", [1, 17, 33]),
        ("v_add_lshl_u32 v1, v0, 1, 4", [16, 32, 48]),
        ("v_lshrrev_b32_e32 v1, v0, 8", [8, 4, 2]),
        ("v_mad_u64_u32 v[0:1], null, v0, -1, 1", [0, 1, 1]),
        ("v_mov_b32 v1, 7 / v_dual_mov_b32 v0, v1 :: v_dual_mov_b32 v1, v0", [0, 1, 2]),
        ("s_mov_b32 vcc_lo, 2 / v_dual_cndmask_b32 v1, 7, v0 :: v_dual_mov_b32 v2, 0", [7, 1, 7]),
    ],
)
def test_vector_results(statements, v1):
    assert value(after(statements), Register(True, 1))[:3] == v1


def run(statements, **options):
    """Run two waves on one buffer of 8 words, whose address is in s[2:3]. s4 is the block's id."""
    text = "f:\ns_load_b64 s[2:3], s[0:1], 0x0\n" + statements.replace(" / ", "\n")
    launch = Launch("f", (2, 1, 1), 4, {"data": bytes(32)})
    buffers = emulate(parse(text, "f"), Descriptor(32, 8, 0, {0: 4}), launch, **options)
    return list(struct.unpack("<8I", buffers["data"]))


def test_waves_that_branch_apart_each_go_their_own_way():
    assert run(
        "v_lshl_add_u32 v1, s4, 2, v0 / v_lshlrev_b32 v1, 2, v1 / v_mov_b32 v2, 1 / "
        "s_cmp_eq_u32 s4, 0 / s_cbranch_scc1 .L1 / v_mov_b32 v2, 2 / .L1: / "
        "global_store_b32 v1, v2, s[2:3] / s_endpgm"
    ) == [1, 1, 1, 1, 2, 2, 2, 2]


def test_a_d16_load_keeps_the_upper_half_and_a_plain_one_clears_it():
    assert run(
        "v_mov_b32 v0, 0 / v_mov_b32 v1, -1 / v_mov_b32 v2, -1 / "
        "global_load_d16_b16 v1, v0, s[2:3] / global_load_u16 v2, v0, s[2:3] / "
        "global_store_b64 v0, v[1:2], s[2:3] offset:8 / s_endpgm"
    )[2:4] == [0xFFFF0000, 0]


@pytest.mark.parametrize(
    ("statements", "words"),
    [
        (
            "s_load_b32 s5, s[2:3], 0x20",
            "a read at byte 32 of data is outside its 32 bytes (line 3",
        ),
        ("global_store_b16 v0, v0, s[2:3] offset:-2", "a write at byte -2 of data"),
        ("s_add_u32 s2, s2, 16 / s_load_b32 s5, s[2:3], 0x0", "is outside"),  # the carry is lost
        ("global_load_b32 v1, v[2:3], off", "at 0xdeadbeefdeadbeef is in no buffer"),
        (".L1: / s_branch .L1", "did not end within 50 steps"),
        ("s_mov_b32 s5, 0", "ran past its last instruction"),
    ],
)
def test_faults_of_the_kernel(statements, words):
    with pytest.raises(KernelFault, match=re.escape(words)):
        run(statements, max_steps=50)


@pytest.mark.parametrize(
    "statement",
    [
        "v_mul_f32 v1, v0, v0",
        "v_add_nc_u32_e64 v1, v0, v0 clamp",
        "v_pk_mov_b32 v[2:3], s[0:1], s[0:1] op_sel:[1,0]",
        "global_load_b32 v1, v0, s[2:3] scale_offset",
        "v_mov_b32 v1, 1.0",
        "v_mov_b32 v256, 0",
        "v_mov_b32 v[1:2], 0",
        "s_mov_b32 s5, v0",
        "s_branch .Lnowhere",
        ".long 0xbf810000",
        "v_mov_b32 v1, " + "v0, " * 200,
        " / ".join(["s_endpgm"] * 10_001),
    ],
    ids=lambda statement: statement[:40],
)
def test_what_is_not_modelled_is_refused_and_never_guessed(statement):
    with pytest.raises(Unsupported):
        run(f"{statement} / s_endpgm")


@pytest.mark.parametrize("offset", [0, 4, 56, 58], ids=["lds", "scratch", "pointers", "preload"])
def test_a_descriptor_that_asks_for_more_is_refused(offset, kernel):
    code = (kernel / "gfx942.hsaco").read_bytes()
    assert read_descriptor(code, "split_qkv_b16") == Descriptor(64, 40, 0, {0: 2, 1: 3})
    plain = symbol_bytes(code, "split_qkv_b16.kd")
    greedy = bytearray(plain)
    greedy[offset] |= 2
    with pytest.raises(Unsupported):
        read_descriptor(code.replace(plain, greedy), "split_qkv_b16")


def form(token):
    return token[:1], "_" in token, "[" in token


def test_fuzzed_text_runs_or_stops_with_a_reason(kernel):
    launch = Trial.of(SplitQkvOp(2, 3, 1, "f16")).launch()
    rng, endings = random.Random(5), Counter()
    odd = ["", ",", "::", ":", "\n", "-1", "9" * 30, "v[9:1]", "s[0:105]", "exec", "٣", "\0", "off"]
    for arch in ("gfx942", "gfx1100"):
        descriptor = read_descriptor((kernel / f"{arch}.hsaco").read_bytes(), launch.kernel)
        text = (kernel / f"{arch}.s").read_text().partition(".section")[0]
        tokens = re.split(r"([\s,]+)", re.sub(r";.*|\ts_(wait|delay).*", "", text))
        for _ in range(80):
            fuzzed = list(tokens)
            for _ in range(rng.randint(1, 3)):
                place = rng.randrange(0, len(tokens), 2)
                # A word of the same form gets past the parser, and so reaches the rest.
                alike = [token for token in tokens if form(token) == form(tokens[place])]
                fuzzed[place] = rng.choice(rng.choice([alike, alike, alike, tokens, odd]))
            try:
                emulate(parse("".join(fuzzed), launch.kernel), descriptor, launch, max_steps=300)
                endings["ran"] += 1
            except (KernelFault, Unsupported) as stop:
                endings[type(stop)] += 1
    assert set(endings) == {"ran", KernelFault, Unsupported}


def test_a_fuzzed_code_object_is_read_or_refused_with_a_reason(kernel):
    code, rng = (kernel / "gfx1100.hsaco").read_bytes(), random.Random(5)
    tables = [*range(0x200), *range(len(code) - 0x300, len(code))]
    read = 0
    for _ in range(100):
        fuzzed = bytearray(code[: rng.choice([len(code)] * 4 + [rng.randrange(len(code))])])
        for place in rng.sample(tables, 8):
            fuzzed[place : place + 1] = rng.choice([b"\0", b"\xff", rng.randbytes(1)])
        with suppress(KernelFault, Unsupported):
            read += read_descriptor(bytes(fuzzed), "split_qkv_b32").lanes == 32
    assert 0 < read < 100
