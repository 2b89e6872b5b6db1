import random
import shutil
import signal
import socket
import subprocess
import time
from functools import partial

import pytest

from numscope.__main__ import main
from numscope.experiment.run import Run
from numscope.models.architectures import ARCHITECTURES
from support import faults, wandb_offline
from support.training import assert_identical, command, exit_status, figures, start, tiny_store, wait_for_step

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def unbroken(store, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken") / "run"
    assert main(command(store, out)) == 0
    return out


@pytest.fixture
def log(tmp_path):
    return tmp_path / "stderr"


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_a_run_killed_four_times_ends_bit_for_bit_as_an_unbroken_one(out, tmp_path, log, arch, optimizer):
    store = tiny_store(tmp_path / "store", numbers=20)
    keys = {"model__arch": arch, "optim__name": optimizer, "data__perturbation": "isolate-2", "train__steps": 60}
    keys |= {"train__micro_batch": 4, "log__probe_every_steps": 22, "checkpoint__every_steps": 3}
    assert exit_status(start(command(store, tmp_path / "unbroken", **keys), log)) == 0

    chance = random.Random(arch + optimizer)
    for earliest in (1, 20, 40):
        step = earliest + chance.randrange(8)
        process = start(command(store, out, **keys), log, partial(faults.hold_at, step + 10))
        wait_for_step(out, step, process)
        time.sleep(chance.uniform(0, 0.05))
        process.kill()
        assert exit_status(process) == -signal.SIGKILL
    assert exit_status(start(command(store, out, **keys), log, faults.die_while_saving)) == -signal.SIGKILL
    assert list(out.glob("checkpoints/.*.partial"))
    (out / "checkpoints" / ".tmpAbc123").touch()  # as a kill inside safetensors leaves

    assert exit_status(start(command(store, out, **keys), log)) == 0
    assert_identical(out, tmp_path / "unbroken")
    assert Run(out).info["resumes"][-1]["step"] >= 39 and not list(out.glob("checkpoints/.*"))


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_finishes_the_step_saves_and_does_not_exit_0(store, unbroken, out, log, number):
    assert exit_status(start(command(store, out), log, partial(faults.signal_at, 6, number))) == 128 + number
    assert f"Stopped by {number.name} at step 7 of 12" in log.read_text() and "Traceback" not in log.read_text()
    assert Run(out).recorded_state == "stopped"
    assert main(command(store, out)) == 0
    assert Run(out).info["resumes"][0]["step"] == 7
    assert_identical(out, unbroken)


def test_a_second_process_cannot_write_a_run_until_the_first_is_dead(store, unbroken, out, log, capsys):
    first = start(command(store, out), log, partial(faults.hold_at, 6))
    wait_for_step(out, 6, first)
    assert main(command(store, out)) == 2
    assert f"in use by process {first.pid}" in capsys.readouterr().err
    first.kill()
    exit_status(first)
    assert main(command(store, out)) == 0
    assert_identical(out, unbroken)


@pytest.fixture
def small_disk(tmp_path):
    """A real file system, and a function that sets its size."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if not shutil.which("mount") or subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk]).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    yield disk, lambda size: subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_ends_the_run_with_its_checkpoints_whole(store, unbroken, small_disk, capsys):
    disk, resize = small_disk
    resize("300k")  # for the start's checkpoint and one more
    assert main(command(store, disk / "run")) == 1
    assert "No space left" in capsys.readouterr().err
    resize("20m")
    assert main(command(store, disk / "run")) == 0
    assert Run(disk / "run").info["resumes"][0]["step"] == 4
    assert_identical(disk / "run", unbroken)


def test_a_resumed_run_is_one_wandb_run(store, out, log):
    arguments = command(store, out, wandb__mode="offline", wandb__group="a group", wandb__tags="[one, two]")
    assert exit_status(start(arguments, log, partial(faults.signal_at, 6, signal.SIGTERM))) == 143
    time.sleep(1)  # the folders are named by the second
    assert exit_status(start(arguments, log)) == 0
    files = sorted(out.glob("wandb/offline-run-*/*.wandb"))
    files = [files[0], files[-1]]  # the signal also ends wandb's helper, so the first start may have two folders
    runs = [next(r.run for r in wandb_offline.records(file) if r.HasField("run")) for file in files]
    assert [(run.run_id, run.run_group, run.tags) for run in runs] == 2 * [
        (Run(out).info["wandb_id"], "a group", ["one", "two"])
    ]
    assert [row["step"] for row in wandb_offline.read(files[-1])[1]] == list(range(13))


def test_a_wandb_server_that_is_down_does_not_stop_training(store, unbroken, out, log, tmp_path):
    with socket.socket() as down:
        down.bind(("127.0.0.1", 0))  # ours, and never listening
        url = "http://{}:{}".format(*down.getsockname())
        environment = {"HOME": str(tmp_path), "WANDB_API_KEY": "0" * 40, "WANDB_BASE_URL": url}
        assert exit_status(start(command(store, out, wandb__mode="online"), log, environment=environment)) == 0
    assert "W&B lacks rows" in log.read_text(), log.read_text()
    (file,) = out.glob("wandb/offline-run-*/*.wandb")
    assert len(wandb_offline.read(file)[1]) == len(figures(unbroken))


def test_without_a_key_an_online_run_goes_offline_and_asks_nothing(store, out, log, tmp_path):
    environment = {"HOME": str(tmp_path), "NETRC": str(tmp_path / "none"), "WANDB_BASE_URL": "http://127.0.0.1:9"}
    assert exit_status(start(command(store, out, wandb__mode="online"), log, environment=environment)) == 0
    assert "WARNING: No W&B key" in log.read_text() and list(out.glob("wandb/offline-run-*/*.wandb"))
