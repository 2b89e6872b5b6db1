"""Faults for a training process to suffer. Each is a `before` of `support.training.start`."""

import multiprocessing
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

from numscope.core import atomic
from numscope.data.text import TextTask
from support.sweeps import wait_for
from support.training import wait_for_step


def die_while_saving():
    """SIGKILL, with the next checkpoint half written."""
    sync = atomic.sync

    def dying(path):
        if ".safetensors" in path.name:
            os.truncate(path, path.stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)
        sync(path)

    atomic.sync = dying


def die_after_saving_ahead_of_probes(step):
    """The probe of step 6 never ends. A signal asks for the checkpoint of `step`, and SIGKILL follows that at once."""
    from numscope.training import recorder

    probe_file, write_checkpoint = recorder.probe_file, recorder.write_checkpoint

    def dying(path, arrays, **about):
        write_checkpoint(path, arrays, **about)
        if about["step"] == step:
            os.kill(os.getpid(), signal.SIGKILL)

    recorder.probe_file = lambda file, *rest: time.sleep(600) if file.stem == "step-6" else probe_file(file, *rest)
    recorder.write_checkpoint = dying
    signal_at(step - 1, signal.SIGTERM)


def before_step(step, action, patch=setattr):
    batch = TextTask.batch

    def interrupted(task, asked, *rest, **share):
        if asked == step:
            action()
        return batch(task, asked, *rest, **share)

    patch(TextTask, "batch", interrupted)


def hold_at(step):
    """Go no further, so that a kill cannot come too late."""
    before_step(step, lambda: time.sleep(600))


def signal_at(step, number):
    """To the whole process group, as a terminal and SLURM send it."""
    before_step(step, lambda: os.killpg(0, number))


def fail_at(step, error):
    """Raise while reading a batch."""

    def fail():
        raise error

    before_step(step, fail)


def signal_once_logged(out, step):
    """SIGTERM in the update after `step`, when the rows up to that are in metrics.jsonl."""

    def stop():
        wait_for_step(out, step, multiprocessing.current_process())
        os.killpg(0, signal.SIGTERM)

    before_step(step, stop)


def analyse_slowly_at(step):
    from numscope.training import live_analyses

    live_analyses.analyse_live = lambda requests, model, config, task, at, *_: time.sleep(5 * (at == step)) or ()


def lose_patience_at(step):
    """Give up on a silent rank after 3 s. Not from the start: on a busy machine, the ranks take longer to meet."""
    from torch.distributed.distributed_c10d import _set_pg_timeout

    before_step(step, lambda: _set_pg_timeout(timedelta(seconds=3)))


def kill_wandb_at(step, out):
    def kill():
        wait_for(lambda: list(out.glob("wandb/*/files/media")))  # it has got the picture of step 0
        helpers = [
            int(pid)
            for task in os.scandir("/proc/self/task")
            for pid in Path(task.path, "children").read_text().split()
            if "wandb" in Path(f"/proc/{pid}/cmdline").read_text()
        ]
        assert helpers
        for pid in helpers:
            os.kill(pid, signal.SIGKILL)

    before_step(step, kill)
