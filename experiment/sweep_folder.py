"""The files of a sweep's folder. docs/sweeps.md describes them."""

import fcntl
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from .. import atomic, host
from ..errors import UserError
from .run_folder import RunFolder

FORMAT = 1

Kind = Literal["prepare", "train", "report", "local"]


@dataclass(frozen=True)
class Entry:
    """A run, as it was last planned."""

    name: str
    folder: str
    values: dict[str, Any]
    config: dict[str, Any]
    steps: int


@dataclass
class Job:
    """One call of sbatch, or one local sweep. Paths are relative to the sweep's folder."""

    kind: Kind
    folder: str
    code: str
    runs: list[str]
    """Their names, by their index."""
    slurm_name: str | None = None
    """Recorded before sbatch is called, so that the job is found even if its id never was."""
    slurm_id: str | None = None
    pack: int = 1
    """The runs in an element of the job array."""

    def element(self, index: int) -> int:
        return index // self.pack

    def config(self, index: int | str) -> str:
        return f"{self.folder}/{index}.yaml"

    def log(self, index: int | str = "job") -> str:
        return f"{self.folder}/{index}.log"

    def element_log(self, element: int | str) -> str:
        """What SLURM writes. It is the run's own log, unless the element has several."""
        return self.log(element if self.pack == 1 else f"pack-{element}")

    def end(self, index: int | str = "job") -> str:
        """An empty file, made when a local or packed run has ended, or when a preparation or a report has succeeded."""
        return f"{self.folder}/{index}.end"


@dataclass
class Record:
    """What sweep.json holds."""

    name: str = ""
    axes: list[str] = field(default_factory=list)
    runs: list[Entry] = field(default_factory=list)
    jobs: list[Job] = field(default_factory=list)

    def new_job(self, kind: Kind, code: str, runs: list[str], slurm_name: str | None = None, pack: int = 1) -> Job:
        self.jobs.append(Job(kind, f"jobs/{len(self.jobs) + 1}-{kind}", code, runs, slurm_name, pack=pack))
        return self.jobs[-1]


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @property
    def file(self) -> Path:
        return self.path / "sweep.json"

    def run(self, entry: Entry) -> RunFolder:
        return RunFolder(self.path / entry.folder)

    def read(self) -> Record:
        """An empty record for a folder that may become a sweep's."""
        if not self.file.exists():
            # A submission beside this one writes sweep.json before anything else.
            if (self.path.is_file() or any(self.path.glob("[!.]*"))) and not self.file.exists():
                raise UserError(f"{self.path} exists and is not a sweep. Give --out a new or empty folder.")
            return Record()
        with self.reading("Restore it from a copy, or choose another --out") as saved:
            runs, jobs = [Entry(**run) for run in saved["runs"]], [Job(**job) for job in saved["jobs"]]
            return Record(saved["name"], saved["axes"], runs, jobs)

    @contextmanager
    def reading(self, remedy: str) -> Iterator[dict[str, Any]]:
        """Yield what sweep.json holds. Whatever the block then misses in it is damage."""
        try:
            saved = json.loads(self.file.read_bytes())
            if saved["format"] <= FORMAT:
                yield saved
                return
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{self.file} is damaged. {remedy}.") from None
        raise UserError(f"{self.file} has sweep format {saved['format']}. Upgrade numscope to read it.")

    def write(self, record: Record) -> None:
        atomic.write_json(self.file, {"format": FORMAT, **asdict(record)})

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only one who decides what to start. A second command waits, and then finds it started."""
        self.read()
        with _locking(self.path):
            yield

    @contextmanager
    def keeping_alive(self, job: Job) -> Iterator[None]:
        """A local sweep has no queue: its lock says that it still means to start its runs."""
        with _locking(self.path / job.folder):
            yield

    def is_alive(self, job: Job) -> bool:
        try:
            with (self.path / job.folder / ".lock").open() as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False


@contextmanager
def _locking(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("a") as file:
        host.take_lock(file, fcntl.flock, folder, wait=True)
        yield
