"""The program of a job array's element that trains several runs, one after another.

python -m numscope.slurm.pack JOB_FOLDER FIRST_INDEX RUN... [--plugin=FILE]...
"""

import platform
import sys
import time
from pathlib import Path

from ..core.signals import SIGNALS
from ..core.terminal import show_notes
from ..errors import NumscopeError
from ..experiment.sweep_folder import Job, Sweep
from ..sweeps.search import fill_in_rate
from ..sweeps.status import START_MARK, log_signal
from ..sweeps.worker import ForkServer
from .requeue import requeue


def train_pack(job: Job, first: int, runs: list[str], flags: list[str]) -> int:
    """Train the runs, going on past failures, and return an exit status. A stop signal requeues the element."""
    server, has_failed = ForkServer(), False
    for index, run in enumerate(runs, first):
        log, end = Path(job.log(index)), Path(job.end(index))
        if end.exists():  # before the element was requeued
            continue
        with log.open("a", encoding="utf-8") as file:
            print(f"{START_MARK} {platform.node()}, {time.ctime()}", file=file)
            try:
                is_to_start = fill_in_rate(Sweep(Path()), job.config(index), run)
            except NumscopeError as error:
                print(f"numscope: {error}", file=file)
                is_to_start, has_failed = False, True
        status = server.train(job.config(index), run, str(log), *flags) if is_to_start else 0
        stopped_by = next((number for number in SIGNALS if status in (-number, 128 + number)), 0)
        log_signal(log, status, was_asked=bool(stopped_by))
        if stopped_by:
            requeue(*map(Path, runs))
            return 128 + stopped_by
        end.touch()
        has_failed |= status != 0
    return int(has_failed)


if __name__ == "__main__":
    show_notes()
    folder, first, *words = sys.argv[1:]
    runs, flags = [w for w in words if not w.startswith("--")], [w for w in words if w.startswith("--")]
    sys.exit(train_pack(Job("train", folder, code="", runs=[]), int(first), runs, flags))
