"""Probing saved embeddings in a subprocess, so that the probe does not hold the training loop's GIL."""

import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE
from threading import Event
from typing import Any

import numpy as np

from ..experiment.environment import PACKAGE
from ..probes import EmbeddingProbe, probe_embeddings

SUBPROCESS_MIN_VALUES = 2**18  # values in the table; a smaller one is probed in less time than a process takes to start
# `python -m` would run the installed package, and train.py may be running a checkout.
RUN_THIS_COPY = f"""import runpy
runpy.run_path({str(PACKAGE / "__main__.py")!a})
runpy.run_module({__name__!r}, run_name="__main__")"""


def probe_file(
    file: Path, periods: Sequence[int], cancel: Event | None = None, counts: list[int] | None = None
) -> EmbeddingProbe:
    """Probe the embeddings in a .npy file. Once `cancel` is set, give up and raise CancelledError."""

    def check_cancelled() -> None:
        if cancel and cancel.is_set():
            raise CancelledError

    check_cancelled()
    embeddings = np.load(file)
    options: dict[str, Any] = {"periods": list(periods), "counts": counts}
    if embeddings.size >= SUBPROCESS_MIN_VALUES:
        command = [sys.executable, "-P", "-c", RUN_THIS_COPY, str(file), json.dumps(options)]
        for _ in range(2):  # SLURM's SIGTERM ends the first, as it goes to all of a job's processes
            if output := _output_of(command, check_cancelled):
                return pickle.loads(output)
    return probe_embeddings(embeddings, **options, on_period=check_cancelled)


def _output_of(command: list[str], while_waiting: Callable[[], None]) -> bytes | None:
    """Run a command, and return its output or None if it failed. It is killed if `while_waiting` raises."""
    with subprocess.Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, start_new_session=True) as process:
        try:
            while True:
                while_waiting()
                with suppress(subprocess.TimeoutExpired):
                    output, _ = process.communicate(timeout=0.1)
                    return output if process.returncode == 0 else None
        finally:
            process.kill()


if __name__ == "__main__":
    pickle.dump(probe_embeddings(np.load(sys.argv[1]), **json.loads(sys.argv[2])), sys.stdout.buffer)
