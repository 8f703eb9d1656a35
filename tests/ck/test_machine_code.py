"""Kernels from our batches against the same files compiled alone by upstream's own commands."""

import difflib
import random
import re
import subprocess

import pytest

from gfxsmith.builder.hook import describe
from gfxsmith.events import discard
from gfxsmith.model.toolchain import Limits
from tests.support import ck

ARCH = "gfx942"
TRAINING = {"head-dims": (64,), "dtypes": ("bf16",)}
# The glue never takes a batch-mode split-KV kernel whose kHasUnevenSplits is false.
EVEN_SPLITS = re.compile(r"TileFmhaFwdSplitKVTraits<(?:[^,]+, ){10}false,")


def differing(ours, upstreams):
    lines = difflib.unified_diff(upstreams, ours, n=0, lineterm="")
    return [line for line in lines if re.match(r"[-+]\w", line)]


@pytest.mark.slow
def test_batched_kernels_have_upstreams_machine_code(rocm_torch_python, tmp_path):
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
    differences = {}
    for _, stem in pairs:
        argv = commands[stem]
        subprocess.run(argv, env=job.env, check=True, capture_output=True)
        alone = ck.disassemble(argv[argv.index("-o") + 1], ARCH)
        assert alone.keys() & ours.keys(), stem
        for number, (name, instructions) in enumerate(alone.items()):
            if name in ours:
                differences[stem, number] = differing(ours[name], instructions)
                print(f"{stem}: {len(instructions)} instructions", *differences[stem, number])
            else:
                assert EVEN_SPLITS.search(
                    subprocess.check_output(["c++filt", "--no-recursion-limit", name], text=True)
                )
    assert {kernel: lines for kernel, lines in differences.items() if lines} == {}
