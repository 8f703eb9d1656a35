"""The fast path on CK's newer generator, in the release's tree.

The release's glue does not compile against that CK, so this stops short of a wheel.
"""

import shutil
import subprocess
from collections import Counter

import pytest
from ckbuild import symbols

from gfxsmith.base.events import discard
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import describe
from tests.support import ck

# How setup.py changed when it gained RDNA.
NEWER_SETUP_PY = {
    '"--optdim", optdim': '"--optdim", optdim, "--targets", os.environ["GPU_ARCHS"]',
    '["native", "gfx90a",': '["native", "gfx1201", "gfx90a",',
    "-std=c++17": "-std=c++20",
}


@pytest.mark.slow
def test_a_models_gfx1201_kernels_link_with_their_dispatchers_and_hold_wmma_code(
    rocm_torch_python, tmp_path
):
    job = ck.recipe_job(tmp_path, rocm_torch_python, archs=["gfx1201"])
    shutil.rmtree(job.source / ck.CK)
    ck.unpack_newer_ck(tmp_path).rename(job.source / ck.CK)
    text = (job.source / "setup.py").read_text()
    for old, new in NEWER_SETUP_PY.items():
        text = text.replace(old, new)
    (job.source / "setup.py").write_text(text)

    description = describe(job, limits=Limits(), emit=discard)
    assert description.cautions == ()
    objects = ck.compile_some(job, description, lambda unit: unit.group != "glue")
    library = tmp_path / "kernels.so"
    subprocess.run(["c++", "-shared", "-o", library, *(o.path for o in objects)], check=True)
    symbols.require_complete(library)

    kernels = ck.disassemble(library, "gfx1201")
    kinds = ("FmhaFwdKernel", "FmhaFwdSplitKVKernel", "SplitKVCombineKernel", "AppendKVKernel")
    found = Counter(kind for kind in kinds for name in kernels if kind in name)
    assert found.keys() == set(kinds) and found["FmhaFwdKernel"] == 6
    for name, instructions in kernels.items():
        has_wmma = any(line.startswith("v_wmma_f32_16x16x16_bf16") for line in instructions)
        assert has_wmma == any(kind in name for kind in kinds[:2]), name
