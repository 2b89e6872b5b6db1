"""Reading and writing the files of a run. docs/formats.md describes them."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import yaml
from numpy.typing import NDArray

from .. import atomic
from ..errors import UserError
from ..file_lock import FileLock
from ..plugins import PluginRecord
from ..signals import Stopped

FORMAT = 1

Row = dict[str, Any]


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
        latest_start = (info.get("resumes") or [info])[-1]
        return [PluginRecord(**record) for record in latest_start.get("plugins", ())]

    def describe(self, config: dict[str, Any], info: dict[str, Any]) -> None:
        """Write config.yaml, and then run.json, which makes the folder a run."""
        atomic.write_text(self.config_file, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))
        atomic.write_json(self.info_file, {"format": FORMAT, **info})

    def status(self) -> Status | None:
        return Status(**_read_mapping(self.status_file)) if self.status_file.exists() else None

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

    def append_metrics(self, row: Row) -> None:
        with self.metrics_file.open("a", encoding="utf-8") as file:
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
        with atomic.replacing(target) as partial, partial.open("wb") as file:
            np.save(file, embeddings)

    def analyses(self) -> dict[int, Path]:
        """Return the folders of saved analyses by step, in rising order."""
        return files_by_step(self.path / "analyses", "")

    def analyses_at(self, step: int) -> Path:
        return self.path / "analyses" / f"step-{step}"

    def rewind(self, step: int) -> None:
        """Delete what was recorded after `step`, since a resumed run records it again."""
        _write_rows(self.metrics_file, [row for row in self.metrics() if row["step"] <= step])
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


def files_by_step(folder: Path, suffix: str) -> dict[int, Path]:
    """Return a folder's files `step-N<suffix>` by N, in rising order."""
    pattern = re.compile(rf"step-(\d+){re.escape(suffix)}")
    found = {int(match[1]): file for file in folder.glob("step-*") if (match := pattern.fullmatch(file.name))}
    return dict(sorted(found.items()))


def _read_rows(file: Path) -> list[Row]:
    """Read a file of JSON lines. A last line without its newline was cut short, and is left out."""
    if not file.exists():
        return []
    rows = []
    for number, line in enumerate(file.read_bytes().split(b"\n")[:-1], start=1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError as error:
            raise UserError(f"{file}, line {number}, is not JSON. Mend or remove it.") from error
    return rows


def _write_rows(file: Path, rows: Sequence[Row]) -> None:
    atomic.write_text(file, "".join(json.dumps(row) + "\n" for row in rows))


def _read_mapping(file: Path) -> dict[str, Any]:
    try:
        text = file.read_text(encoding="utf-8")
        mapping = json.loads(text) if file.suffix == ".json" else yaml.safe_load(text)
    except FileNotFoundError:
        raise UserError(f"{file.parent} is not a complete run: it has no {file.name}.") from None
    except (ValueError, yaml.YAMLError):
        mapping = None
    if not isinstance(mapping, dict):
        raise UserError(f"{file} is damaged. Restore it from a copy, or train into a new folder.")
    return mapping
