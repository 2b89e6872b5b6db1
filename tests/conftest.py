import gc
import logging
from pathlib import Path

import pytest

from numscope.core.terminal import stdout
from support.figures import skip_rendering

# The tests in these folders and files do not look at pictures.
UNDRAWN = ("training", "pinned", "formats", "slurm", "sweeps", "null_gpu", "commands/test_baseline.py")


def pytest_collection_finish():
    gc.freeze()  # else every full collection walks through torch and transformers


@pytest.fixture(scope="module", autouse=True)
def _blank_pictures(request):
    with pytest.MonkeyPatch.context() as patch:
        if any(request.path.is_relative_to(Path(__file__).parent / name) for name in UNDRAWN):
            skip_rendering(patch)
        yield


@pytest.fixture(autouse=True)
def _private_environment(monkeypatch):
    """No test reaches a W&B account, and `caplog` sees our notes whichever test ran before."""
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.delenv("WANDB_SERVICE", raising=False)  # else a subprocess would share this process's wandb helper
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)  # else a signal test would requeue the job that runs the tests
    for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr(logging.getLogger("numscope"), "propagate", True)


@pytest.fixture(autouse=True)
def _width_of_a_log_file(monkeypatch):
    """Tables wrap alike in every terminal, and in xdist's workers, which are given 80 columns."""
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setattr(stdout, "_width", 100)
