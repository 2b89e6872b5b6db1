"""A sweep on this machine, several runs at a time."""

import contextlib
import logging
import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType

from ..errors import NumscopeError, UserError
from ..experiment.sweep_folder import Job, SweepFolder
from ..formatting import printable
from ..signals import SIGNALS
from ..terminal import progress
from .code_snapshot import plugin_flags
from .estimate import agenda_that_fits, warn_of_a_full_disk
from .job_errors import ending, note_signal
from .machine import Machine
from .planning import Work
from .scheduler import outside_any_job
from .status import RunStatus, SweepStatus, progress_of
from .sweep import SweepSpec
from .worker import Worker, wait_for_any

POLL = 0.5  # seconds

logger = logging.getLogger(__name__)


class Interrupted(NumscopeError):
    def __init__(self, by: int) -> None:
        super().__init__(f"Stopped by {signal.Signals(by).name}. The same command resumes the sweep.")
        self.exit_status = 128 + by


def run_here(sweep: SweepSpec, out: Path, at_once: int | None = None) -> list[RunStatus]:
    """Train what is neither finished nor under way, and go on past a failure. Returns how the runs asked for stand."""
    folder = SweepFolder(out)
    if any(run.config.train.nodes > 1 for run in sweep.runs):
        raise UserError("train.nodes is above 1, which needs --slurm.")
    if sweep.preparation:
        sweep.preparation.check()
    with contextlib.ExitStack() as stack:
        with agenda_that_fits(sweep, folder) as agenda:
            logger.info("%s", agenda.summary())
            folder.write(agenda.record)
            if not agenda.todo:
                return [standing for standing in agenda.others if standing.name in agenda.asked]
            machine = Machine.sharing(agenda.todo, at_once)
            warn_of_a_full_disk(agenda, machine.at_once)
            works = [machine.fit(work) for work in agenda.todo]
            job = agenda.add_job("local", agenda.freeze(), works)
            stack.enter_context(folder.job_lock(job).held())
        if sweep.preparation and not sweep.preparation.is_done:
            sweep.preparation.run()
        logger.info("%s Their logs are in %s.", machine, out / job.folder)
        _Pool(folder, job, works, machine).run(printable(sweep.name))
    return [standing for standing in SweepStatus.of(out).runs() if standing.name in agenda.asked]


@dataclass
class _Pool:
    folder: SweepFolder
    job: Job
    works: list[Work]
    machine: Machine
    workers: dict[int, Worker] = field(default_factory=dict)
    """By slot."""
    running: dict[int, int] = field(default_factory=dict)
    """By slot: the run's index."""
    stopped_by: int = 0

    def run(self, title: str) -> None:
        waiting, steps = list(range(len(self.works))), [work.step for work in self.works]
        total, ended = sum(work.config.steps for work in self.works), 0
        with self._forwarding_signals(), progress(title, total, sum(steps)) as advance:
            while self.running or (waiting and not self.stopped_by):
                for slot in range(self.machine.at_once):
                    if waiting and slot not in self.running and not self.stopped_by:
                        self._start(slot, waiting.pop(0))
                wait_for_any((self.workers[slot] for slot in self.running), POLL)
                before = sum(steps)
                for slot, index in list(self.running.items()):
                    if (status := self.workers[slot].status()) is None:
                        steps[index] = max(steps[index], self._step(index))
                    else:
                        del self.running[slot]
                        self._end(index, status)
                        steps[index], ended = self.works[index].config.steps, ended + 1
                advance(sum(steps) - before, f"{ended} of {len(self.works)} runs ended")
        if self.stopped_by:
            raise Interrupted(self.stopped_by)

    def _start(self, slot: int, index: int) -> None:
        work, log = self.works[index], self.job.log(index)
        environment = outside_any_job() | {"OMP_NUM_THREADS": str(work.config.train.threads)}
        environment["PYTHONPATH"] = os.pathsep.join([self.job.code, *_inherited_path()])
        if self.machine.gpus:
            environment["CUDA_VISIBLE_DEVICES"] = self.machine.gpus_of(slot)
        (self.folder.path / log).touch()
        if slot in self.workers and not self.workers[slot].serves(environment):
            self.workers.pop(slot).dismiss()
        if slot not in self.workers:
            self.workers[slot] = Worker(self.folder.path, environment, log)
        self.workers[slot].start(self.job.config(index), work.entry.folder, log, *plugin_flags(self.job.code))
        self.running[slot] = index
        if self.stopped_by:
            self.workers[slot].process.terminate()

    def _step(self, index: int) -> int:
        entry = self.works[index].entry
        with contextlib.suppress(UserError, OSError):
            return progress_of(self.folder.run(entry), entry.name, entry.steps).step
        return 0

    def _end(self, index: int, status: int) -> None:
        log, name = self.folder.path / self.job.log(index), printable(self.works[index].entry.name)
        with contextlib.suppress(OSError):  # the disk may be full
            note_signal(log, status, was_asked=bool(self.stopped_by))
            (self.folder.path / self.job.end(index)).touch()
        if status == 0:
            logger.info("%s finished.", name)
        else:
            state, cause = ending(log)
            logger.log(logging.INFO if self.stopped_by else logging.WARNING, "%s %s: %s", name, state, printable(cause))

    @contextlib.contextmanager
    def _forwarding_signals(self) -> Iterator[None]:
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
                worker.dismiss()
            for number, handler in before.items():
                signal.signal(number, handler)


def _inherited_path() -> list[str]:
    """Absolute, since a run starts in the sweep's folder."""
    return [str(Path(entry).absolute()) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
