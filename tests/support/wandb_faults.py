"""Faults of W&B. Each is a `before` of `support.training.start`."""

import os

from numscope.training import wandb_log
from support import faults
from support.sweeps import wait_for


def poll_often_and(*others):
    wandb_log.POLL_SECONDS = 0.1
    for other in others:
        other()


def fail_once_at(step):
    """W&B raises at one row, and the run goes on only when a later row has been logged."""
    import wandb

    log, steps = wandb.Run.log, []

    def flaky(run, row):
        steps.append(row["step"])
        if steps.count(step) == 1 and row["step"] == step:
            raise ConnectionResetError
        log(run, row)

    wandb.Run.log = flaky
    faults.before_step(step + 3, lambda: wait_for(lambda: step + 1 in steps, 120))


def unset_mode():
    del os.environ["WANDB_MODE"]
