"""Sweeps that branch. Nothing here reaches SLURM: sbatch and the queue are stand-ins."""

import itertools
import shutil
from pathlib import Path

import pytest

from numscope.__main__ import main
from numscope.core.scheduler import SlurmTask
from numscope.experiment.run import Run
from numscope.experiment.sweep_folder import Sweep
from numscope.slurm import submission
from numscope.sweeps import status
from numscope.sweeps.planning import LaunchPlan, measured
from numscope.sweeps.sweep import SweepSpec
from numscope.training.run import train
from support.sweeps import TINY, UNPROBED, write_yaml
from support.training import assert_identical

SET = TINY | UNPROBED | {"train.steps": 10, "checkpoint.every_steps": 4, "log.every_steps": 1, "train.threads": 1}
RATES = {"optim.lr": [0.003, 0.1]}
COMMAND = ["sweep", "grid.yaml", "--out", "out"]


@pytest.fixture(autouse=True)
def _in_a_new_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def plan(flags=None, **sections):
    write_yaml(Path("grid.yaml"), **{"set": SET} | sections)
    sweep = SweepSpec.read("grid.yaml", Path("out"), flags)
    return LaunchPlan.of(measured(sweep, dry=True), Sweep(Path("out")))


def configs(launch):
    return {run.name: run.config for run in launch.todo}


def test_each_seed_has_one_trunk_which_keeps_the_steps_that_its_branches_need():
    launch = plan(branches={"init.step": [3, 5], **RATES}, seeds=2)
    runs = configs(launch)
    assert list(runs)[:3] == ["seed0", "seed1", "then_step3_lr0.003_seed0"] and len(runs) == 10
    assert runs["seed1"].checkpoint.keep_steps == [3, 5] and runs["seed1"].init.run is None
    late = runs["then_step5_lr0.1_seed1"]
    assert (late.init.run, late.init.step, late.optim.lr) == (str(Path("out/runs/seed1").absolute()), 5, 0.1)
    assert sum(run.steps_left for run in launch.todo) == 2 * (10 + 2 * 7 + 2 * 5)


def test_a_key_may_vary_before_and_after_and_a_flag_for_it_narrows_only_the_branches():
    runs = configs(plan({"optim.lr": "0.1"}, axes=RATES, branches=RATES))
    assert {name: (config.optim.lr, config.init.step) for name, config in runs.items()} == {
        "lr0.003_seed0": (0.003, None),
        "lr0.1_seed0": (0.1, None),
        "lr0.003_then_lr0.1_seed0": (0.1, 8),
        "lr0.1_then_lr0.1_seed0": (0.1, 8),
    }


@pytest.mark.parametrize(
    ("branches", "message"),
    [
        ({"model.width": [16]}, "then_width16_seed0: A branch takes over its parent's weights"),
        ({"data.addition.base": [8]}, "needs its parent's vocabulary"),
        ({"init.step": [11], "train.steps": [20]}, "the trunk ends at step 10"),
        ({"train.steps": [8]}, "its budget of 8 steps includes its parent's"),
        ({"v": {"other": {"seed": 1}}}, "gets its seed from its trunk"),
        (["init.step"], "branches in grid.yaml cannot be"),
    ],
)
def test_a_branch_that_could_not_start_is_refused_before_the_trunk_trains(capsys, branches, message):
    write_yaml(Path("grid.yaml"), set=SET, branches=branches)
    assert main(COMMAND) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_a_finished_sweep_is_extended_by_branches_from_the_steps_that_it_kept(capsys):
    Path("out").mkdir()
    (first := plan()).save()
    train(first.todo[0].config, "out/runs/seed0")
    assert main([*COMMAND, "--train.steps", "20"]) == 2
    assert "under `branches`" in capsys.readouterr().err

    (longer,) = plan(branches={"train.steps": [20]}).todo
    assert (longer.name, longer.first_step) == ("then_steps20_seed0", 8)
    write_yaml(Path("grid.yaml"), set=SET, branches={"init.step": [3]})
    assert main(COMMAND) == 2
    assert "Give an init.step from [0, 8, 10]" in capsys.readouterr().err


def test_on_slurm_branches_wait_for_their_trunks_also_for_those_of_an_earlier_command(monkeypatch):
    ids, queued, waits = itertools.count(1), [], {}

    def sbatch(script, flags):
        options = dict(flag.split("=", 1) for flag in flags)
        queued.append(SlurmTask(options["--job-name"], str(next(ids)), 0, "PENDING", "None"))
        waits[script.parent.name] = options.get("--dependency")
        return queued[-1].job_id

    monkeypatch.setattr(submission, "sbatch", sbatch)
    monkeypatch.setattr(status, "queue", lambda names: queued)
    write_yaml(Path("cluster.yaml"), gpus=1)
    write_yaml(Path("grid.yaml"), set=SET, branches=RATES)
    assert main([*COMMAND, "--slurm", "--only", "then_lr0.1_*"]) == main([*COMMAND, "--slurm"]) == 0
    jobs = [job for job in Sweep(Path("out")).read().jobs if job.runs]
    assert [(job.runs, waits[Path(job.folder).name]) for job in jobs] == [
        (["seed0"], None),
        (["then_lr0.1_seed0"], "afterany:1"),
        (["then_lr0.003_seed0"], "afterany:1"),
    ]


@pytest.mark.slow
def test_locally_the_trunk_trains_once_before_its_branches_and_the_sweep_may_move():
    write_yaml(Path("grid.yaml"), set=SET | {"init.step": 3}, branches=RATES)
    assert main([*COMMAND, "--jobs", "2"]) == 0
    assert_identical(Path("out/runs/then_lr0.003_seed0"), Path("out/runs/seed0"))
    assert Run(Path("out/runs/seed0")).info["resumes"] == []
    shutil.move("out", "moved")
    assert main(["sweep", "grid.yaml", "--out", "moved"]) == 0
    assert len(Sweep(Path("moved")).read().jobs) == 1
