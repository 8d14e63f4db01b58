"""The host's limit, from cgroup trees laid out as containers and Slurm lay them out."""

from pathlib import Path

import psutil
import pytest

from fnrl.training import memory_limits

JOB = "system.slice/slurmstepd.scope/job_7"
NO_LIMIT_IN_VERSION_1 = 9223372036854771712


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        pytest.param("0::/\n", {"memory.max": 1000}, 1000, id="a container"),
        pytest.param(
            f"0::/{JOB}/step_0/task_0\n",
            {
                f"{JOB}/step_0/task_0/memory.max": "max",
                f"{JOB}/step_0/memory.max": 3000,
                f"{JOB}/memory.max": 2000,
                f"{JOB}7/memory.max": 1,
            },
            2000,
            id="Slurm",
        ),
        pytest.param(
            "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/\n",
            {
                "memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1,
                "memory/slurm/job_7/memory.limit_in_bytes": 4000,
                "memory/other/memory.limit_in_bytes": 1,
            },
            4000,
            id="Slurm on version 1",
        ),
        pytest.param(
            "4:memory:/docker/abc\n", {"memory/memory.limit_in_bytes": 5000}, 5000, id="Docker on version 1"
        ),
        pytest.param("0::/pod.slice/cri:abc\n", {"pod.slice/cri:abc/memory.max": 6000}, 6000, id="a colon"),
        pytest.param("0::/user\n", {"user/memory.max": "max"}, None, id="no limit"),
        pytest.param(
            "4:memory:/\n", {"memory/memory.limit_in_bytes": NO_LIMIT_IN_VERSION_1}, None, id="none in 1"
        ),
        pytest.param(None, {}, None, id="not Linux"),
    ],
)
def test_the_tightest_limit_around_the_process_holds(membership, files, limit, monkeypatch):
    monkeypatch.setattr(memory_limits, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(memory_limits, "_CGROUPS", Path("groups"))
    if membership:
        Path("membership").write_text(membership)
    for name, content in files.items():
        Path("groups", name).parent.mkdir(parents=True, exist_ok=True)
        Path("groups", name).write_text(f"{content}\n")
    assert memory_limits.host_memory_limit() == (limit or psutil.virtual_memory().total)
