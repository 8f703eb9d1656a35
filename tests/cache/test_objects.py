"""A build that one machine begins, and another finishes."""

import time
from types import SimpleNamespace

import pytest

from gfxsmith.base.errors import TimeLimitReached
from gfxsmith.base.events import Note
from gfxsmith.base.proc import Limits
from gfxsmith.builder.backends import batch_layout
from gfxsmith.engine import run
from gfxsmith.engine.objects import SharedObjects
from tests.support.engine import Project, eventually, manifests, unruly_env
from tests.support.servers import nobody_home
from tests.support.stores import Place

pytestmark = [pytest.mark.long, pytest.mark.needs("cc", "c++")]


@pytest.fixture
def project_on(machine):
    def make(*place, names="ab"):
        node = machine(*place)
        project = Project(node.home / "project", node.settings.cache_dir / "objects")
        project.node, project.shared = node, node.wheels.shared
        project.add_many(names)
        return project

    return make


@pytest.fixture
def time_limit(monkeypatch):
    """Arguments for a build whose clock passes the limit at an event, and not at a time."""

    def passes_at(condition):
        deadline = time.monotonic() + 600

        def on_event(event):
            if condition(event):
                late = SimpleNamespace(monotonic=lambda: time.monotonic() + 600, sleep=time.sleep)
                monkeypatch.setattr(run, "time", late)

        return {"limits": Limits(jobs=1, deadline=deadline), "on_event": on_event}

    return passes_at


def in_the_store(shared):
    remote = SharedObjects(shared)
    return [
        (command, manifest)
        for command in remote.commands()
        for manifest in remote.manifests(command, remote.batches(command))
    ]


def test_a_build_that_the_time_limit_stops_goes_on_elsewhere(
    place, project_on, time_limit, tmp_path
):
    first, second = project_on(place, names=""), project_on(place, names="")
    for project in (first, second):
        project.group("kernels", concatenate=False)
        project.add("quick", cpu_s=1)
        project.add("slow", 2, text=f"// await {tmp_path / 'go'}")
    env = unruly_env(tmp_path)

    def is_shared(event):
        """The object is in the store while the build still runs."""
        return event.kernels_done and eventually(lambda: in_the_store(second.shared))

    with pytest.raises(TimeLimitReached):
        first.build(**time_limit(is_shared), env=env)
    (tmp_path / "go").touch()
    library = second.build(env=env)
    assert (library.quick(), library.slow()) == (10, 20)
    assert second.compiled == [["slow"]]
    assert second.said(Note) == ["1 of the kernels came from the shared cache."]


def test_what_finished_is_sent_before_the_time_limit_ends_the_command(
    http, project_on, time_limit, tmp_path
):
    project = project_on(http, names="")
    project.group("kernels", concatenate=False)
    project.add("quick", cpu_s=1)
    project.add("slow", text="// sleep 600")
    http.server.fault = lambda method, path: time.sleep(path.endswith(".o"))
    with pytest.raises(TimeLimitReached, match="1 of 2 kernels"):
        project.build(**time_limit(lambda event: event.kernels_done), env=unruly_env(tmp_path))
    assert [manifest.names for _, manifest in in_the_store(project.shared)] == [("quick.c",)]


def test_a_damaged_object_is_compiled_again_and_replaced(place, project_on):
    first, second, third = (project_on(place) for _ in range(3))
    first.build()
    ((command, manifest),) = in_the_store(first.shared)
    first.shared.write(f"objects/{command}/{manifest.batch}/{manifest.sha256}.o", b"\x7fELF")
    assert second.build().b() == 10
    assert second.compiled == [["a", "b"]]
    assert "damaged" in second.node.cautions[0]
    assert third.build().b() == 10
    assert third.compiled == third.node.cautions == []
    assert len(manifests(third.objects_dir)) == 1
    assert batch_layout(third.job) == [
        {"group": "kernels", "units": ["a.c", "b.c"], "sha256": manifest.sha256}
    ]


def test_objects_from_before_are_shared_and_the_largest_are_taken(folder, project_on, machine):
    wide, narrow = project_on(names="abc"), project_on(names="a")
    for project in (wide, narrow):
        project.build()
        project.shared = machine(folder).wheels.shared
    wide.build()
    narrow.units.clear()
    narrow.add_many("abc")
    assert narrow.build().c() == 20
    assert narrow.compiled == []


def test_a_store_that_is_down_costs_a_build(project_on):
    with nobody_home() as url:
        project = project_on(Place("http", url))
        assert project.build().b() == 10
    assert len(project.node.cautions) == 1
