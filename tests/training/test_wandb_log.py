"""However a run is interrupted, and whatever W&B does, the server ends with the rows of metrics.jsonl, each once."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from functools import partial
from io import BytesIO
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from numscope.__main__ import main
from numscope.errors import NumscopeError
from numscope.experiment.run import Run
from numscope.training.wandb_log import _has_key, spectrum_picture, wandb_state
from support import faults, wandb_faults, wandb_offline, wandb_server
from support.sweeps import run_printed_sync, wait_for
from support.training import command, exit_status, start, tiny_store, wait_for_step

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tiny_store(tmp_path_factory.mktemp("stores") / "probed", numbers=20)


@pytest.fixture
def server(tmp_path):
    with wandb_server.serving(tmp_path) as server:
        yield server


@pytest.fixture
def log(tmp_path):
    return tmp_path / "stderr"


@pytest.fixture
def begin(store, out, log, server):
    started = []

    def begin(mode, *before, out=out, **environment):
        arguments = command(store, out, wandb__mode=mode)
        started.append(
            start(arguments, log, partial(wandb_faults.poll_often_and, *before), server.environment | environment)
        )
        return started[-1]

    yield begin
    for process in started:
        process.kill()


@pytest.fixture
def sync(log, server):
    return lambda: run_printed_sync(log.read_text(), server)


def wandb_sync(out, server):
    line = f"{sys.executable} -m wandb sync {shlex.quote(str(out))}/wandb/offline-run-*"
    subprocess.run(line, shell=True, env=os.environ | server.environment, check=True, timeout=180)


def assert_whole(server, out):
    server.assert_has_every_row(out)
    run = server.run(out)
    assert [row["step"] for row in run.history()] == list(range(13))
    pictured = [row for row in run.history() if "probe/spectrum" in row]
    assert [row["step"] for row in pictured] == [0, 6, 12]
    for row in pictured:
        sent = Image.open(BytesIO(run.files[row["probe/spectrum"]["path"]]))
        assert np.array_equal(sent, spectrum_picture(np.load(Run(out).embedding_files[row["step"]])))
    assert run.summary()["final/held_out_loss"] == Run(out).rows[-1]["held_out/loss"]
    assert run.exit_codes[-1] == 0


def stop_at(out, step):
    return partial(faults.signal_once_logged, out, step)


@slow
@pytest.mark.parametrize("modes", ["offline offline", "online offline"])
def test_wandb_sync_gives_a_stopped_and_resumed_run_one_whole_curve(begin, server, out, modes):
    first, second = modes.split()
    assert exit_status(begin(first, stop_at(out, 4))) == 128 + signal.SIGTERM
    assert exit_status(begin(second)) == 0
    wandb_sync(out, server)
    assert_whole(server, out)


@pytest.mark.slow
def test_a_folder_that_a_kill_cut_short_does_not_keep_wandb_sync_from_the_next(begin, server, out):
    process = begin("offline", partial(faults.hold_at, 7))
    wait_for_step(out, 7, process)
    wait_for(lambda: list(out.glob("wandb/offline-run-*/*.wandb")))
    os.killpg(process.pid, signal.SIGKILL)
    exit_status(process)
    assert exit_status(begin("offline")) == 0
    wandb_sync(out, server)
    assert_whole(server, out)


@slow
def test_an_online_run_that_resumes_has_one_whole_curve(begin, server, out):
    assert exit_status(begin("online", stop_at(out, 4))) == 128 + signal.SIGTERM
    assert exit_status(begin("online")) == 0
    assert_whole(server, out)
    assert wandb_state(Run(out)) == "sent"


@slow
def test_rows_that_an_online_run_repeats_are_written_over(begin, server, out):
    assert exit_status(begin("online", stop_at(out, 6))) == 128 + signal.SIGTERM
    assert len(server.run(out).history()) >= 7
    (out / "checkpoints/step-7.safetensors").unlink()  # as if it had been killed before that
    assert exit_status(begin("online")) == 0
    assert Run(out).info["resumes"][0]["step"] == 4
    assert_whole(server, out)


@slow
def test_a_run_may_be_synced_while_it_trains_after_a_kill_and_twice(begin, sync, server, out):
    assert exit_status(begin("offline", stop_at(out, 2))) == 128 + signal.SIGTERM
    sync()
    server.assert_has_every_row(out)

    process = begin("offline", partial(faults.hold_at, 7))
    wait_for_step(out, 7, process)
    sync()
    server.assert_has_every_row(out)
    assert not server.run(out).exit_codes and not list(max(out.glob("wandb/offline-run-*")).glob("*.synced"))
    os.killpg(process.pid, signal.SIGKILL)
    exit_status(process)

    assert exit_status(begin("offline")) == 0  # from step 4, so the server's last three rows are stale
    assert wandb_state(Run(out)) == "offline"
    sync()
    assert_whole(server, out)
    assert wandb_state(Run(out)) == "sent"
    requests = server.requests
    assert "Sent 0 of 1" in sync() and server.requests == requests


@slow
def test_a_probe_that_a_kill_left_undone_reaches_the_server(begin, server, out):
    assert exit_status(begin("offline", partial(faults.die_after_saving_ahead_of_probes, 9))) == -signal.SIGKILL
    assert exit_status(begin("online")) == 0
    assert_whole(server, out)


@slow
def test_one_failure_costs_no_row_and_the_curve_goes_on_while_the_run_trains(begin, server, out, log):
    assert exit_status(begin("online", partial(wandb_faults.fail_once_at, 3))) == 0
    assert "W&B failed (ConnectionResetError" in log.read_text() and "lacks" not in log.read_text()
    assert_whole(server, out)
    assert wandb_state(Run(out)) == "sent"


@slow
@pytest.mark.parametrize("mode", ["online", "offline"])
def test_the_death_of_wandbs_helper_process_costs_no_row(begin, server, out, mode):
    assert exit_status(begin(mode, partial(faults.kill_wandb_at, 5, out))) == 0
    if mode == "offline":
        wandb_sync(out, server)
    assert_whole(server, out)


@slow
@pytest.mark.parametrize("refused", ["graphql", "file_stream"])
def test_rows_that_the_server_refuses_are_known_to_be_missing_and_can_be_sent_later(begin, sync, server, out, refused):
    server.refused = refused
    assert exit_status(begin("online")) == 0
    assert wandb_state(Run(out)) == "incomplete"
    wandb_server.assert_same_rows(wandb_offline.history(out), out)
    server.refused = None
    sync()
    assert_whole(server, out)
    assert wandb_state(Run(out)) == "sent"


@slow
@pytest.mark.parametrize(
    ("environment", "settings", "state"),
    [
        ({"WANDB_MODE": "dryrun"}, "", "offline"),
        ({}, "mode = offline", "offline"),  # as `wandb offline` writes it
        ({}, "mode = disabled", "none"),
        ({"WANDB_API_KEY": ""}, "", "offline"),
    ],
)
def test_nothing_is_uploaded_when_wandb_is_told_not_to_or_has_no_key(begin, server, out, environment, settings, state):
    (file := out.parent / "settings").write_text(f"[default]\n{settings}\n")
    before = [] if "WANDB_MODE" in environment else [wandb_faults.unset_mode]
    assert exit_status(begin("auto", *before, WANDB_CONFIG_DIR=str(file.parent), **environment)) == 0
    assert server.requests == 0 and wandb_state(Run(out)) == state


@slow
def test_the_first_run_of_an_agents_trial_has_its_id_and_no_other_run_does(begin, server, tmp_path):
    trial = {"WANDB_SWEEP_ID": "sweep001", "WANDB_RUN_ID": "trial001"}
    first, second = tmp_path / "first", tmp_path / "second"
    assert exit_status(begin("online", stop_at(first, 4), out=first, **trial)) == 128 + signal.SIGTERM
    for out in (second, first):
        assert exit_status(begin("online", out=out, **trial)) == 0
        assert_whole(server, out)
    assert Run(first).info["wandb_id"] == "trial001" and len(server.runs) == 2
    assert [server.run(out).about.get("sweep") for out in (first, second)] == ["sweep001", None]


@slow
def test_sync_sends_a_run_that_has_no_receipt_and_goes_on_past_a_damaged_one(begin, server, out, log):
    assert exit_status(begin("offline")) == 0
    (out / "wandb/receipt.json").unlink()  # as an earlier release left it
    (shutil.copytree(out, out.with_name("damaged"), symlinks=True) / "config.yaml").write_text("[")
    printed = f"numscope sync {out.with_name('damaged')} {out} --json"
    report = json.loads(run_printed_sync(printed, server, status=1))
    assert report["sent"] == [str(out)] and "is damaged" in report["failed"][str(out.with_name("damaged"))]
    assert_whole(server, out)


def test_sync_names_a_folder_that_holds_nothing_to_sync(tmp_path, capsys):
    assert main(["sync", str(tmp_path)]) == 2
    assert "neither a sweep nor a run" in capsys.readouterr().err


def test_the_pictures_tallest_bar_stands_over_the_planted_frequency():
    noise = np.random.default_rng(0).normal(size=(1000, 8))
    picture = np.array(spectrum_picture(noise + np.cos(2 * np.pi * np.arange(1000) / 5)[:, None]))
    bars = (picture[25:235] == 0).sum(axis=0)
    left, right = np.flatnonzero(picture[234] == 0)[[0, -1]]  # the frequencies 1/1000 and 1/2
    assert (bars.argmax() - left + 1) / (right - left + 1) / 2 == 1 / 5


@slow
def test_a_failed_run_whose_rows_are_refused_does_not_count_as_sent(begin, sync, server, out):
    server.refused = "file_stream"
    assert exit_status(begin("online", partial(faults.fail_at, 5, NumscopeError("It broke.")))) == 1
    assert wandb_state(Run(out)) == "incomplete"
    server.refused = None
    sync()
    server.assert_has_every_row(out)


def test_a_key_is_found_in_a_netrc_that_others_may_read(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NETRC", raising=False)
    settings = SimpleNamespace(api_key=None, identity_token_file=None, base_url="http://127.0.0.1:1")
    assert not _has_key(settings)
    (tmp_path / ".netrc").write_text("machine 127.0.0.1:1 login user password 0000")
    (tmp_path / ".netrc").chmod(0o644)
    assert _has_key(settings)
