"""Upstream's generated dispatchers beside our pruned ones, compiled and run on the CPU."""

import itertools
import re
import subprocess
from collections import namedtuple
from pathlib import Path

import pytest
from ckbuild.options import Slice
from ckbuild.selection import select

from tests.support import ck
from tests.support.toolchains import system

SLICES = {
    "full": {"softcap": True},
    "one_model": ck.ONE_MODEL,
    "padded_training": {"head-dims": (20, 80), "dtypes": ("fp16",), "deterministic": False},
    "no_cache": {"head-dims": (64, 192), "kv-cache": False, "backward": False},
}
Call = namedtuple(
    "Call",
    "api dtype head_dim group mask alibi dropout deterministic paged rope seqlen_q seqlen_k "
    "lse softcap",
    defaults=(0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0),
)
Grid = namedtuple("Grid", "compiled outcomes")
BOTH = (0, 1)


def calls_of(api, **axes):
    axes |= {"dtype": ("fp16", "bf16"), "head_dim": range(8, 257, 8)}
    for values in itertools.product(*axes.values()):
        yield Call(api, **dict(zip(axes, values, strict=True)))


def glue_calls():
    """Read from csrc/flash_attn_ck. The lengths fall on and off every tile size."""
    common = {"group": BOTH, "mask": (0, 2), "alibi": BOTH}
    common |= {"seqlen_q": (1, 16, 32, 64, 256), "seqlen_k": (77, 64, 256)}
    yield from calls_of("fwd", dropout=BOTH, **common)
    capped = common | {"softcap": (1,), "alibi": (0,)}
    yield from calls_of("fwd", **capped)
    yield from calls_of("bwd", dropout=BOTH, deterministic=BOTH, **common)
    yield from calls_of("fwd_appendkv", paged=BOTH, rope=(0, 1, 2), seqlen_q=(1, 64))
    splitkv = (c for axes in (common, capped) for c in calls_of("fwd_splitkv", paged=BOTH, **axes))
    yield from (call for call in splitkv if call.paged or not call.group)


def other_calls():
    for api in ("fwd", "fwd_splitkv"):
        yield from calls_of(api, lse=(0,), group=BOTH)
        yield from calls_of(api, softcap=(1,), alibi=(1,), group=BOTH)
    yield from calls_of("fwd", softcap=(1,), dropout=(1,), group=BOTH)
    yield from calls_of("fwd_splitkv", group=(1,), paged=(0,))


def lacking(options, call):
    """The options that leave this call out."""
    sizes = {-(-size // 8) * 8 for size in options.get("head-dims", range(1, 257))}
    uses = {
        "backward": call.api == "bwd",
        "kv-cache": call.api.endswith("kv"),
        "alibi": call.alibi,
        "dropout": call.dropout,
        "deterministic": call.deterministic,
    }
    names = {name for name, used in uses.items() if used and options.get(name) is False}
    names |= {"softcap"} if call.softcap and not options.get("softcap") else set()
    names |= {"head-dims"} if call.head_dim not in sizes else set()
    return names | ({"dtypes"} if call.dtype not in options.get("dtypes", call.dtype) else set())


def build_text(name, dispatchers, kernels=()):
    notes = (", ".join(filter(None, kernel.defines())) for kernel in kernels)
    return "\n".join(
        [
            f"namespace {name} {{",
            "template <int> float fmha_bwd(fmha_bwd_traits, fmha_bwd_args,"
            " const ck_tile::stream_config&);",
            *(re.sub(r"#include .*", "", text) for text in dispatchers),
            "void note_kernels() {",
            *(f"note(typeid(kernel<{arguments}>));" for arguments in notes),
            "}",
            "const Build build{fmha_fwd, fmha_fwd_appendkv, fmha_fwd_splitkv, fmha_bwd<2>,"
            " note_kernels};",
            "}\n",
        ]
    )


def run_grid(ck_root, generated, arch, folder):
    upstream = [path.read_text() for path in generated if path.stem.endswith("_api")]
    texts = [build_text("upstream", upstream)]
    for name, options in SLICES.items():
        selection = select(generated, Slice.from_options(options))
        texts.append(build_text(name, selection.dispatchers.values(), selection.kernels))
    names = ["upstream", *SLICES]
    texts.append(f"const Build builds[] = {{{', '.join(f'{n}::build' for n in names)}}};")
    (folder / "builds.inc").write_text("".join(texts))
    run = {"cwd": folder, "env": ck.build_env("python"), "check": True}
    flags = ["-x", "hip", f"--offload-arch={arch}", "--cuda-host-only", "-std=c++20", "-O0", "-w"]
    includes = ["-I.", f"-I{ck_root}/include", f"-I{ck_root / ck.FMHA}"]
    source = Path(__file__).with_name("dispatch_grid.hip")
    subprocess.run([system().hipcc, *flags, *includes, "-c", source, "-o", "grid.o"], **run)
    subprocess.run(["c++", "grid.o", "-o", "grid"], **run)

    calls = [*glue_calls(), *other_calls()]
    text = "".join(" ".join(map(str, call)) + "\n" for call in calls)
    output = subprocess.run(["./grid", arch], input=text, text=True, stdout=subprocess.PIPE, **run)
    lines = output.stdout.splitlines()
    compiled = {name: set(line.split()) for name, line in zip(names, lines, strict=False)}
    rows = (dict(zip(names, line.split("|"), strict=False)) for line in lines[len(names) :])
    return Grid(compiled, dict(zip(calls, rows, strict=True)))


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("release", marks=pytest.mark.rig),
        pytest.param("newer", marks=pytest.mark.slow),
    ],
)
def grid(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("grid")
    if request.param == "release":
        release, generated = map(request.getfixturevalue, ("release", "generated"))
        return run_grid(release / ck.CK, generated, "gfx942", folder)
    newer = ck.unpack_newer_ck(folder)
    generated = ck.generate(newer, folder / "generated", "--targets", "gfx1201")
    return run_grid(newer, generated, "gfx1201", folder)


def test_a_slice_picks_upstreams_kernel_or_names_the_option_to_add(grid):
    for call in glue_calls():
        outcomes = grid.outcomes[call]
        assert re.fullmatch(r"(\d+ )+", outcomes["upstream"]), call
        for name, options in SLICES.items():
            if missing := lacking(options, call):
                named = re.fullmatch(r"refused: .* --set flash-attention\.(.*)=.*", outcomes[name])
                assert named and named[1] in missing, (name, call, outcomes[name])
            else:
                assert outcomes[name] == outcomes["upstream"], (name, call)


@pytest.mark.parametrize("name", SLICES)
def test_a_slice_compiles_the_kernels_that_it_can_pick_and_no_other(grid, name):
    served = (call for call in glue_calls() if not lacking(SLICES[name], call))
    picked = {kernel for call in served for kernel in grid.outcomes[call]["upstream"].split()}
    assert picked == grid.compiled[name]


def test_a_slice_for_128_refuses_96_and_says_what_to_type(grid):
    outcome = grid.outcomes[Call("fwd", "bf16", 96, seqlen_k=77)]["one_model"]
    assert outcome.endswith("--set flash-attention.head-dims=128,96")


def test_calls_that_the_glue_never_makes_are_refused_and_not_sent_to_another_kernel(grid):
    for call in other_calls():
        outcomes = grid.outcomes[call]
        assert outcomes["full"].startswith("refused: ") or (
            outcomes["full"] == outcomes["upstream"] == "none"
        ), call
