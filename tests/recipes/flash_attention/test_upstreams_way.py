"""Building as setup.py does. That takes hours, so a script notes the commands in hipcc's place."""

import dataclasses
import json
import zipfile

import pytest

from gfxsmith.base.events import WarningEvent
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import build_with_hook, describe
from tests.support import ck

pytestmark = pytest.mark.rig

NOTING_COMPILER = """#!/bin/sh
echo "jobs=$MAX_JOBS $*" >> "$0.log"
while [ "$1" != -o ]; do shift; done
printf '!<arch>\\n' > "$2"
"""


def test_the_upstream_builder_leaves_the_engine_nothing_and_guards_the_glue(
    rocm_torch_python, tmp_path
):
    job = ck.recipe_job(tmp_path, rocm_torch_python, options={"builder": "upstream"})
    assert describe(job, limits=Limits(), emit=[].append).units == ()
    glue = (job.source / "csrc/flash_attn_ck/mha_fwd_kvcache.cpp").read_text()
    assert "does not support leftpad_k" in glue and "TORCH_CHECK(fmha_fwd_splitkv(" in glue


def test_unrecognized_code_is_announced_and_built_upstreams_way(rocm_torch_python, tmp_path):
    compiler = tmp_path / "hipcc"
    compiler.write_text(NOTING_COMPILER)
    compiler.chmod(0o755)
    job = ck.recipe_job(tmp_path, rocm_torch_python, options={"head-dims": (160, 192)})
    job = dataclasses.replace(job, env={**job.env, "PYTORCH_NVCC": str(compiler)})
    generator = job.source / ck.CK / ck.FMHA / "codegen/ops/fmha_fwd.py"
    generator.write_text(generator.read_text().replace("t.data_type.compare(", "t.type_is("))

    events = []
    limits = Limits(jobs=2, memory_bytes=3 * 10**9)
    wheel = build_with_hook(job, limits=limits, objects_dir=tmp_path / "cache", emit=events.append)

    (caution,) = (event.text for event in events if isinstance(event, WarningEvent))
    assert "does not switch on the type" in caution and "upstream's way" in caution
    commands = compiler.with_suffix(".log").read_text().splitlines()
    assert len(commands) > 600
    assert all(line.startswith("jobs=1 ") and "--offload-arch=gfx942" in line for line in commands)
    assert (
        sum("_d128_" not in line and "_d256_" not in line for line in commands) == 11
    )  # the glue and the dispatchers
    assert all(("early-inline-all" in line) == job.toolchain.from_amd for line in commands)
    assert "does not support softcap" in (job.source / "csrc/flash_attn_ck/mha_bwd.hip").read_text()
    record = json.loads(zipfile.ZipFile(wheel).read("flash_attn/gfxsmith_build.json"))
    assert (record["builder"], record["tiles"]) == ("upstream", [128, 256])
