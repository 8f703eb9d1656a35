"""A limit on the version of torch, or of a companion, chooses the stack."""

import pytest

from gfxsmith.base.errors import ResolveError
from gfxsmith.hardware.arch import Known
from gfxsmith.hardware.drivers import load_drivers
from gfxsmith.hardware.host import Driver
from gfxsmith.planner.plan import Request
from gfxsmith.planner.solver import resolve
from tests.catalog.support import CATALOG

# As on PyPI: torch, torchvision, torchaudio.
RELEASES = """
    2.4.0 0.19.0 2.4.0      2.4.1 0.19.1 2.4.1      2.5.0 0.20.0 2.5.0      2.5.1 0.20.1 2.5.1
    2.6.0 0.21.0 2.6.0      2.7.0 0.22.0 2.7.0      2.7.1 0.22.1 2.7.1      2.8.0 0.23.0 2.8.0
    2.9.0 0.24.0 2.9.0      2.9.1 0.24.1 2.9.1      2.10.0 0.25.0 2.10.0    2.11.0 0.26.0 2.11.0
    2.12.0 0.27.0 2.11.0    2.12.1 0.27.1 2.11.0    2.13.0 0.28.0 2.11.0    2.14.0 0.29.0 2.11.0
    2.14.1 0.29.1 2.11.0    2.15.0 0.29.2 2.11.1
""".split()  # noqa: SIM905


def plan(words, archs="gfx942", **facts):
    wanted, names = tuple(map(CATALOG.wanted, words.split())), tuple(archs.split())
    return resolve(Request(wanted, Known(names[0]), names, **facts), CATALOG)


@pytest.mark.parametrize("trio", [RELEASES[n : n + 3] for n in range(0, len(RELEASES), 3)], ids=str)
def test_each_release_plans_with_the_companions_that_it_has_on_pypi(trio):
    pins = dict(zip(("torch", "torchvision", "torchaudio"), trio, strict=True))
    steps = plan(" ".join(f"{name}=={version}" for name, version in pins.items())).steps
    assert {s.name: s.version.partition("+")[0] for s in steps if s.name in pins} == pins


@pytest.mark.parametrize(
    ("words", "archs", "stack"),
    [
        ("torch==2.5.1", "gfx942", "rocm-6.2-torch-2.5.1"),
        ("torch==2.5.*", "gfx942", "rocm-6.2-torch-2.5.1"),
        ("torch<2.7", "gfx1101", "rocm-6.2-torch-2.6.0"),
        ("torch>=2.4", "gfx942", "rocm-10.1"),
        ("torch>=2.4", "gfx906", "rocm-7.2"),
        ("torch>=2.15", "gfx942", "rocm-10.2-torch-2.15.0"),
        ("torchvision==0.22.1", "gfx942", "rocm-6.3-torch-2.7.1"),
        ("torchaudio==2.4.1", "gfx942", "rocm-6.1-torch-2.4.1"),
        ("triton==3.2.0", "gfx942", "rocm-6.2-torch-2.6.0"),
        ("torch==2.10.0", "gfx942", "rocm-7.14-torch-2.10.0"),
        ("torch==2.10.0", "gfx1100", "rocm-7.13-torch-2.10.0"),
        ("torch==2.10.0", "gfx906", "rocm-7.1"),
        ("torch==2.9.1", "gfx942", "rocm-7.13-torch-2.9.1"),
        ("torch==2.9.1", "gfx90a gfx942", "rocm-6.4"),
        ("torch==2.9.1 torchvision==0.24.1", "gfx942", "rocm-6.4"),
    ],
)
def test_the_stack_for_a_version(words, archs, stack):
    assert plan(words, archs).stack.name == stack


def test_the_reason_leaves_out_the_stacks_of_other_versions():
    why = "the first stack with torch==2.5.1 that covers gfx942 and the components"
    assert plan("torch==2.5.1").stack_why == why


def test_an_environment_keeps_its_stack_while_that_has_the_version():
    own = "rocm-6.2-torch-2.5.1"
    assert plan("torchvision", recorded_stack=own).stack.name == own
    assert plan("torch==2.9.1", recorded_stack="rocm-6.4").stack.name == "rocm-6.4"
    moved = plan("torch==2.6.0", recorded_stack=own)
    assert f"the environment changes from stack {own} to {moved.stack.name}" in moved.warnings


def test_without_a_version_no_old_torch_is_taken():
    old = {"driver": Driver("6.0"), "drivers": load_drivers()}
    with pytest.raises(ResolveError) as refusal:
        plan("torch", **old)
    assert "-torch-" not in refusal.value.message
    assert plan("torch>=2.4", **old).stack.name == "rocm-6.2-torch-2.6.0"


def test_the_index_is_that_of_the_archs_family():
    made = plan("torch==2.8.0 causal-conv1d", "gfx1100 gfx1101")
    assert made.stack.index == "https://repo.amd.com/rocm/whl/gfx110X-all/"
    assert made.compiler.provider == "pip"
    overridden = plan("torch==2.9.1", "gfx1032", gfx_override=True)
    assert overridden.stack.index == "https://repo.amd.com/rocm/whl/gfx103X-all/"
    with pytest.raises(ResolveError, match="none for gfx90a, gfx942"):
        plan("torch", "gfx90a gfx942", stack="rocm-7.13-torch-2.9.1")


def test_a_refusal_counts_the_stacks_that_share_a_reason():
    with pytest.raises(ResolveError) as refusal:
        plan("torch>=2.4", "gfx803")
    assert len(refusal.value.message.splitlines()) == 3
    with pytest.raises(ResolveError) as refusal:
        plan("torch>=2.4 aiter", "gfx906")
    assert "rocm-6.4, 14 stacks for torch 2.4.0 to 2.14.1:" in refusal.value.message


def test_list_has_every_stack_in_few_lines(user):
    assert [stack["name"] for stack in user.asks("list").json["stacks"]] == list(CATALOG.stacks)
    said = " ".join(user.types("list").out.split())
    assert "rocm-6.2-torch-VERSION 2.6.0 2.5.1 2.5.0 builds need a system ROCm" in said
