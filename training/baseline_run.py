"""A baseline, written as a run of one step, so that probes and reports read it like any other."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core.plugins import PluginRecord
from ..data.baselines import METHODS, BaselineConfig, count_numbers, embed
from ..data.tasks import is_sampled, open_task
from ..data.text import TextTask
from ..errors import UserError
from ..experiment.config import BUDGET_KEYS, Config, WandbConfig
from ..experiment.config_files import find_config, load_config
from ..experiment.environment import describe_environment
from ..experiment.resumable import check_resumable, offering_to_resume
from ..experiment.run import Row, Run, State
from ..experiment.run_writer import RunWriter
from ..experiment.values import dotted, typed_section
from ..experiment.yaml_files import read_yaml
from ..probes import probe_embeddings
from ..probes.table import MIN_ROWS
from .wandb_log import logging_to_wandb

STEP = 1
DATA_KEYS = ("task", "store", "perturbation", "context", "sampling")

logger = logging.getLogger(__name__)


def load_baseline(
    sources: Sequence[str | Path], overrides: Mapping[str, Any], out: Path
) -> tuple[Config, BaselineConfig]:
    """Read a training config, and the section `baseline` that its files or `overrides` may add."""
    with offering_to_resume(Run(out)):
        values: dict[str, Any] = {}
        for source in sources:
            values |= dotted(read_yaml(find_config(source)), f" in {source}")
        values |= dotted(overrides)
        own = {key.removeprefix("baseline."): values.pop(key) for key in list(values) if key.startswith("baseline.")}
        if own.get("method") is None:
            raise UserError(f"Choose a baseline with --method: {', '.join(METHODS)}.")
        # A baseline must not be refused over these.
        unused = {*BUDGET_KEYS, "model.kv_heads", "train.batch", "train.devices", "train.nodes"}
        return load_config([], {key: value for key, value in values.items() if key not in unused}), read_baseline(own)


def read_baseline(given: Mapping[str, Any]) -> BaselineConfig:
    """Build the section `baseline` from a user's values, and warn of those that its method ignores."""
    baseline = typed_section(BaselineConfig, given, "baseline.")
    for name in baseline.ignored():
        logger.warning(f"baseline.{name} is ignored by {baseline.method}.")
    return baseline


def baseline_settings(config: Config, baseline: BaselineConfig) -> dict[str, Any]:
    """Return all that a baseline depends on, as its config.yaml has it."""
    data = {key: getattr(config.data, key) for key in DATA_KEYS}
    return {"seed": config.seed, "data": data, "baseline": asdict(baseline)}


def run_baseline(config: Config, baseline: BaselineConfig, out: str | Path) -> Row:
    """Make the baseline's run in the folder `out`, unless it is there already, and return its metrics."""
    from ..analyses.embeddings.run_report import write_run_report

    task = open_task(config.data, rows=1, seed=config.seed)
    if not isinstance(task, TextTask):
        raise UserError(f"A baseline is made from a store of text, and data.task is {config.data.task}.")
    if (numbers := len(task.vocabulary.number_ids)) < MIN_ROWS:
        raise UserError(
            f"{task.store.path} has tokens for only {numbers} numbers, too few to probe, and a baseline has no "
            "hidden states to probe instead. Use a store with more, such as one made with --digits left-2."
        )
    baseline = baseline.resolved(task, config.model.width)
    settings = baseline_settings(config, baseline)
    folder = RunWriter(Path(out))
    check_resumable(folder, settings, task.fingerprint)
    with folder.locked():
        check_resumable(folder, settings, task.fingerprint)  # another process may have come first
        if folder.recorded_state is State.FINISHED and folder.rows and folder.embedding_files:
            logger.info("%s is finished already.", folder.path)
        else:
            controls = [record for record in config.plugins() if record.kind == "control"]
            _write(folder, settings, task, baseline, controls, config.wandb)
        if not folder.report.exists():
            logger.info("Finished. The report is %s", write_run_report(folder))
    return folder.rows[-1]


def _write(
    folder: RunWriter,
    settings: dict[str, Any],
    task: TextTask,
    baseline: BaselineConfig,
    plugins: list[PluginRecord],
    wandb: WandbConfig,
) -> None:
    """Compute the baseline's embeddings, and write the run's files."""
    info = {
        "kind": "baseline",
        "method": baseline.method,
        "fingerprint": task.fingerprint,
        "steps": STEP,
        "tokens": baseline.tokens,
        "planted": task.planted,
        "digits": task.store_digits,
        "number_counts": task.number_counts,
    }
    if is_sampled(task) and baseline.tokens:
        info["number_counts"] = count_numbers(task, baseline.tokens).tolist()
    task.store.guard.start()
    folder.describe(settings, describe_environment(plugins) | info)
    folder.rewind(STEP - 1)
    folder.report.unlink(missing_ok=True)
    folder.set_state(State.RUNNING)
    with logging_to_wandb(folder, wandb):
        try:
            embeddings = embed(task, baseline)
            task.store.guard.confirm()
            folder.save_embeddings(STEP, embeddings)
            folder.append_metrics({"step": STEP, "tokens": baseline.tokens, **probe_embeddings(embeddings).metrics()})
        except BaseException as error:
            folder.set_ended_by(error)
            raise
        folder.set_state(State.FINISHED)
