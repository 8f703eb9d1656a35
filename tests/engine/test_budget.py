import os

import pytest

from gfxsmith.base.proc import Limits
from gfxsmith.engine import resources
from gfxsmith.engine.resources import ResourceBudget, measure_resources

MIB = 2**20
SLURM_V2 = {
    "proc/self/cgroup": "0::/slurm/job_7/step_0\n",
    "proc/self/mountinfo": "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n",
    "sys/fs/cgroup/slurm/job_7/step_0/memory.max": "max\n",
    "sys/fs/cgroup/slurm/job_7/step_0/cpu.max": "max 100000\n",
    "sys/fs/cgroup/slurm/job_7/memory.max": f"{300 * MIB}\n",
    "sys/fs/cgroup/slurm/job_7/memory.stat": f"anon {90 * MIB}\nfile 99999999\nshmem {10 * MIB}\n",
    "sys/fs/cgroup/slurm/cpu.max": "50000 100000\n",
}
DOCKER_V1 = {
    "proc/self/cgroup": "5:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n2:cpuset:/\n0::/\n",
    "proc/self/mountinfo": (
        "1 0 0:1 / / rw - overlay overlay rw\n"
        "2 1 0:2 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
        "3 1 0:3 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
    ),
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{250 * MIB}\n",
    "sys/fs/cgroup/memory/memory.stat": f"rss 1\ntotal_cache 99999999\ntotal_rss {50 * MIB}\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
}


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize("files", [SLURM_V2, DOCKER_V1])
def test_control_groups_bound_what_the_user_asks_for(tmp_path, files):
    limits = Limits(jobs=64, memory_bytes=2**40)
    assert measure_resources(limits, root=lay_out(tmp_path, files)) == ResourceBudget(1, 180 * MIB)


def test_a_quota_of_minus_one_is_none(tmp_path):
    unlimited = {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}
    assert resources.cpu_quota(lay_out(tmp_path, DOCKER_V1 | unlimited)) == float("inf")


def test_the_users_limits_hold(tmp_path):
    assert measure_resources(Limits(jobs=1, memory_bytes=MIB), root=tmp_path) == ResourceBudget(
        1, MIB
    )


def test_affinity_counts():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert measure_resources(Limits()).cores == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(("job_mib", "jobs"), [(1, 8), (30, 3), (500, 1)])
def test_a_job_count_keeps_within_both(job_mib, jobs):
    assert ResourceBudget(8, 100 * MIB).jobs_for(job_mib * MIB) == jobs
