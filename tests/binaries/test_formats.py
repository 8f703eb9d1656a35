import pytest

from gfxsmith.binaries.scan import scan
from tests.support import binaries as make
from tests.support.code_objects import code_objects

PLAIN = make.bundle("gfx942:sramecc+:xnack-", "gfx1100")
FORMS = {
    "bundle": PLAIN,
    "library": make.library(PLAIN),
    "static library": make.static_library(b"odd", make.library(PLAIN)),
    **{
        f"version {version} {method}": make.library(
            make.compressed(PLAIN, version=version, method=method)
        )
        for version in (1, 2, 3)
        for method in ("zlib", "zstd")
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_targets_and_code(scanned, tmp_path, form):
    found = scanned(FORMS[form])
    assert found.targets == ("gfx1100", "gfx942")
    assert found.files[0].target_ids == ("gfx1100", "gfx942:sramecc+:xnack-")
    (code,) = code_objects(tmp_path / "lib.so", "gfx1100")
    assert code.data == make.code_object("gfx1100")


@pytest.mark.parametrize("align", [1, 4096])
def test_plain_and_compressed_bundles_mix(scanned, align):
    library = make.library(
        make.compressed(make.bundle("gfx90a", "gfx942"), version=1),
        make.bundle("gfx942"),
        make.compressed(make.bundle("gfx942", "gfx950"), version=1, method="zlib"),
        make.compressed(make.bundle("gfx942", "gfx1201"), version=2),
        align=align,
    )
    (file,) = scanned(library).files
    assert file.targets == ("gfx1201", "gfx90a", "gfx942", "gfx950")
    assert file.common_targets == ("gfx942",)


def test_a_magic_inside_code_starts_no_bundle(scanned):
    outer = make.bundle_of({"hipv4-amdgcn-amd-amdhsa--gfx942": b"BC" + make.bundle("gfx900")})
    assert scanned(make.library(outer)).targets == ("gfx942",)


@pytest.mark.parametrize(
    ("entry", "targets"),
    [
        ("hip-amdgcn-amd-amdhsa-gfx906", ("gfx906",)),
        ("hip-amdgcn-amd-amdhsa--gfx10-3-generic", ("gfx10-3-generic",)),
        ("openmp-amdgcn-amd-amdhsa--gfx90a:xnack+", ("gfx90a",)),
        ("hip-spirv64-amd-amdhsa--amdgcnspirv", ("amdgcnspirv",)),
        ("openmp-nvptx64-nvidia-cuda--sm_80", ()),
    ],
)
def test_entry_ids(scanned, entry, targets):
    assert scanned(make.bundle_of({entry: b"code"})).targets == targets


@pytest.mark.parametrize("target", ["gfx90a:sramecc-:xnack+", "gfx12-generic", "gfx1399"])
def test_a_bare_code_object(scanned, target):
    assert scanned(make.code_object(target)).files[0].target_ids == (target,)


def test_a_library_without_device_code_has_no_files(scanned):
    assert scanned(make.elf([(".text", b"\xc3")])).files == ()


def test_a_wheel_and_its_unpacked_folder_agree(tmp_path):
    files = {
        "pkg/__init__.py": b"",
        "pkg/host.so": make.elf([(".text", b"\xc3")]),
        "pkg/ops.so": make.library(PLAIN),
        "pkg/weights.bin": make.code_object("gfx1201"),
    }
    found = scan(make.write_wheel(tmp_path / "pkg.whl", files))
    assert [file.path for file in found.files] == ["pkg/ops.so", "pkg/weights.bin"]
    assert found.targets == ("gfx1100", "gfx1201", "gfx942")
    assert scan(make.write_tree(tmp_path / "tree", files)) == found


def test_a_folder_of_wheels(tmp_path):
    make.write_wheel(tmp_path / "a.whl", {"a/ops.so": make.library(PLAIN)})
    assert [file.path for file in scan(tmp_path).files] == ["a.whl/a/ops.so"]


def test_links_are_counted_once_and_loops_end(tmp_path):
    root = make.write_tree(tmp_path / "env", {"lib/libx.so.1": make.library(PLAIN)})
    make.write_tree(tmp_path, {"outside.so": make.library(PLAIN)})
    links = {"libx.so": "libx.so.1", "loop": "..", "gone": "none", "far.so": "../../outside.so"}
    for name, target in links.items():
        (root / "lib" / name).symlink_to(target)
    assert [file.path for file in scan(root).files] == ["lib/far.so", "lib/libx.so.1"]
