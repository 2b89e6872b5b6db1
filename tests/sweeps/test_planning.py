"""What a command would start, given what its folder holds. Nothing here trains, or reaches SLURM."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.errors import UserError
from numscope.experiment.run import State
from numscope.experiment.run_writer import RunWriter
from numscope.experiment.sweep_folder import Sweep
from numscope.sweeps.estimate import estimate
from numscope.sweeps.local import Machine
from numscope.sweeps.planning import LaunchPlan
from numscope.sweeps.sweep import RunSize, SweepSpec
from support.planted_sweeps import sized
from support.sweeps import ADDITION, write_yaml

SIZE = RunSize(parameters=10**9, numbers=1000, fingerprint="text")


@pytest.fixture(autouse=True)
def _without_slurm(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def plan(tmp_path):
    def plan(size=SIZE, only=(), **keys):
        sweep = SweepSpec.read(write_yaml(tmp_path / "grid.yaml", **keys), tmp_path / "out")
        sweep = replace(sweep, only=only)
        return LaunchPlan.of(sized(sweep, size), Sweep(tmp_path / "out"))

    return plan


def begin(launch, *states):
    """Leave behind what a trainer would, for the first runs."""
    launch.folder.path.mkdir(exist_ok=True)
    launch.folder.write(launch.record)
    for pending, state in zip(launch.todo, states, strict=False):
        run = RunWriter(launch.folder.run(pending.entry).path)
        run.path.mkdir(parents=True)
        run.describe(
            pending.entry.config, {"fingerprint": "text", "resumes": [], "hardware": {"device": "A9", "ranks": 4}}
        )
        run.append_metrics({"step": 100, "speed/tokens_per_second": 400.0, "probe/kappa/mod10": 41.6})
        run.set_state(State(state))


def names(launch):
    return [pending.name for pending in launch.todo]


def test_only_unfinished_and_added_runs_are_started(plan):
    begin(plan(seeds=3), "finished", "running")
    assert names(plan(seeds=4, set={"train.micro_batch": 2})) == ["seed1", "seed2", "seed3"]


def test_runs_that_are_not_asked_for_stay_in_the_sweep_for_later(plan, caplog):
    keys = {"axes": {"model.arch": ["lstm", "gdn"]}, "seeds": 2}
    begin(first := plan(only=["gdn_*"], **keys), "finished")
    assert names(first) == ["gdn_seed0", "gdn_seed1"]
    second = plan(only=["*seed0", "gdn_seed1"], **keys)
    assert second.summary() == "grid: 4 runs; 1 finished, 2 to start, 1 left for later."
    assert len(second.record.runs) == 4 and not caplog.text
    with pytest.raises(UserError, match="--only gdn matches no run"):
        plan(only=["gdn"], **keys)


def test_only_takes_the_name_that_a_run_has_kept_and_answers_for_no_other_run(plan):
    begin(plan(seeds=3), "finished")
    launch = plan(only=["seed0"], axes={"optim.name": ["muon", "adamw"]}, seeds=3)
    assert (launch.asked, launch.todo, launch.deferred) == ({"seed0"}, [], 5)


def test_a_changed_run_is_refused_by_name_unless_it_never_began(plan):
    begin(plan(axes={"v": {"a": {}, "b": {"model.depth": 3}}}), "stopped")
    assert len(plan(axes={"v": {"a": {}, "b": {"model.depth": 4}}}).todo) == 2
    with pytest.raises(UserError, match=r"In a_seed0, optim\.lr is 0\.003 there and 0\.5 here"):
        plan(axes={"v": {"a": {"optim.lr": 0.5}, "b": {"model.depth": 3}}})


def test_embeddings_to_start_from_must_exist_unless_the_sweep_makes_them_or_has_them_already(plan, tmp_path):
    with pytest.raises(UserError, match=r"given\.npy, which does not exist"):
        plan(set={"init.embeddings": "given.npy"})
    assert plan(set={"init.embeddings": "out/runs/first"}).todo
    (tmp_path / "given.npy").touch()
    begin(plan(set={"init.embeddings": "given.npy"}), "stopped")
    (tmp_path / "given.npy").unlink()
    assert plan(set={"init.embeddings": "given.npy"}).todo


def test_embeddings_to_start_from_may_move_but_not_change(plan):
    for name in ("given", "moved"):
        np.save(name, np.eye(3))
    begin(launch := plan(set={"init.embeddings": "given.npy"}), "stopped")
    RunWriter(launch.folder.run(launch.todo[0].entry).path).save_embeddings(0, np.eye(3, dtype=np.float32))
    assert plan(set={"init.embeddings": "moved.npy"}).todo
    np.save("given", -np.eye(3))
    with pytest.raises(UserError, match="holds other embeddings"):
        plan(set={"init.embeddings": "given.npy"})


def test_a_store_may_move_but_not_change(plan):
    begin(plan(set={"data.store": "here"}), "finished")
    assert not plan(set={"data.store": "there"}).todo
    with pytest.raises(UserError, match="other text"):
        plan(replace(SIZE, fingerprint="other"), set={"data.store": "here"})


def test_a_new_axis_does_not_train_the_old_runs_again(plan):
    begin(plan(), "finished")
    launch = plan(axes={"optim.name": ["muon", "adamw"]})
    assert names(launch) == ["adamw_seed0"]
    assert (launch.record.runs[0].folder, launch.record.runs[0].values["optim.name"]) == ("runs/seed0", "muon")


def test_a_run_that_left_the_sweep_is_kept_and_not_started(plan, caplog):
    begin(plan(seeds=3), "stopped")
    launch = plan(seeds=[2])
    assert (names(launch), [entry.name for entry in launch.record.runs]) == (["seed2"], ["seed2", "seed0"])
    assert "seed0" in caplog.text


def test_runs_of_a_live_local_sweep_are_not_started_twice_and_a_dead_one_blocks_nothing(plan):
    begin(first := plan(seeds=2))
    with first.folder.job_lock(first.add_job("local", "code/abc", first.todo[:1])).held():
        assert names(plan(seeds=2)) == ["seed1"]
    assert names(plan(seeds=2)) == ["seed0", "seed1"]


def test_nothing_is_started_while_the_queue_cannot_be_seen(plan, capsys):
    begin(first := plan(seeds=2), "finished")
    first.write_job(first.record.new_job("train", "code/abc", ["seed0", "seed1"], "grid-train"), first.todo)
    with pytest.raises(UserError, match="squeue is not installed"):
        plan(seeds=2)
    assert main(["status", "out", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["counts"] == {"finished": 1, "unknown": 1}


def test_status_shows_progress_and_kappa_and_does_not_believe_a_dead_run(plan, capsys):
    begin(plan(seeds=2), "running")
    assert main(["status", "out"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert lines[1:4] == ["seed0 failed 100 of 1,000 42", "It was killed outright.", "seed1 not started 0 of 1,000"]


def test_status_shows_the_step_of_a_stopped_run_whose_rows_all_wait_for_a_probe(plan, capsys):
    begin(plan(), "stopped")
    run = Sweep(Path("out")).runs["seed0"]
    run.metrics_file.rename(run.pending_file)
    assert main(["status", "out", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["runs"][0]["step"] == 100


@pytest.mark.parametrize(
    ("logged", "end", "state"),
    [("Told to.", "", "stopped"), ("A later start failed.", "", "failed"), ("While it loaded.", "stopped", "stopped")],
)
def test_a_stop_is_told_from_a_failure_whatever_its_words(plan, capsys, logged, end, state):
    begin(launch := plan(), "stopped")
    RunWriter(Path("out/runs/seed0")).set_state(State.STOPPED, "Told to.")
    job = launch.add_job("local", "code/abc", launch.todo)
    Path("out", job.log(0)).write_text(f"numscope: {logged}\n")
    Path("out", job.end(0)).write_text(end)
    assert main(["status", "out", "--json"]) == 0
    (run,) = json.loads(capsys.readouterr().out)["runs"]
    assert (run["state"], run["cause"]) == (state, logged)


def test_status_shows_kappa_at_the_base(plan, capsys):
    begin(launch := plan(set=ADDITION | {"data.addition.base": 12}), "finished")
    RunWriter(launch.folder.run(launch.todo[0].entry).path).append_metrics({"step": 200, "probe/kappa/mod12": 97})
    assert main(["status", "out"]) == 0
    header, line = capsys.readouterr().out.splitlines()[:2]
    assert header.endswith("κ 12") and line.endswith("97")


def test_the_estimate_is_an_assumption_until_a_run_of_that_model_has_been_measured(plan):
    keys = {"set": {"train.tokens": 4096 * 10**7}, "axes": {"model.arch": ["gdn", "lstm"]}}
    hours = 6 * 10**9 * 4096 * 10**7 / (0.3 * 989e12) / 3600
    assert f"about {2 * hours:.0f} GPU-hours for 2 runs, from 6 × parameters" in next(estimate(plan(**keys)))
    begin(plan(**keys), "stopped")
    measured, assumed, _ = estimate(plan(**keys))
    assert (
        f"{(10**7 - 100) * 4096 / 400 * 4 / 3600:,.0f} GPU-hours for 1 run, from the speed measured on A9" in measured
    )
    assert f"about {hours:.0f} GPU-hours for 1 run" in assumed


def test_runs_divide_the_cores_and_the_gpus():
    assert Machine(at_once=3, cores=16, gpus=[], devices=1).threads == 5
    machine = Machine(at_once=3, cores=16, gpus=["4", "5", "6", "7"], devices=2)
    assert [machine.gpus_of(slot) for slot in range(3)] == ["4,5", "6,7", "4,5"]


def test_a_dry_run_needs_no_store_and_no_cluster_file_and_writes_nothing(tmp_path, capsys):
    write_yaml(tmp_path / "grid.yaml", axes={"optim.name": ["muon", "adamw"]})
    assert main(["sweep", "grid.yaml", "--out", "out", "--dry-run", "--data.store", "absent"]) == 0
    said = capsys.readouterr().out
    assert "#SBATCH --array=0-1" in said
    assert "no store yet" in said
    assert [file.name for file in tmp_path.iterdir()] == ["grid.yaml"]


@pytest.mark.parametrize(
    ("accelerator", "gpus", "flags", "units"),
    [
        ("cpu", 1, [], ["core"]),
        ("cpu", 0, ["--slurm"], ["core"]),
        ("auto", 0, [], ["core", "GPU"]),
        ("auto", 1, [], ["GPU"]),
        ("auto", 0, ["--slurm"], ["GPU"]),
        ("cuda", 0, [], ["GPU"]),
    ],
)
def test_a_dry_run_at_a_terminal_speaks_of_the_hardware_that_would_train(
    tmp_path, capsys, monkeypatch, accelerator, gpus, flags, units
):
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    write_yaml(tmp_path / "grid.yaml", set=ADDITION | {"train.accelerator": accelerator})
    assert main(["sweep", "grid.yaml", "--out", "out", "--dry-run", *flags]) == 0
    said, warned = capsys.readouterr()
    assert re.findall(r"(\w+)-hours", said) == units and not warned
    assert ("#SBATCH" in said) == bool(flags)


def test_the_time_on_cpus_is_the_work_at_an_assumed_rate(plan):
    keys = {"train.tokens": 4096 * 10**4, "train.accelerator": "cpu"}
    assert f"about {6e9 * 4096e4 / 25e9 / 3600:,.0f} core-hours for 1 run" in next(estimate(plan(set=keys)))


@pytest.mark.parametrize(
    ("settings", "flags", "complaint"),
    [
        ({"model.arch": "gnd"}, ["--dry-run"], "gdn"),
        ({}, [], "Text needs a store"),
        ({}, ["--prepare.inputs", "absent.txt"], "absent.txt"),
        (ADDITION, ["--slurm"], "needs a cluster file"),
        (ADDITION, ["--data.store", "store"], "no use for a store"),
        (ADDITION, ["--out", "."], "is not a sweep"),
    ],
)
def test_a_sweep_that_cannot_run_is_refused_before_anything_is_written(tmp_path, capsys, settings, flags, complaint):
    write_yaml(tmp_path / "grid.yaml", set=settings)
    assert main(["sweep", "grid.yaml", "--out", "out", *flags]) == 2
    assert complaint in capsys.readouterr().err
    assert [file.name for file in tmp_path.iterdir()] == ["grid.yaml"]


def test_a_flag_narrows_a_sweep_that_was_begun_without_it(plan, tmp_path):
    recipes = {"muon": {"optim.name": "muon", "optim.lr": 0.01}, "adamw": {"optim.name": "adamw"}}
    begin(plan(axes={"recipe": recipes}), "finished", "stopped")
    sweep = SweepSpec.read(tmp_path / "grid.yaml", tmp_path / "out", {"optim.name": "adamw"})
    assert [run.name for run in sweep.runs] == ["adamw_seed0"]
