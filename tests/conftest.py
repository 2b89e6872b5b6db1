import logging

import pytest


@pytest.fixture(autouse=True)
def _private_environment(monkeypatch):
    """No test reaches a W&B account, and `caplog` sees our notes whichever test ran before."""
    monkeypatch.delenv("WANDB_API_KEY", raising=False)
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)  # else a signal test would requeue the job that runs the tests
    for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setattr(logging.getLogger("numscope"), "propagate", True)
