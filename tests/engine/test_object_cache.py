import json

import pytest

from gfxsmith.base.events import Compiling, WarningEvent
from gfxsmith.base.proc import Limits
from tests.support.engine import Project, manifests, object_digests

pytestmark = pytest.mark.needs("cc", "c++")


def test_units_are_batched_once_and_then_come_from_the_cache(project):
    project.add_many("abc")
    assert project.build().c() == 20
    assert project.compiled == [["a", "b", "c"]]
    assert project.build().c() == 20
    assert project.compiled == []
    assert project.events == [Compiling("toy", 3, 3, 0, 0, 0, finished=True, share_done=1)]


def test_another_folder_gives_the_same_bytes_and_hits(project, tmp_path):
    project.add_many("ab")
    project.build()
    other = Project(tmp_path / 'it\'s "$HOME" `x` é', tmp_path / "other objects")
    other.add_many("ab")
    other.build()
    assert object_digests(other.objects_dir) == object_digests(project.objects_dir) != {}
    other.objects_dir = project.objects_dir
    assert other.build().b() == 10
    assert other.compiled == []


def test_a_wider_slice_reuses_a_narrower_one_on_a_machine_of_another_size(project):
    project.add_many("bd")
    project.build(Limits(memory_bytes=2**31, jobs=1))
    project.add_many("ace")
    project.units.sort(key=lambda unit: unit["source"])
    library = project.build(Limits())
    assert sorted(name for batch in project.compiled for name in batch) == ["a", "c", "e"]
    assert (library.d(), library.e()) == (10, 20)


def test_an_object_with_unwanted_or_repeated_units_is_not_used(project):
    project.add_many("abc")
    a, b, c = project.units
    for project.units in ([a, b], [b, c]):
        library = project.build()
    assert project.compiled == [["b", "c"]]
    assert not hasattr(library, "a")
    project.units = [a, b, c]
    project.build()
    assert project.compiled in ([["a"]], [["c"]])


def test_a_new_torch_recompiles_only_what_needs_it(project):
    project.group("glue", needs_torch=True)
    project.add("kernel")
    project.add("glue", group="glue")
    project.build()
    project.build(torch_identity="torch 2")
    assert project.compiled == [["glue"]]


def test_each_input_is_in_the_key(project):
    project.add("a")
    project.build()
    project.header.write_text("#define SCALE FACTOR\n#ifndef FACTOR\n#define FACTOR 7\n#endif\n")
    assert project.build().a() == 7
    project.groups["kernels"]["flags"].append("-DFACTOR=8")
    assert project.build().a() == 8
    project.units.clear()
    project.add("a", 2)
    assert project.build().a() == 16
    for change in ({"host_identity": "gcc 99"}, {"env": project.job.env | {"CPATH": "include"}}):
        project.build(**change)
        assert project.compiled == [["a"]]


def test_headers_behind_a_link_count_and_a_loop_of_links_ends(project):
    outside = project.folder / "outside"
    outside.mkdir()
    (project.header.parent / "linked").symlink_to(outside)
    (outside / "loop").symlink_to(project.header.parent)
    project.add("a", "MORE", text='#include "linked/more.h"')
    for value in (1, 2):
        (outside / "more.h").write_text(f"#define MORE {value}\n")
        assert project.build().a() == 10 * value


def _claim_one_unit(entry):
    manifest = json.loads((entry / "manifest.json").read_text())
    (entry / "manifest.json").write_text(json.dumps(manifest | {"units": manifest["units"][:1]}))


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: (entry / "object.o").write_bytes(b"\x7fELF"),
        lambda entry: (entry / "object.o").unlink(),
        lambda entry: (entry / "manifest.json").write_text("{"),
        _claim_one_unit,
    ],
)
def test_a_damaged_entry_is_rebuilt_and_replaced(project, damage):
    project.add_many("ab")
    project.build()
    sound = object_digests(project.objects_dir)
    damage(*manifests(project.objects_dir))
    assert project.build().b() == 10
    assert project.compiled == [["a", "b"]]
    assert object_digests(project.objects_dir) == sound


def test_a_cache_that_cannot_be_written_costs_a_caution(project):
    project.objects_dir.write_text("a file in the way")
    project.add("a")
    assert project.build().a() == 10
    assert "cannot write objects to the local cache" in project.said(WarningEvent)[0]
