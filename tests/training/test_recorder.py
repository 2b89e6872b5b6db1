"""A checkpoint waits for no probe and no call to W&B, and no row is lost by that."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import CancelledError
from functools import partial

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.experiment.run import Run
from numscope.training import probe_worker, wandb_log
from support import faults
from support.training import assert_identical, command, exit_status, figures, start, tiny_store


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tiny_store(tmp_path_factory.mktemp("stores") / "probed", numbers=20)


@pytest.fixture(scope="module")
def unbroken(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "run"
    assert main(command(store, out)) == 0
    assert [row["step"] for row in figures(out) if "probe/spike/T2" in row] == [0, 6, 12]
    return out


@pytest.mark.slow
@pytest.mark.parametrize("steps", [[9], [12], [7, 9]], ids=["behind an earlier one", "the last", "twice"])
def test_a_kill_right_after_a_checkpoint_loses_no_probe(store, unbroken, out, tmp_path, steps):
    for step in steps:
        process = start(command(store, out), tmp_path / "log", partial(faults.die_after_saving_ahead_of_probes, step))
        assert exit_status(process, patience=90) == -signal.SIGKILL
        assert Run(out).recorded_state == "running" and len(figures(out)) <= 6
    assert main(command(store, out)) == 0
    assert [resume["step"] for resume in Run(out).info["resumes"]] == steps
    assert_identical(out, unbroken)
    assert not Run(out).pending_file.exists()


@pytest.mark.slow
def test_pending_rows_after_a_damaged_checkpoint_are_logged_once(store, unbroken, out, tmp_path):
    process = start(command(store, out), tmp_path / "log", partial(faults.die_after_saving_ahead_of_probes, 9))
    assert exit_status(process, patience=90) == -signal.SIGKILL
    os.truncate(out / "checkpoints/step-9.safetensors", 100)
    assert main(command(store, out)) == 0
    assert_identical(out, unbroken)


def test_a_stopped_run_ends_the_probes_process_and_probes_when_resumed(store, unbroken, out, monkeypatch):
    processes, popen, retried = [], subprocess.Popen, threading.Event()

    def endless_probe(command, **options):
        if probe_worker.__name__ not in str(command):
            return popen(command, **options)
        processes.append(process := popen(["sleep", "90"], **options))
        if len(processes) == 1:  # SLURM signals each of a job's processes, and a step may end long after
            process.terminate()
        else:
            os.kill(os.getpid(), signal.SIGTERM)
            retried.set()
        return process

    with monkeypatch.context() as patch:
        patch.setattr(probe_worker, "SUBPROCESS_MIN_VALUES", 1)
        patch.setattr(subprocess, "Popen", endless_probe)
        faults.before_step(3, lambda: retried.wait(90), patch.setattr)
        assert main(command(store, out)) == 128 + signal.SIGTERM
    assert [process.returncode for process in processes] == [-signal.SIGTERM, -signal.SIGKILL]
    assert main(command(store, out)) == 0
    assert_identical(out, unbroken)


def test_a_probe_in_this_process_gives_up_when_cancelled(tmp_path, monkeypatch):
    cancel = threading.Event()
    monkeypatch.setattr("numscope.probes.linear.kappa", lambda *_: cancel.set())
    np.save(tmp_path / "e.npy", np.random.default_rng(0).normal(size=(40, 4)))
    with pytest.raises(CancelledError):
        probe_worker.probe_file(tmp_path / "e.npy", (2, 3), cancel)


def test_a_signal_at_the_last_step_finishes_the_run_with_its_probes(store, unbroken, out, monkeypatch):
    faults.before_step(11, lambda: os.kill(os.getpid(), signal.SIGUSR1), monkeypatch.setattr)
    assert main(command(store, out)) == 0
    assert_identical(out, unbroken)


def test_a_stopped_run_does_not_wait_for_a_call_to_wandb_that_hangs(store, out, monkeypatch, capsys):
    hanging = threading.Event()
    monkeypatch.setattr(wandb_log, "STOPPING_SECONDS", 0)
    monkeypatch.setattr(wandb_log, "POLL_SECONDS", 0.1)
    monkeypatch.setattr("wandb.Run.log", lambda *_: hanging.set() or time.sleep(600))
    faults.before_step(6, lambda: hanging.wait(90) and os.kill(os.getpid(), signal.SIGUSR1), monkeypatch.setattr)
    assert main(command(store, out, wandb__mode="offline")) == 128 + signal.SIGUSR1
    assert "numscope sync" in capsys.readouterr().err
    assert (out / "checkpoints/step-7.safetensors").exists()
