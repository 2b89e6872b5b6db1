"""The process that trains the runs of one slot of a local sweep.

It reads each run as a line of JSON from standard input, and writes another line when the run has ended.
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

from .forking import ForkServer


class Worker:
    """Starts and talks to a worker process. Its environment is fixed, since libraries read it on import."""

    def __init__(self, folder: Path, environment: dict[str, str], log: str) -> None:
        """Start the process in `folder`. If it fails outside any run, the error goes to `log`."""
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
        self._stdin, self._stdout = self.process.stdin, self.process.stdout

    def can_run(self, environment: dict[str, str]) -> bool:
        """Return True if the worker has this environment, is alive, and has had no stop signal."""
        return environment == self._environment and self.process.poll() is None and not self._was_stopped

    def start(self, config: str, out: str, log: str, *flags: str, command: str = "train") -> None:
        """Start training a run, and return at once."""
        with contextlib.suppress(BrokenPipeError):  # `status` will tell
            self._stdin.write(f"{json.dumps([command, config, out, log, *flags])}\n".encode())

    def status(self) -> int | None:
        """Return the run's exit status, once, when it has ended. Return None while it is running."""
        has_died = self.process.poll() is not None
        if wait_for_any([self], 0) and (answer := self._stdout.readline()):
            status, self._was_stopped = json.loads(answer)
            return status
        if not has_died:
            return None
        with contextlib.suppress(OSError):
            os.killpg(self.process.pid, signal.SIGTERM)  # its run must not go on unwatched
        return self.process.returncode or 1

    def fileno(self) -> int:
        return self._stdout.fileno()

    def close(self) -> None:
        """Tell the process to exit, and wait until its run has ended."""
        self._stdin.close()
        self.process.wait()
        self._stdout.close()


def wait_for_any(workers: Iterable[Worker], seconds: float) -> bool:
    """Wait until a worker has output to read, and return False if none had within `seconds`."""
    return bool(select.select(list(workers), [], [], seconds)[0])


def _serve() -> None:
    answers = os.dup(1)
    os.dup2(2, 1)  # what a library prints on import is no answer
    server = ForkServer()
    while order := sys.stdin.readline():
        command, *arguments = json.loads(order)
        status = server.train(*arguments, command=command)
        with contextlib.suppress(BrokenPipeError):  # the sweep was killed
            os.write(answers, f"{json.dumps([status, bool(server.stopped_by)])}\n".encode())
    os._exit(0)  # there is nothing to save, and unloading torch takes a second


if __name__ == "__main__":
    _serve()
