"""Whether a sweep's runs fit the disk. Its free space is made up, and nothing here reaches SLURM."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from numscope.__main__ import main
from numscope.experiment import run_writer
from numscope.experiment.run_writer import RunWriter
from numscope.experiment.sweep_folder import Sweep
from numscope.slurm import submission
from numscope.sweeps.estimate import disk_bytes
from numscope.sweeps.planning import LaunchPlan, measured
from numscope.sweeps.sweep import SweepSpec
from numscope.training import recorder
from numscope.training.run import train
from support.sweeps import write_yaml
from support.training import TINY, tiny_store

GB = 10**9
COMMAND = ["sweep", "grid.yaml", "--out", "out"]


@pytest.fixture(autouse=True)
def _two_runs_at_paper_size(monkeypatch, tmp_path):
    """Each keeps 20.7 GB: 3 checkpoints of 3.84, 7 sets of weights of 1.28, and embeddings. Saving takes 3.84 more."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(submission, "sbatch", lambda script, flags: "1")
    monkeypatch.chdir(tmp_path)
    write_yaml(Path("cluster.yaml"), gpus=1)
    Path("text.txt").write_text("1 2 3")
    write_yaml(
        Path("grid.yaml"), base="paper/text", prepare={"inputs": "text.txt"}, set={"optim.name": "adamw"}, seeds=2
    )


@pytest.fixture
def leave_free(monkeypatch):
    return lambda gigabytes: monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=gigabytes * GB))


def launch(**overrides):
    sweep = SweepSpec.read("grid.yaml", Path("out"), overrides)
    return LaunchPlan.of(measured(sweep, dry=True), Sweep(Path("out")))


@pytest.mark.parametrize("flags", [[], ["--slurm"]], ids=["local", "slurm"])
def test_runs_that_cannot_fit_are_refused_before_anything_is_written(leave_free, capsys, flags):
    leave_free(44)
    assert main([*COMMAND, *flags]) == 2
    need, remedies = capsys.readouterr().err.splitlines()
    assert "need about 45 GB" in need and "44 GB free" in need and "--only" in remedies
    assert not Path("out").exists()


def test_a_dry_run_only_warns_and_keeps_the_warning_out_of_the_script(leave_free, capsys):
    leave_free(44)
    assert main([*COMMAND, "--dry-run"]) == 0
    script, warning = capsys.readouterr()
    assert warning.startswith("WARNING: The runs need about 45 GB")
    assert script.startswith("#!/bin/bash") and "WARNING" not in script


@pytest.mark.parametrize(("at_once", "is_tight"), [(None, True), (1, False)])
def test_runs_that_fit_only_if_they_save_in_turn_start_with_a_warning(leave_free, capsys, at_once, is_tight):
    leave_free(47)
    write_yaml(Path("cluster.yaml"), at_once=at_once)
    assert main([*COMMAND, "--slurm"]) == 0
    assert ("at the same time may need 49 GB" in capsys.readouterr().err) == is_tight


def test_what_stopped_runs_have_written_is_not_needed_again(leave_free, capsys):
    started = launch()
    started.folder.path.mkdir()
    started.folder.write(started.record)
    for pending in started.todo:
        (checkpoints := started.folder.run(pending.entry).checkpoints).mkdir(parents=True)
        with (checkpoints / "step-1.safetensors").open("wb") as sparse:
            sparse.truncate(20 * GB)
    leave_free(5)
    assert main([*COMMAND, "--slurm"]) == 2
    assert "need about 5.2 GB" in capsys.readouterr().err
    leave_free(6)
    assert main([*COMMAND, "--slurm"]) == 0


def test_early_weights_that_were_removed_to_make_room_are_not_asked_for_again(leave_free):
    started = launch()
    started.folder.path.mkdir()
    started.folder.write(started.record)
    for pending in started.todo:
        (run := RunWriter(started.folder.run(pending.entry).path)).path.mkdir(parents=True)
        run.describe(pending.entry.config, {})
        run.append_metrics({"step": 19_000})
    leave_free(4)
    assert main([*COMMAND, "--slurm"]) == 0


def test_runs_that_are_under_way_count_and_those_left_for_later_do_not(leave_free):
    leave_free(30)
    first = launch()
    first.folder.path.mkdir()
    command = [*COMMAND, "--slurm", "--only", "seed1"]
    with first.folder.job_lock(first.add_job("local", "code/abc", first.todo[:1])).held():
        assert main(command) == 2
    assert main(command) == 0


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize(("steps", "every", "keep"), [(11, 1, 2), (7, 2, 1), (4, 2, 2), (3, 5, 2)])
def test_the_estimate_is_within_3_percent_of_the_most_that_a_run_holds(monkeypatch, optimizer, steps, every, keep):
    keys = {"train.steps": steps, "checkpoint.every_steps": every, "checkpoint.keep": keep, "optim.name": optimizer}
    assert_estimates_hold(monkeypatch, keys)


def test_the_estimates_hold_for_a_trunk_with_named_steps_and_for_its_branches(monkeypatch):
    keys = {"train.steps": 14, "checkpoint.every_steps": 2, "checkpoint.keep": 1, "optim.decay": 0.5}
    assert_estimates_hold(monkeypatch, keys, branches={"init.step": [3, 10]})


def assert_estimates_hold(monkeypatch, keys, **sections):
    keys = TINY | keys | {"model.width": 96, "data.store": str(tiny_store(Path("store")))}
    write_yaml(Path("grid.yaml"), set=keys, **sections)
    held = []

    def write_and_weigh(path, *arguments, write=run_writer.write_checkpoint, **options):
        write(path, *arguments, **options)
        held.append(sum(file.stat().st_size for file in path.parents[1].glob("*/step-*")))

    for module in (recorder, run_writer):
        monkeypatch.setattr(module, "write_checkpoint", write_and_weigh)
    for pending in launch().todo:
        held.clear()
        train(pending.config, Path("out", pending.folder))
        assert disk_bytes(pending) == pytest.approx(max(held), rel=0.03)
