"""The shipped stacks agree with each other, with their names and with the table of companions."""

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from gfxsmith.catalog.stack import rocm_tag
from tests.catalog.support import CATALOG, USUAL_STACKS

STACKS = list(CATALOG.stacks.values())
BY_VERSION = [stack for stack in STACKS if stack.by_version]
each_stack = pytest.mark.parametrize("stack", STACKS, ids=lambda stack: stack.name)


@each_stack
def test_the_companions_belong_to_its_torch_and_its_rocm(stack):
    torch = Version(stack.version_of("torch"))
    assert rocm_tag(torch) == f"rocm{stack.rocm}"
    assert stack.version_of("torchvision")
    for name, ranges in CATALOG.companions.items():
        assert stack.is_owner_of(name)
        if version := stack.version_of(name):
            fitting = SpecifierSet(ranges[f"{torch.major}.{torch.minor}"])
            assert fitting.contains(version, prereleases=True), name
            assert Version(version).local == torch.local


@each_stack
def test_it_has_one_source_of_rocm_and_the_triton_of_its_publisher(stack):
    assert bool(stack.index) != bool(stack.family_index)
    assert bool(stack.toolchain) == ("rocm" in stack.packages) != ("rocm" in stack.bundled)
    if stack.toolchain:
        assert stack.version_of("rocm") == stack.rocm
        assert stack.toolchain.endswith(f"=={stack.rocm}")
        assert stack.distribution_of("triton") == "triton"
    else:
        assert stack.index == f"https://download.pytorch.org/whl/rocm{stack.rocm}"
        is_renamed = Version(stack.torch_release) >= Version("2.10")
        expected = "triton-rocm" if is_renamed else "pytorch-triton-rocm"
        assert stack.distribution_of("triton") == expected


@each_stack
def test_each_of_its_archs_has_an_index(stack):
    assert stack.archs
    for arch in stack.archs:
        index = stack.with_index_for([CATALOG.archs.info(arch)]).index
        assert index.startswith("https://")
        assert "{" not in index


def test_those_for_one_release_are_named_for_it_and_follow_the_usual_ones_newest_first():
    assert list(CATALOG.stacks)[: len(USUAL_STACKS)] == USUAL_STACKS
    for stack in BY_VERSION:
        rocm = Version(stack.rocm)
        assert stack.name == f"rocm-{rocm.major}.{rocm.minor}-torch-{stack.torch_release}"
    order = [(Version(stack.torch_release), bool(stack.toolchain)) for stack in BY_VERSION]
    assert order == sorted(order, reverse=True)


def test_no_two_have_the_same_torch():
    assert len({stack.version_of("torch") for stack in STACKS}) == len(STACKS)
