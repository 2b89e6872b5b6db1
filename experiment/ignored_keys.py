"""Keys that a run's task, architecture or optimizer does not use, and the warning for a user who has set one."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from ..core.formatting import printable
from ..data.config import AdditionConfig
from ..data.controls import Perturbation
from ..models.config import ModelConfig
from .config import DEFAULTS, Config, flatten, is_operational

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
