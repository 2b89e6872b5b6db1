"""The cluster file, and the script that is made from it."""

import os
import subprocess
from dataclasses import replace

import pytest

from numscope.errors import UserError
from numscope.experiment.config import Config
from numscope.experiment.sweep_folder import Job
from numscope.slurm.cluster import EXAMPLE, Cluster
from numscope.slurm.scripts import script
from support.sweeps import HOSTILE

JOB = Job("train", "jobs/1-train", "code/abc", ["first", "second"])


def read(tmp_path, text):
    (tmp_path / "cluster.yaml").write_text(text)
    return Cluster.read(tmp_path / "cluster.yaml")


def test_values_that_yaml_takes_for_numbers_reach_slurm_as_spelt(tmp_path):
    cluster = read(tmp_path, "time: 12:00:00\naccount: 0123\ngpus: 2\ngpu_type: h100\nat_once: 5\nmemory: null")
    lines = script(JOB, cluster, tmp_path, ["a", "b"]).splitlines()
    wanted = ["--time=12:00:00", "--account=0123", "--gres=gpu:h100:2", "--ntasks-per-node=2", "--array=0-1%5"]
    assert {f"#SBATCH {flag}" for flag in wanted} <= set(lines)
    assert not any("--mem" in line for line in lines)


def test_a_leading_zero_changes_no_count_and_the_warning_may_be_a_time(tmp_path):
    cluster = read(tmp_path, "cpus: 010\nwarning: 5:00\npartition: no")
    assert (cluster.cpus, cluster.warning, cluster.partition) == (10, 300, "no")


def test_the_example_gives_each_gpu_a_rank_and_insists_on_cuda():
    train = replace(Cluster.read(EXAMPLE), nodes=2).fit(Config()).train
    assert (train.devices, train.nodes, train.accelerator) == (4, 2, "cuda")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("partiton: gpu", "Did you mean partition"),
        ("time: 12h", "12:00:00"),
        ("time: 9:59", "set warning to 299 or less"),
        ("nodes: 0", "nodes cannot be '0'"),
        ("cpus: 4.000", "Write 4000"),
        ("gpus: 1:00", "gpus cannot be"),
        ("nodes: 1e9", "4096"),
        ("gpus: two", "gpus cannot be"),
        ("partition: [a, b]", "partition cannot be"),
        ('partition: "a\\nrm -r x"', "one line"),
        ("options: [--nodes=2]", "sets --nodes itself"),
        ("options: [-C a100]", "--name=value"),
        ("options: [--gres=gpu:2, --gpus-per-node=2]", "both ask for GPUs"),
        ("options: ['--gres=gpu:a100:1,gpu:h100:1']", "both ask for GPUs"),
        ("gpus: 4\noptions: [--gpus-per-node=2]", "each of 4 task"),
        ("nodes: 2\noptions: [--gpus=3]", "on 2 node"),
        ("options: [--gpus-per-task=2]", "does not give one GPU to each"),
        ("options: [--gpus-per-socket=1]", "cannot give each GPU"),
        ("options: [--tres-per-task=gres/gpu=1]", "cannot give each GPU"),
        ("gpu_type: h100\noptions: ['--gpus=a100:1']", "name different GPUs"),
        ("pack: 2\noptions: [--gpus=2]", "pack is for small runs"),
        ("setup:\n  - echo a: b", "setup cannot be"),
    ],
)
def test_a_mistake_in_a_cluster_file_is_named(tmp_path, text, complaint):
    with pytest.raises(UserError, match=complaint):
        read(tmp_path, text)


def run_script(tmp_path, cluster):
    """In bash, with an `srun` that prints its folder and its last argument."""
    (out := tmp_path / HOSTILE).mkdir()
    (srun := tmp_path / "srun").write_text('#!/bin/bash\nprintf "%s\\0" "$PWD" "${@: -1}"')
    srun.chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_ARRAY_TASK_ID": "1"}
    text = script(JOB, cluster, out, ["other", HOSTILE])
    return subprocess.run(["bash", "-c", text], cwd=tmp_path, env=environment, capture_output=True, text=True)


def test_names_and_paths_stay_text_when_the_script_runs(tmp_path):
    done = run_script(tmp_path, Cluster())
    assert done.stdout.partition("\n")[2].split("\0") == [str(tmp_path / HOSTILE), HOSTILE, ""]
    assert not list(tmp_path.rglob("pwned"))


def test_a_set_up_line_that_fails_ends_the_job(tmp_path):
    done = run_script(tmp_path, Cluster(setup=["(exit 7)", "true"]))
    assert done.returncode == 7
    assert "\0" not in done.stdout


@pytest.mark.parametrize(("cpu_options", "status"), [([], 2), (["--gres=tmp:1G,gpu:1"], 0)])
def test_a_job_that_needs_no_gpu_holds_one_only_if_the_cluster_file_asks(tmp_path, cpu_options, status):
    (tmp_path / "jobs").mkdir()
    text = script(Job("report", "jobs", "code", []), Cluster(cpu_options=cpu_options, python="true"), tmp_path, [])
    assert subprocess.run(["bash", "-c", text], env=os.environ | {"SLURM_GPUS_ON_NODE": "1"}).returncode == status
