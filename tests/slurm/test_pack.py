"""Several runs in one element of a job array. test_on_slurm.py trains a pack."""

import os
import subprocess

import pytest

from numscope.core.scheduler import SlurmTask
from numscope.errors import UserError
from numscope.experiment.sweep_folder import Job, RunEntry, Sweep, SweepRecord
from numscope.slurm.cluster import Cluster
from numscope.slurm.scripts import script
from numscope.sweeps.status import SweepStatus

NAMES = [f"seed{seed}" for seed in range(7)]
JOB = Job("train", "job", "code", NAMES, "name", "12", pack=3)


def test_the_last_element_takes_the_runs_that_are_left(tmp_path):
    (srun := tmp_path / "srun").write_text('#!/bin/bash\necho "$@"')
    srun.chmod(0o755)
    text = script(JOB, Cluster(pack=3), tmp_path, NAMES)
    assert "--array=0-2\n" in text
    for element, arguments in {"1": "job 3 seed3 seed4 seed5\n", "2": "job 6 seed6\n"}.items():
        environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_ARRAY_TASK_ID": element}
        assert subprocess.check_output(["bash", "-c", text], env=environment, text=True).endswith(arguments)


def test_a_run_that_has_ended_keeps_its_own_fate_and_the_others_share_their_packs(tmp_path):
    (tmp_path / "job").mkdir()
    cancelled = "*** JOB 12 ON n1 CANCELLED AT now ***"
    files = {"0.log": "numscope: Diverged.", "0.end": "", "1.log": "", "pack-0.log": cancelled, "3.log": ""}
    for name, text in files.items():
        (tmp_path / "job" / name).write_text(text)
    record = SweepRecord("sweep", [], [RunEntry(name, name, {}, {}, 1) for name in NAMES], [JOB])
    tasks = [SlurmTask("name", "12", 1, "RUNNING", "None"), SlurmTask("name", "12", 2, "PENDING", "Priority")]
    assert [(run["state"], run["job"]) for run in SweepStatus(Sweep(tmp_path), record, tasks).to_dict()["runs"]] == [
        ("failed", "12_0"),
        ("cancelled", "12_0"),
        ("cancelled", "12_0"),
        ("running", "12_1"),
        ("queued", "12_1"),
        ("queued", "12_1"),
        ("queued", "12_2"),
    ]


def test_a_pack_of_runs_on_several_devices_is_refused():
    with pytest.raises(UserError, match="one device"):
        Cluster(pack=2, gpus=2)
