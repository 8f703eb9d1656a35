import pytest

from gfxsmith.binaries.scan import coverage, scan
from gfxsmith.binaries.targets import CodeFit
from tests.support import binaries as make


@pytest.mark.parametrize(
    ("target", "arch", "runs"),
    [
        ("gfx1030", "gfx1030", True),
        ("gfx1030", "gfx1032", False),
        ("gfx10-3-generic", "gfx1032", True),
        ("gfx11-generic", "gfx1151", True),
        ("gfx9-generic", "gfx906", True),
        ("gfx9-generic", "gfx90a", False),
        ("gfx9-4-generic", "gfx950", True),
        ("gfx12-generic", "gfx1250", False),
        ("gfx1250-strict", "gfx1250", False),
        ("amdgcnspirv", "gfx1250", True),
        ("gfx942", "gfx942:sramecc+:xnack-", True),
        ("gfx942:xnack-", "gfx942:sramecc+:xnack-", True),
        ("gfx942:xnack+", "gfx942:sramecc+:xnack-", False),
        ("gfx942:xnack+", "gfx942", True),
    ],
)
def test_which_gpus_a_target_runs_on(scanned, target, arch, runs):
    assert scanned(make.bundle(target)).verdict(arch).fit is (CodeFit.YES if runs else CodeFit.NO)


@pytest.mark.parametrize(
    ("targets", "arch", "evidence"),
    [
        ("gfx90a:xnack- gfx1030", "gfx1032", "no code for gfx1032 (it has gfx1030, gfx90a)"),
        ("gfx90a:xnack+", "gfx90a:xnack-", "no code for gfx90a:xnack- (it has gfx90a:xnack+)"),
        ("gfx90a:xnack+", "gfx90a", "code for gfx90a (only in mode xnack+)"),
        ("gfx90a:xnack+ gfx90a:xnack-", "gfx90a", "code for gfx90a"),
        ("gfx11-generic", "gfx1102", "code for gfx1102 (as gfx11-generic)"),
    ],
)
def test_evidence(scanned, targets, arch, evidence):
    assert scanned(make.bundle(*targets.split())).verdict(arch).evidence == f"lib.so has {evidence}"


def test_an_arch_in_some_bundles_only(scanned):
    found = scanned(make.library(make.bundle("gfx942", "gfx1100"), make.bundle("gfx942")))
    assert found.verdict("gfx942").fit is CodeFit.YES
    verdict = found.verdict("gfx1100")
    assert verdict.fit is CodeFit.PARTLY
    assert verdict.evidence == "lib.so has code for gfx1100 (in 1 of its 2 bundles)"


def test_a_generic_target_fills_in_for_an_exact_one(scanned):
    found = scanned(make.library(make.bundle("gfx1100"), make.bundle("gfx11-generic")))
    assert found.verdict("gfx1100").fit is CodeFit.YES


@pytest.mark.parametrize("subfolder", ["", "{arch}/"])
def test_kernel_files_are_judged_as_a_folder(tmp_path, subfolder):
    files = {}
    for arch in ("gfx90a", "gfx1100"):
        folder = "rocblas/library/" + subfolder.format(arch=arch)
        files[f"{folder}TensileLibrary_lazy_{arch}.dat"] = b"\x80"
        files[f"{folder}Kernels.so-000-{arch}.hsaco"] = make.code_object(arch)
    files["rocblas/library/transform.hsaco"] = make.bundle("gfx90a", "gfx1100", "gfx1030")
    files["rocblas/library/TensileLibrary_lazy_gfx942.dat.zlib"] = b"x"
    found = scan(make.write_tree(tmp_path, files))
    assert found.verdict("gfx1100").fit is CodeFit.YES
    assert found.verdict("gfx942").fit is CodeFit.NO
    without_index = found.verdict("gfx1030")
    assert without_index.lacking == ("rocblas/library",)
    assert "has no TensileLibrary index for gfx1030" in without_index.evidence


def test_a_tensile_index_without_any_kernel_is_no_code(tmp_path):
    found = scan(make.write_tree(tmp_path, {"library/TensileLibrary_lazy_gfx90a.dat": b"\x80"}))
    assert found.verdict("gfx90a").fit is CodeFit.NO


def test_coverage_of_a_distribution(tmp_path):
    files = {
        "torch/__init__.py": b"",
        "torch/lib/libtorch_hip.so": make.library(make.bundle("gfx1030", "gfx942")),
        "torch/lib/libextra.so": make.library(make.bundle("gfx942")),
    }
    root = make.write_tree(tmp_path, files)
    paths = [root / name for name in (*files, "torch/removed.so")]
    assert coverage(paths, "gfx942").fit is CodeFit.YES
    partly = coverage(paths, "gfx1030", root=root)
    assert (partly.fit, partly.lacking) == (CodeFit.PARTLY, ("torch/lib/libextra.so",))
    none = coverage(paths, "gfx1032")
    assert none.fit is CodeFit.NO
    assert none.evidence.startswith("lib/libtorch_hip.so has no code for gfx1032 (it has gfx1030,")
    assert coverage(paths[:1], "gfx942").fit is CodeFit.HOST_ONLY


SPLIT = {"torch/lib/hip.so": make.split_library("lib/hip.so", "../.kpack/torch_@GFXARCH@.kpack")}
ARCHIVES = {
    "torch/.kpack/torch_gfx942.kpack": make.kpack("gfx942", "lib/hip.so#0", "lib/hip.so#1"),
    "torch/.kpack/torch_gfx1100.kpack": make.kpack("gfx1100", "lib/hip.so#0"),
    "torch/.kpack/torch_gfx950.kpack": make.kpack("gfx950", "lib/other.so#0"),
}


@pytest.mark.parametrize("write", [make.write_tree, make.write_wheel])
def test_a_split_library_alone_is_external(tmp_path, write):
    verdict = scan(write(tmp_path / "torch", SPLIT)).verdict("gfx942")
    assert verdict.fit is CodeFit.EXTERNAL
    assert "external, and no archive was found at ../.kpack/torch_@GFXARCH@" in verdict.evidence


@pytest.mark.parametrize("write", [make.write_tree, make.write_wheel])
def test_a_split_library_is_judged_by_its_archives(tmp_path, write):
    library = scan(write(tmp_path / "torch", SPLIT | ARCHIVES)).files[-1]
    assert library.targets == ("gfx1100", "gfx942")
    assert len(library.archives) == 3
    fits = [library.verdict(arch).fit for arch in ("gfx942", "gfx1100", "gfx950")]
    assert fits == [CodeFit.YES, CodeFit.PARTLY, CodeFit.NO]


def test_archives_of_another_distribution_are_found(tmp_path):
    root = make.write_tree(tmp_path / "odd [name]", SPLIT | ARCHIVES)
    assert coverage([root / "torch/lib/hip.so"], "gfx942").fit is CodeFit.YES
