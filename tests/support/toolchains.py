"""The real compilers."""

import os
from functools import cache

from gfxsmith.base.events import discard
from gfxsmith.toolchain.downloaded import embedded_archive, provide_embedded
from gfxsmith.toolchain.installed import find_trees, open_tree, tree_at
from tests.support.downloads import downloads
from tests.support.paths import DOWNLOADS, RIG_DATA

CLANGS = (21, 22, 23, 24)  # the rig's own, and those of tests/rig/newer-clang


@cache
def embedded():
    return provide_embedded(DOWNLOADS / "toolchains", downloads(), discard)


def embedded_wheel():
    return embedded_archive(downloads())[0]


@cache
def system():
    trees = find_trees(os.environ)
    assert trees, "no hipcc: run this test inside tests/rig/rocm-root"
    return open_tree(trees[0], os.environ)


@cache
def with_clang(major):
    if major == CLANGS[0]:
        return system()
    tree = tree_at(RIG_DATA / f"clang-{major}")
    assert tree, f"no clang {major}: run tests/rig/prepare slow"
    return open_tree(tree, os.environ)
