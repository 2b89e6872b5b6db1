"""Saving, probing and logging in the background, so that training does not wait for them."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from threading import Event
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.signals import Stopped
from ..data.baselines import count_numbers
from ..data.batch import Ints
from ..data.store import DamagedStore
from ..data.tasks import Task, open_task
from ..data.text import TextTask
from ..errors import NumscopeError, UserError, explain_os_error
from ..experiment.checkpoint import WITH_OPTIMIZER, Arrays, Checkpoint, write_checkpoint
from ..experiment.config import Config, WandbConfig, base_of
from ..experiment.run import Row, Run, State, files_by_step
from ..experiment.run_writer import NotFinite, RunWriter
from ..probes.fourier import key_frequency_metrics
from ..probes.results import EmbeddingProbe, head_key, metric_key
from ..probes.table import MIN_ROWS
from .probe_worker import probe_file
from .wandb_log import logging_to_wandb

Embeddings = NDArray[np.float32]
SaveAnalysis = Callable[[], Row]  # saves an analysis, and returns its metrics


class Recorder:
    """Writes a run's files on two background threads, so that a checkpoint waits for nothing but the disk.

    The saver writes embeddings, analyses and checkpoints. The logger adds its probe to a row, and then gives the row
    to metrics.jsonl. Each runs its jobs in order, and none after one has failed. The rows that the logger has
    not reached are saved with each checkpoint, and a resumed run begins with them.
    """

    def __init__(self, folder: RunWriter, config: Config, task: Task, resume: Checkpoint | None) -> None:
        self.folder, self.config, self.task = folder, config, task
        self.headline = ""
        """The latest probe, in a few words."""
        self.last_probe: EmbeddingProbe | None = None
        """The probe of the last step, with its token-frequency control, so that the report need not repeat it."""
        self._plugins = config.plugins()
        self._counts = numbers_read(folder, resume, task) if resume else None
        """How often each number has been read. It is None before the first step, and where that is not known."""
        self._is_counting = self._counts is not None or not (resume and resume.step)
        self._saver = ThreadPoolExecutor(1, thread_name_prefix="saver")
        self._logger = ThreadPoolExecutor(1, thread_name_prefix="logger")
        self._failures: dict[ThreadPoolExecutor, Exception] = {}
        self._saving: list[Future[None]] = []
        self._pending: deque[Row] = deque()
        self._stopping = Event()

    def __enter__(self) -> Self:
        for row in self.folder.pending():
            self._queue(row)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Finish every job, and raise if one failed. A run that was told to stop leaves its probes for later."""
        if isinstance(error, Stopped | KeyboardInterrupt):
            self._stopping.set()
        try:
            self._saver.shutdown()
            self._logger.shutdown()
        except KeyboardInterrupt:
            self._stopping.set()
            raise
        self._raise_failure()
        self.folder.sync_metrics(self._pending.copy())

    def abandon(self, error: NumscopeError) -> None:
        """Finish the files that are being written and record the failure, for a process that is about to exit."""
        self._stopping.set()
        self._saver.shutdown()
        self._logger.shutdown()
        _record_failure(self.folder, error)

    def count(self, numbers: Ints) -> None:
        """Add a batch's count of each number to those that have been read."""
        if self._is_counting:
            self._counts = (numbers + (self._counts or 0)).tolist()

    def record(
        self,
        step: int,
        metrics: Row,
        embeddings: Embeddings | None,
        head: Embeddings | None = None,
        analysed: Sequence[SaveAnalysis] = (),
    ) -> None:
        """Log a row. Save and probe the number `embeddings`, and the number rows of an untied `head`, if given."""
        self._raise_failure()
        self._submit(self._saver, self._prepare_row, step, metrics, embeddings, head, analysed)

    def save(self, step: int, snapshot: Callable[[], Arrays]) -> None:
        """Write a checkpoint in the background, once the one before it is written."""
        wait(self._saving)  # one copy of the state at a time
        self._raise_failure()
        self._saving = [self._submit(self._saver, self._write_checkpoint, step, snapshot(), self._counts)]

    def _submit(self, thread: ThreadPoolExecutor, job: Callable[..., None], step: int, *arguments: Any) -> Future[None]:
        """Queue a job on a thread. Its error is kept for `_raise_failure`."""

        def guarded() -> None:
            if thread in self._failures:
                return
            try:
                job(step, *arguments)
            except OSError as error:
                self._failures[thread] = NumscopeError(
                    f"{explain_os_error(error)}\n"
                    f"The run stopped at step {step:,}. Its earlier checkpoints are intact, and it resumes from them."
                )
            except Exception as error:
                self._failures[thread] = error

        return thread.submit(guarded)

    def _raise_failure(self) -> None:
        for failure in list(self._failures.values()):
            if not isinstance(failure, CancelledError):
                raise failure

    def _prepare_row(
        self,
        step: int,
        metrics: Row,
        embeddings: Embeddings | None,
        head: Embeddings | None,
        analysed: Sequence[SaveAnalysis],
    ) -> None:
        """Save a step's embeddings and analyses, and pass its row on to the logger."""
        row = {"step": step, "tokens": step * self.config.tokens_per_step, **metrics}
        _require_finite(step, {**row, "embeddings": 0 if embeddings is None else embeddings})
        if head is not None:
            _require_finite(step, {"the head": head})
            self.folder.save_head(step, head)
        if embeddings is not None:
            self.folder.save_embeddings(step, embeddings)
            if not self.task.periods:
                row |= key_frequency_metrics(embeddings)
        for save_analysis in analysed:
            row |= save_analysis()
        self._queue(row)

    def _queue(self, row: Row) -> None:
        self._pending.append(row)
        self._submit(self._logger, self._log_row, row["step"], row)

    def _log_row(self, step: int, row: Row) -> None:
        """Probe the step's embeddings if they were saved, and log the row."""
        file, periods = self.folder.embeddings_at(step), self.task.periods
        if periods and len(self.task.vocabulary.number_ids) >= MIN_ROWS and file.exists():
            if step == self.config.steps:
                probe = self.last_probe = probe_file(file, periods, self._stopping, self._counts)
            else:
                probe = probe_file(file, periods, self._stopping)
            row = row | probe.metrics()
            if (head := self.folder.head_at(step)).exists():
                of_head = probe_file(head, periods, self._stopping).metrics()
                row |= {head_key(key): value for key, value in of_head.items()}
        self.headline = self._headline(row) or self.headline
        self.folder.append_metrics(row)
        self._pending.popleft()

    def _headline(self, row: Row) -> str:
        base = base_of(self.config.to_dict())
        if (kappa := row.get(metric_key("kappa", base))) is not None:
            return (
                f"κ mod {base}: {round(kappa)}{'' if self.config.model.number_embedding == 'learned' else ', built in'}"
            )
        return f"held out: {row['held_out/exact_match']:.0%} right" if "held_out/exact_match" in row else ""

    def _write_checkpoint(self, step: int, arrays: Arrays, counts: list[int] | None) -> None:
        _require_finite(step, arrays)
        self.folder.sync_metrics(self._pending.copy())
        if counts != self.folder.info.get("number_counts"):
            self.folder.describe(self.config.to_dict(), self.folder.info | {"number_counts": counts})
        write_checkpoint(
            self.folder.checkpoint_at(step),
            arrays,
            step=step,
            tokens=step * self.config.tokens_per_step,
            config=self.config.to_dict(),
            number_ids=list(self.task.vocabulary.number_ids),
            number_counts=counts,
            plugins=self._plugins,
            fingerprint=self.task.fingerprint,
        )
        self.folder.prune_checkpoints(self.config)


def numbers_read(run: Run, checkpoint: Checkpoint, task: Task) -> list[int] | None:
    """Return how often a run had read each number by a checkpoint, for `task` to count on from. None is unknown.

    An earlier release did not count sequential rows, so those are read again, unless some were a parent's other ones.
    """
    if not (isinstance(task, TextTask) and checkpoint.step and checkpoint.number_counts):
        return None
    if checkpoint.fingerprint or run.config.get("data.sampling", "sequential") != "sequential":
        return checkpoint.number_counts
    if run.branch and any(key.startswith(("seed", "data.")) for key in run.branch.changes):
        return None
    with suppress(UserError):  # a parent's control may be that of a plugin that is not loaded
        data = checkpoint.load_config().data
        if run.info.get("fingerprint") == task.fingerprint:  # the store may have moved
            data = replace(data, store=str(task.store.path))
        if isinstance(own := open_task(data, rows=1, seed=run.config["seed"]), TextTask):
            return count_numbers(own, checkpoint.tokens).tolist()
    return None


@contextmanager
def running(folder: RunWriter, wandb: WandbConfig) -> Iterator[None]:
    """Mark a run as running, and copy its rows to W&B. However the block ends, write the status and then close W&B."""
    folder.set_state(State.RUNNING)
    with logging_to_wandb(folder, wandb):
        try:
            yield
        except BaseException as error:
            _record_failure(folder, error)
            raise
        folder.set_state(State.FINISHED)


def _record_failure(folder: RunWriter, error: BaseException) -> None:
    folder.set_ended_by(error)
    if isinstance(error, DamagedStore):  # only a checkpoint vouches for the rows and embeddings before it
        folder.rewind(max(files_by_step(folder.checkpoints, WITH_OPTIMIZER), default=-1))


def _require_finite(step: int, values: Arrays | Row) -> None:
    """Raise if a value is not finite. An update can overflow after a finite loss, and must not be saved."""
    for name, value in values.items():
        if not np.isfinite(value).all():
            raise NotFinite(
                f"{name} stopped being finite at step {step:,}. The last good checkpoint stays. Try a lower optim.lr."
            )
