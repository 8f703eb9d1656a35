"""One kernel of every kind and type, by each clang that a ROCm from 7.0 on may have."""

import pytest

from gfxsmith.base.events import discard
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import describe
from tests.support import ck
from tests.support.code_objects import kernel_names
from tests.support.toolchains import CLANGS, with_clang

pytestmark = pytest.mark.slow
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
