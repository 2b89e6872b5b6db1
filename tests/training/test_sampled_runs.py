import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from numscope.__main__ import main
from numscope.data.store import Store
from numscope.experiment.run import Run
from numscope.sources.loading import open_subject
from support import faults
from support.corpora import task_of
from support.training import NUMBERS, command


@pytest.mark.parametrize("sampling", ["sequential", "balanced"])
def test_a_resumed_run_records_the_counts_of_the_rows_that_it_read(store, out, monkeypatch, sampling):
    arguments = command(store, out, data__sampling=sampling)
    with monkeypatch.context() as patch:
        faults.before_step(6, lambda: os.kill(os.getpid(), signal.SIGUSR1), patch.setattr)
        assert main(arguments) == 128 + signal.SIGUSR1
    assert main(arguments) == 0

    read = task_of(Store.open(store), rows=12 * 6, context=16, sampling=sampling).batch(0).tokens
    assert Run(out).info["number_counts"] == [np.count_nonzero(read == n) for n in range(NUMBERS)]
    assert open_subject(str(out)).task.sampling == sampling


@pytest.mark.parametrize("is_branch", [False, True])
def test_the_rows_that_a_release_did_not_count_are_counted_when_the_run_goes_on(tmp_path, monkeypatch, is_branch):
    released = Path(__file__).parents[1] / "formats/second-release"
    monkeypatch.setattr("numscope.analyses.embeddings.run_report.write_run_report", lambda *_: None)
    old = Run(shutil.copytree(released / "stopped/muon", tmp_path / "old"))
    run, keys = Run(tmp_path / "branch") if is_branch else old, old.config
    branching = [f"--init.run={old.path}", f"--init.step={max(old.checkpoint_files)}"] if is_branch else []
    assert main(["train", str(old.config_file), f"--data.store={released}/store", *branching, f"--out={run.path}"]) == 0

    rows, store = keys["train.batch"] * old.info["steps"], Store.open(released / "store")
    read = task_of(store, rows=rows, context=keys["data.context"], seed=keys["seed"]).batch(0).tokens
    assert run.info["number_counts"] == [np.count_nonzero(read == id_) for id_ in store.vocabulary.number_ids]
