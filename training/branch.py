"""Starting a branch. Its folder gets a copy of the parent's past, and from there it resumes like any other run."""

import logging
from dataclasses import asdict

from ..core.formatting import printable
from ..core.plugins import warn_of_changed_plugins
from ..data.tasks import Task, is_sampled
from ..experiment.branching import Parent, has_begun
from ..experiment.checkpoint import Arrays, Checkpoint, write_checkpoint
from ..experiment.config import Config, base_of
from ..experiment.run import Branch, divergence
from ..experiment.run_writer import RunWriter
from ..probes import probe_embeddings
from ..probes.results import metric_key
from ..probes.table import MIN_ROWS
from .optimizers import lr_factor

logger = logging.getLogger(__name__)


def parent_of(config: Config, task: Task, folder: RunWriter) -> Parent | None:
    """Return the checked parent of a branch that has not begun yet, and None for any other run."""
    if config.init.run is None or has_begun(folder):
        return None
    parent = Parent.open(config.init.run, config.init.step)
    parent.check(config, task.fingerprint)
    return parent


def start_branch(folder: RunWriter, config: Config, task: Task, parent: Parent) -> Checkpoint:
    """Copy the parent's past into the folder, and return the branch's first checkpoint.

    That is written last, so a start that is killed halfway is simply made again.
    """
    step, arrays = parent.checkpoint.step, parent.checkpoint.arrays("")
    changes = parent.changes(config, task.fingerprint)
    branch = Branch(step, parent.checksum, parent.lineage, changes, _kappa(arrays, config, task))
    counts = task.number_counts
    if is_sampled(task):  # it counts the numbers that have been read, as only a sampled parent has done
        counts = None if parent.config.data.sampling == "sequential" else parent.checkpoint.number_counts
    inherited = {"inputs": parent.run.info.get("inputs", {}), "number_counts": counts}
    folder.describe(config.to_dict(), folder.info | inherited | {"branch": asdict(branch)})
    folder.copy_past_of(parent.run, step)
    write_checkpoint(
        path := folder.checkpoint_at(step),
        arrays,
        step=step,
        tokens=parent.checkpoint.tokens,
        config=config.to_dict(),
        number_ids=list(task.vocabulary.number_ids),
        number_counts=counts,
        plugins=config.plugins(),
    )
    _log_start(branch, config, parent)
    return Checkpoint.open(path)


def _kappa(arrays: Arrays, config: Config, task: Task) -> float | None:
    """Probe the embeddings that the branch starts with, since its parent may have no probe at that step."""
    base, ids = base_of(config.to_dict()), list(task.vocabulary.number_ids)
    if not task.periods or len(ids) < MIN_ROWS:
        return None
    probe = probe_embeddings(arrays["model/embedding.weight"][ids], periods=[base])
    return probe.metrics().get(metric_key("kappa", base))


def _log_start(branch: Branch, config: Config, parent: Parent) -> None:
    """Say what the branch changes, so that a flag which the parent had and the branch lacks is noticed."""
    step, path = branch.step, printable(parent.run.path)
    logger.info(f"Branching from step {step:,} of {path}, with {branch.changes_in_words}.")
    if step:
        theirs, ours = (lr_factor(each.optim, step - 1, each.steps) for each in (parent.config, config))
        if abs(ours - theirs) > 0.05:
            logger.warning(f"The learning rate jumps there, from {theirs:.0%} of its peak to {ours:.0%}.")
    if how := divergence([row for row in parent.run.rows if row["step"] <= step]):
        logger.warning(f"By then the parent had diverged: {how}.")
    warn_of_changed_plugins(
        [each for each in parent.checkpoint.plugins if each.kind == "mixer"], parent.checkpoint.path
    )
