"""The baselines of a sweep. Each reads the same rows as the sweep's models, by default of the original text."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from ..data.baselines import UNUSED, BaselineConfig
from ..data.config import DataConfig
from ..errors import UserError, check_limit
from ..experiment.config import Config, TrainConfig, flatten
from ..experiment.values import as_list, dotted, parsed
from ..training.baseline_run import DATA_KEYS, STEP, baseline_settings, read_baseline
from .grid import AxisValue

CONTROL = "data.perturbation"
MOST_BASELINES = 64
ONE_STEP = TrainConfig(steps=STEP, batch=1, accelerator="cpu")


@dataclass(frozen=True)
class PlannedBaseline:
    """A baseline on one kind of rows. The sweep makes it once for each seed."""

    label: str
    config: Config
    """Its data, on one CPU process."""
    baseline: BaselineConfig
    values: dict[str, Any]
    """Its value for each key that sets it apart on purpose."""


def read_baselines(given: Any, models: Sequence[Config]) -> Iterator[PlannedBaseline]:
    """Yield each item of a sweep's `baselines` for each store, kind of rows and width that its models have."""
    items = given.split(",") if isinstance(given, str) else as_list(given)
    if items in ([], ["none"]):
        return
    check_limit("The number of baselines", len(items), MOST_BASELINES)
    on_text = list({(c.data, c.model.width, c.seed): c for c in models if c.data.task == "text"}.values())
    if not on_text:
        raise UserError("A baseline is made from a store of text, and no run of this sweep reads one.")
    for item in items:
        keys = dotted(item, " in baselines") if isinstance(item, Mapping) else {"method": item}
        control = parsed(CONTROL, keys.pop(CONTROL, "none"), str, " in baselines")
        own = {key.removeprefix("baseline."): value for key, value in keys.items()}
        if not isinstance(own.get("method"), str):
            raise UserError("baselines takes a list, such as [ppmi, {method: word2vec, window: 2}].")
        baseline = read_baseline(own | {"method": own["method"].strip()})
        named = [f"baseline.{name}" for name in asdict(baseline) if own.get(name) is not None]
        yield from _for_each_setting(baseline, control, named + [CONTROL] * (control != "none"), on_text)


def _for_each_setting(
    baseline: BaselineConfig, control: str, named: list[str], models: Sequence[Config]
) -> Iterator[PlannedBaseline]:
    """Yield the baseline once for all the models that it cannot tell apart. `named` are keys for its label."""
    distinct = {}
    for model in models:
        data = replace(DataConfig(**{key: getattr(model.data, key) for key in DATA_KEYS}), perturbation=control)
        width = baseline.width or (None if "width" in UNUSED[baseline.method] else model.model.width)
        config = Config(model.seed, model.model, data=data, train=ONE_STEP, wandb=model.wandb)
        own = replace(baseline, width=width)
        distinct[data, own, model.seed] = config, own, flatten(baseline_settings(config, own))
    settings = [flat for _, _, flat in distinct.values()]
    differing = [key for key in settings[0] if key != "seed" and len({flat[key] for flat in settings}) > 1]
    for config, own, flat in distinct.values():
        values = {key: flat[key] for key in (*named, *differing)}
        yield PlannedBaseline("_".join(_label(*pair) for pair in values.items()), config, own, values)


def _label(key: str, value: Any) -> str:
    if key.startswith("baseline."):
        return value if key == "baseline.method" else f"{key.removeprefix('baseline.')}{value}"
    return AxisValue.of_key(key, value).label
