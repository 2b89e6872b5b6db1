"""Running a sweep on this machine, several runs at a time."""

import contextlib
import logging
import os
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Self

from ..core import host
from ..core.formatting import printable
from ..core.scheduler import outside_any_job
from ..core.signals import SIGNALS
from ..core.terminal import progress
from ..errors import NumscopeError, UserError
from ..experiment.environment import plugin_flags
from ..experiment.run import Run, State
from ..experiment.sweep_folder import Job, RunEntry, Sweep
from .estimate import plan_that_fits, warn_of_a_full_disk
from .planning import LaunchPlan
from .search import fill_in_rate
from .status import SweepStatus, log_signal, read_ending
from .sweep import PlannedRun, SweepSpec
from .worker import Worker, wait_for_any

POLL = 0.5  # seconds
BYTES_PER_PROCESS = 1 << 30  # torch and the rest, before any model

logger = logging.getLogger(__name__)


class Interrupted(NumscopeError):
    """A signal stopped the sweep."""

    def __init__(self, by: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(by).name}. The same command resumes the sweep.")
        self.exit_status = 128 + by


def run_locally(sweep: SweepSpec, out: Path, at_once: int | None = None) -> list[tuple[RunEntry, Run]]:
    """Train the runs that are neither finished nor active, going on past failures. Return all that were asked for."""
    folder = Sweep(out)
    if any(run.config.train.nodes > 1 for run in sweep.runs):
        raise UserError("train.nodes is above 1, which needs --slurm.")
    for preparation in sweep.preparations:
        preparation.check()
    with contextlib.ExitStack() as stack:
        with plan_that_fits(sweep, folder) as plan:
            logger.info("%s", plan.summary())
            plan.save()
            if not plan.todo:
                return _outcome(plan)
            machine = Machine.for_runs(plan.todo, at_once)
            warn_of_a_full_disk(plan, machine.at_once)
            runs = [machine.fit(run) for run in plan.todo]
            job = plan.add_job("local", plan.freeze(), runs)
            stack.enter_context(folder.job_lock(job).held())
        for preparation in sweep.still_to_prepare(runs):
            preparation.run()
        logger.info("%s Their logs are in %s.", machine, out / job.folder)
        _WorkerPool(folder, job, runs, machine).run(printable(sweep.name))
    return _outcome(plan)


def _outcome(plan: LaunchPlan) -> list[tuple[RunEntry, Run]]:
    status = SweepStatus.of(plan.folder.path)
    return [(entry, status.runs[entry.name]) for entry in status.record.runs if entry.name in plan.asked]


@dataclass(frozen=True)
class Machine:
    """How the runs of a local sweep share this machine's cores and GPUs."""

    at_once: int
    cores: int
    gpus: list[str]
    """The GPUs' names in CUDA_VISIBLE_DEVICES. Empty if no run uses one."""
    devices: int
    """The most devices that any one run uses."""

    @classmethod
    def for_runs(cls, runs: list[PlannedRun], at_once: int | None) -> Self:
        """Divide the machine. By default `at_once` is as many runs as the GPUs hold, or else the cores and memory."""
        import torch

        from ..training.devices import require_gpus, was_given_gpus

        cores = host.cores()
        may_use_gpus = any(run.config.train.accelerator != "cpu" for run in runs)
        if may_use_gpus and was_given_gpus():  # its runs will not know that they are in a job
            require_gpus(1)
        count = torch.cuda.device_count() if may_use_gpus else 0
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = visible.split(",")[:count] if visible else [str(index) for index in range(count)]
        devices = max(run.config.train.devices for run in runs)
        if at_once is None and gpus:
            at_once = len(gpus) // devices
        elif at_once is None:
            per_rank = BYTES_PER_PROCESS + host.BYTES_A_PARAMETER * max(run.size.parameters for run in runs)
            threads = max(run.config.train.threads or 1 for run in runs)
            at_once = min(cores // threads, host.memory() // per_rank) // devices
        return cls(max(1, min(at_once, len(runs))), cores, gpus, devices)

    @property
    def threads(self) -> int:
        """The CPU threads that each rank gets."""
        return max(1, self.cores // (self.at_once * self.devices))

    def fit(self, run: PlannedRun) -> PlannedRun:
        """Return the run with its share of the threads, unless it sets train.threads itself."""
        train = replace(run.config.train, threads=run.config.train.threads or self.threads)
        return replace(run, config=replace(run.config, train=train))

    def gpus_of(self, slot: int) -> str:
        """Return CUDA_VISIBLE_DEVICES for a worker. If there are more workers than GPUs, they share them."""
        first = slot % max(1, len(self.gpus) // self.devices) * self.devices
        return ",".join(self.gpus[first : first + self.devices])

    def __str__(self) -> str:
        return f"{self.at_once} at a time, on {f'{len(self.gpus)} GPU(s)' if self.gpus else f'{self.cores} core(s)'}."


@dataclass
class _WorkerPool:
    """Gives each run of a job to the next free worker, and shows their progress."""

    folder: Sweep
    job: Job
    runs: list[PlannedRun]
    machine: Machine
    workers: dict[int, Worker] = field(default_factory=dict)
    """The worker in each slot."""
    running: dict[int, int] = field(default_factory=dict)
    """The index of the run that each busy slot is training."""
    warn_once: Callable[[str], None] = field(default_factory=lambda: cache(logger.warning))
    stopped_by: int = 0

    def run(self, title: str) -> None:
        waiting, steps = list(range(len(self.runs))), [max(run.step, run.first_step) for run in self.runs]
        inherited, ended = sum(run.first_step for run in self.runs), 0
        total = sum(run.config.steps for run in self.runs) - inherited
        with self._forwarding_signals(), progress(title, total, sum(steps) - inherited) as advance:
            while self.running or (waiting and not self.stopped_by):
                before = sum(steps)
                for slot in range(self.machine.at_once):
                    while slot not in self.running and not self.stopped_by and (ready := self._ready(waiting)):
                        waiting.remove(index := ready[0])
                        if self._has_rate(index):
                            self._start(slot, index)
                        else:
                            steps[index], ended = self.runs[index].config.steps, ended + 1
                wait_for_any((self.workers[slot] for slot in self.running), POLL)
                for slot, index in list(self.running.items()):
                    if (status := self.workers[slot].status()) is None:
                        steps[index] = max(steps[index], self._step(index))
                    else:
                        del self.running[slot]
                        self._end(index, status)
                        steps[index], ended = self.runs[index].config.steps, ended + 1
                advance(sum(steps) - before, f"{ended} of {len(self.runs)} runs ended")
        if self.stopped_by:
            raise Interrupted(self.stopped_by)

    def _ready(self, waiting: list[int]) -> list[int]:
        """Return the waiting runs, other than those whose trunk or whose search has not ended."""
        unended = {self.runs[index].name for index in (*waiting, *self.running.values())}
        return [index for index in waiting if self.runs[index].awaited.isdisjoint(unended)]

    def _has_rate(self, index: int) -> bool:
        """Give a run the rate that its search has found, if it waits for one. Return False if it is not to start."""
        run = self.runs[index]
        try:
            return fill_in_rate(self.folder, self.job.config(index), run.folder, run.awaited)
        except NumscopeError as error:
            self.warn_once(str(error))
            return False

    def _start(self, slot: int, index: int) -> None:
        run, log = self.runs[index], self.job.log(index)
        environment = outside_any_job() | {"OMP_NUM_THREADS": str(run.config.train.threads)}
        path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))  # a run starts in another folder
        environment["PYTHONPATH"] = os.pathsep.join([self.job.code, *(str(Path(each).absolute()) for each in path)])
        if self.machine.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self.machine.gpus_of(slot)
        (self.folder.path / log).touch()
        if slot in self.workers and not self.workers[slot].can_run(environment):
            self.workers.pop(slot).close()
        if slot not in self.workers:
            self.workers[slot] = Worker(self.folder.path, environment, log)
        flags = plugin_flags(self.job.code)
        self.workers[slot].start(self.job.config(index), run.folder, log, *flags, command=run.entry.command)
        self.running[slot] = index
        if self.stopped_by:
            self.workers[slot].process.terminate()

    def _step(self, index: int) -> int:
        """Return the last step that a run has logged."""
        with contextlib.suppress(OSError):
            return self.folder.run(self.runs[index].entry).steps_trained
        return 0

    def _end(self, index: int, status: int) -> None:
        """Mark a run as ended with this exit status, and tell the user."""
        run, log = self.runs[index], self.folder.path / self.job.log(index)
        name = printable(run.name)
        was_stopped = any(status in (-number, 128 + number) for number in SIGNALS)
        with contextlib.suppress(OSError):  # the disk may be full
            log_signal(log, status, was_asked=was_stopped)
            (self.folder.path / self.job.end(index)).write_text(State.STOPPED if was_stopped else "")
        if status == 0:
            logger.info("%s finished.", name)
        elif run.is_trial and self.folder.run(run.entry).recorded_state is State.DIVERGED:
            logger.info("%s diverged, so its rate loses.", name)
        else:
            state, cause = State.STOPPED if was_stopped else State.FAILED, read_ending(log)[1]
            logger.log(logging.INFO if self.stopped_by else logging.WARNING, "%s %s: %s", name, state, printable(cause))

    @contextlib.contextmanager
    def _forwarding_signals(self) -> Iterator[None]:
        """Pass stop signals on to the workers during the block, and close the workers after it."""

        def forward(number: int, frame: FrameType | None) -> None:
            self.stopped_by = number
            for worker in list(self.workers.values()):
                worker.process.send_signal(number if number in SIGNALS else signal.SIGTERM)

        # A closed terminal stops the sweep too, unless nohup said otherwise.
        hangup = [signal.SIGHUP] if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN else []
        before = {number: signal.signal(number, forward) for number in (*SIGNALS, *hangup)}
        try:
            yield
        finally:
            for slot in self.running:  # none, unless we have failed ourselves
                self.workers[slot].process.terminate()
            for worker in self.workers.values():
                worker.close()
            for number, handler in before.items():
                signal.signal(number, handler)
