"""The process that trains runs one after another, each in a fork of itself, so that torch is imported once.

That process never computes, so a fork inherits no CUDA context, no OpenMP threads and nothing of an earlier run.
For the same reason, plugins are loaded only in the fork. In a local sweep it reads each run as a line of JSON from
standard input, and writes another line when the run has ended.
"""

import contextlib
import gc
import importlib
import json
import os
import runpy
import select
import signal
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from ..core.scheduler import outside_any_job
from ..core.signals import SIGNALS
from ..experiment.config import DEFAULTS, flatten
from ..experiment.parsing import read_yaml

COMMAND = (sys.executable, "-P", "-m", "numscope")
ALWAYS_NEEDED = ("numscope.train", "numscope.training.run", "numscope.analyses.embeddings.run_report")
LIBRARIES = {"manifold": ("ripser",)}  # by analysis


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


class ForkServer:
    """Trains runs in forks of this process. It takes over the process's stop signals, and passes them to the run."""

    def __init__(self) -> None:
        self.stopped_by = 0
        """The last stop signal, or 0. After one, no run is started."""
        self._child: int | None = None
        self._is_loaded = sys.platform == "linux"  # macOS's system libraries do not survive a fork
        for number in SIGNALS:
            signal.signal(number, self._forward_signal)

    def train(self, config: str, out: str, log: str, *flags: str, command: str = "train") -> int:
        """Run the command for a run in a fork, and return its exit status, or minus the signal that killed it.

        The fork leaves this call by raising SystemExit, so do not call it inside a `try` or a `with`.
        """
        self._is_loaded = self._is_loaded and _preload(config)
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # until it is known who is to get them
        child = None if self.stopped_by else _fork()
        if child == 0:
            self._run_in_fork([command, config, "--out", out, *flags], log)
        self._child = child
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        if child is None:
            return -self.stopped_by
        if self.stopped_by:  # another thread took it meanwhile
            os.kill(child, signal.SIGTERM)
        _, status = os.waitpid(child, 0)
        self._child = None
        return os.waitstatus_to_exitcode(status)

    def _forward_signal(self, number: int, frame: FrameType | None) -> None:
        was_stopped, self.stopped_by = self.stopped_by, number
        if self._child:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._child, number)
        elif was_stopped:  # a second one does not wait for the imports
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _run_in_fork(self, arguments: list[str], log: str) -> NoReturn:
        """In the fork, reset the signals, send all output to `log`, and run the command."""
        for number in SIGNALS:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        with Path(os.devnull).open() as nothing, Path(log).open("ab") as file:
            for source, target in ((nothing, 0), (file, 1), (file, 2)):
                os.dup2(source.fileno(), target)
        # Inside a SLURM job, a run must neither take itself for one of its ranks nor requeue it.
        for key in os.environ.keys() - outside_any_job().keys():
            del os.environ[key]
        # Starting afresh also puts the failure of an import into this run's log.
        if not self._is_loaded or sys.modules["torch"].cuda._is_in_bad_fork():
            os.execv(COMMAND[0], [*COMMAND, *arguments])
        sys.argv[1:] = arguments
        runpy.run_module("numscope", run_name="__main__", alter_sys=True)  # Lightning starts other ranks by this name
        raise SystemExit


def _preload(config_file: str) -> bool:
    """Import the modules that this run will need, and return True if that worked."""
    # Some libraries ask on import whether there is a GPU. Asked in the usual way, CUDA would start.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    try:
        config = DEFAULTS | flatten(read_yaml(Path(config_file)))  # not as a Config, whose checks may need a plugin
        for name in ALWAYS_NEEDED:
            importlib.import_module(name)
        for name in _also_needed(config):
            with contextlib.suppress(ImportError):  # the run will say what is missing, and how to install it
                importlib.import_module(name)
    except Exception:
        return False
    gc.freeze()  # or the fork's collector would copy every page of ours
    return True


def _also_needed(config: dict[str, Any]) -> Iterator[str]:
    """Yield the modules that this config makes the run import later on."""
    if config["wandb.mode"] != "disabled":
        yield "wandb"
    for name in (line.partition(" ")[0] for line in config["log.analyses"]):
        yield from ("numscope.training.live_analyses", f"numscope.analyses.{name}.analysis", *LIBRARIES.get(name, ()))


def _fork() -> int:
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of BLAS's threads, which expect it
        return os.fork()


if __name__ == "__main__":
    _serve()
