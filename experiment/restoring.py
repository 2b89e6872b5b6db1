"""Writing a run's saved embeddings again from its checkpoints, where they are damaged or missing."""

import logging
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..core.formatting import printable
from ..errors import UserError
from ..probes import fourier
from ..probes.results import metric_key
from ..probes.table import Table
from .checkpoint import Checkpoint
from .retention import WEIGHTS, WHOLE
from .run import SavedRun, is_probe_row
from .run_folder import Row, files_by_step

logger = logging.getLogger(__name__)


def with_restored_embeddings(run: SavedRun, only_latest: bool = False) -> SavedRun:
    """Return the run, after writing again the embeddings of each probed step that are bad and have a checkpoint."""
    rows = {row["step"]: row for row in run.rows if is_probe_row(row)}
    last = [run.info["steps"]] if run.info.get("steps") else []
    checkpoints = files_by_step(run.folder.checkpoints, WEIGHTS) | files_by_step(run.folder.checkpoints, WHOLE)
    steps: Iterable[int] = sorted(checkpoints.keys() & {*rows, *run.embeddings, *last})[-1 if only_latest else 0 :]
    bad = [step for step in steps if not _is_intact(run.folder.embeddings_at(step), rows.get(step, {}), run.period)]
    if not bad or run.folder.is_locked():
        return run
    for step in bad:
        try:
            _restore(run, Checkpoint.open(checkpoints[step]))
        except (UserError, OSError) as error:
            logger.warning("%s: the embeddings of step %d cannot be restored. %s", run.name, step, printable(error))
    return replace(run, embeddings=run.folder.embeddings())


def matches_log(table: Table, logged: Row, period: int) -> bool:
    """Return False if the embeddings lack the Fourier power that was logged for them, which any change would move."""
    phi = logged.get(metric_key("phi", period))
    return phi is None or (
        len(table) >= period
        and math.isclose(fourier.phi(table, period), phi, rel_tol=1e-6, abs_tol=table.row_rounding**2)
    )


def _is_intact(file: Path, logged: Row, period: int) -> bool:
    """Return True if the file can be read, and agrees with what was logged of it."""
    with suppress(OSError, ValueError, EOFError, SyntaxError, TypeError):
        embeddings = np.load(file, mmap_mode="r")
        if metric_key("phi", period) not in logged:  # the table may be too small to probe
            return embeddings.ndim == 2 and bool(np.isfinite(embeddings).all())
        return matches_log(Table.of(embeddings), logged, period)
    return False


def _restore(run: SavedRun, checkpoint: Checkpoint) -> None:
    embeddings, file = checkpoint.number_embeddings(), run.folder.embeddings_at(checkpoint.step)
    with suppress(OSError, ValueError, EOFError, SyntaxError, TypeError):
        if np.array_equal(np.load(file, mmap_mode="r"), embeddings):
            return
    fault = "were missing"
    if file.exists():
        fault = f"were damaged, and are kept as {file.replace(file.with_name(f'{file.name}.damaged')).name}"
    run.folder.save_embeddings(checkpoint.step, embeddings)
    logger.warning(
        "%s: the embeddings of step %d %s. They were written again from the checkpoint.",
        run.name,
        checkpoint.step,
        fault,
    )
