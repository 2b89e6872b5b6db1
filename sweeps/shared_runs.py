"""Runs that a sweep shares with another one in the same parent folder, so that they are trained once.

A finished run is taken over as hard links. They cost no space, and either sweep can be moved or deleted afterwards.
"""

import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..core.formatting import listed, printable
from ..errors import NumscopeError
from ..experiment.config import DEFAULTS, flatten, result_values
from ..experiment.run import Run, State
from ..experiment.run_writer import RunWriter
from ..experiment.sweep_folder import RunEntry, Sweep, SweepRecord
from .code_snapshot import code_folder
from .status import SweepStatus
from .sweep import PlannedRun

RECORDED = ("log.", "checkpoint.")  # these keys change no result, but what a run keeps of it

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SharedRun:
    """The same run in another sweep, which has finished it or is at work on it."""

    folder: Run
    is_finished: bool

    def copy_to(self, target: Run) -> None:
        """Give the finished run to another folder, without its W&B files, which would be synced twice."""
        partial = target.path.with_name(".shared.partial")
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(self.folder.path, partial, ignore=shutil.ignore_patterns(".*", "wandb"), copy_function=_link)
        RunWriter(partial).set_state(State.FINISHED)  # its time tells whether the sweep's report is up to date
        partial.rename(target.path)


@dataclass(frozen=True)
class WantedRun:
    """A run that has no folder yet."""

    planned: PlannedRun
    fingerprint: str | None

    def is_same_as(self, entry: RunEntry, folder: Run) -> bool:
        """Compare it with a run of the same `result_values`: their data, what they record, and what the user set."""
        ours, theirs = (DEFAULTS | flatten(config) for config in (self.planned.settings(), entry.config))
        keys = (key for key in DEFAULTS if key.startswith(RECORDED) or key in self.planned.given)
        if any(ours[key] != theirs[key] for key in keys if not key.startswith(("wandb.", "data.store"))):
            return False
        if folder.exists():
            return self.fingerprint == folder.info.get("fingerprint")
        return ours["data.store"] == theirs["data.store"]


def find_shared_runs(name: str, folder: Sweep, wanted: Mapping[str, WantedRun]) -> dict[str, SharedRun]:
    """Return those of the wanted runs that a neighbouring sweep has finished or is at work on, with today's code.

    A run with init.embeddings or init.run is never shared, since what they name may have changed.
    """
    by_values = defaultdict(list)
    for run_name, run in wanted.items():
        if not (run.planned.config.init.embeddings or run.planned.config.init.run):
            by_values[result_values(run.planned.settings())].append(run_name)
    shared, of_other_code, code = dict[str, SharedRun](), dict[str, None](), cache(code_folder)
    for other, record in _neighbours(name, folder) if by_values else ():
        with suppress(NumscopeError, OSError):  # nothing that is wrong with another sweep may stop this one
            for entry, run_name, found in _same_runs(other, record, by_values, wanted):
                codes = {job.code for job in record.jobs if entry.name in job.runs}
                if codes == {code()} and (found.is_finished or run_name not in shared):
                    shared[run_name] = found
                elif codes - {code()}:
                    of_other_code[run_name] = None
    if again := [printable(run_name) for run_name in of_other_code if run_name not in shared]:
        logger.info("A sweep beside this one has %s too, but from other code, so it is not shared.", listed(again))
    return shared


def _neighbours(name: str, folder: Sweep) -> Iterator[tuple[Sweep, SweepRecord]]:
    """Yield this user's other sweeps in the same parent folder. One of the same name is a repetition on purpose."""
    own = folder.path.resolve()
    for path in sorted(Path(os.path.abspath(folder.path)).parent.glob("[!.]*")):  # noqa: PTH100 - a link is not followed
        with suppress(NumscopeError, OSError):
            other = Sweep(path)
            if (
                other.file.stat().st_uid == os.getuid()
                and path.resolve() != own
                and (record := other.read()).name != name
            ):
                yield other, record


def _same_runs(
    other: Sweep,
    record: SweepRecord,
    by_values: Mapping[tuple[str, ...], Sequence[str]],
    wanted: Mapping[str, WantedRun],
) -> Iterator[tuple[RunEntry, str, SharedRun]]:
    """Yield each sound or active run of the other sweep that is the same as a wanted one, with that one's name."""
    pairs = [(entry, name) for entry in record.runs for name in by_values.get(result_values(entry.config), ())]
    statuses = SweepStatus.query(other, record).runs if pairs else {}
    for entry, name in pairs:
        status, run = statuses[entry.name], other.run(entry)
        with suppress(NumscopeError, OSError):
            is_sound = status.state is State.FINISHED
            if (is_sound or status.state.is_active) and wanted[name].is_same_as(entry, run):
                yield entry, name, SharedRun(run, is_sound)


def _link(source: str, target: str) -> None:
    """Link a file, or copy it where the file system cannot. numscope changes no file of a finished run in place."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
