"""A wheel's glibc floor, on libraries that gcc has made."""

import platform
import subprocess

import pytest
from packaging.version import Version

from gfxsmith.base.errors import UsageError
from gfxsmith.binaries.glibc import SymbolVersion, floor_of, is_installed
from tests.support.binaries import code_object, write_wheel
from tests.support.host_code import NEWER, OLD, PLAIN, compiled, needing

pytestmark = [
    pytest.mark.needs("gcc"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the versions are x86-64's"),
]
# A pointer in its data gives it a relative relocation.
RELOCATED = f"{OLD}static int value; int *pointer = &value;"


@pytest.fixture
def floor(tmp_path):
    def of(*files, built_on="2.99"):
        members = {f"a/{n}/{path.name}": path.read_bytes() for n, path in enumerate(files)}
        return floor_of(write_wheel(tmp_path / "a.whl", {"a/empty": b"", **members}), built_on)

    return of


def test_the_newest_symbol_of_any_file_decides(tmp_path, floor):
    old, newer = compiled(tmp_path / "old.so", OLD), compiled(tmp_path / "program", NEWER)
    assert floor(old).glibc == "2.2.5"
    assert floor(compiled(tmp_path / "usual.so", OLD.replace("__asm__", "//"))).glibc == "2.14"
    assert floor(newer, old) == floor(old, newer)
    assert floor(newer, old).needs == (
        SymbolVersion("libc.so.6", "GLIBC_2.25", "2.25", "getrandom"),
    )


@pytest.mark.needs("g++")
def test_the_cxx_library_can_decide(tmp_path, floor):
    source = "#include <string>\nvoid grow(std::string &text) { text.append(3, 'a'); }"
    found = floor(compiled(tmp_path / "a.so", source, "-lstdc++", language="c++"))
    assert (found.glibc, found.needs[0].version) == ("2.24", "GLIBCXX_3.4.21")


@pytest.mark.parametrize(
    ("soname", "version", "glibc"),
    [
        ("libc.so.6", "GLIBC_2.32", "2.32"),  # for which there is no policy
        ("libm.so.6", "GLIBC_2.77", "2.77"),
        ("ld-linux-x86-64.so.2", "GLIBC_2.35", "2.35"),
        ("libstdc++.so.6", "GLIBCXX_3.4.30", "2.35"),
        ("libstdc++.so.6", "CXXABI_1.3.15", "2.39"),
        ("libgcc_s.so.1", "GCC_12.0.0", "2.35"),
        ("libstdc++.so.6", "GLIBCXX_3.4.99", "2.99"),
        ("libc.so.6", "GLIBC_ABI_UNHEARD_OF", "2.99"),
        ("libamdhip64.so.6", "hip_6.0", "2.5"),
        ("libstdc++-1a2b.so.6", "GLIBCXX_3.4.30", "2.5"),
    ],
)
def test_what_a_version_counts_as(tmp_path, floor, soname, version, glibc):
    assert floor(needing(tmp_path, soname, version)).glibc == glibc


def test_a_version_past_every_policy_is_not_taken_for_the_old_builders(tmp_path, floor):
    library = needing(tmp_path, "libstdc++.so.6", "GLIBCXX_3.4.99")
    assert Version(floor(library, built_on="2.28").glibc) > Version("2.41")


def test_a_library_in_the_wheel_is_not_the_systems(tmp_path, floor):
    library = needing(tmp_path, "libstdc++.so.6", "GLIBCXX_3.4.30")
    assert floor(library, tmp_path / "libstdc++.so.6").needs == ()


@pytest.mark.parametrize("flags", [(), ("-nostdlib",)], ids=["named", "only in its section"])
def test_packed_relocations_need_glibc_2_36(tmp_path, floor, flags):
    source = RELOCATED.removeprefix(OLD) if flags else RELOCATED
    library = compiled(tmp_path / "a.so", source, "-Wl,-z,pack-relative-relocs", *flags)
    if b".relr.dyn" not in library.read_bytes():
        pytest.skip("needs binutils 2.38")
    assert (b"GLIBC_ABI_DT_RELR" in library.read_bytes()) == (not flags)
    assert (floor(library).glibc, floor(library).needs[0].version) == ("2.36", "GLIBC_ABI_DT_RELR")


def test_only_code_for_this_processor_has_a_floor(tmp_path, floor):
    host = compiled(tmp_path / "host.so", NEWER).read_bytes()
    files = {"kernel.hsaco": code_object("gfx942"), "cut.so": host[:200], "a.py": b"A = 1"}
    for machine in (224, 183):  # an AMD GPU, and ARM
        files[f"{machine}.so"] = host[:18] + bytes([machine]) + host[19:]
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    assert floor(*(tmp_path / name for name in files)) is None
    assert floor(compiled(tmp_path / "bare.so", PLAIN, "-nostdlib")).glibc == "2.5"


@pytest.mark.needs("readelf")
def test_readelf_agrees_on_a_large_library(floor, tmp_path):
    path = subprocess.check_output(["gcc", "-print-file-name=libstdc++.so.6"], text=True).strip()
    (link := tmp_path / "large.so").symlink_to(path)
    listed = subprocess.check_output(["readelf", "-V", path], text=True).partition("needs")[2]
    numbers = [word[6:] for word in listed.split() if word.startswith("GLIBC_2")]
    (need,) = (need for need in floor(link).needs if need.is_glibc_release)
    assert need.glibc == max(numbers, key=Version)


def test_what_is_no_wheel_is_named(tmp_path):
    (path := tmp_path / "a.whl").write_text("no zip")
    with pytest.raises(UsageError, match=r"a\.whl is truncated or damaged"):
        floor_of(path, None)


def test_a_version_is_installed_where_a_library_defines_it(tmp_path):
    user = needing(tmp_path / "has", "libstdc++.so.6", "GLIBCXX_3.4.99")
    user.rename(tmp_path / "libstdc++.so.6")  # which only asks for it
    need = SymbolVersion("libstdc++.so.6", "GLIBCXX_3.4.99", "2.99")
    assert is_installed(need, [tmp_path / "none", tmp_path, tmp_path / "has"])
    assert not is_installed(need, [tmp_path])
    assert is_installed(SymbolVersion("libstdc++.so.6", "GLIBCXX_3.4.21", "2.24"), [])
