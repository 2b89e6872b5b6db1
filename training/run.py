"""A run from end to end: check everything, resume or start, train, and report."""

import contextlib
import logging
import secrets
from dataclasses import asdict
from pathlib import Path

import torch

from ..analyses.catalogue import Request
from ..core.plugins import require_plugins, warn_of_changed_plugins
from ..core.signals import catching_signals
from ..data.tasks import Task, is_sampled, open_task
from ..data.text import TextTask
from ..errors import UserError
from ..experiment.branching import has_begun
from ..experiment.checkpoint import Checkpoint, DamagedCheckpoint
from ..experiment.config import Config, result_values
from ..experiment.config_files import warn_of_ignored_keys
from ..experiment.environment import describe_environment
from ..experiment.inputs import EMBEDDINGS, embeddings_checksum
from ..experiment.model_state import torch_defaults
from ..experiment.plan import count_parameters
from ..experiment.resumable import check_resumable
from ..experiment.run import State
from ..experiment.run_writer import RunWriter
from ..models import kernels
from ..models.architectures import TOLERANCE, size_error
from ..models.language_model import LanguageModel
from ..probes.results import EmbeddingProbe
from ..probes.table import MIN_ROWS
from ..reports.output import may_replace
from .branch import parent_of, start_branch
from .devices import require_memory
from .loop import Loop
from .number_embeddings import given_embeddings, load_number_embeddings
from .ranks import Ranks
from .recorder import recording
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
        check_resumable(folder, config.to_dict(), task.fingerprint, checksum)
        if _is_finished(folder, config):
            logger.info("%s is finished already.", folder.path)
            if ranks.is_first and (
                not folder.report.exists() or (folder.state.is_faulty and may_replace(folder.report, "probe"))
            ):
                _report(folder)
            return
        parent = parent_of(config, task, folder)

        with ranks.launched(on_failure=lambda error: recorder and folder.set_ended_by(error)), explained_failures():
            _require_same_run(config, task, ranks)
            if isinstance(task, TextTask):
                task.store.guard.start()
            model, selection, micro_batch = set_up(config, task, ranks.device, ranks.share(config.train.batch))
            if given is not None:
                load_number_embeddings(given, model, task.vocabulary.number_ids)
            resources.enter_context(kernels.fused(selection.fused, ranks.device))

            resume = None
            if ranks.is_first:
                resources.enter_context(folder.locked())
                check_resumable(folder, config.to_dict(), task.fingerprint, checksum)  # another process may have won
                parent = None if has_begun(folder) else parent
                resume = None if parent else folder.checkpoint_to_resume_from()
                _record_start(folder, config, task, model, ranks, selection.in_use, resume, checksum)
                if parent:
                    resume = start_branch(folder, config, task, parent)
                recorder = resources.enter_context(recording(folder, config, task, resume))
            Loop(config, task, model, micro_batch, ranks, recorder, stop, analyses, ranks.broadcast(resume)).run()
    if recorder:
        _report(folder, recorder.last_probe)
        logger.info("%s is finished.", folder.path)


def _require_same_run(config: Config, task: Task, ranks: Ranks) -> None:
    """Raise if this rank would train another run than the first. Each rank runs the user's program from its start."""
    own = (result_values(config.to_dict()), task.fingerprint)
    if ranks.broadcast(own) != own:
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
            "fingerprint": task.fingerprint,
            "inputs": {EMBEDDINGS: embeddings} if embeddings else {},
            "parameters": asdict(parameters),
            "steps": config.steps,
            "tokens": config.steps * config.tokens_per_step,
            "wandb_id": secrets.token_hex(6),
            "resumes": [],
            "planted": task.planted,
            "digits": task.store_digits,
            "number_counts": None if is_sampled(task) else task.number_counts,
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
        warn_of_changed_plugins(resume.plugins, resume.path)
    if isinstance(task, TextTask) and (repetition := task.repetition(config.steps)):
        logger.warning(f"This budget repeats the data: {repetition}.")


def _in_words(kernels_in_use: dict[str, str]) -> str:
    each = "; ".join(f"{operation}: {kernel}" for operation, kernel in kernels_in_use.items())
    return f"Kernels: {each or 'none needed'}."


def _report(folder: RunWriter, last_probe: EmbeddingProbe | None = None) -> None:
    from ..analyses.embeddings.run_report import write_run_report

    write_run_report(folder, last_probe)
