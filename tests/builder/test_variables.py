import subprocess

import pytest

from gfxsmith.builder.workspace import build_variables, ccache_variables
from gfxsmith.toolchain.toolchain import Toolchain


@pytest.mark.rig
def test_ccache_serves_a_build_in_another_folder_and_language(tmp_path):
    toolchain = Toolchain("system", ("/usr/bin/cc",), (), "", "", {})
    for language in ("C", "de_DE.UTF-8"):
        (folder := tmp_path / language).mkdir()
        (folder / "one.c").write_text("int one = 1;")
        env = build_variables({"LANG": language}, toolchain, folder / "venv", 1)
        env |= ccache_variables(env, toolchain, folder, tmp_path / "ccache")
        subprocess.run(["ccache", "cc", "-c", folder / "one.c"], cwd=folder, env=env, check=True)
    stats = subprocess.run(["ccache", "--print-stats"], env=env, capture_output=True, check=True)
    assert b"direct_cache_hit\t1\n" in stats.stdout
