"""Which of a run's checkpoints to resume from, and which to keep."""

import logging
from pathlib import Path

from ..errors import UserError
from .checkpoint import Checkpoint, DamagedCheckpoint, write_checkpoint
from .config import CheckpointConfig
from .run_folder import RunFolder, files_by_step

WHOLE, WEIGHTS = ".safetensors", ".weights.safetensors"  # with and without the optimizer state

logger = logging.getLogger(__name__)


def checkpoint_path(folder: RunFolder, step: int, suffix: str = WHOLE) -> Path:
    return folder.checkpoints / f"step-{step}{suffix}"


def latest_valid_checkpoint(folder: RunFolder) -> Checkpoint | None:
    """Return the latest checkpoint that passes its checksums, or None if the run has not trained yet.

    Later, damaged checkpoints are renamed. Raise if the run has trained and no valid checkpoint is left.
    """
    damaged: dict[Path, DamagedCheckpoint] = {}
    for path in reversed(files_by_step(folder.checkpoints, WHOLE).values()):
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
    if reached := max((row["step"] for row in folder.metrics()), default=0):
        raise UserError(
            f"{folder.path} has reached step {reached}, but {folder.checkpoints} holds no checkpoint to resume "
            "from. Restore one, or choose another --out."
        )
    return None


def prune(folder: RunFolder, config: CheckpointConfig) -> None:
    """Delete all but the latest `keep` checkpoints. Step 0 and the 1st, 2nd, 4th, 8th... keep their weights."""
    for step, path in list(files_by_step(folder.checkpoints, WHOLE).items())[: -config.keep]:
        ordinal, off_schedule = divmod(step, config.every_steps)
        if not off_schedule and ordinal.bit_count() <= 1:
            try:
                _keep_weights(Checkpoint.open(path), checkpoint_path(folder, step, WEIGHTS))
            except DamagedCheckpoint as error:
                logger.warning("%s Its weights are not kept.", error)
        path.unlink()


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
    )
