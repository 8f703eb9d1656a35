"""The Python, the override, and where ROCm comes from, as a plan has them."""

from dataclasses import replace

import pytest

from gfxsmith.base.errors import ResolveError, UsageError
from gfxsmith.catalog.catalog import ComponentSpec
from gfxsmith.catalog.load import load_catalog
from gfxsmith.hardware.arch import Known
from gfxsmith.operations.request import OWN_PYTHON
from gfxsmith.packages.interpreter import behind_shim
from gfxsmith.planner.plan import Request
from gfxsmith.planner.solver import resolve
from tests.support.index import torch_files, wheel
from tests.support.rocms import packed, rocm_folder
from tests.support.world import gadget, venv

POSED = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}


def linked_to_rocm(user, **keys):
    gadget(user, needs=["rocm"], build={"compiler": "hip"}, **keys)


def test_a_component_moves_the_python_to_one_that_is_installed_if_it_can(planner, tmp_path):
    gadget(planner, when={"python": f"!={OWN_PYTHON}.*,>=3.12"})
    plan = planner.plans("gadget", "torch")
    assert plan.stack.name == "rocm-10.1"
    assert plan.python != OWN_PYTHON
    assert plan.python_why.startswith(f"not {OWN_PYTHON}: gadget needs Python")
    assert plan.python_why.endswith("uv provides it")

    (tmp_path / ".local/share/uv/python/cpython-3.14.1-linux-x86_64-gnu").mkdir(parents=True)
    if OWN_PYTHON != "3.14":
        assert planner.plans("gadget").python == "3.14"
    with pytest.raises(ResolveError, match="needs python"):
        planner.plans("gadget", python=OWN_PYTHON)


def test_a_wheel_is_worth_another_python_but_not_to_an_environment_that_has_one(planner):
    wheel = {"package": "gadget", "when": {"python": "==3.14.*"}}
    source = {"source": {"path": "."}, "version": "1"}
    catalog = load_catalog([planner.writes_recipe("gadget", variant=[wheel, source])])
    request = Request((ComponentSpec("gadget"),), Known("gfx942"), ("gfx942",), pythons=("3.12",))
    assert resolve(request, catalog).python == "3.14"
    assert resolve(replace(request, recorded_python="3.12"), catalog).python == "3.12"


def test_the_python_behind_a_pyenv_shim_is_found(tmp_path):
    names = ["shims/python3.12", *(f"versions/3.12.{n}/bin/python3.12" for n in (9, 10))]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch(0o755)
    environ = {"PATH": str(tmp_path / "shims")}
    assert behind_shim("3.12", environ) == tmp_path / names[-1]
    assert behind_shim("3.13", environ) is None


def test_the_override_is_offered_and_never_taken_unasked(planner):
    with pytest.raises(ResolveError, match="no build for gfx1032") as refusal:
        planner.plans("torch", arch="gfx1032", stack="7.2")
    assert "--gfx-override would run it as gfx1030" in refusal.value.hint

    plan = planner.plans("torch", arch="gfx1032,gfx1030", stack="7.2", gfx_override=True)
    assert (plan.build_for, plan.variables) == (("gfx1030",), POSED)
    assert "gfx1032 will run as gfx1030" in plan.warnings[-1]
    assert plan.stack_why == "asked for, with the override"

    native = planner.plans("torch", arch="gfx1032", gfx_override=True)
    assert (native.stack.name, native.variables) == ("rocm-10.1", {})
    assert "is not used" in native.warnings[-1]
    assert planner.plans("torch", arch="gfx90c", gfx_override=True).build_for == ("gfx900",)


@pytest.mark.parametrize(
    ("component", "flags"),
    [
        ("torch", {"arch": "gfx1032,gfx1100", "stack": "7.2"}),  # it would break the gfx1100
        ("torch", {"arch": "gfx1399"}),
        ("flash-attention[ck]", {"arch": "gfx1103"}),  # stacks have it; the component does not
    ],
)
def test_what_the_override_is_not_for(planner, component, flags):
    with pytest.raises(ResolveError) as refusal:
        planner.plans(component, gfx_override=True, **flags)
    assert "override" not in refusal.value.hint


def test_without_torch_the_machines_rocm_is_taken_if_it_fits(planner):
    linked_to_rocm(planner, when={"rocm": ">=6.3"})
    rocm_folder(planner.sysroot / "opt/rocm-6.2.0", "6.2.41133")
    assert planner.plans("gadget").stack.name == "rocm-10.1"

    prefix = planner.sysroot / "opt/rocm-7.0.2"  # no stack has this release
    rocm_folder(prefix, "7.0.51831", rocm="7.0.2", rocblas=["gfx1030", "gfx1100"])
    plan = planner.plans("gadget")
    assert (plan.stack.name, plan.compiler.tree.prefix) == ("local-hip-7.0", prefix)
    assert (plan.steps[0].version, plan.steps[0].requirement) == ("7.0.2", None)
    assert planner.plans("gadget", "torch").stack.name == "rocm-10.1"
    assert planner.plans("gadget", rocm="pip").stack.name == "rocm-10.1"
    assert planner.plans("rocm").stack.name == "rocm-10.1"

    assert planner.plans("gadget", arch="gfx1032").stack.name == "rocm-10.1"
    named = {"arch": "gfx1032", "rocm": str(prefix)}
    assert "no kernels for gfx1032" in planner.plans("gadget", **named).warnings[-1]
    assert planner.plans("gadget", **named, gfx_override=True).variables == POSED


@pytest.mark.parametrize("keys", [{"needs": ["rocm"]}, {"run": {"compiler": "hip"}}])
def test_a_package_may_need_a_whole_rocm_beside_a_torch_that_bundles_one(planner, keys):
    folder = planner.writes_recipe("gadget", package="gadget", **keys)
    flags = {"recipes": str(folder), "stack": "7.2"}
    assert planner.plans("gadget", "torch", **flags).compiler.provider == "none"
    prefix = rocm_folder(planner.sysroot / "opt/rocm-7.2.4", "7.2.53211")
    compiler = planner.plans("gadget", "torch", **flags).compiler
    assert (compiler.whole, compiler.tree.prefix) == (True, prefix)


@pytest.mark.parametrize(
    ("arch", "family"),
    [
        ("gfx942", "gfx94X-dcgpu"),
        ("gfx1100,gfx1102", "gfx110X-all"),
        ("gfx942,gfx950", "multiarch"),
    ],
)
def test_the_stacks_tarball_is_that_of_the_archs_family(planner, arch, family):
    tarball = planner.plans("causal-conv1d", arch=arch, rocm="tarball").compiler.tarball
    assert tarball.name == f"therock-dist-linux-{family}-10.1.0.tar.gz"


def test_a_named_tarball_chooses_the_stack_or_is_refused(planner, tmp_path):
    file = str(packed(rocm_folder(tmp_path / "rocm", "6.4.43484"), tmp_path / "ours.tar.gz"))
    assert planner.plans("causal-conv1d", rocm=file).stack.name == "rocm-6.4"
    url = "https://mirror.example/therock-dist-linux-gfx110X-all-10.0.0.tar.gz"
    assert planner.plans("causal-conv1d", rocm=url).stack.name == "rocm-10.0"
    compiler = planner.plans("causal-conv1d", rocm=file, stack="10.1").compiler
    assert compiler.provider == "none"
    assert "HIP 7.16, as torch has, and the tarball has HIP 6.4" in compiler.why
    assert not (planner.home / "cache").exists()

    (tmp_path / "page.tar.gz").write_text("<html>")
    for bad, told in [(tmp_path / "page.tar.gz", "cannot be read"), (f"{url}#sha256=1", "sha256")]:
        with pytest.raises(UsageError, match=told):
            planner.plans("rocm", rocm=str(bad))


@pytest.mark.parametrize(
    ("component", "flags", "reason", "hint"),
    [
        ("sglang", {}, "any stack: sglang: it supports gfx942, gfx950, not gfx1100", "show sglang"),
        ("cupy[prebuilt]", {}, "any stack: cupy[prebuilt]: it needs rocm ==7.0.*", "cupy[source]"),
        (
            "torch",
            {"arch": "gfx1012", "stack": "7.2"},
            "no build for gfx1012",
            "leave out --stack",
        ),
        ("torch", {"python": "3.9"}, "3.14, not 3.9", "--python"),
    ],
)
def test_a_refusal_says_each_thing_once_and_names_the_way_out(
    planner, component, flags, reason, hint
):
    with pytest.raises(ResolveError) as refused:
        planner.plans(component, **flags)
    assert " ".join(refused.value.message.split()).endswith(reason)
    assert hint in refused.value.hint


def test_a_named_stack_holds_for_a_compiler_though_the_machine_has_one(planner):
    folder = planner.writes_recipe("gadget", package="gadget", run={"compiler": "hip"})
    rocm_folder(planner.sysroot / "opt/rocm-6.4.3", "6.4.43484")
    assert planner.plans("gadget", recipes=str(folder)).stack is None
    plan = planner.plans("gadget", recipes=str(folder), stack="rocm-10.1")
    assert (plan.stack.name, plan.compiler.provider) == ("rocm-10.1", "pip")


@pytest.mark.long
def test_the_stack_offered_for_a_cpu_torch_covers_the_card(planner, tmp_path):
    cpu = wheel(tmp_path, "torch", "2.9.0", torch_files("2.9.0", hip=None))
    with pytest.raises(ResolveError) as refused:
        planner.plans("torch", arch="gfx906", into=str(venv(tmp_path / "venv", cpu)))
    assert "--stack rocm-7.2 " in refused.value.hint
