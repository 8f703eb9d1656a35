"""One kernel of every kind and type, by each clang that a ROCm from 7.0 on may have."""

import pytest

from gfxsmith.base.events import discard
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import describe
from tests.support import ck
from tests.support.code_objects import code_objects, kernel_names
from tests.support.toolchains import CLANGS, with_clang

pytestmark = pytest.mark.slow
PHILOX_MULTIPLIER = 0xD2511F53
KERNELS = (
    *("FmhaFwdKernel", "FmhaFwdSplitKVKernel", "FmhaFwdSplitKVCombineKernel"),
    *("FmhaFwdAppendKVKernel", "FmhaBwdDQDKDVKernel", "FmhaBwdOGradDotOKernel"),
    "FmhaBwdConvertQGradKernel",
)


@pytest.mark.parametrize("arch", ["gfx90a", "gfx942", "gfx950"])
@pytest.mark.parametrize("clang", CLANGS)
def test_every_kind_of_kernel_compiles(clang, arch, rocm_torch_python, tmp_path):
    options, toolchain = {"head-dims": (64,)}, with_clang(clang)
    job = ck.recipe_job(
        tmp_path, rocm_torch_python, archs=[arch], options=options, toolchain=toolchain
    )
    description = describe(job, limits=Limits(), emit=discard)
    kernels = [unit for unit in description.units if unit.kernels]
    one_of_each = {(unit.group, ck.kind_of(unit.source.stem)): unit for unit in kernels}
    objects = ck.compile_some(job, description, lambda unit: unit in one_of_each.values())
    for dtype in ("fp16", "bf16"):
        own = (made.path for made in objects if dtype in made.batch.command.name)
        names = " ".join(name for path in own for name in kernel_names(path, arch))
        assert [kind for kind in KERNELS if kind not in names] == []


def test_the_backward_pass_still_draws_its_dropout_mask(rocm_torch_python, tmp_path):
    """Without the recipe's patch, clang 24 leaves the generator out, and nothing is dropped."""
    options = {"head-dims": (64,), "dtypes": ("bf16",), "alibi": False, "kv-cache": False}
    job = ck.recipe_job(tmp_path, rocm_torch_python, options=options, toolchain=with_clang(24))
    description = describe(job, limits=Limits(), emit=discard)
    stems = ck.by_kind(unit.source.stem for unit in description.units if unit.kernels)["bwd"]
    dropping = next(stem for stem in stems if "_dropout_" in stem)
    (made,) = ck.compile_some(job, description, lambda unit: unit.source.stem == dropping)
    kernels = code_objects(made.path, "gfx942")
    assert any(PHILOX_MULTIPLIER.to_bytes(4, "little") in code.data for code in kernels)
