"""Reading and writing the files of a sweep. docs/formats.md describes them."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ..core import atomic
from ..core.atomic import FileLock
from ..core.plugins import PluginRecord
from ..errors import UserError
from .config import DEFAULTS, flatten
from .run import Run, State, from_known_keys

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1

Kind = Literal["prepare", "train", "report", "local"]

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunEntry:
    """One run in sweep.json, as it was last planned."""

    name: str
    folder: str
    values: dict[str, Any]
    config: dict[str, Any]
    steps: int
    stage: str = ""
    is_trial: bool = False
    """Whether it belongs to a study's search for rates, and so is left out of the report's tables."""
    trials: list[str] = field(default_factory=list)
    """The names of the trials that decide its optim.lr, which `config` then gives as None."""

    @property
    def is_baseline(self) -> bool:
        return "baseline" in self.config

    @property
    def command(self) -> str:
        """The numscope command that makes the run."""
        return "baseline" if self.is_baseline else "train"


def prepare_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `prepare` keys among a run's swept values, with a list of inputs as one text. No config has them."""
    own = {key: value for key, value in values.items() if key.startswith("prepare.")}
    return {key: " ".join(value) if isinstance(value, list) else value for key, value in own.items()}


@dataclass
class Job:
    """One call of sbatch, or one local sweep. Paths are relative to the sweep's folder."""

    kind: Kind
    folder: str
    code: str
    runs: list[str]
    """The names of its runs. A run's index in this list names its config and its log."""
    slurm_name: str | None = None
    """Recorded before sbatch is called, so that the job is found even if its id never was."""
    slurm_id: str | None = None
    pack: int = 1
    """How many runs each element of the job array trains."""

    def element(self, index: int) -> int:
        """Return the element of the job array that trains the run with this index."""
        return index // self.pack

    def config(self, index: int | str) -> str:
        """Return the path of a run's config file."""
        return f"{self.folder}/{index}.yaml"

    def log(self, index: int | str = "job") -> str:
        """Return the path of a run's log, or by default that of a job without runs."""
        return f"{self.folder}/{index}.log"

    def element_log(self, element: int | str) -> str:
        """Return the path of SLURM's log for an array element. Without packing it is the run's own log."""
        return self.log(element if self.pack == 1 else f"pack-{element}")

    def end(self, index: int | str = "job") -> str:
        """Return the path of a file that marks an end: of a local or packed run, or of a successful job.

        It is empty, unless a signal stopped a local run: then it says "stopped".
        """
        return f"{self.folder}/{index}.end"


@dataclass
class SweepRecord:
    """The content of sweep.json."""

    name: str = ""
    axes: list[str] = field(default_factory=list)
    runs: list[RunEntry] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)
    choices: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each run, by name, its value on each axis of the sweep's file. Sweeps of the first release lack this."""

    @cached_property
    def swept_columns(self) -> dict[str, str]:
        """The axis or config key behind each column that a table of the sweep's runs needs, by column name.

        These are a study's stage, the axes of the sweep's file, every other key in which the runs differ, and the seed.
        """
        configs = [DEFAULTS | flatten(entry.config) for entry in self.runs if not entry.is_baseline]
        differing = [key for key in DEFAULTS if any(config[key] != configs[0][key] for config in configs)]
        written = [axis for choices in self.choices.values() for axis in choices]
        of_baselines = [key for entry in self.runs if entry.is_baseline for key in entry.values]
        stage = ["stage"] if any(entry.stage for entry in self.runs) else []
        every = (*stage, *written, *self.axes, *differing, *of_baselines)
        keys = [key for key in every if key != "seed" and not key.startswith("wandb.")]
        return {f"{key}_variant" if key in ("run", "step", "tokens") else key: key for key in (*keys, "seed")}

    def swept_values(self, name: str, config: Mapping[str, Any]) -> dict[str, Any]:
        """Return the value in each of `swept_columns` for the run of this name, which was trained with `config`."""
        flat = flatten(config)
        values = flat if "baseline.method" in flat else self.choices.get(name, {}) | DEFAULTS | flat
        if entry := next((entry for entry in self.runs if entry.name == name), None):
            values |= prepare_values(entry.values) | ({"stage": entry.stage} if entry.stage else {})
        found = {column: values.get(key) for column, key in self.swept_columns.items()}
        # A list, such as model.layers, is spelt as in a flag, since pandas cannot group by lists.
        return {column: ",".join(map(str, v)) if isinstance(v, list) else v for column, v in found.items()}

    def new_job(self, kind: Kind, code: str, runs: list[str], slurm_name: str | None = None, pack: int = 1) -> Job:
        self.jobs.append(Job(kind, f"jobs/{len(self.jobs) + 1}-{kind}", code, runs, slurm_name, pack=pack))
        return self.jobs[-1]


@dataclass(frozen=True)
class Sweep:
    """The folder of one sweep. It need not exist yet."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def runs(self) -> dict[str, Run]:
        """The runs that have started, by name."""
        planned = {entry.name: self.run(entry) for entry in self.read_existing().runs}
        return {name: run for name, run in planned.items() if run.exists() or run.has_results()}

    def metrics(self) -> "pd.DataFrame":
        """Return the rows of all runs, with a column `run` and one for each swept key, such as `model.arch`.

        An axis of named variants has a column with the variant's name, and so has each key that its variants set.
        A run that cannot be read is left out, with a warning.
        """
        import pandas as pd

        record, rows = self.read_existing(), []
        for name, path in self.runs.items():
            run = Run.read_any(path, name)
            if run.state is State.UNREADABLE:
                logger.warning("%s is left out: %s", run.name, run.cause)
                continue
            if run.state.is_faulty:
                logger.warning("%s is %s.", run.name, run.state_in_words)
            swept = record.swept_values(name, run.config)
            rows += [{"run": name, **swept, **row} for row in run.rows]
        return pd.DataFrame(rows, columns=None if rows else ["run", *record.swept_columns, "step", "tokens"])

    @property
    def file(self) -> Path:
        return self.path / "sweep.json"

    @property
    def rates_file(self) -> Path:
        """The copy of the learning rates that the sweep took from a file."""
        return self.path / "used-rates.yaml"

    def run(self, entry: RunEntry) -> Run:
        return Run(self.path / entry.folder)

    def read(self) -> SweepRecord:
        """Return the content of sweep.json, or an empty record if the folder is new or empty."""
        if not self.file.exists():
            # A submission beside this one writes sweep.json before anything else.
            if (self.path.is_file() or any(self.path.glob("[!.]*"))) and not self.file.exists():
                raise UserError(f"{self.path} exists and is not a sweep. Give --out a new or empty folder.")
            return SweepRecord()
        with self.reading("Restore it from a copy, or choose another --out") as saved:
            runs = [from_known_keys(RunEntry, run) for run in saved["runs"]]
            jobs = [from_known_keys(Job, job) for job in saved["jobs"]]
            return SweepRecord(saved["name"], saved["axes"], runs, jobs, saved.get("choices", {}))

    def read_existing(self) -> SweepRecord:
        """Return the content of sweep.json. Raise if there is none."""
        if not self.file.is_file():
            raise UserError(f"{self.path} is not a sweep: it has no sweep.json. Give the --out of `numscope sweep`.")
        return self.read()

    @contextmanager
    def reading(self, remedy: str) -> Iterator[dict[str, Any]]:
        """Yield sweep.json as a dict. A missing key or a wrong type in the block is reported as a damaged file."""
        try:
            saved = json.loads(self.file.read_bytes())
            if saved["format"] <= FORMAT:
                yield saved
                return
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{self.file} is damaged. {remedy}.") from None
        raise UserError(f"{self.file} has sweep format {saved['format']}. Upgrade numscope to read it.")

    def plugins(self) -> list[PluginRecord]:
        """Return the plugins that the sweep's runs have used, as far as their files can be read."""
        records = []
        with suppress(UserError, OSError):
            for entry in self.read().runs:
                records += self.run(entry).plugins()
        return records

    def write(self, record: SweepRecord) -> None:
        atomic.write_json(self.file, {"format": FORMAT, **asdict(record)})

    def locked(self) -> AbstractContextManager[None]:
        """Lock the folder while deciding what to start. A second command waits, and then finds it started."""
        self.read()  # raises if the folder is not a sweep's, before the lock's file is made in it
        return FileLock(self.path / ".lock").held()

    def job_lock(self, job: Job) -> FileLock:
        """Return the lock that a local sweep holds while it runs. It stands in for SLURM's queue."""
        return FileLock(self.path / job.folder / ".lock")
