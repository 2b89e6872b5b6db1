"""The grid of a sweep: its axes, their combinations, and the combinations left out."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Self

from ..errors import UserError, did_you_mean
from ..experiment.config import flatten
from ..experiment.config_files import as_list


@dataclass(frozen=True)
class AxisValue:
    """One value of one axis."""

    axis: str
    value: Any
    """The value or the variant's name, which is what `exclude` refers to."""
    label: str
    """Its part of a run's name."""
    settings: dict[str, Any]
    """The config values that it sets, by dotted key. The key `base` names config files."""

    @classmethod
    def of_key(cls, key: str, given: Any) -> Self:
        if isinstance(given, dict | list):
            raise UserError(f"The axis {key} takes single values. To set several keys at once, name each variant.")
        value, noun = _canonical(given), key.rpartition(".")[2]
        if not isinstance(value, str):
            label = f"{noun}{value}" if type(value) in (int, float) else f"{noun}-{str(value).lower()}"
        else:
            label = Path(value).name.removesuffix(".yaml") if key in ("base", "data.store") else value
        return cls(key, value, label, {key: given})

    @classmethod
    def of_variant(cls, axis: str, name: Any, settings: Any) -> Self:
        if not isinstance(settings, dict | None):
            raise UserError(
                f"{name} in the axis {axis} must be a variant, such as {{model.width: 128}}. "
                f"For a list of values, write the axis as one dotted key: {axis}.{name}."
            )
        return cls(axis, _canonical(name), str(name), flatten(settings or {}))


def combinations(axes: Any, exclusions: Any, pinned: Mapping[str, Any]) -> list[tuple[AxisValue, ...]]:
    """Return the cells of the grid, with the last axis changing fastest. An axis in `pinned` has only that value."""
    if not isinstance(axes, dict):
        raise UserError("axes takes lines such as `model.arch: [transformer, gdn]`.")
    choices = {str(axis): _choices(str(axis), values) for axis, values in axes.items()}
    rules = [_rule(rule, choices) for rule in as_list(exclusions)]
    choices |= {axis: [AxisValue.of_key(axis, pinned[axis])] for axis in choices if axis in pinned}

    def is_excluded(cell: tuple[AxisValue, ...]) -> bool:
        return any(all(c.value in rule[c.axis] for c in cell if c.axis in rule) for rule in rules)

    if not (cells := [cell for cell in itertools.product(*choices.values()) if not is_excluded(cell)]):
        raise UserError("exclude leaves no run.")
    return cells


def _choices(axis: str, values: Any) -> list[AxisValue]:
    if axis == "seed":
        raise UserError("seed is no axis. Write `seeds: [0, 1, 2]`, or `seeds: 3`.")
    if not values or not isinstance(values, list | dict):
        raise UserError(f"The axis {axis} needs a list of values, in brackets.")
    if isinstance(values, dict):
        return [AxisValue.of_variant(axis, name, settings) for name, settings in values.items()]
    return [AxisValue.of_key(axis, value) for value in values]


def _rule(rule: Any, choices: Mapping[str, list[AxisValue]]) -> dict[str, list[Any]]:
    """Check an exclusion against the axes, and return its values by axis. A misspelt one would exclude nothing."""
    if not isinstance(rule, dict) or not rule:
        raise UserError("exclude takes a list, with items such as {model.arch: lstm, optim.name: muon}.")
    wanted = {
        axis: [_canonical(value) for value in (values if isinstance(values, list) else [values])]
        for axis, values in flatten(rule).items()
    }
    for axis, values in wanted.items():
        if axis not in choices:
            raise UserError(f"exclude names {axis}, which is no axis.{did_you_mean(axis, choices)}")
        known = [choice.value for choice in choices[axis]]
        for value in values:
            if value not in known:
                hint = did_you_mean(str(value), map(str, known))
                raise UserError(f"exclude names {value}, which the axis {axis} does not have.{hint}")
    return wanted


def _canonical(value: Any) -> Any:
    """Return text that spells a number as that number, so that 1e-3 (text, to YAML) equals 0.001."""
    if isinstance(value, date):  # YAML reads 2024-01-31 as a date, which JSON cannot hold
        return str(value)
    if isinstance(value, str) and any(char.isdigit() for char in value):
        for number in (int, float):
            with contextlib.suppress(ValueError):
                return number(value)
    return value
