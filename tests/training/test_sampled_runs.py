import os
import signal

import numpy as np

from numscope.__main__ import main
from numscope.data.store import Store
from numscope.experiment.run import Run
from numscope.sources.loading import open_subject
from support import faults
from support.corpora import task_of
from support.training import NUMBERS, command


def test_a_resumed_run_records_the_counts_of_the_rows_that_it_read(store, out, monkeypatch):
    arguments = command(store, out, data__sampling="balanced")
    with monkeypatch.context() as patch:
        faults.before_step(6, lambda: os.kill(os.getpid(), signal.SIGUSR1), patch.setattr)
        assert main(arguments) == 128 + signal.SIGUSR1
    assert main(arguments) == 0

    read = task_of(Store.open(store), rows=12 * 6, context=16, sampling="balanced").batch(0).tokens
    assert Run(out).info["number_counts"] == [np.count_nonzero(read == n) for n in range(NUMBERS)]
    assert open_subject(str(out)).task.sampling == "balanced"
