"""Which image a lock's wheels go into."""

import pytest

from gfxsmith.base.errors import ResolveError
from gfxsmith.binaries.glibc import SymbolVersion
from gfxsmith.export.base_image import check_base, choose_base, glibc_of
from gfxsmith.planner.plan import PinnedWheel

CXX = SymbolVersion("libstdc++.so.6", "GLIBCXX_3.4.32", "2.39")
STRTOL = SymbolVersion("libc.so.6", "GLIBC_2.38", "2.38", "__isoc23_strtol")


def pinned(glibc, *needs):
    return [PinnedWheel("a.whl", "key", "sha256", glibc, needs)]


def warnings(image, wheels):
    events = []
    check_base(image, wheels, events.append)
    return [event.text for event in events]


@pytest.mark.parametrize(
    ("image", "glibc"),
    [
        ("debian:12.7-slim", "2.36"),
        (f"docker.io/library/debian:trixie@sha256:{'0' * 64}", "2.41"),
        ("python:3.13-slim-bookworm", "2.36"),
        ("rocm/dev-ubuntu-22.04:6.4", "2.35"),
        ("rocm/pytorch:rocm6.4_ubuntu24.04_py3.12", "2.39"),
        ("ubuntu", None),
        ("debian:120", None),
        ("noble.example/noble/base:13", None),
        ("ennobled:1", None),
        ("jammy-to-noble", None),
    ],
)
def test_an_images_name_may_tell_its_glibc(image, glibc):
    assert glibc_of(image) == glibc


def test_the_default_is_new_enough_for_the_wheels():
    assert choose_base("3.11", pinned(None)) == choose_base("3.12", pinned("2.36"))
    assert choose_base("3.11", pinned("2.36")) == "debian:12-slim"
    assert choose_base("3.13", []) == choose_base("3.11", pinned("2.39", CXX)) == "debian:13-slim"
    with pytest.raises(ResolveError, match=r"built on glibc 2.43, and debian:13-slim has glibc 2"):
        choose_base("3.11", pinned("2.43"))


def test_a_named_image_is_refused_only_for_what_it_cannot_have():
    made_from = "rocm/dev-ubuntu-22.04"
    assert warnings("ubuntu:24.04", pinned("2.39", CXX, STRTOL)) == []
    with pytest.raises(ResolveError, match=r"needs GLIBCXX_3.4.32 of libstdc\+\+.so.6"):
        warnings("ubuntu:22.04", pinned("2.39", CXX))
    with pytest.raises(ResolveError, match=r"glibc 2.38 \(for __isoc23_strtol\), and rocm/"):
        warnings(made_from, pinned("2.39", CXX, STRTOL))
    assert ["GLIBCXX_3.4.32" in text for text in warnings(made_from, pinned("2.39", CXX))] == [True]
    assert "is not known" in warnings("own/image", pinned("2.38", STRTOL))[0]
    assert warnings("own/image", pinned(None)) == []
