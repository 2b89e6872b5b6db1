"""A run from end to end: check everything, start, resume or branch, train, and report."""

import contextlib
import logging
import secrets
from dataclasses import asdict
from pathlib import Path

import torch

from ..analyses.catalogue import Request
from ..core.formatting import printable
from ..core.plugins import require_plugins
from ..core.signals import catching_signals
from ..data.tasks import Task, open_task
from ..data.text import TextTask
from ..errors import UserError
from ..experiment.branching import Parent, has_begun, parent_checksum
from ..experiment.checkpoint import Arrays, Checkpoint, DamagedCheckpoint, write_checkpoint
from ..experiment.config import Config, base_of
from ..experiment.config_files import warn_of_ignored_keys
from ..experiment.environment import describe_environment
from ..experiment.fixes import fixes_for, require_fixes
from ..experiment.identity import EMBEDDINGS, Identity, embeddings_checksum
from ..experiment.model_state import count_parameters, torch_defaults
from ..experiment.run import Branch, State, divergence
from ..experiment.run_writer import RunWriter, check_resumable
from ..models import kernels
from ..models.architectures import TOLERANCE, size_error
from ..models.language_model import LanguageModel
from ..probes import probe_embeddings
from ..probes.results import EmbeddingProbe, metric_key
from ..probes.table import MIN_ROWS
from ..reports.output import may_replace
from .devices import require_memory
from .loop import Loop
from .number_embeddings import given_embeddings, load_number_embeddings
from .optimizers import lr_factor
from .ranks import Ranks
from .recorder import Recorder, numbers_read, running
from .set_up import explained_failures, set_up

logger = logging.getLogger(__name__)


@torch_defaults()
def train(config: Config, out: str | Path) -> None:
    """Train into the folder `out`, or resume the run that it holds. Raise if the run ends unfinished.

    With several ranks, each calls this. Only the first writes the folder, and only the first raises.
    """
    folder, recorder = RunWriter(Path(out)), None
    require_plugins(folder.plugins(), folder.path)
    with catching_signals() as stop, contextlib.ExitStack() as resources:
        analyses = [Request.parse(line) for line in config.log.analyses]
        task = open_task(config.data, rows=config.train.batch, seed=config.seed)
        ranks = Ranks.of(config.train)
        require_memory(ranks.device, count_parameters(config, len(task.vocabulary)).total, config.train.devices)
        given = None if config.init.run else given_embeddings(config.init.embeddings, folder)
        checksum = None if given is None else embeddings_checksum(given)
        identity = Identity.planned(
            config.to_dict(), task.fingerprint, config.plugins(), checksum, parent_checksum(folder, config.init.run)
        )
        check_resumable(folder, config.to_dict(), identity)
        if _is_finished(folder, config):
            logger.info("%s is finished already.", folder.path)
            if ranks.is_first and (
                not folder.report.exists() or (folder.state.is_faulty and may_replace(folder.report, "probe"))
            ):
                _report(folder)
            return
        require_fixes(folder)
        parent = _parent_of(config, task, folder)

        with ranks.launched(on_failure=lambda error: recorder and recorder.abandon(error)), explained_failures():
            resources.callback(ranks.wait_for_first)  # if a signal ended another rank, srun would kill the first
            _require_same_run(identity, ranks)
            if isinstance(task, TextTask):
                task.store.guard.start()
            model, selection, micro_batch = set_up(config, task, ranks.device, ranks.share(config.train.batch))
            if given is not None:
                load_number_embeddings(given, model, task.vocabulary.number_ids)
            resources.enter_context(kernels.fused(selection.fused, ranks.device))

            resume = None
            if ranks.is_first:
                resources.enter_context(folder.locked())
                check_resumable(folder, config.to_dict(), identity)  # another process may have won
                parent = None if has_begun(folder) else parent
                resume = None if parent else folder.checkpoint_to_resume_from()
                _record_start(folder, config, task, model, ranks, selection.in_use, resume, checksum)
                if parent:
                    resume = _start_branch(folder, config, task, parent, identity)
                resources.enter_context(running(folder, config.wandb))
                recorder = resources.enter_context(Recorder(folder, config, task, resume))
            Loop(config, task, model, micro_batch, ranks, recorder, stop, analyses, ranks.broadcast(resume)).run()
    if recorder:
        _report(folder, recorder.last_probe)
        logger.info("%s is finished.", folder.path)


def _require_same_run(identity: Identity, ranks: Ranks) -> None:
    """Raise if this rank would train another run than the first. Each rank runs the user's program from its start."""
    if ranks.broadcast(identity).changes(identity):
        raise UserError("It has another config or other data than the first rank. Train each run in its own process.")


def _is_finished(folder: RunWriter, config: Config) -> bool:
    """Return True if the run has finished and its last checkpoint is not damaged.

    The checkpoint's tensors are read only if the file has changed since the run ended.
    """
    if folder.recorded_state is not State.FINISHED:
        return False
    try:
        if (last := folder.checkpoint_at(config.steps)).exists():
            checkpoint = Checkpoint.open(last)
            if last.stat().st_mtime > folder.status_file.stat().st_mtime:
                checkpoint.arrays("")
    except DamagedCheckpoint:
        return False  # so it is made again
    return True


def _record_start(
    folder: RunWriter,
    config: Config,
    task: Task,
    model: LanguageModel,
    ranks: Ranks,
    kernels_in_use: dict[str, str],
    resume: Checkpoint | None,
    embeddings: str | None,
) -> None:
    """Record this start in run.json, delete what came after the checkpoint, and log what is about to run."""
    start = describe_environment(config.plugins()) | {"kernels": kernels_in_use}
    start["hardware"] |= {
        "device": torch.cuda.get_device_name(ranks.device) if ranks.device.type == "cuda" else "cpu",
        "ranks": ranks.count,
        "precision": str(model.compute_dtype).removeprefix("torch."),
    }
    parameters = model.parameter_count()
    if folder.exists():
        info = folder.info
        info["resumes"].append({"step": resume.step if resume else 0, **start})
    else:
        info = start | {
            "kind": "model",
            "fixes": fixes_for(config.to_dict()),
            "fingerprint": task.fingerprint,
            "inputs": {EMBEDDINGS: embeddings} if embeddings else {},
            "parameters": asdict(parameters),
            "steps": config.steps,
            "tokens": config.steps * config.tokens_per_step,
            "wandb_id": secrets.token_hex(6),
            "resumes": [],
            "planted": task.planted,
            "digits": task.store_digits,
            "number_counts": None,
        }
    folder.describe(config.to_dict(), info)
    folder.rewind(resume.step if resume else -1)

    logger.info(
        f"{config.model.arch} with {config.optim.name}: {parameters.total:,} parameters ({parameters.non_embedding:,} "
        f"without embeddings), {config.steps:,} steps of {config.tokens_per_step:,} tokens."
    )
    logger.info("On {ranks} × {device} in {precision}. ".format(**start["hardware"]) + _in_words(kernels_in_use))
    warn_of_ignored_keys([config])
    if abs(error := size_error(config.model)) > TOLERANCE:
        logger.warning(f"This model is {error:+.1%} off the Transformer's size. A wider one would match it closer.")
    if task.periods and (numbers := len(task.vocabulary.number_ids)) < MIN_ROWS:
        logger.warning(f"Only {numbers} numbers are single tokens, and a probe needs {MIN_ROWS}: none will be made.")
    if (latest := max(config.checkpoint.keep_steps, default=0)) > config.steps:
        logger.warning(f"checkpoint.keep_steps names step {latest:,}, which this run does not reach.")
    if resume:
        logger.info(f"Resuming from step {resume.step:,}.")
    if isinstance(task, TextTask) and (repetition := task.repetition(config.steps)):
        logger.warning(f"This budget repeats the data: {repetition}.")


def _in_words(kernels_in_use: dict[str, str]) -> str:
    each = "; ".join(f"{operation}: {kernel}" for operation, kernel in kernels_in_use.items())
    return f"Kernels: {each or 'none needed'}."


def _report(folder: RunWriter, last_probe: EmbeddingProbe | None = None) -> None:
    from ..analyses.embeddings.run_report import write_run_report

    write_run_report(folder, last_probe)


def _parent_of(config: Config, task: Task, folder: RunWriter) -> Parent | None:
    """Return the checked parent of a branch that has not begun yet, and None for any other run."""
    if config.init.run is None or has_begun(folder):
        return None
    parent = Parent.open(config.init.run, config.init.step)
    parent.check(config, task.fingerprint)
    return parent


def _start_branch(folder: RunWriter, config: Config, task: Task, parent: Parent, identity: Identity) -> Checkpoint:
    """Copy the parent's past into the folder, and return the branch's first checkpoint.

    That is written last, so a start that is killed halfway is simply made again.
    """
    step, arrays = parent.checkpoint.step, parent.checkpoint.arrays("")
    changes, kappa = parent.changes(identity), _kappa(arrays, config, task)
    branch = Branch(step, parent.checksum, parent.lineage, changes, kappa, parent.run.root_seed, parent.trained_on)
    counts = numbers_read(parent.run, parent.checkpoint, task)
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
        fingerprint=task.fingerprint,
    )
    _log_branch(branch, config, parent)
    return Checkpoint.open(path)


def _kappa(arrays: Arrays, config: Config, task: Task) -> float | None:
    """Probe the embeddings that the branch starts with, since its parent may have no probe at that step."""
    base, ids = base_of(config.to_dict()), list(task.vocabulary.number_ids)
    if not task.periods or len(ids) < MIN_ROWS:
        return None
    probe = probe_embeddings(arrays["model/embedding.weight"][ids], periods=[base])
    return probe.metrics().get(metric_key("kappa", base))


def _log_branch(branch: Branch, config: Config, parent: Parent) -> None:
    """Say what the branch changes, so that a flag which the parent had and the branch lacks is noticed."""
    step, path = branch.step, printable(parent.run.path)
    logger.info(f"Branching from step {step:,} of {path}, with {branch.changes_in_words}.")
    if step:
        theirs, ours = (lr_factor(each.optim, step - 1, each.steps) for each in (parent.config, config))
        if abs(ours - theirs) > 0.05:
            logger.warning(f"The learning rate jumps there, from {theirs:.0%} of its peak to {ours:.0%}.")
    if how := divergence([row for row in parent.run.rows if row["step"] <= step]):
        logger.warning(f"By then the parent had diverged: {how}.")
