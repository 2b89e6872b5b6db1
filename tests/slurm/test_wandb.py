"""Every run of a sweep has the rows of its metrics.jsonl in W&B: here and on a real SLURM, online and offline."""

import json

import pytest

from numscope.experiment.run import Run
from support import wandb_offline, wandb_server
from support.private_slurm import private_slurm
from support.sweeps import (
    ADDITION,
    HOSTILE,
    NUMSCOPE,
    TINY,
    UNPROBED,
    finish,
    run_printed_sync,
    start,
    wait_for,
    write_yaml,
)
from support.training import tiny_store

pytestmark = pytest.mark.slow


@pytest.fixture
def server(tmp_path):
    with wandb_server.serving(tmp_path) as server:
        yield server


@pytest.fixture
def out(tmp_path):
    return tmp_path / f"out {HOSTILE} [*]"


def numscope(*arguments, cwd, **environment):
    return "".join(finish(start(*NUMSCOPE, *arguments, cwd=cwd, **environment)))


def states(out):
    return [run["wandb"] for run in json.loads(numscope("status", out, "--json", cwd=out))["runs"]]


def test_the_runs_branches_and_baselines_of_one_worker_are_whole_and_apart_also_under_an_agent(server, out, tmp_path):
    settings = TINY | {"data.store": str(tiny_store(tmp_path / "store", numbers=20)), "train.steps": 10}
    keys = {"branches": {"init.step": [4]}, "baselines": ["frequency"]}
    write_yaml(tmp_path / "grid.yaml", set=settings | {"wandb.mode": "auto", "wandb.project": "ours"}, seeds=2, **keys)
    environment = server.environment | {"WANDB_SWEEP_ID": "sweep001", "WANDB_RUN_ID": "trial001"}
    printed = numscope("sweep", "grid.yaml", "--out", out, "--jobs", 1, cwd=tmp_path, **environment)

    runs = list((out / "runs").iterdir())
    for run in runs:
        server.assert_has_every_row(run)
        assert server.run(run).about["displayName"] == run.name and server.run(run).about["project"] == "ours"
    assert len(runs) == len(server.runs) == 6 and server.run(out / "runs/seed0") is server.runs["trial001"]
    assert server.run(out / "runs/frequency_seed1").about["groupName"] == "grid/frequency"
    assert states(out) == 6 * ["sent"] and "numscope sync" not in printed


def test_a_sweep_whose_rows_are_refused_says_so_and_its_command_sends_them(server, out, tmp_path):
    write_yaml(tmp_path / "grid.yaml", set=TINY | ADDITION | {"train.steps": 2, "wandb.mode": "auto"}, seeds=2)
    server.refused = "file_stream"
    printed = numscope("sweep", "grid.yaml", "--out", out.name, "--jobs", 1, cwd=tmp_path, **server.environment)
    shown = numscope("status", ".", cwd=out)
    assert "W&B lacks rows of 2 run(s)" in printed and "W&B lacks rows of 2 run(s)" in shown
    assert states(out) == 2 * ["incomplete"]
    assert "seed1: NumscopeError: W&B did not take" in run_printed_sync(shown, server, status=1)

    server.refused = None
    assert "Sent 2 of 2" in run_printed_sync(printed, server)
    for run in (out / "runs").iterdir():
        server.assert_has_every_row(run)
    assert states(out) == 2 * ["sent"] and not list(tmp_path.rglob("pwned"))


def test_the_command_that_a_study_prints_sends_every_stage_once(server, out, tmp_path):
    stages = {"search": {"axes": {"optim.lr": [0.001, 0.003]}}, "long": {"rates": "search", "seeds": [1, 2]}}
    write_yaml(tmp_path / "study.yaml", set=TINY | UNPROBED | {"train.steps": 2}, stages=stages)
    printed = numscope("sweep", "study.yaml", "--out", out, "--only", "long_seed1", "--jobs", 1, cwd=tmp_path)
    assert "Sent 4 of 5" in run_printed_sync(printed, server)  # one run has not begun
    for run in (out / "runs").iterdir():
        server.assert_has_every_row(run)
        assert json.loads(server.run(run).about["config"])["optim"]["value"]["lr"] == Run(run).config["optim.lr"]
    requests = server.requests
    assert len(server.runs) == 4 and "Sent 0 of 5" in run_printed_sync(printed, server) and server.requests == requests


def test_a_pack_on_offline_nodes_is_synced_while_it_runs_and_after_a_requeue(server, out, tmp_path):
    axes = {"v": {"short": {"train.steps": 2}, "long": {"train.steps": 600}, "last": {"train.steps": 3}}}
    write_yaml(tmp_path / "grid.yaml", set=TINY | ADDITION, axes=axes)
    write_yaml(tmp_path / "cluster.yaml", gpus=0, cpus=1, time="1:00:00", memory="500M", pack=3)
    short, long, last = (out / "runs" / f"{name}_seed0" for name in axes["v"])
    with private_slurm() as slurm:
        printed = slurm.run(*NUMSCOPE, "sweep", "grid.yaml", "--out", out, "--slurm", cwd=tmp_path)
        element = slurm.status(out)["long_seed0"]["job"]
        wait_for(lambda: len(Run(long).rows) > 1)
        slurm.run("scancel", "--signal=STOP", element)  # so that it cannot finish meanwhile
        run_printed_sync(printed, server)
        for run in (short, long):
            server.assert_has_every_row(run)
        assert server.run(short).exit_codes[-1] == 0 and not server.run(long).exit_codes
        slurm.run("scancel", "--signal=CONT", element)
        slurm.run("scancel", "--signal=USR1", element)
        slurm.drain()
        assert [slurm.status(out)[run.name]["wandb"] for run in (short, long, last)] == ["sent", "offline", "offline"]

    assert 0 < Run(long).info["resumes"][0]["step"] < 600
    assert "Sent 2 of 3" in run_printed_sync(printed, server)
    for run in (short, long, last):
        server.assert_has_every_row(run)
        wandb_server.assert_same_rows(wandb_offline.history(run), run)
        assert server.run(run).exit_codes[-1] == 0
    assert not list(tmp_path.rglob("pwned"))


@pytest.mark.parametrize(("mode", "state"), [("offline", "offline"), ("disabled", "none")])
def test_a_sweep_obeys_what_wandb_was_told_in_the_folder_where_it_is_started(
    server, out, tmp_path, monkeypatch, mode, state
):
    monkeypatch.delenv("WANDB_MODE")
    environment = {name: value for name, value in server.environment.items() if name != "WANDB_MODE"}
    (tmp_path / "wandb").mkdir(exist_ok=True)
    (tmp_path / "wandb" / "settings").write_text(f"[default]\nmode = {mode}\n")
    write_yaml(tmp_path / "grid.yaml", set=TINY | ADDITION | {"train.steps": 2, "wandb.mode": "auto"})
    numscope("sweep", "grid.yaml", "--out", out, cwd=tmp_path, **environment)
    assert server.requests == 0 and states(out) == [state]
