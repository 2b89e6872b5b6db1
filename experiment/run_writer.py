"""Writing a run's folder: whether it may be resumed, from which checkpoint, and which checkpoints are kept."""

import io
import json
import logging
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from ..core import atomic
from ..core.formatting import listed
from ..core.signals import Stopped
from ..errors import Diverged, NumscopeError, UserError
from .branching import how_to_branch
from .checkpoint import WEIGHTS_ONLY, WITH_OPTIMIZER, Checkpoint, DamagedCheckpoint, write_checkpoint
from .config import Config
from .identity import EMBEDDINGS, PLUGIN, STEPS, Identity
from .run import FORMAT, Row, Run, State, files_by_step, parse_rows

logger = logging.getLogger(__name__)


class NotFinite(NumscopeError):
    """A value that was about to be saved is not finite."""


class RunWriter(Run):
    """A run in the hands of the process that trains it."""

    def locked(self) -> AbstractContextManager[None]:
        """Lock the folder for writing, or raise if another process has."""
        return self._lock.held(lambda holder: f"{self.path} is in use by {holder}. Wait, or choose another --out.")

    def describe(self, config: dict[str, Any], info: dict[str, Any]) -> None:
        """Write config.yaml, and then run.json, which makes the folder a run."""
        atomic.write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        atomic.write_json(self.info_file, {"format": FORMAT, **info})

    def set_state(self, state: State, cause: str = "") -> None:
        """Write status.json. There a run that diverged is `failed`, as earlier releases expect."""
        status: dict[str, Any] = {"state": state, "cause": cause}
        if state in (State.FAILED, State.DIVERGED):
            status |= {"state": State.FAILED, "diverged": state == State.DIVERGED}
        atomic.write_json(self.status_file, status)

    def set_ended_by(self, error: BaseException) -> None:
        """Record why the run ended early. Write errors are ignored, since the disk may be full."""
        by_request = isinstance(error, Stopped | KeyboardInterrupt)
        state = (
            State.STOPPED if by_request else State.DIVERGED if isinstance(error, Diverged | NotFinite) else State.FAILED
        )
        with suppress(OSError):
            self.set_state(state, str(error) or type(error).__name__)

    def write_metrics(self, rows: Sequence[Row]) -> None:
        _write_rows(self.metrics_file, rows)

    def append_metrics(self, row: Row) -> None:
        with atomic.writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def pending(self) -> list[Row]:
        """Return the saved rows that are not in metrics.jsonl yet, because they wait for a probe."""
        return _saved_rows(self)[1]

    def sync_metrics(self, pending: Sequence[Row] = ()) -> None:
        """Force the logged and the pending rows to disk, so that no checkpoint outlives the rows before it."""
        atomic.sync(self.metrics_file)
        if pending:
            _write_rows(self.pending_file, pending)
        else:
            self.pending_file.unlink(missing_ok=True)

    def save_embeddings(self, step: int, embeddings: NDArray[np.floating]) -> None:
        _save_array(self.embeddings_at(step), embeddings)

    def save_head(self, step: int, rows: NDArray[np.floating]) -> None:
        _save_array(self.head_at(step), rows)

    def rewind(self, step: int) -> None:
        """Delete what was recorded after `step`, since a resumed run records it again."""
        self._take_rows(self, step)
        for saved_at, file in (*self.embedding_files.items(), *self.head_files.items()):
            if saved_at > step:
                file.unlink()
        for saved_at, folder in self.analyses().items():
            if saved_at > step:
                shutil.rmtree(folder)
        # What a kill left half written: our files, and the temporary ones of safetensors.
        for file in [*self.path.glob(f"*/.*{atomic.PARTIAL}"), *self.checkpoints.glob(".tmp??????")]:
            file.unlink()

    def copy_past_of(self, parent: Run, last: int) -> None:
        """Copy another run's metrics, embeddings and analyses up to a step."""
        self._take_rows(parent, last)
        for step, file in (*parent.embedding_files.items(), *parent.head_files.items()):
            if step <= last:
                (copy := self.path / file.relative_to(parent.path)).parent.mkdir(exist_ok=True)
                atomic.write_bytes(copy, file.read_bytes())
        for step, analyses in parent.analyses().items():
            if step <= last:
                shutil.copytree(analyses, self.analyses_at(step), dirs_exist_ok=True)

    def _take_rows(self, source: Run, last: int) -> None:
        logged, pending = ([row for row in rows if row["step"] <= last] for rows in _saved_rows(source))
        self.write_metrics(logged)
        self.sync_metrics(pending)

    def checkpoint_to_resume_from(self) -> Checkpoint | None:
        """Return the latest checkpoint that passes its checksums, or None if the run has not trained yet.

        Later, damaged checkpoints are renamed. Raise if the run has trained and no valid checkpoint is left.
        """
        damaged: dict[Path, DamagedCheckpoint] = {}
        for path in reversed(files_by_step(self.checkpoints, WITH_OPTIMIZER).values()):
            try:
                checkpoint = Checkpoint.open(path)
                checkpoint.arrays("")
            except DamagedCheckpoint as error:
                damaged[path] = error
                continue
            for bad, why in damaged.items():
                logger.warning("%s Resuming from %s.", why, path.name)
                bad.replace(bad.with_name(f"{bad.name}.damaged"))
            return checkpoint
        if damaged:
            why = next(iter(damaged.values()))
            raise UserError(f"{why} This run has no valid one: restore it from a copy, or choose another --out.")
        if reached := max((row["step"] for row in self.rows), default=0):
            raise UserError(
                f"{self.path} has reached step {reached}, but {self.checkpoints} holds no checkpoint to resume "
                "from. Restore one, or choose another --out."
            )
        return None

    def prune_checkpoints(self, config: Config) -> None:
        """Delete all but the latest and those to branch from. Step 0 and the 1st, 2nd, 4th... keep their weights."""
        files = files_by_step(self.checkpoints, WITH_OPTIMIZER)
        # A signal may have saved after the last one that was due, and another schedule before the run was resumed.
        before_decay = {last_before_decay(config), max((at for at in files if at <= config.decay_start), default=0)}
        for step, path in list(files.items())[: -config.checkpoint.keep]:
            if step in before_decay - {0} or step in config.checkpoint.keep_steps:
                continue
            ordinal, off_schedule = divmod(step, config.checkpoint.every_steps)
            try:
                checkpoint = Checkpoint.open(path)
                if step in checkpoint.config["checkpoint"].get("keep_steps", ()):  # it was resumed without the key
                    continue
                if not off_schedule and ordinal.bit_count() <= 1:
                    _keep_weights(checkpoint, self.checkpoint_at(step, WEIGHTS_ONLY))
            except DamagedCheckpoint as error:
                logger.warning("%s Its weights are not kept.", error)
            path.unlink()


def check_resumable(run: Run, config: Mapping[str, Any], wanted: Identity) -> None:
    """Raise unless the folder is unused, or holds the run of this config and identity."""
    if not run.exists():
        _check_unused(run, config)
        return
    if not (changes := Identity.of(run).changes(wanted)):
        return
    keys, said = {change.key for change in changes}, listed(map(str, changes), most=3)
    if keys == {STEPS}:
        remedy = f"To go on with the new budget, branch it: {how_to_branch(run)}"
    elif all(key.startswith(PLUGIN) for key in keys):
        remedy = f"Give the plugin as it was, or train afresh into a new --out, or branch: {how_to_branch(run)}"
    elif keys == {EMBEDDINGS}:
        remedy = f"To resume it, name {run.embeddings_at(0)}; else choose another --out."
    else:
        remedy = "Choose another --out."
    if not any(change.of_content for change in changes):  # its own config would name the same files
        remedy += f"\n{_how_to_resume(run)}"
    raise UserError(f"{run.path} holds another run: {said}. {remedy}")


@contextmanager
def offering_to_resume(run: Run) -> Iterator[None]:
    """If the block refuses a config, add how the folder's run can go on without it."""
    try:
        yield
    except UserError as error:
        if not run.exists():
            raise
        raise UserError(f"{error}\n{_how_to_resume(run)}") from None


def _how_to_resume(run: Run) -> str:
    command = "baseline" if "baseline" in run.nested_config else "train"
    line = shlex.join(["numscope", command, str(run.config_file), "--out", str(run.path)])
    return f"To resume that run with its own settings, use `{line}`."


def _check_unused(run: Run, config: Mapping[str, Any]) -> None:
    """Raise if the folder, which holds no run, has files that are not ours."""
    if run.path.is_file():
        raise UserError(f"{run.path} is a file. Give --out a folder.")
    # A job's log may be there before the job starts, and config.yaml if a start was killed before run.json.
    others = [path for path in run.path.glob("[!.]*") if path.suffix not in (".log", ".out", ".err")]
    if others == [run.config_file] and run.nested_config == config:
        return
    if others:
        raise UserError(f"{run.path} is not a run, and holds {others[0].name}. Give --out a new or empty folder.")


def last_before_decay(config: Config) -> int:
    """Return the step of the last checkpoint that is due before the learning rate begins to fall."""
    named = [step for step in (*config.checkpoint.keep_steps, config.steps) if step <= config.decay_start]
    return max([config.decay_start - config.decay_start % config.checkpoint.every_steps, *named])


def _keep_weights(full: Checkpoint, path: Path) -> None:
    """Write a copy of the checkpoint without its optimizer state."""
    write_checkpoint(
        path,
        {f"model/{name}": array for name, array in full.arrays("model/").items()},
        step=full.step,
        tokens=full.tokens,
        config=full.config,
        number_ids=full.number_ids,
        number_counts=full.number_counts,
        plugins=full.plugins,
        fingerprint=full.fingerprint,
    )


def _saved_rows(run: Run) -> tuple[list[Row], list[Row]]:
    """Return a run's logged rows and its pending ones. Raise if a line is damaged, since writing them would lose it."""

    def whole(file: Path) -> list[Row]:
        rows, damaged = parse_rows(file)
        if damaged:
            raise UserError(f"{file}, line {damaged[0]}, is not JSON with a step and numbers. Mend or remove it.")
        return rows

    pending, logged = whole(run.pending_file), whole(run.metrics_file)  # in this order, a live run loses no row
    last = max((row["step"] for row in logged), default=-1)
    return logged, [row for row in pending if row["step"] > last]


def _save_array(file: Path, array: NDArray[np.floating]) -> None:
    file.parent.mkdir(exist_ok=True)
    np.save(content := io.BytesIO(), array)  # given a real file, NumPy loses the cause of a failed write
    atomic.write_bytes(file, content.getvalue())


def _write_rows(file: Path, rows: Sequence[Row]) -> None:
    atomic.write_text(file, "".join(json.dumps(row) + "\n" for row in rows))
