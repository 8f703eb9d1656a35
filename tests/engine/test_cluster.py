"""One cluster, over TLS, serves these tests. Its worker "odd" has another host compiler."""

import dask
import psutil
import pytest

from gfxsmith.base.errors import BuildError, UsageError
from gfxsmith.base.events import WarningEvent
from gfxsmith.base.proc import Limits
from gfxsmith.engine import run
from gfxsmith.toolchain.toolchain import Toolchain
from tests.support.cluster import LoopbackCluster, tls_settings
from tests.support.engine import eventually, object_digests, signatures, unruly_env

pytestmark = pytest.mark.needs("cc", "c++", "openssl")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    settings = tls_settings(folder)
    with LoopbackCluster(folder, settings) as cluster, configured(settings):
        for name in ("first", "second"):
            cluster.add_worker(name, memory="300MiB", env=unruly_env(folder))
        cluster.add_worker("odd", env={"CXX": "cc"})
        cluster.wait_for(3)
        yield cluster


def configured(settings, **more):
    return dask.config.set(dask.config.merge(dask.config.config, settings) | more)


@pytest.fixture
def limits(cluster, monkeypatch):
    monkeypatch.setattr(run, "REPORT_S", 0)
    return Limits(scheduler=cluster.address)


def test_with_no_fit_worker_each_is_refused_by_name(project, limits):
    project.group("kernels", compiler="clang")
    project.add("a")
    toolchain = Toolchain("system", ("clang",), ("ld.lld",), "clang version 3.1", "f00d" * 16, {})
    with pytest.raises(BuildError, match="no worker can compile this") as failure:
        project.build(limits, toolchain=toolchain)
    for name in ("first", "second", "odd"):
        assert f"worker {name} (tls://127.0.0.1:" in failure.value.message
    assert "the build uses clang version 3.1" in failure.value.message


def test_a_client_with_another_certificate_is_not_let_in(project, limits, tmp_path):
    project.add("a")
    stranger = configured(tls_settings(tmp_path), **{"distributed.comm.timeouts.connect": "1s"})
    with stranger, pytest.raises(BuildError, match="cannot reach the Dask scheduler"):
        project.build(limits)


def test_an_address_of_an_unknown_kind_is_a_usage_error(project):
    project.add("a")
    with pytest.raises(UsageError, match=r"cannot use 'ftp://127\.0\.0\.1:1'"):
        project.build(Limits(scheduler="ftp://127.0.0.1:1"))


def test_an_interrupt_ends_the_compiler_on_its_worker(project, limits, tmp_path):
    project.add("stuck", text=f"// sign {tmp_path / 'signed'}\n// sleep 600")

    def interrupt(event):
        if signatures(tmp_path / "signed"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        project.build(limits, on_event=interrupt)
    [(compiler, _)] = signatures(tmp_path / "signed")
    eventually(lambda: not psutil.pid_exists(compiler), timeout_s=20)


def test_a_worker_keeps_to_its_memory_limit(project, limits):
    project.add("big", text="// hold 310\n// sleep 600")
    with pytest.raises(BuildError, match=r"big\.c needs more memory.* than worker .*300 MiB"):
        project.build(limits)


def test_a_dead_worker_costs_its_batch_and_the_objects_are_the_local_ones(
    project, cluster, limits, tmp_path
):
    signed, go = tmp_path / "signed", tmp_path / "go"
    project.group("kernels")
    project.group("glue", needs_torch=True)
    project.add("held", text=f"// sign {signed}\n// await {go}", cpu_s=9)
    project.add_many("abc")
    project.add("glue", group="glue")

    def kill_its_worker(event):
        if signatures(signed) and not go.exists():
            [(_, parent)] = signatures(signed)
            [doomed] = [child for child in cluster.workers.values() if child.pid == parent]
            doomed.kill()
            go.touch()

    assert project.build(limits, on_event=kill_its_worker).c() == 20
    refusal, loss = project.said(WarningEvent)
    assert refusal.startswith("worker odd (")
    assert loss.endswith("was lost; held.c will be sent again")
    log = project.job.log.read_text()
    assert "compiled: glue.c on this machine" in log
    assert log.count("compiled: a.c on worker") == log.count("compiled: held.c on worker") == 1

    from_cluster = object_digests(project.objects_dir)
    project.objects_dir = tmp_path / "local"
    project.build()
    assert len(project.compiled) == 5
    assert object_digests(project.objects_dir) == from_cluster
