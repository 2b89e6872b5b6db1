"""The process that trains the runs of one slot of a local sweep.

It takes a run as a line of JSON on its standard input, and answers with another when the run has ended.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from .forking import Forker


class Worker:
    """The sweep's end of that process. Libraries read the threads and the GPUs on import, so `environment` is fixed."""

    def __init__(self, folder: Path, environment: dict[str, str], log: str) -> None:
        """Should the process itself fail, it says why in `log`."""
        self._environment, self._was_stopped = environment, False
        with (folder / log).open("ab") as file:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                bufsize=0,
                cwd=folder,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=file,
                start_new_session=True,  # or Ctrl-C would reach it twice, and a second one does not wait for the save
            )
        assert self.process.stdin and self.process.stdout
        self._orders, self._answers = self.process.stdin, self.process.stdout

    def serves(self, environment: dict[str, str]) -> bool:
        """One that has had a signal starts no other run."""
        return environment == self._environment and self.process.poll() is None and not self._was_stopped

    def start(self, config: str, out: str, log: str, *flags: str) -> None:
        with contextlib.suppress(BrokenPipeError):  # `status` will tell
            self._orders.write(f"{json.dumps([config, out, log, *flags])}\n".encode())

    def status(self) -> int | None:
        """That of the run, once, when it has ended."""
        has_died = self.process.poll() is not None
        if wait_for_any([self], 0) and (answer := self._answers.readline()):
            status, self._was_stopped = json.loads(answer)
            return status
        if not has_died:
            return None
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGTERM)  # its run must not go on unwatched
        return self.process.returncode or 1

    def fileno(self) -> int:
        return self._answers.fileno()

    def dismiss(self) -> None:
        """It ends when its run has."""
        self._orders.close()
        self.process.wait()
        self._answers.close()


def wait_for_any(workers: Iterable[Worker], seconds: float) -> bool:
    """Whether one has something to say."""
    return bool(select.select(list(workers), [], [], seconds)[0])


def _serve() -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # what a library prints on import is no answer
    forker = Forker()
    while order := sys.stdin.readline():
        status = forker.train(*json.loads(order))
        with contextlib.suppress(BrokenPipeError):  # the sweep was killed
            os.write(answers, f"{json.dumps([status, bool(forker.stopped_by)])}\n".encode())
    os._exit(0)  # there is nothing to save, and unloading torch takes a second


if __name__ == "__main__":
    _serve()
