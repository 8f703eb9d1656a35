import time

import psutil
import pytest

from gfxsmith.base.errors import BuildError, TimeLimitReached
from gfxsmith.base.events import Compiling, WarningEvent
from gfxsmith.base.proc import Limits
from gfxsmith.engine import run
from gfxsmith.engine.batching import LONGEST_BATCH_S, Estimates
from gfxsmith.engine.resources import ResourceBudget
from gfxsmith.engine.units import Batch, CompileCommand, Group
from tests.support.engine import manifests, signatures, unruly_env

pytestmark = pytest.mark.needs("cc", "c++")

MIB = 2**20


@pytest.fixture
def env(tmp_path):
    return unruly_env(tmp_path)


@pytest.fixture(autouse=True)
def quick_reports_on_any_machine(monkeypatch):
    monkeypatch.setattr(run, "REPORT_S", 0)
    monkeypatch.setattr(
        run, "measure_resources", lambda it: ResourceBudget(it.jobs, it.memory_bytes or 2**32)
    )


def progress(project):
    return [event for event in project.events if isinstance(event, Compiling)]


def test_the_longest_starts_first(project):
    project.group("kernels", concatenate=False)
    for name, cpu_s in {"middle": 5, "brief": 1, "longest": 9}.items():
        project.add(name, cpu_s=cpu_s)
    project.build()
    runs = sorted(manifests(project.objects_dir).values(), key=lambda it: it.usage.started_at)
    assert [each.names for each in runs] == [("longest.c",), ("middle.c",), ("brief.c",)]


@pytest.mark.parametrize(("memory_mib", "at_once"), [(4000, 2), (1000, 1)])
def test_runs_at_once_keep_within_cores_and_memory(project, memory_mib, at_once):
    project.group("kernels", memory_bytes=600 * MIB)
    project.add_many("abc")
    project.build(Limits(jobs=2, memory_bytes=memory_mib * MIB))
    assert progress(project)[0].running == at_once
    assert max(event.running for event in progress(project)) <= 2


def test_a_batch_that_does_not_compile_is_split(project):
    project.add_many("ad", text="static int twice = 1;")
    assert project.build().d() == 10
    assert project.compiled == [["a"], ["d"]]
    assert project.said(WarningEvent) == [
        "a batch of 2 files of kernels did not compile; trying it in halves"
    ]


def test_a_unit_that_does_not_compile_is_named_with_its_error(project):
    project.add_many("ab")
    project.add("bad", "no_such_name")
    with pytest.raises(BuildError, match=r"bad\.c does not compile: bad\.c:5:.*no_such_name") as it:
        project.build()
    assert "gfxsmith-batch.c" in it.value.log.read_text()
    assert project.compiled == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("header", "flag", "said"),
    [
        ("int broken = no_such_name;", "-g", "no_such_name"),
        ('#include "missing.h"', "-g", "missing.h"),
        ("", "--no-such-option", "no-such-option"),
    ],
)
def test_an_error_that_every_file_shares_ends_the_build_at_once(project, header, flag, said):
    project.header.write_text(f"#define SCALE 10\n{header}\n")
    project.groups["kernels"]["flags"].append(flag)
    project.add_many("abcdef", text="int also_wrong = neither_this;" * bool(header))
    with pytest.raises(BuildError, match=said):
        project.build()
    assert project.job.log.read_text().count("[engine] failed") == 1
    assert project.said(WarningEvent) == []


def test_a_header_that_clashes_with_itself_is_no_shared_error(project):
    (project.header.parent / "unguarded.h").write_text("static int twice = 1;\n")
    project.add_many("ab", text='#include "unguarded.h"')
    assert project.build().b() == 10


def test_a_compiler_that_is_killed_has_its_batch_split(project, env):
    project.add_many("abcd", text="// weigh 1")
    project.build(env=env)
    assert project.compiled == [["a", "b"], ["c", "d"]]
    assert "ran out of memory" in project.said(WarningEvent)[0]


def test_a_unit_that_is_killed_twice_ends_the_build(project, env):
    project.add("heavy", text="// weigh 3")
    with pytest.raises(BuildError, match=r"heavy\.c needs more memory"):
        project.build(env=env)
    assert project.said(WarningEvent) == ["heavy.c ran out of memory; it will run alone"]


def test_a_batch_past_the_budget_is_split_and_so_are_those_like_it(project, env):
    project.add_many("ab", text="// hold 90\n// sleep 0.4", cpu_s=LONGEST_BATCH_S / 2.5)
    project.add_many("cd", cpu_s=LONGEST_BATCH_S / 2.5)
    project.build(Limits(jobs=1, memory_bytes=160 * MIB), env=env)
    assert project.compiled == [["a"], ["b"], ["c"], ["d"]]
    [caution] = project.said(WarningEvent)
    assert "exceeded the memory budget" in caution


def test_the_younger_run_gives_way_when_estimates_were_too_low(project, env, tmp_path):
    project.group("kernels", memory_bytes=MIB)
    for name in "ab":
        project.add(name, text=f"// hold 90\n// sign {tmp_path / name}\n// sleep 0.7")
    project.build(Limits(jobs=2, memory_bytes=160 * MIB), env=env)
    assert "stopped to stay within the memory budget: b.c" in project.job.log.read_text()
    assert len(signatures(tmp_path / "a")) == 1
    assert 90 * MIB < max(event.memory_bytes for event in progress(project)) < 160 * MIB


def test_a_unit_past_the_budget_says_what_to_raise(project, env):
    project.add("big", text="// hold 90\n// sleep 60")
    with pytest.raises(BuildError, match="the budget is 64 MiB") as failure:
        project.build(Limits(jobs=1, memory_bytes=64 * MIB), env=env)
    assert "--memory" in failure.value.hint


@pytest.mark.parametrize("stop", [KeyboardInterrupt, TimeLimitReached])
def test_a_stopped_build_ends_its_compilers_and_resumes(project, env, tmp_path, monkeypatch, stop):
    project.group("kernels")
    project.add("quick", cpu_s=9)
    project.add("stuck", text=f"// sign {tmp_path / 'signed'}\n// await {tmp_path / 'go'}")
    now = time.monotonic

    def stop_when_stuck(event):
        if signatures(tmp_path / "signed"):
            if stop is KeyboardInterrupt:
                raise stop
            monkeypatch.setattr(time, "monotonic", lambda: now() + 3600)

    with pytest.raises(stop):
        project.build(Limits(jobs=1, deadline=now() + 600), on_event=stop_when_stuck, env=env)
    [(compiler, _)] = signatures(tmp_path / "signed")
    assert not psutil.pid_exists(compiler)
    (tmp_path / "go").touch()
    project.build(env=env)
    assert project.compiled == [["stuck"]]


def test_the_time_left_corrects_itself(project):
    project.group("kernels", cpu_s=1000)
    project.add_many("abc", kernels=2)
    project.build()
    first, *_, last = events = progress(project)
    halfway = next(event for event in events if event.kernels_done == 2)
    assert first.seconds_left == pytest.approx(3000, abs=10)
    assert 0 < halfway.seconds_left < 100
    assert last == Compiling("toy", 6, 6, 0, 0, 0, finished=True, share_done=1)


def test_progress_moves_inside_a_batch(project, env):
    project.add_many("abc", text="// spin 1", cpu_s=0.4)
    project.build(env=env)
    inside = [event for event in progress(project) if not event.finished]
    assert {(event.kernels_done, event.kernels_running) for event in inside} == {(0, 3)}
    shares = [event.share_done for event in inside]
    assert shares == sorted(shares)
    assert shares[0] < 0.2 and 0.5 < shares[-1] < 1


def one_batch(cpu_s):
    command = CompileCommand("kernels", Group(compiler="c++", cpu_s=cpu_s), "key", {}, {})
    return Batch(command, ())


def test_the_time_left_follows_the_share_of_a_core_that_compilers_get():
    estimates, batch = Estimates(), one_batch(100)
    for second in range(1, 401):
        estimates.ran(batch, second / 10, cpu_s=0.1, wall_s=1)
    assert estimates.cost(batch, 40).seconds == pytest.approx(600, rel=0.01)


def test_a_late_batch_makes_the_waiting_ones_longer_too():
    estimates, batch = Estimates(), one_batch(100)
    estimates.ran(batch, 300, cpu_s=300, wall_s=300)
    assert estimates.cost(one_batch(50)).seconds == pytest.approx(150)
    assert estimates.cost(batch, 300).seconds > 0
