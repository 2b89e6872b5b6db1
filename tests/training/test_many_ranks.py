import os
import shlex
import signal
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.data.store import DamagedStore
from numscope.experiment.run import Run
from numscope.sweeps.status import read_ending
from support import faults
from support.plugin_files import MIXER
from support.private_slurm import private_slurm
from support.training import NUMBERS, command, exit_status, figures, start, wait_for_step, weights

pytestmark = pytest.mark.slow

# Rows that two ranks cannot share evenly, in micro-batches with unequal numbers of labels.
KEYS = {"train__batch": 7, "train__micro_batch": 3, "data__perturbation": "isolate-1", "log__held_out_rows": 9}


@pytest.fixture(scope="module")
def one_rank(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("one") / "run"
    assert main(command(store, out, **KEYS)) == 0
    return out


def assert_matches_to_rounding(out, expected):
    for row, expected_row in zip(figures(out), figures(expected), strict=True):
        assert row == pytest.approx(expected_row, rel=1e-3)
    for name, array in weights(expected).items():
        np.testing.assert_allclose(weights(out)[name], array, atol=1e-4)


def start_ranks(arguments, log, befores):
    return start_each([arguments] * 2, log, befores)


def start_each(commands, log, befores):
    """As torchrun would, but with no agent that kills the others when one dies."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = {"TORCHELASTIC_RUN_ID": "t", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GROUP_RANK": 0}
    shared |= {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 2, "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    return [
        start(arguments, log, before, {k: str(v) for k, v in (shared | {"RANK": rank, "LOCAL_RANK": rank}).items()})
        for rank, (arguments, before) in enumerate(zip(commands, befores, strict=True))
    ]


@pytest.mark.parametrize(
    "launcher",
    [
        [],
        ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--master-port=29617"],
    ],
    ids=["with a stray LOCAL_RANK", "torchrun"],
)
def test_two_ranks_match_one(store, one_rank, out, launcher):
    arguments = command(store, out, train__devices=2, **KEYS)
    # A container has left these in the shell, and no launcher is at work.
    stray = {} if launcher else {"LOCAL_RANK": "1", "RANK": "3", "WORLD_SIZE": "8", "NODE_RANK": "1"}
    program = [sys.executable, *launcher, "-m", "numscope", *arguments]
    done = subprocess.run(program, env=os.environ | stray, capture_output=True, timeout=400)
    assert done.returncode == 0, done.stderr.decode()
    assert Run(out).info["hardware"]["ranks"] == 2 and done.stdout.count(b"report.html") == 1
    assert b"distributed_backend" not in done.stderr  # Lightning's banner
    assert_matches_to_rounding(out, one_rank)


def test_the_ranks_that_lightning_starts_load_the_plugin_and_only_the_first_prints(store, out, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(MIXER)
    arguments = [*command(store, out, train__devices=2, model__arch="pooling"), "--plugin", plugin]
    done = subprocess.run([sys.executable, "-m", "numscope", *arguments], capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert Run(out).info["hardware"]["ranks"] == 2
    assert done.stdout.count("report.html") == 1


def test_a_signal_to_one_rank_stops_both_and_the_run_resumes_on_one(store, one_rank, out, tmp_path):
    signalled = partial(faults.signal_at, 4, signal.SIGUSR1)
    ranks = start_ranks(command(store, out, train__devices=2, **KEYS), tmp_path / "log", [None, signalled])
    assert [exit_status(rank) for rank in ranks] == [128 + signal.SIGUSR1, 0]
    assert main(command(store, out, **KEYS)) == 0
    assert Run(out).info["resumes"][0]["step"] == 5
    assert_matches_to_rounding(out, one_rank)


def test_a_dead_rank_ends_the_other_and_the_run_resumes_on_two(store, one_rank, out, tmp_path):
    arguments, log = command(store, out, train__devices=2, **KEYS), tmp_path / "log"
    first, second = start_ranks(arguments, log, [None, partial(faults.hold_at, 6)])
    wait_for_step(out, 6, first)
    second.kill()
    assert exit_status(first) == 1 and Run(out).recorded_state == "failed"
    assert [exit_status(rank) for rank in start_ranks(arguments, log, [None, None])] == [0, 0]
    assert Run(out).info["resumes"][0]["step"] == 4
    assert_matches_to_rounding(out, one_rank)


# As under NCCL, the process group cannot be closed while another rank waits in a collective.
FAILING = """
import atexit, os, time, torch
from support import faults

atexit.register(lambda: torch.distributed.is_initialized() and time.sleep(600))
if os.environ.get("LOCAL_RANK", "0") == "{rank}":
    faults.fail_at(6, RuntimeError("the card fell off the bus"))
"""


@pytest.mark.parametrize("rank", [0, 1])
def test_a_failed_rank_ends_every_process_and_the_run_records_its_cause(store, out, tmp_path, rank):
    (plugin := tmp_path / "failing.py").write_text(FAILING.format(rank=rank) + MIXER)
    program = [sys.executable, "-m", "numscope", *command(store, out, train__devices=2), "--plugin", plugin]
    path = os.pathsep.join([str(Path(faults.__file__).parents[1]), os.environ.get("PYTHONPATH", "")])
    # This returns only when the other rank has closed the pipes too.
    done = subprocess.run(program, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=400)
    status = Run(out)
    assert done.returncode == 1 and status.state == "failed", done.stderr
    assert status.cause == "Rank 1 failed: RuntimeError: " * rank + "the card fell off the bus"
    (log := tmp_path / "log").write_text(done.stderr)
    assert read_ending(log)[1].endswith("RuntimeError: the card fell off the bus")


def test_the_first_rank_exits_as_the_one_that_failed_would(store, out, tmp_path):
    failing = partial(faults.fail_at, 6, DamagedStore("Its text is damaged."))
    ranks = start_ranks(command(store, out, train__devices=2), log := tmp_path / "log", [None, failing])
    assert [exit_status(rank) for rank in ranks] == [2, 0]
    assert max(row["step"] for row in figures(out)) <= 4  # what the last checkpoint vouches for
    assert "numscope: Rank 1 failed: Its text is damaged." in log.read_text() and "Traceback" not in log.read_text()


def test_ranks_with_different_configs_do_not_train_together(store, out, tmp_path):
    commands = [command(store, out, train__devices=2, seed=seed) for seed in (0, 1)]
    ranks = start_each(commands, log := tmp_path / "log", [None, None])
    assert [exit_status(rank) for rank in ranks] == [2, 0]
    assert "another config" in log.read_text()


def test_two_ranks_count_the_numbers_that_one_reads(store, out, tmp_path):
    assert main(command(store, tmp_path / "one", data__sampling="balanced", **KEYS)) == 0
    arguments = command(store, out, train__devices=2, data__sampling="balanced", **KEYS)
    assert [exit_status(rank) for rank in start_ranks(arguments, tmp_path / "log", [None, None])] == [0, 0]
    assert Run(out).info["number_counts"] == Run(tmp_path / "one").info["number_counts"]


@pytest.mark.parametrize(
    ("environment", "named"),
    [
        ({"TORCHELASTIC_RUN_ID": "left", "WORLD_SIZE": "4"}, "WORLD_SIZE is 4, not 2"),
        ({"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"}, "SLURM_NTASKS_PER_NODE is not set"),
    ],
)
def test_a_launch_that_does_not_fit_the_config_is_refused_by_the_variables_name(
    store, out, monkeypatch, capsys, environment, named
):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert main(command(store, out, train__devices=2)) == 2 and named in capsys.readouterr().err


@pytest.mark.parametrize("devices", [1, 2])
def test_in_the_shell_of_srun_with_several_tasks_a_run_starts_its_own_ranks(store, one_rank, out, devices):
    train = shlex.join([sys.executable, "-m", "numscope", *command(store, out, train__devices=devices, **KEYS)])
    shell = ["srun", "--nodes=1", "--ntasks=2", "--overcommit", "--pty", "bash", "-c", f"test -t 0 && {train}; true"]
    with private_slurm() as slurm:
        said = slurm.run(sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])", *shell)
    assert Run(out).exists(), said
    assert Run(out).info["hardware"]["ranks"] == devices
    assert_matches_to_rounding(out, one_rank)


def test_the_other_ranks_wait_for_a_long_analysis_and_frozen_embeddings_stay(store, out, tmp_path):
    np.save(tmp_path / "given.npy", given := np.random.default_rng(0).normal(size=(NUMBERS, 32)).astype(np.float32))
    keys = {"log__analyses": "layers", "log__analyse_every_steps": 8, "init__frozen": True, **KEYS}
    arguments = command(store, out, train__devices=2, init__embeddings=tmp_path / "given.npy", **keys)
    ranks = start_ranks(
        arguments, tmp_path / "log", [partial(faults.analyse_slowly_at, 8), partial(faults.lose_patience_at, 7)]
    )
    assert [exit_status(rank) for rank in ranks] == [0, 0], (tmp_path / "log").read_text()
    assert np.array_equal(weights(out)["embedding.weight"][:NUMBERS], given)


@pytest.mark.parametrize("code", ["fourier", "scalar"])
def test_two_ranks_keep_a_number_code_as_one_does(store, out, tmp_path, code):
    keys = {"model__number_embedding": code, "model__tie_embeddings": code == "fourier", **KEYS}
    assert main(command(store, tmp_path / "one", **keys)) == 0
    ranks = start_ranks(command(store, out, train__devices=2, **keys), tmp_path / "log", [None, None])
    assert [exit_status(rank) for rank in ranks] == [0, 0], (tmp_path / "log").read_text()
    assert_matches_to_rounding(out, tmp_path / "one")
    found, expected = (weights(run)["embedding.weight"][:NUMBERS] for run in (out, tmp_path / "one"))
    assert np.array_equal(found, expected) if code == "fourier" else np.linalg.matrix_rank(found) == 1
