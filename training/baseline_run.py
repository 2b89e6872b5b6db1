"""A baseline, written as a run of one step, so that probes and reports read it like any other."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..core.plugins import PluginRecord
from ..data.baselines import METHODS, BaselineConfig, count_numbers, embed
from ..data.tasks import open_task
from ..data.text import TextTask
from ..errors import UserError
from ..experiment.config import Config, WandbConfig
from ..experiment.config_files import CONFIG_TYPES, ConfigLayer, build_config, merge, parse_layer, read_layer
from ..experiment.environment import describe_environment
from ..experiment.fixes import fixes_for
from ..experiment.identity import Identity
from ..experiment.parsing import key_types
from ..experiment.run import Row, Run, State
from ..experiment.run_writer import RunWriter, check_resumable, offering_to_resume
from ..probes import probe_embeddings
from ..probes.table import MIN_ROWS
from .recorder import running

STEP = 1
DATA_KEYS = ("task", "store", "perturbation", "context", "sampling")
BASELINE_TYPES = CONFIG_TYPES | key_types(BaselineConfig, "baseline.")
# A baseline takes only these keys from a training config, so that it is not refused over any other.
TAKEN = ("seed", "model.", "wandb.", *(f"data.{key}" for key in DATA_KEYS))
ONE_STEP = {"train.steps": STEP, "train.batch": 1, "train.accelerator": "cpu"}

logger = logging.getLogger(__name__)


def load_baseline(
    sources: Sequence[str | Path], overrides: Mapping[str, Any], out: Path
) -> tuple[Config, BaselineConfig]:
    """Read a training config, and the section `baseline` that its files or `overrides` may add."""
    with offering_to_resume(Run(out)):
        files = [read_layer(source, BASELINE_TYPES) for source in sources]
        config, baseline = build_baseline([*files, parse_layer(overrides, BASELINE_TYPES)])
    warn_of_ignored_fields(baseline)
    return config, baseline


def build_baseline(layers: Sequence[ConfigLayer]) -> tuple[Config, BaselineConfig]:
    """Build a baseline from the layers of a training config. The `Config` is its data, on one CPU process."""
    values = merge(layers)
    own = {key.removeprefix("baseline."): value for key, value in values.items() if key.startswith("baseline.")}
    if "method" not in own:
        raise UserError(f"Choose a baseline with --method, or with the key `method`: {', '.join(METHODS)}.")
    taken = {key: value for key, value in values.items() if key.startswith(TAKEN)}
    return build_config([taken, ONE_STEP]), BaselineConfig(**own)


def warn_of_ignored_fields(baseline: BaselineConfig) -> None:
    for name in baseline.ignored():
        logger.warning(f"baseline.{name} is ignored by {baseline.method}.")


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
    controls = [record for record in config.plugins() if record.kind == "control"]
    identity = Identity.planned(settings, task.fingerprint, controls)
    check_resumable(folder, settings, identity)
    with folder.locked():
        check_resumable(folder, settings, identity)  # another process may have come first
        if folder.recorded_state is State.FINISHED and folder.rows and folder.embedding_files:
            logger.info("%s is finished already.", folder.path)
        else:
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
        "fixes": fixes_for(settings),
        "method": baseline.method,
        "fingerprint": task.fingerprint,
        "steps": STEP,
        "tokens": baseline.tokens,
        "planted": task.planted,
        "digits": task.store_digits,
        "number_counts": task.number_counts,
    }
    task.store.guard.start()
    folder.describe(settings, describe_environment(plugins) | info)
    folder.rewind(STEP - 1)
    folder.report.unlink(missing_ok=True)
    with running(folder, wandb):
        embeddings = embed(task, baseline)
        if baseline.tokens:
            folder.describe(settings, folder.info | {"number_counts": count_numbers(task, baseline.tokens).tolist()})
        task.store.guard.confirm()
        folder.save_embeddings(STEP, embeddings)
        folder.append_metrics({"step": STEP, "tokens": baseline.tokens, **probe_embeddings(embeddings).metrics()})
