"""A run: the files in its folder, and the state that they show. docs/formats.md describes the files.

Nothing here writes. Training does that through a `RunWriter`.
"""

import copy
import inspect
import json
import logging
import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import yaml
from numpy.typing import NDArray

from ..core.atomic import FileLock
from ..core.formatting import listed, printable, significant
from ..core.plugins import PluginRecord
from ..errors import UserError, in_a_line
from ..probes import fourier
from ..probes.embeddings import PERIODS, trained_numbers
from ..probes.results import metric_key
from ..probes.table import MIN_ROWS, Indices, Table
from .checkpoint import WEIGHTS_ONLY, WITH_OPTIMIZER, Checkpoint
from .config import DEFAULTS, base_of, flatten
from .traits import PLANTED, addition_of, by_construction, headline_periods, name_of, numbers_in_addition, traits

if TYPE_CHECKING:
    import pandas as pd

    from ..models.language_model import LanguageModel

FORMAT = 1
RESTORE = "Restore it from a copy, or train into a new folder."
# The keys of metrics.jsonl that hold numbers. Any other is passed on as it is.
NUMERIC = ("tokens", "train/", "held_out", "probe/", "head/", "analysis/")
INFO_TYPES = {
    **dict.fromkeys(("kind", "method", "commit", "code", "fingerprint", "digits"), str),
    **dict.fromkeys(("steps", "tokens"), int),
    **dict.fromkeys(("parameters", "hardware", "inputs", "branch"), dict),
    **dict.fromkeys(("number_counts", "resumes", "plugins"), list),
}
# libyaml's reader is ten times as fast, and a report reads hundreds of configs.
YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# What NumPy raises for a file that is missing, cut short or no array.
BAD_ARRAY = (OSError, ValueError, EOFError, SyntaxError, TypeError)
# The rule of divergence, as multiples of the untrained model's loss.
WORSE_THAN_UNTRAINED, BLOWN_UP, RECOVERED = 1.2, 5, 0.25
NO_EVIDENCE = "Its figures are no evidence of what this model can learn."

Row = dict[str, Any]
T = TypeVar("T")

logger = logging.getLogger(__name__)


class State(StrEnum):
    """Where a run stands. `Run.cause` says why. Only a sweep knows of QUEUED, CANCELLED, UNKNOWN and NOT_NEEDED."""

    NOT_STARTED = "not started"
    QUEUED = "queued"
    RUNNING = "running"
    STOPPED = "stopped"
    CANCELLED = "cancelled"
    FAILED = "failed"
    UNKNOWN = "unknown"
    """SLURM could not be asked."""
    NOT_NEEDED = "not needed"
    """It would have tried a rate beyond a search's grid, and the best one lies inside."""
    FINISHED = "finished"
    """It reached its last step, did not diverge, and has its whole log. Only such runs are averaged."""
    DIVERGED = "diverged"
    INCOMPLETE = "incomplete"
    """Some of its records are lost or damaged."""
    UNREADABLE = "unreadable"
    LEFT_OUT = "left out"
    """A report has no place for it."""

    @property
    def is_active(self) -> bool:
        return self in (State.QUEUED, State.RUNNING)

    @property
    def is_faulty(self) -> bool:
        """True if the run's figures get no verdict."""
        return self in (State.DIVERGED, State.INCOMPLETE)

    @property
    def in_report(self) -> str:
        """The state's name in a report, where all the reasons for being unfinished are one."""
        if self.is_faulty or self in (State.FINISHED, State.UNREADABLE, State.LEFT_OUT):
            return self.value
        return "missing" if self is State.NOT_STARTED else "unfinished"


@dataclass(frozen=True)
class Branch:
    """How a branch began, as run.json records it."""

    step: int
    checksum: str
    """Of the parent's checkpoint."""
    lineage: str
    """Equal for parents that differ only in their seed."""
    changes: Mapping[str, Sequence[Any]]
    """The parent's value and the branch's, for each key in which they differ."""
    kappa: float | None
    """At that step, for the base of the numbers."""
    root_seed: int | None = None
    """The seed of the first ancestor, which began with random weights."""
    trained_on: Sequence[Mapping[str, Any]] = ()
    """`Parent.trained_on`: the data of each ancestor. Earlier releases recorded neither of these two."""

    @property
    def changes_in_words(self) -> str:
        each = (f"{key} {new} in place of {old}" for key, (old, new) in self.changes.items())
        return printable(", ".join(each)) or "nothing changed"


class _from_files(cached_property[T]):
    """A property that a snapshot works out once, and any other `Run` each time."""

    def __get__(self, run: Any, owner: Any = None) -> Any:
        return super().__get__(run, owner) if run is None or run.is_snapshot else self.func(run)


@dataclass(frozen=True)
class Run:
    """A run's folder, which need not exist yet.

    `Run(path)` reads the files afresh at every use, so a run that is still training can be watched.
    `Run.read(path)` is a snapshot, whose parts are read once and therefore agree with one another.
    """

    path: Path
    given_name: str = field(default="", compare=False, repr=False, kw_only=True)
    prepared: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False, kw_only=True)
    """The store's values of the `prepare` keys that the run's sweep varies, if it was found through that sweep."""
    is_snapshot: bool = field(default=False, compare=False, repr=False, kw_only=True)

    @classmethod
    def read(cls, path: str | os.PathLike[str], name: str = "", prepared: Mapping[str, Any] | None = None) -> Self:
        """Return a snapshot. Raise if the folder holds no run, or if its config.yaml or run.json is damaged."""
        run = cls(Path(path), given_name=name, prepared=prepared or {}, is_snapshot=True)
        _check_types(run)
        _ = run.state
        return run

    @classmethod
    def read_any(cls, path: str | os.PathLike[str], name: str = "", prepared: Mapping[str, Any] | None = None) -> Self:
        """Return a snapshot whatever the folder holds. Its state may be NOT_STARTED or UNREADABLE."""
        bare = cls(Path(path), given_name=name, is_snapshot=True)
        try:
            if not (bare.exists() or bare.has_results()):
                return bare.with_state(State.RUNNING if bare.is_locked() else State.NOT_STARTED)
            return cls.read(path, name, prepared)
        except Exception as error:  # whatever is wrong with one run, it must not hide the others
            return bare.unreadable(error)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return printable(self.given_name or name_of(self.path))

    # Its files.

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def info_file(self) -> Path:
        return self.path / "run.json"

    @property
    def status_file(self) -> Path:
        return self.path / "status.json"

    @property
    def metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def pending_file(self) -> Path:
        return self.path / "pending.jsonl"

    @property
    def report(self) -> Path:
        """The page that a finished run has, which opens offline."""
        return self.path / "report.html"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def checkpoint_at(self, step: int, suffix: str = WITH_OPTIMIZER) -> Path:
        return self.checkpoints / f"step-{step}{suffix}"

    def embeddings_at(self, step: int) -> Path:
        return self.path / "embeddings" / f"step-{step}.npy"

    def head_at(self, step: int) -> Path:
        return self.path / "head" / f"step-{step}.npy"

    def analyses_at(self, step: int) -> Path:
        return self.path / "analyses" / f"step-{step}"

    def analyses(self) -> dict[int, Path]:
        """Return the folders of saved analyses by step, in rising order."""
        return files_by_step(self.path / "analyses", "")

    def exists(self) -> bool:
        """Return True if the folder holds a run."""
        return self.info_file.is_file()

    def has_results(self) -> bool:
        """Return True if the folder holds a run's config and embeddings, even if its run.json is lost."""
        return self.config_file.is_file() and bool(self.embedding_files)

    def is_locked(self) -> bool:
        """Return True if some process is writing the run."""
        return self._lock.is_held()

    @property
    def _lock(self) -> FileLock:
        return FileLock(self.path / ".lock", posix=True)

    # What went into it.

    @_from_files
    def nested_config(self) -> dict[str, Any]:
        """The content of config.yaml."""
        return _read_mapping(self.config_file)

    @_from_files
    def config(self) -> dict[str, Any]:
        """The settings by dotted key, such as `model.arch`."""
        return flatten(self.nested_config)

    @_from_files
    def info(self) -> dict[str, Any]:
        """The content of run.json."""
        info = _read_mapping(self.info_file)
        if not isinstance(info.get("format"), int):
            raise UserError(f"{self.info_file} has no format version, so it is not a numscope run's.")
        if info["format"] > FORMAT:
            raise UserError(f"{self.path} has run format {info['format']}. Upgrade numscope to read it.")
        return info

    @property
    def starts(self) -> list[dict[str, Any]]:
        """What run.json records of the first start and of each later one: the code, the plugins and the machine."""
        info: dict[str, Any] = self.info
        return [info, *(info.get("resumes") or ())]

    @property
    def codes(self) -> list[str]:
        """The versions of the code that trained the run, in order: checksums, or an earlier release's commits."""
        commits = (re.sub(r"^(\w{10})\w+", r"\1", start.get("commit") or "unknown") for start in self.starts)
        return [*dict.fromkeys(start.get("code") or commit for start, commit in zip(self.starts, commits, strict=True))]

    def plugins(self) -> list[PluginRecord]:
        """Return the plugins that the run's latest start used. A folder without a run has none."""
        try:
            latest = self.starts[-1] if self.exists() else {}
            return [from_known_keys(PluginRecord, record) for record in latest.get("plugins") or ()]
        except (TypeError, LookupError, AttributeError):
            raise UserError(f"{self.info_file} is damaged: its starts and plugins cannot be read. {RESTORE}") from None

    @_from_files
    def branch(self) -> Branch | None:
        """How the run began, if it is a branch. Its rows and embeddings up to that step are copies of its parent's."""
        return from_known_keys(Branch, saved) if (saved := self.info.get("branch")) else None

    @property
    def fork(self) -> int | None:
        """The tokens that the parent had trained on when this run branched from it, or None if it is no branch."""
        if self.branch is None:
            return None
        return self.branch.step * self.config["train.batch"] * self.config["data.context"]

    @property
    def is_baseline(self) -> bool:
        return self.info.get("kind") == "baseline"

    @property
    def by_construction(self) -> bool:
        return by_construction(self.config)

    @property
    def parameters(self) -> dict[str, int]:
        return self.info.get("parameters") or {}

    @property
    def seed(self) -> int | None:
        return self.config.get("seed")

    @property
    def root_seed(self) -> int | None:
        """The seed that drew the run's first weights. Runs that share it are not independent, whatever their own."""
        if not (branch := self.branch):
            return self.seed
        return branch.changes.get("seed", [self.seed])[0] if branch.root_seed is None else branch.root_seed

    @property
    def digits(self) -> str | None:
        """The `--digits` that the run's store was prepared with, if any."""
        return self.info.get("digits")

    @_from_files
    def traits(self) -> dict[str, str]:
        task = {"data.task": PLANTED} if self.info.get("planted") else {}
        return traits(self.config | task, self.info.get("method"), self.digits)

    @_from_files
    def period(self) -> int:
        """The base of the run's numbers, which is the period of their last digit."""
        return base_of(self.config)

    @_from_files
    def periods(self) -> Sequence[int]:
        """The periods that were probed during training. Modular addition has none."""
        task = self.config.get("data.task")
        return () if task == "modular" else addition_of(self.config).periods if task == "addition" else PERIODS

    @property
    def headline_periods(self) -> tuple[int, ...]:
        return headline_periods(self.period)

    def trained_numbers(self, n: int) -> Indices | None:
        """Return which of the numbers below `n` the run has read, or None if nearly all do."""
        if self.config.get("data.task") == "addition":
            return numbers_in_addition(self.config, n)
        counts = self.info.get("number_counts") or ()
        return trained_numbers(counts) if len(counts) == n else None

    # What it logged.

    @_from_files
    def _log(self) -> tuple[list[Row], list[int]]:
        return parse_rows(self.metrics_file)

    @property
    def rows(self) -> list[Row]:
        """The rows of metrics.jsonl that can be read, one for each logged step."""
        return self._log[0]

    @_from_files
    def logged(self) -> Row:
        """The row of metrics.jsonl at `step`, or an empty row."""
        step = self.step
        return next((row for row in reversed(self.rows) if row["step"] == step), {})

    def metrics(self) -> "pd.DataFrame":
        """Return a row for each logged step, with the columns of metrics.jsonl."""
        import pandas as pd

        run = self if self.is_snapshot else self.read(self.path, self.given_name)
        if run.state.is_faulty:
            logger.warning("%s is %s.", run.name, run.state_in_words)
        return pd.DataFrame(run.rows or {"step": [], "tokens": []})

    # Its embeddings and checkpoints.

    @_from_files
    def embedding_files(self) -> dict[int, Path]:
        """The files of saved number embeddings by step, in rising order."""
        return files_by_step(self.path / "embeddings", ".npy")

    @_from_files
    def head_files(self) -> dict[int, Path]:
        """The same for the number rows of an untied head."""
        return files_by_step(self.path / "head", ".npy")

    @_from_files
    def checkpoint_files(self) -> dict[int, Path]:
        """The checkpoints by step, with or without the optimizer state."""
        return files_by_step(self.checkpoints, WEIGHTS_ONLY) | files_by_step(self.checkpoints, WITH_OPTIMIZER)

    @_from_files
    def steps(self) -> list[int]:
        """The steps whose number embeddings were saved, in a file of their own or else in a checkpoint."""
        probed = {self.info.get("steps"), *(row["step"] for row in self.rows if is_probe_row(row))}
        return sorted(self.embedding_files.keys() | (self.checkpoint_files.keys() & probed))

    @_from_files
    def step(self) -> int | None:
        """The step of the last saved embeddings, or without any, of the last logged probe."""
        probed = (row["step"] for row in self.rows if any(key.startswith("probe/") for key in row))
        return max(self.steps or probed, default=None)

    @property
    def steps_trained(self) -> int:
        """The last step that left a trace. Its row may still wait for a probe, or it may have only a checkpoint."""
        rows = (*parse_rows(self.pending_file)[0][-1:], *self.rows[-1:])
        return max((*(row["step"] for row in rows), *self.checkpoint_files), default=0)

    def embeddings(self, step: int | None = None) -> NDArray[np.floating]:
        """Return the number embeddings, [numbers, width], at one of `steps`. The default is the latest.

        If their file is lost or damaged, they are read from the checkpoint of that step.
        """
        if not (steps := self.steps):
            raise UserError(f"{self.path} has no saved embeddings. Train it further, or probe a checkpoint.")
        wanted = steps[-1] if step is None else step
        if wanted not in steps:
            nearest = sorted(sorted(steps, key=lambda saved: abs(saved - wanted))[:4])
            raise UserError(f"{self.path} has no embeddings of step {wanted}. The nearest are of {nearest}.")
        file, checkpoint, saved = self.embeddings_at(wanted), self.checkpoint_files.get(wanted), None
        with suppress(*BAD_ARRAY):
            saved = np.load(file)
        if checkpoint and not self._is_intact(saved, wanted):
            with suppress(UserError):  # then the file is all that there is
                original = Checkpoint.open(checkpoint).number_embeddings()
                if wanted not in self._warned_of and (saved is None or not np.array_equal(saved, original)):
                    self._warned_of.add(wanted)
                    logger.warning("%s is lost or damaged, so %s is read in its place.", file, checkpoint.name)
                return original
        if not isinstance(saved, np.ndarray):
            raise UserError(f"{file} is damaged, and no checkpoint of its step can replace it. Restore it from a copy.")
        return saved

    @_from_files
    def _warned_of(self) -> set[int]:
        """The steps whose damaged embeddings this snapshot has warned of."""
        return set()

    def _is_intact(self, embeddings: Any, step: int) -> bool:
        """Return True if these can be the embeddings that were probed at this step."""
        logged = next((row for row in reversed(self.rows) if row["step"] == step), {})
        with suppress(*BAD_ARRAY):
            if metric_key("phi", self.period) not in logged:  # the table may be too small to probe
                return np.ndim(embeddings) == 2 and bool(np.isfinite(embeddings).all())
            return embeddings is not None and matches_log(Table.of(embeddings), logged, self.period)
        return False

    @_from_files
    def has_too_few_numbers(self) -> bool:
        """True if too few numbers are single tokens to probe. False if the embeddings cannot be read."""
        with suppress(UserError, TypeError):
            return len(self.embeddings()) < MIN_ROWS
        return False

    def checkpoint(self, step: int | None = None) -> Checkpoint:
        """Open the checkpoint of a step. The default is the latest."""
        if self.is_baseline:
            raise UserError(f"{self.path} is a baseline, which has input embeddings and no model behind them.")
        if not (files := self.checkpoint_files):
            raise UserError(f"{self.path} has no checkpoint. Train it further, or restore {self.checkpoints}.")
        if step is not None and step not in files:
            raise UserError(f"{self.path} has no checkpoint of step {step}. Choose from {sorted(files)}.")
        return Checkpoint.open(files[max(files) if step is None else step])

    def model(self, step: int | None = None) -> "LanguageModel":
        """Return the torch module of a checkpoint, on the CPU in eval mode. The default is the latest."""
        from .model_state import load_model

        return load_model(self.checkpoint(step).path).eval()

    # Its state.

    @property
    def state(self) -> State:
        return self._state_and_cause[0]

    @property
    def cause(self) -> str:
        """Why the run is in its state, for people to read. It may be empty."""
        return self._state_and_cause[1]

    @property
    def recorded_state(self) -> State:
        """What training last wrote into status.json. A process that was killed outright leaves RUNNING there."""
        return self._status[0]

    @property
    def recorded_cause(self) -> str:
        return self._status[1]

    @property
    def finished(self) -> bool:
        """True if training has ended and `step` is its last step. The run may still be diverged or incomplete."""
        if self.recorded_state not in (State.FINISHED, State.NOT_STARTED, State.INCOMPLETE):
            return False
        return (step := self.step) is not None and (self.is_baseline or step >= (self.info.get("steps") or 0))

    @property
    def state_in_words(self) -> str:
        """The state for a report, such as "unfinished: stopped, last probed at step 50 of 100"."""
        word, cause = self.state.in_report, printable(self.cause).rstrip(".")
        if word != "unfinished":
            return f"{word}: {cause}" if cause else word
        return f"{word}: {self.state}, {self._progress()}" + (f" ({cause})" if cause else "")

    def _progress(self) -> str:
        if not self.exists() or self.step is None:
            return "never probed"
        return f"last probed at step {self.step:,}" + (f" of {steps:,}" if (steps := self.info.get("steps")) else "")

    def with_state(self, state: State, cause: str = "") -> Self:
        """Return a copy of this snapshot in another state, for a sweep or a report that knows more than the files."""
        run = copy.copy(self)
        vars(run)["_state_and_cause"] = state, cause
        return run

    def unreadable(self, error: Exception) -> Self:
        """Return a copy of this snapshot that is UNREADABLE because of the error."""
        return self.with_state(
            State.UNREADABLE, str(error) if isinstance(error, UserError | OSError) else in_a_line(error)
        )

    @_from_files
    def _status(self) -> tuple[State, str]:
        """The content of status.json."""
        if not self.status_file.exists():
            return State.NOT_STARTED, ""
        try:
            saved = _read_mapping(self.status_file)
            state, cause = State(saved["state"]), str(saved.get("cause") or "")
        except (ValueError, KeyError):
            return State.INCOMPLETE, "its status.json is damaged"
        # The first two releases wrote no `diverged`, and always used these words.
        return State.DIVERGED if saved.get("diverged", "stopped being finite" in cause) else state, cause

    @_from_files
    def _state_and_cause(self) -> tuple[State, str]:
        # A live run goes on meanwhile. In this order, nothing that is read is older than what was read before it.
        is_written, (state, cause), _ = self.is_locked(), self._status, self.embedding_files
        rows, bad_lines = self._log
        if state is State.DIVERGED:
            return state, cause
        if how := divergence(rows):
            return State.DIVERGED, how
        if bad_lines:
            return State.INCOMPLETE, f"its metrics.jsonl is damaged at line {listed(map(str, bad_lines))}"
        if state is State.INCOMPLETE:
            return state, cause
        if self.finished:
            lack = self._lost_rows()
            return State.INCOMPLETE if lack else State.FINISHED, lack
        if state is State.FINISHED:
            return State.INCOMPLETE, f"its last embeddings are lost ({self._progress()})"
        if is_written:
            return State.RUNNING, ""
        if state in (State.RUNNING, State.NOT_STARTED):
            return State.FAILED, "It was killed outright."
        return state, cause

    def _lost_rows(self) -> str:
        """Say what the metrics.jsonl of a finished run lacks. Each step with saved embeddings had a row there."""
        if self.is_baseline or self.step is None:
            return ""
        if not self.rows:
            return f"its metrics.jsonl is {'empty' if self.metrics_file.exists() else 'missing'}"
        if (last := max(row["step"] for row in self.rows)) < self.step:
            return f"its metrics.jsonl ends at step {last:,} of {self.step:,}"
        lost = sorted(self.embedding_files.keys() - {row["step"] for row in self.rows if is_probe_row(row)})
        return f"its metrics.jsonl lacks step {listed(map(str, lost))}" if lost else ""


def divergence(rows: Sequence[Row]) -> str:
    """Return how the loss in these rows of metrics.jsonl diverged, or "" if it did not.

    It did if the training and the held-out loss both end well above the untrained model's, or if the training loss
    blew up on the way and the model never learnt the task afterwards. A slow run stays near the untrained loss, and
    one that memorises has a low training loss, so neither meets the rule.
    """
    train, held_out = (
        {row["step"]: row[key] for row in rows if row.get(key) is not None} for key in ("train/loss", "held_out/loss")
    )
    if not train or not (untrained := held_out.get(0)):
        return ""
    last, peak = train[max(train)], max(train, key=train.__getitem__)
    start = f"from {significant(untrained)} untrained"
    if min(last, held_out[max(held_out)]) > WORSE_THAN_UNTRAINED * untrained:
        return f"its loss rose {start} to {significant(last)} at step {max(train):,}"
    if train[peak] > BLOWN_UP * untrained and last > RECOVERED * untrained:
        return f"its loss rose {start} to {significant(train[peak])} at step {peak:,}"
    return ""


def divergence_of(path: Path | None, step: int | None) -> str:
    """Return how training had diverged by a step, or "". `path` may be a run, or its checkpoint or embeddings file."""
    for run in map(Run, [path, path.absolute().parent.parent] if path and step is not None else []):
        if run.exists():
            return divergence([row for row in run.rows if row["step"] <= step])
    return ""


def is_probe_row(row: Row) -> bool:
    """Return True if a row of metrics.jsonl is of a step at which the model was evaluated and its embeddings saved."""
    return any(key.startswith("held_out/") for key in row)


def matches_log(table: Table, logged: Row, period: int) -> bool:
    """Return False if the embeddings lack the Fourier power that was logged for them, which any change would move."""
    phi = logged.get(metric_key("phi", period))
    return phi is None or (
        len(table) >= period
        and math.isclose(fourier.phi(table, period), phi, rel_tol=1e-6, abs_tol=table.row_rounding**2)
    )


def from_known_keys(kind: Callable[..., T], saved: Mapping[str, Any]) -> T:
    """Build a dataclass from a file's mapping. A key that a later release or another tool has added is ignored."""
    known = inspect.signature(kind).parameters
    return kind(**{key: value for key, value in saved.items() if key in known})


def files_by_step(folder: Path, suffix: str) -> dict[int, Path]:
    """Return a folder's files `step-N<suffix>` by N, in rising order."""
    pattern = re.compile(rf"step-(\d+){re.escape(suffix)}")
    found = {int(match[1]): file for file in folder.glob("step-*") if (match := pattern.fullmatch(file.name))}
    return dict(sorted(found.items()))


def parse_rows(file: Path) -> tuple[list[Row], list[int]]:
    """Return a file's rows, and the numbers of its damaged lines. A half-written last line is neither."""
    try:
        lines = file.read_bytes().split(b"\n")
    except FileNotFoundError:
        return [], []
    rows, damaged = [], []
    for number, line in enumerate(lines, start=1):
        if row := _parse_row(line):
            rows.append(row)
        elif line.strip() and number < len(lines):
            damaged.append(number)
    return rows, damaged


def _parse_row(line: bytes) -> Row | None:
    """Return the line's row, without the metrics that are null, or None if it is damaged."""
    try:
        row = json.loads(line)
        if not isinstance(row, dict) or not isinstance(row.get("step"), int):
            return None
        with suppress(TypeError):
            if math.isfinite(sum(row.values())):  # the usual row, of finite numbers alone
                return row
        row = {key: value for key, value in row.items() if value is not None}
        return None if any(key.startswith(NUMERIC) and not math.isfinite(value) for key, value in row.items()) else row
    except (ValueError, TypeError, OverflowError, RecursionError):
        return None


def _read_mapping(file: Path) -> dict[str, Any]:
    try:
        content = file.read_bytes()
        mapping = json.loads(content) if file.suffix == ".json" else yaml.load(content, YAML_LOADER)
    except FileNotFoundError:
        if not file.parent.exists():
            raise UserError(f"{file.parent} does not exist.") from None
        raise UserError(f"{file.parent} is not a complete run: it has no {file.name}.") from None
    except (ValueError, yaml.YAMLError, RecursionError):
        mapping = None
    if not isinstance(mapping, dict):
        raise UserError(f"{file} is damaged. {RESTORE}")
    return mapping


def _check_types(run: Run) -> None:
    """Raise unless run.json and config.yaml hold what reports expect. Unknown keys are allowed."""
    info, config = run.info, run.config
    wrong = [key for key, kind in INFO_TYPES.items() if not isinstance(info.get(key), kind | None)]
    if not wrong:
        counts = {"parameters": run.parameters.values(), "number_counts": info.get("number_counts")}
        wrong = [key for key, each in counts.items() if not all(isinstance(n, int) and n >= 0 for n in each or ())]
    if wrong:
        raise UserError(f"{run.info_file} is damaged: `{wrong[0]}` has a value of the wrong type. {RESTORE}")
    # YAML that was cut short is still YAML, and would pass for a run with default settings.
    for section in (
        "seed",
        "data",
        *(["baseline"] if run.is_baseline else ["model", "optim", "train", "log", "checkpoint"]),
    ):
        if not any(key.partition(".")[0] == section for key in config):
            raise UserError(f"{run.config_file} is damaged: it has no `{section}`. {RESTORE}")
    for key, value in config.items():
        default = DEFAULTS.get(key)
        kind = str if isinstance(default, str) else int | float if isinstance(default, int | float) else object
        if not isinstance(value, kind | None):
            raise UserError(f"{run.config_file} is damaged: `{key}` has a value of the wrong type. {RESTORE}")
    try:
        _ = run.traits, run.periods, run.headline_periods
    except (TypeError, ValueError) as error:
        raise UserError(f"{run.config_file} does not describe a task: {error}") from None
    try:
        _ = (
            run.root_seed,
            run.codes,
            [from_known_keys(PluginRecord, each) for start in run.starts for each in start.get("plugins") or ()],
        )
    except (TypeError, LookupError, AttributeError):
        raise UserError(f"{run.info_file} is damaged: its starts and plugins cannot be read. {RESTORE}") from None
