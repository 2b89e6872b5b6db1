"""Runs that share one process's imports."""

import os
import signal
import sys

import pytest

from numscope.experiment.run import Run
from numscope.sweeps.status import read_ending
from numscope.sweeps.worker import Worker
from support.sweeps import TINY, wait_for, write_yaml

PAIRS = TINY | {"data.task": "modular", "data.modular.n": 7, "model.arch": "pair-attention", "train.steps": 3}
NOTE_IMPORTS = """import sys
def note(event, arguments):
    if event == "import" and arguments[0] == "torch":
        print("imported", file=open("imports", "a"))
sys.addaudithook(note)
"""


def worker_in(folder, **modules):
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)
    return Worker(folder, os.environ | {"PYTHONPATH": str(folder), "OMP_NUM_THREADS": "1"}, "worker.log")


def train(worker, folder, name, **settings):
    worker.start(write_yaml(folder / f"{name}.yaml", **PAIRS | settings).name, name, f"{name}.log")


def status_of(worker):
    statuses = wait_for(lambda: [status for status in [worker.status()] if status is not None])
    return statuses[0]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere each run is a new process")
def test_torch_is_imported_once_and_no_run_is_touched_by_an_earlier_one(tmp_path):
    worker, statuses = worker_in(tmp_path, sitecustomize=NOTE_IMPORTS), {}
    for name, settings in {"first": {}, "refused": {"model.arch": "mlp"}, "again": {}}.items():
        train(worker, tmp_path, name, **settings)
        statuses[name] = status_of(worker)
    worker.close()
    assert statuses == {"first": 0, "refused": 2, "again": 0}
    assert "model.arch is one of" in read_ending(tmp_path / "refused.log")[1]
    assert (tmp_path / "imports").read_text() == "imported\n"
    first, again = (Run(tmp_path / name).embedding_files[3].read_bytes() for name in ("first", "again"))
    assert first == again


def test_an_import_that_fails_is_in_the_log_of_each_run(tmp_path):
    worker = worker_in(tmp_path, torch="raise ImportError('no libcuda')", lightning="import torch")
    for name in ("first", "second"):
        train(worker, tmp_path, name)
        assert status_of(worker) == 1
        assert read_ending(tmp_path / f"{name}.log") == ("failed", "ImportError: no libcuda")
    worker.close()


def test_after_a_signal_during_the_imports_no_run_starts(tmp_path):
    worker = worker_in(tmp_path, torch="import os, signal; os.kill(os.getpid(), signal.SIGTERM); raise ImportError")
    train(worker, tmp_path, "run")
    assert status_of(worker) == -signal.SIGTERM
    worker.close()
    assert not (tmp_path / "run.log").exists()
