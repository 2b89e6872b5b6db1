"""Training runs one after another, each in a fork of a process that has imported torch once.

That process never computes, so a fork inherits no CUDA context, no OpenMP threads and nothing of an earlier run.
For the same reason, plugins are loaded only in the fork.
"""

import contextlib
import gc
import importlib
import os
import runpy
import signal
import sys
import warnings
from collections.abc import Iterator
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
