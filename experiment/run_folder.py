"""Reading and writing the files of a run. docs/formats.md describes them."""

import inspect
import io
import json
import math
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import yaml
from numpy.typing import NDArray

from ..core import atomic
from ..core.atomic import FileLock
from ..core.plugins import PluginRecord
from ..core.signals import Stopped
from ..errors import UserError

FORMAT = 1
RESTORE = "Restore it from a copy, or train into a new folder."
# The keys of metrics.jsonl that hold numbers. Any other is passed on as it is.
NUMERIC = ("tokens", "train/", "held_out", "probe/", "analysis/")
# libyaml's reader is ten times as fast, and a report reads hundreds of configs.
YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

Row = dict[str, Any]
Record = TypeVar("Record")


@dataclass(frozen=True)
class Status:
    """The content of status.json. A process that was killed outright leaves `running` behind."""

    state: Literal["running", "stopped", "failed", "finished"]
    cause: str = ""


@dataclass(frozen=True)
class RunFolder:
    """The folder of one run. It need not exist yet."""

    path: Path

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
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def exists(self) -> bool:
        """Return True if the folder holds a run."""
        return self.info_file.is_file()

    def has_results(self) -> bool:
        """Return True if the folder holds a run's config and embeddings, even if its run.json is lost."""
        return self.config_file.is_file() and bool(self.embeddings())

    def info(self) -> dict[str, Any]:
        """Return the content of run.json."""
        info = _read_mapping(self.info_file)
        if not isinstance(info.get("format"), int):
            raise UserError(f"{self.info_file} has no format version, so it is not a numscope run's.")
        if info["format"] > FORMAT:
            raise UserError(f"{self.path} has run format {info['format']}. Upgrade numscope to read it.")
        return info

    def config(self) -> dict[str, Any]:
        return _read_mapping(self.config_file)

    def plugins(self) -> list[PluginRecord]:
        """Return the plugins that the run's latest start used. A folder without a run has none."""
        info = self.info() if self.exists() else {}
        try:
            latest_start = (info.get("resumes") or [info])[-1]
            return [from_known_keys(PluginRecord, record) for record in latest_start.get("plugins", ())]
        except (TypeError, LookupError, AttributeError):
            raise UserError(f"{self.info_file} is damaged: its starts and plugins cannot be read. {RESTORE}") from None

    def describe(self, config: dict[str, Any], info: dict[str, Any]) -> None:
        """Write config.yaml, and then run.json, which makes the folder a run."""
        atomic.write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        atomic.write_json(self.info_file, {"format": FORMAT, **info})

    def status(self) -> Status | None:
        if not self.status_file.exists():
            return None
        remedy = "Remove it, and give the run's command again."
        saved = _read_mapping(self.status_file, remedy)
        if not isinstance(saved.get("state"), str):
            raise UserError(f"{self.status_file} is damaged: it has no state. {remedy}")
        return Status(saved["state"], str(saved.get("cause") or ""))

    def set_status(self, status: Status) -> None:
        atomic.write_json(self.status_file, asdict(status))

    def set_ended_by(self, error: BaseException) -> None:
        """Record why the run ended early. Write errors are ignored, since the disk may be full."""
        by_request = isinstance(error, Stopped | KeyboardInterrupt)
        with suppress(OSError):
            self.set_status(Status("stopped" if by_request else "failed", str(error) or type(error).__name__))

    def metrics(self) -> list[Row]:
        """Return the rows of metrics.jsonl, one for each logged step."""
        return _read_rows(self.metrics_file)

    def readable_metrics(self) -> tuple[list[Row], list[int]]:
        """Return the rows of metrics.jsonl that can be read, and the numbers of the lines that cannot."""
        return _parse_rows(self.metrics_file)

    def write_metrics(self, rows: Sequence[Row]) -> None:
        _write_rows(self.metrics_file, rows)

    def append_metrics(self, row: Row) -> None:
        with atomic.writing(self.metrics_file), self.metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def pending(self) -> list[Row]:
        """Return the saved rows that are not in metrics.jsonl yet, because they wait for a probe."""
        logged = max((row["step"] for row in self.metrics()), default=-1)
        return [row for row in _read_rows(self.pending_file) if row["step"] > logged]

    def sync_metrics(self, pending: Sequence[Row] = ()) -> None:
        """Force the logged and the pending rows to disk, so that no checkpoint outlives the rows before it."""
        atomic.sync(self.metrics_file)
        if pending:
            _write_rows(self.pending_file, pending)
        else:
            self.pending_file.unlink(missing_ok=True)

    def embeddings(self) -> dict[int, Path]:
        """Return the files of saved number embeddings by step, in rising order."""
        return files_by_step(self.path / "embeddings", ".npy")

    def embeddings_at(self, step: int) -> Path:
        return self.path / "embeddings" / f"step-{step}.npy"

    def save_embeddings(self, step: int, embeddings: NDArray[np.floating]) -> None:
        target = self.embeddings_at(step)
        target.parent.mkdir(exist_ok=True)
        np.save(content := io.BytesIO(), embeddings)  # given a real file, NumPy loses the cause of a failed write
        atomic.write_bytes(target, content.getvalue())

    def analyses(self) -> dict[int, Path]:
        """Return the folders of saved analyses by step, in rising order."""
        return files_by_step(self.path / "analyses", "")

    def analyses_at(self, step: int) -> Path:
        return self.path / "analyses" / f"step-{step}"

    def rewind(self, step: int) -> None:
        """Delete what was recorded after `step`, since a resumed run records it again."""
        self.write_metrics([row for row in self.metrics() if row["step"] <= step])
        self.sync_metrics([row for row in self.pending() if row["step"] <= step])
        for saved_at, file in self.embeddings().items():
            if saved_at > step:
                file.unlink()
        for saved_at, folder in self.analyses().items():
            if saved_at > step:
                shutil.rmtree(folder)
        # What a kill left half written: our files, and the temporary ones of safetensors.
        for file in [*self.path.glob(f"*/.*{atomic.PARTIAL}"), *self.checkpoints.glob(".tmp??????")]:
            file.unlink()

    def locked(self) -> AbstractContextManager[None]:
        """Lock the folder for writing, or raise if another process has."""
        return self._lock.held(lambda holder: f"{self.path} is in use by {holder}. Wait, or choose another --out.")

    def is_locked(self) -> bool:
        return self._lock.is_held()

    @property
    def _lock(self) -> FileLock:
        return FileLock(self.path / ".lock", posix=True)


def from_known_keys(kind: Callable[..., Record], saved: Mapping[str, Any]) -> Record:
    """Build a dataclass from a file's mapping. A key that a later release or another tool has added is ignored."""
    known = inspect.signature(kind).parameters
    return kind(**{key: value for key, value in saved.items() if key in known})


def files_by_step(folder: Path, suffix: str) -> dict[int, Path]:
    """Return a folder's files `step-N<suffix>` by N, in rising order."""
    pattern = re.compile(rf"step-(\d+){re.escape(suffix)}")
    found = {int(match[1]): file for file in folder.glob("step-*") if (match := pattern.fullmatch(file.name))}
    return dict(sorted(found.items()))


def _read_rows(file: Path) -> list[Row]:
    rows, damaged = _parse_rows(file)
    if damaged:
        raise UserError(f"{file}, line {damaged[0]}, is not JSON with a step and numbers. Mend or remove it.")
    return rows


def _parse_rows(file: Path) -> tuple[list[Row], list[int]]:
    """Return a file's rows, and the numbers of its damaged lines. A half-written last line is neither."""
    lines = file.read_bytes().split(b"\n") if file.exists() else []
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


def _write_rows(file: Path, rows: Sequence[Row]) -> None:
    atomic.write_text(file, "".join(json.dumps(row) + "\n" for row in rows))


def _read_mapping(file: Path, remedy: str = RESTORE) -> dict[str, Any]:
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
        raise UserError(f"{file} is damaged. {remedy}")
    return mapping
