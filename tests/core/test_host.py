"""The memory that a job may use."""

import resource

import pytest
import torch

from numscope.core import host
from numscope.errors import UserError
from numscope.training.devices import require_memory

CPU, MB = torch.device("cpu"), 10**6
JOB_V1, JOB_V2 = "slurm/uid_1000/job_7", "system.slice/slurmstepd.scope/job_7"


@pytest.mark.parametrize(
    ("own", "job", "file", "unlimited"),
    [
        (f"5:cpu,cpuacct:/\n4:memory:/{JOB_V1}/step_0\n0::/\n", f"memory/{JOB_V1}", "memory.limit_in_bytes", 2**63),
        (f"0::/{JOB_V2}/step_0/user/task_0\n", JOB_V2, "memory.max", "max"),
    ],
    ids=["v1", "v2"],
)
def test_the_processes_of_a_job_share_the_limit_of_its_cgroup(tmp_path, monkeypatch, own, job, file, unlimited):
    (tmp_path / job / "step_0").mkdir(parents=True)
    (tmp_path / job / file).write_text(f"{1000 * MB}\n")
    (tmp_path / job / "step_0" / file).write_text(f"{unlimited}\n")
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(host, "OWN_CGROUPS", tmp_path / "own", raising=False)
    monkeypatch.setattr(host, "CGROUPS", tmp_path, raising=False)
    assert host.memory() == 1000 * MB
    require_memory(CPU, 20 * MB, ranks_per_node=1)
    with pytest.raises(UserError, match=r"Lower train\.devices"):
        require_memory(CPU, 20 * MB, ranks_per_node=2)


def test_ulimit_holds_for_each_process_and_not_for_their_sum(monkeypatch):
    limits = {resource.RLIMIT_AS: (400 * MB, resource.RLIM_INFINITY)}
    monkeypatch.setattr(resource, "getrlimit", lambda kind: limits.get(kind, (resource.RLIM_INFINITY,) * 2))
    require_memory(CPU, MB, ranks_per_node=2)
    with pytest.raises(UserError, match=r"Lower model\.width"):
        require_memory(CPU, 30 * MB, ranks_per_node=1)
