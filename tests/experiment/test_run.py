"""Reading a run: its state, and that nothing in its folder changes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import numscope
from numscope.errors import UserError
from numscope.experiment.run import Run, State, divergence
from numscope.experiment.run_writer import RunWriter

RELEASED = Run(Path(__file__).parents[1] / "formats/first-release/run")
DAMAGE = {
    "none": lambda file: None,
    "missing": lambda file: shutil.rmtree(file.parent),
    "empty": lambda file: file.write_bytes(b""),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:999]),
    "overwritten": lambda file: file.write_bytes(file.read_bytes()[:-999] + bytes(999)),
}


@pytest.fixture
def run(tmp_path):
    return Run(shutil.copytree(RELEASED.path, tmp_path / "run"))


def content(folder):
    paths = [folder, *folder.rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in paths}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_embeddings_are_read_from_the_checkpoint_and_the_folder_stays_as_it_is(run, damage, caplog):
    DAMAGE[damage](run.embeddings_at(4))
    before, opened = content(run.path), numscope.open_run(run)
    assert np.array_equal(opened.embeddings(), np.load(RELEASED.embeddings_at(4)))
    assert ("step-4.safetensors" in caplog.text) == (damage != "none")
    assert opened.finished and opened.steps[-1] == 4 and 2 not in opened.steps  # 2 was never probed
    assert opened.metrics()["step"].max() == 4 and not opened.model().training
    assert content(run.path) == before


def test_embeddings_are_refused_if_their_checkpoint_is_damaged_too(run):
    run.embeddings_at(4).write_bytes(b"cut")
    run.checkpoint_at(4).write_bytes(b"")
    with pytest.raises(UserError, match=r"step-4\.npy is damaged"):
        numscope.open_run(run).embeddings()


def test_an_open_run_follows_its_files_and_a_snapshot_does_not(run):
    opened, snapshot = numscope.open_run(run), Run.read(run)
    assert opened.finished
    run.status_file.write_text(json.dumps({"state": "stopped", "cause": "Stopped by SIGTERM."}))
    assert (opened.finished, opened.state, opened.cause) == (False, State.STOPPED, "Stopped by SIGTERM.")
    assert snapshot.finished and snapshot.state is State.FINISHED


@pytest.mark.parametrize(
    ("status", "state"),
    [
        ({"state": "running"}, State.FAILED),
        ({"state": "failed", "cause": "In any words.", "diverged": True}, State.DIVERGED),
        ({"state": "failed", "cause": "/stopped being finite/ is full.", "diverged": False}, State.FAILED),
        ({"state": "failed", "cause": "The loss stopped being finite."}, State.DIVERGED),  # as the releases wrote it
        ({"cause": "no state"}, State.INCOMPLETE),
    ],
)
def test_the_state_follows_status_json(run, status, state):
    run.status_file.write_text(json.dumps(status))
    assert run.state is state


def test_a_run_that_is_only_locked_so_far_is_running(tmp_path):
    with RunWriter(tmp_path).locked():
        assert Run.read_any(tmp_path).state_in_words == "unfinished: running, never probed"
    assert Run.read_any(tmp_path).state is State.NOT_STARTED


def log(untrained, losses, held_out):
    rows = [{"step": 20 * (index + 1), "train/loss": loss} for index, loss in enumerate(losses)]
    return [{"step": 0, "held_out/loss": untrained}, *rows[:-1], rows[-1] | {"held_out/loss": held_out}]


@pytest.mark.parametrize(
    ("losses", "held_out", "words"),
    [
        ([16400, 9600, 4890, 490], 453, "from 7.30 untrained to 490 at step 80"),
        ([8, 9, 11], 11, "from 7.30 untrained to 11.0 at step 60"),
        ([30, 64.8, 12.8, 3.4], 3.36, "from 7.30 untrained to 64.8 at step 40"),
        ([1e16, 7.015], 7.015, "from 7.30 untrained to 1.0e16 at step 20"),
    ],
)
def test_a_loss_that_ends_high_or_blew_up_is_diverged(losses, held_out, words):
    assert divergence(log(7.3, losses, held_out)) == f"its loss rose {words}"


@pytest.mark.parametrize(
    ("losses", "held_out"),
    [
        pytest.param([7.4, 7.2, 7.5], 7.3, id="slow"),
        pytest.param([2, 0.1, 0.001], 25, id="memorising"),
        pytest.param([3, 15, 2.5], 2.5, id="a spike"),
        pytest.param([0.5, 60, 0.01], 0.01, id="a tall spike, and then solved"),
        pytest.param([7, 7, 12], 7, id="one hard batch"),
    ],
)
def test_healthy_and_slow_runs_are_not(losses, held_out):
    assert divergence(log(7.3, losses, held_out)) == ""
