"""However a run is interrupted, the server ends with the rows of metrics.jsonl, each once."""

import os
import re
import signal
import subprocess
import sys
from functools import partial
from io import BytesIO

import matplotlib.pyplot  # noqa: F401  (wandb.Image needs it)
import numpy as np
import pytest
from matplotlib.image import imread

from numscope.analyses.embeddings.figures import spectrum_figure
from numscope.experiment.run_folder import RunFolder
from numscope.probes import probe_embeddings
from numscope.reports.style import to_bytes
from support import faults, wandb_server
from support.training import command, exit_status, start, tiny_store, wait_for_step

pytestmark = pytest.mark.slow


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
    return lambda mode, fault=None: start(command(store, out, wandb__mode=mode), log, fault, server.environment)


@pytest.fixture
def sync(log, server):
    """Run the last `wandb sync` command that a run has printed."""

    def sync():
        printed = re.findall(r"wandb sync .*", log.read_text())[-1]
        line, environment = f"{sys.executable} -m {printed}", os.environ | server.environment
        subprocess.run(line, shell=True, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=180)

    return sync


def assert_whole(server, out):
    history, rows = server.history(), RunFolder(out).metrics()
    assert [row["step"] for row in history] == list(range(13))
    for found, row in zip(history, rows, strict=True):
        assert all(found[key] == value for key, value in row.items() if not key.startswith("speed/"))
    pictured = [row for row in history if "probe/spectrum" in row]
    assert [row["step"] for row in pictured] == [0, 6, 12]
    for row in pictured:
        probe = probe_embeddings(np.load(RunFolder(out).embeddings()[row["step"]]))
        sent, drawn = server.files[row["probe/spectrum"]["path"]], to_bytes(spectrum_figure(probe), "png")
        assert np.array_equal(imread(BytesIO(sent)), imread(BytesIO(drawn)))


@pytest.mark.parametrize(
    "modes", ["offline offline", "online offline", pytest.param("offline online", marks=pytest.mark.thorough)]
)
def test_a_stopped_and_resumed_run_has_one_whole_curve(begin, sync, server, out, modes):
    first, second = modes.split()
    assert exit_status(begin(first, partial(faults.signal_once_logged, out, 4))) == 128 + signal.SIGTERM
    assert exit_status(begin(second)) == 0
    sync()
    assert_whole(server, out)


@pytest.mark.thorough
def test_a_run_may_be_synced_between_its_starts_and_twice(begin, sync, server, out):
    assert exit_status(begin("offline", partial(faults.signal_once_logged, out, 4))) == 128 + signal.SIGTERM
    sync()
    assert len(server.history()) >= 4
    assert exit_status(begin("offline")) == 0
    sync()
    sync()
    assert_whole(server, out)


@pytest.mark.thorough
def test_a_folder_that_a_kill_cut_short_does_not_keep_the_next_from_syncing(begin, sync, server, out):
    process = begin("offline", partial(faults.kill_wandb_and_hold_at, 7))
    wait_for_step(out, 7, process)
    process.kill()
    exit_status(process)
    assert exit_status(begin("offline")) == 0
    sync()
    assert_whole(server, out)


def test_steps_that_an_online_run_repeats_are_not_sent_again(begin, server, out):
    assert exit_status(begin("online", partial(faults.signal_once_logged, out, 6))) == 128 + signal.SIGTERM
    (out / "checkpoints/step-7.safetensors").unlink()  # as if it had been killed before that
    assert exit_status(begin("online")) == 0
    assert RunFolder(out).info()["resumes"][0]["step"] == 4
    assert_whole(server, out)


def test_a_probe_that_a_kill_left_undone_reaches_the_server(begin, sync, server, out):
    assert exit_status(begin("offline", partial(faults.die_after_saving_ahead_of_probes, 9))) == -signal.SIGKILL
    assert exit_status(begin("offline")) == 0
    sync()
    assert_whole(server, out)
