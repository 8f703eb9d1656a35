"""Kernels from our batches against the same files compiled alone by upstream's own commands."""

import random
import re
import subprocess

import pytest

from gfxsmith.base.events import discard
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import describe
from tests.support import ck

ARCH = "gfx942"
TRAINING = {"head-dims": (64,), "dtypes": ("bf16",)}
# The glue never takes a batch-mode split-KV kernel whose kHasUnevenSplits is false.
EVEN_SPLITS = re.compile(r"TileFmhaFwdSplitKVTraits<(?:[^,]+, ){10}false,")


def without_scalar_code(instructions):
    """Barriers and waits stay, since CK's pipelines depend on them."""
    kept = re.compile(r"(?!s_)|s_barrier|s_waitcnt")
    return [line for line in instructions if kept.match(line)]


def assert_same_kernels(ours, alone):
    """In a batch, constants lie at other offsets, and index arithmetic may be rearranged."""
    assert alone.keys() & ours.keys()
    for name, upstreams in alone.items():
        if name in ours:
            assert without_scalar_code(ours[name]) == without_scalar_code(upstreams)
            assert len(ours[name]) == pytest.approx(len(upstreams), rel=0.01)
        else:
            demangle = ["c++filt", "--no-recursion-limit", name]
            assert EVEN_SPLITS.search(subprocess.check_output(demangle, text=True))


@pytest.mark.slow
def test_batched_kernels_have_upstreams_vector_matrix_and_memory_code(rocm_torch_python, tmp_path):
    job = ck.recipe_job(tmp_path, rocm_torch_python, archs=[ARCH], options=TRAINING)
    description = describe(job, limits=Limits(), emit=discard)
    kinds = ck.by_kind(unit.source.stem for unit in description.units if unit.kernels)
    assert len(kinds) == 7
    # Two of each kind are batched. The later one, which follows its neighbour, is compared.
    pairs = [sorted(random.Random(kind).sample(stems, 2)) for kind, stems in kinds.items()]
    objects = ck.compile_some(job, description, lambda u: any(u.source.stem in p for p in pairs))
    assert len(objects) == 2
    ours = {k: code for made in objects for k, code in ck.disassemble(made.path, ARCH).items()}

    source = ck.unpack(tmp_path / "untouched")
    commands = ck.upstream_commands(source, rocm_torch_python, [ARCH], tiles="64")
    for _, stem in pairs:
        argv = commands[stem]
        subprocess.run(argv, env=job.env, check=True, capture_output=True)
        assert_same_kernels(ours, ck.disassemble(argv[argv.index("-o") + 1], ARCH))
