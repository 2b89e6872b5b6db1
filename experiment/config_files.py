"""From files and flags to a run's config: reading each as a layer, and merging the layers.

`train`, sweeps and baselines differ only in which layers they list. The later layer always wins.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from ..core.flags import field_help
from ..core.formatting import printable
from ..data.config import AdditionConfig
from ..data.controls import Perturbation
from ..errors import UserError, did_you_mean
from ..models.config import HYBRID, ModelConfig, architecture, check_pattern, names_in
from .config import BUDGET_KEYS, DEFAULTS, Config, base_of, flatten, is_operational
from .parsing import absolute_path, dotted, is_file, key_types, parsed_keys, read_yaml

BUNDLED = Path(__file__).parent.parent / "configs"
# What the doctor and the benchmark time on each kind of device: a config, and the size of its vocabulary.
TIMED_CONFIGS = {"cpu": ("laptop/text", 4096), "cuda": ("paper/text", 128_256)}
CONFIG_TYPES = {key: hint for key, hint in key_types(Config).items() if key in DEFAULTS}
PATH_KEYS = ("data.store", "init.embeddings", "init.run")
CODE, PERIODS = "model.number_embedding", "model.number_periods"
# A plugin's mixer is not listed, since it may read any key.
UNUSED_BY_ARCHITECTURE = {
    "transformer": "state",
    "lstm": "state positions rope_base",
    "lstm-block": "state positions rope_base",
    "mamba2": "positions rope_base",
    "gdn": "positions rope_base",
    "pair-attention": "state positions rope_base kv_heads",
    "mlp-add": "state positions rope_base kv_heads heads",
    "mlp-concat": "state positions rope_base kv_heads heads",
}

logger = logging.getLogger(__name__)

ConfigLayer = Mapping[str, Any]
"""What one file, one part of a sweep, or the flags give to a run: values of the right types, by dotted key."""


class Inherited(dict[str, Any]):
    """A layer that the user did not write, such as a bundled config. No warning is given if its keys have no effect."""


def load_config(sources: Sequence[str | Path], overrides: Mapping[str, Any] | None = None) -> Config:
    """Build a config from YAML files or bundled names. Later ones win, and `overrides` win over all.

    `overrides` may be nested, or have dotted keys such as `model.arch`.
    """
    return build_config([*map(read_layer, sources), parse_layer(overrides or {})])


def read_layer(source: str | Path, types: Mapping[str, Any] = CONFIG_TYPES) -> ConfigLayer:
    """Read a YAML file or a bundled config. `types` has the keys that it may set."""
    path = find_config(source)
    layer = parse_layer(read_yaml(path), types, f" in {source}")
    return Inherited(layer) if is_ours(path) else layer


def parse_layer(given: Mapping[str, Any], types: Mapping[str, Any] = CONFIG_TYPES, where: str = "") -> dict[str, Any]:
    """Convert a user's mapping, nested or with dotted keys, to a layer. Raise if a key or a value is wrong."""
    layer = parsed_keys(dotted(given, where), types, where)
    if layer.get("model.layers"):
        layer["model.layers"] = names_in(layer["model.layers"])
        check_pattern(layer["model.layers"], layer.get("model.arch", HYBRID))
    return layer | {key: str(absolute_path(layer[key])) for key in PATH_KEYS if layer.get(key) is not None}


def merge(layers: Iterable[ConfigLayer]) -> dict[str, Any]:
    """Return the last value that the layers give for each key.

    Where two keys say the same thing, the later one wins too: train.steps and train.tokens, or model.arch and
    model.layers. Another init.run drops the init.step that was meant for the first. The periods of a Fourier code
    follow the base, unless a layer chooses them.
    """
    merged: dict[str, Any] = {}
    has_periods = False
    for layer in layers:
        if PERIODS in layer:  # the saved config of a run without that code lists the default, and chooses nothing
            has_periods = layer.get(CODE, "fourier") == "fourier" or layer[PERIODS] != DEFAULTS[PERIODS]
        if any(layer.get(key) is not None for key in BUDGET_KEYS):
            merged |= dict.fromkeys(BUDGET_KEYS)
        if layer.get("model.arch", HYBRID) != HYBRID:
            merged.pop("model.layers", None)
        if (parent := merged.get("init.run")) and layer.get("init.run", parent) != parent:
            merged.pop("init.step", None)
        merged |= layer
    if merged.get("model.layers"):
        merged["model.arch"] = architecture(merged)
    if merged.get(CODE) == "fourier" and not has_periods and (base := base_of(merged)) != 10:
        merged[PERIODS] = [base, base**2, base**3]
    return merged


def build_config(layers: Sequence[ConfigLayer]) -> Config:
    """Build the config that the layers describe, over the defaults. Raise if its values do not fit together."""
    inherited = merge(layer for layer in layers if isinstance(layer, Inherited))
    return _build(Config, DEFAULTS | merge(layers) | {"inherited": inherited})


def find_config(source: str | Path) -> Path:
    """Return the path of a config file or a bundled name. The user's file wins over a bundled one."""
    for path in (Path(source), BUNDLED / f"{source}.yaml", BUNDLED / source):
        if is_file(path):
            return path
    names = [str(path.relative_to(BUNDLED).with_suffix("")) for path in sorted(BUNDLED.glob("*/*.yaml"))]
    hint = did_you_mean(str(source), names) or f" The bundled ones include {', '.join(names[:3])}."
    raise UserError(f"{printable(source)} is neither a file nor a bundled config.{hint}")


def is_ours(path: Path) -> bool:
    """Return True if numscope wrote this file: a bundled one, a run's config.yaml, or that of a sweep's job."""
    path = path.resolve()
    is_saved = path.name == "config.yaml" and path.with_name("run.json").exists()
    is_of_a_job = path.match("jobs/*/*.yaml") and (path.parents[2] / "sweep.json").exists()
    return is_saved or is_of_a_job or path.parent.parent == BUNDLED.resolve()


def key_help() -> dict[str, str]:
    """Return the description of each dotted key, from the docstrings of `Config` and its sections."""
    return {key: text for key, text in field_help(Config).items() if key in DEFAULTS}


def _build(section: Any, values: Mapping[str, Any], prefix: str = "") -> Any:
    return section(
        **{
            f.name: _build(f.type, values, f"{prefix}{f.name}.") if is_dataclass(f.type) else values[prefix + f.name]
            for f in fields(section)
        }
    )


def ignored_keys(config: Config) -> dict[str, str]:
    """Return each key that has no effect on this run, and the reason."""
    data = config.data
    reasons = {
        key: f"data.task is {data.task}"
        for key in DEFAULTS
        if key.startswith(("data.addition.", "data.modular.")) and key.split(".")[1] != data.task
    }
    if data.task != "text":
        reasons["data.sampling"] = f"data.task is {data.task}"
    if data.task == "modular":
        reasons["log.held_out_rows"] = "data.task is modular, which scores every held-out pair"
    if data.task == "addition":
        reasons |= {f"data.addition.{name}": reason for name, reason in _unused_in_addition(data.addition)}
    perturbation = Perturbation.parse(data.perturbation)
    if not perturbation.replacement and (perturbation.isolate or 0) > data.context:
        reasons["data.perturbation"] = f"data.context is {data.context}, so no row has that many numbers"
    if (config.model.window or 0) >= data.context:
        reasons["model.window"] = f"data.context is {data.context}, so the window covers a whole row"
    if config.optim.name != "muon":
        reasons |= dict.fromkeys(("optim.muon_lr", "optim.momentum"), f"optim.name is {config.optim.name}")
    if not config.log.analyses:
        reasons["log.analyse_every_steps"] = "log.analyses is empty"
    return reasons | {f"model.{name}": reason for name, reason in _unused_in_model(config.model)}


def warn_of_ignored_keys(configs: Sequence[Config]) -> None:
    """Warn of each key that the user has changed from its default to no effect. `configs` are those of one command.

    In a sweep, a value is not warned of if some run uses it, unless it is all that sets two other runs apart.
    """
    reasons: dict[tuple[str, Any], str] = {}
    used: set[tuple[str, Any]] = set()
    alike: dict[tuple[Any, ...], list[set[tuple[str, Any]]]] = defaultdict(list)
    for config in configs:
        values, ignored = flatten(config.to_dict()), ignored_keys(config)
        changed = {(key, repr(value)) for key, value in values.items() if value != DEFAULTS[key]}
        idle = {(key, value) for key, value in changed if key in ignored and config.inherited.get(key) != values[key]}
        reasons = {(key, value): ignored[key] for key, value in idle} | reasons
        used |= (in_use := {(key, value) for key, value in changed if key not in ignored})
        alike[tuple(sorted(pair for pair in in_use if pair[0] == "data.store" or not is_operational(pair[0])))].append(
            idle
        )

    telling_apart = {pair for group in alike.values() for pair in set.union(*group) - set.intersection(*group)}
    warnings = {}
    for (key, value), reason in reasons.items():
        if (key, value) not in used:
            warnings[key] = f"{key} is ignored, since {reason}."
        elif (key, value) in telling_apart:
            warnings.setdefault(key, f"{key} is ignored where {reason}, so some runs are copies of one another.")
    for key in sorted(warnings):
        logger.warning(printable(warnings[key]))


def _unused_in_model(model: ModelConfig) -> Iterator[tuple[str, str]]:
    mixers = set(model.mixers)
    reason = f"model.layers has only {', '.join(model.mixers)}" if model.layers else f"model.arch is {model.arch}"
    for name in set.intersection(*(set(UNUSED_BY_ARCHITECTURE.get(mixer, "").split()) for mixer in mixers)):
        yield name, reason
    if mixers <= UNUSED_BY_ARCHITECTURE.keys() - {"lstm"}:
        yield from ((name, reason) for name in ("lstm.init", "lstm.residual"))
    if "transformer" in mixers and mixers <= UNUSED_BY_ARCHITECTURE.keys() and model.positions != "rope":
        yield "rope_base", f"model.positions is {model.positions}"
    if model.number_embedding != "fourier":
        yield "number_periods", f"model.number_embedding is {model.number_embedding}"
    # These are matched to the Transformer's size, which depends on heads only through kv_heads / heads.
    if mixers <= {"lstm", "lstm-block", "gdn"} and model.kv_heads is None:
        yield "heads", reason
    if model.arch == "pair-attention" and not model.attention_rate:
        yield "heads", "model.attention_rate is 0"


def _unused_in_addition(addition: AdditionConfig) -> Iterator[tuple[str, str]]:
    if addition.answer_digits <= addition.token_digits:
        yield from ((name, "every number is one token") for name in ("grouping", "reversed"))
    elif addition.padded or addition.token_digits == 1:
        yield "grouping", "every token has the same number of digits"
    if addition.answer_digits == addition.token_digits == 1:
        yield "padded", "every number is one digit"
    never_overflows = addition.operation == "subtraction" or addition.sampling == "bounded-sum"
    if never_overflows and (addition.carry_group or addition.token_digits) >= addition.digits:
        yield "carries", "every number is one group of places, which no carry can leave"
