"""The grid of a sweep: its axes, their combinations, and the combinations left out."""

import contextlib
import itertools
import math
import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any, Self

from ..core.formatting import printable
from ..errors import UserError, check_limit, did_you_mean
from ..experiment.config_files import typed
from ..experiment.values import as_list, dotted, parsed, shown
from .preparation import PREFIX, typed_prepare_keys

MOST_RUNS = 20_000  # before exclusions; the largest bundled sweep has 800
MOST_AXES = MOST_BASES = 64
MOST_EXCLUSIONS = 1000
LIST_AXES = ("model.layers", "model.number_periods")  # each of their values is a list
CALLED_BY_FILE_NAME = ("base", "data.store", "prepare.inputs", "prepare.tokenizer", "prepare.out")


@dataclass(frozen=True)
class Layer:
    """What `set`, one value of an axis, or the flags give to a run."""

    bases: tuple[str, ...]
    """Config files, which are read before the values of any layer."""
    values: dict[str, Any]
    """Config values, and those of `prepare`, by dotted key."""

    @classmethod
    def read(cls, nested: Mapping[str, Any], where: str = "") -> Self:
        given = dotted(nested, where)
        preparing = {key: given.pop(key) for key in list(given) if key.startswith(PREFIX)}
        bases = parsed("base", as_list(given.pop("base", None)), list[str], where)
        check_limit(f"The number of configs in base{where}", len(bases), MOST_BASES)
        return cls(tuple(bases), typed(given, where) | typed_prepare_keys(preparing))

    def without(self, keys: Collection[str]) -> Self:
        return type(self)(self.bases, {key: value for key, value in self.values.items() if key not in keys})


@dataclass(frozen=True, eq=False)
class AxisValue:
    """One value of one axis."""

    axis: str
    value: Any
    """The value or the variant's name, which is what `exclude` refers to."""
    label: str
    """Its part of a run's name."""
    layer: Layer
    is_variant: bool = False

    @classmethod
    def of_key(cls, key: str, given: Any) -> Self:
        if isinstance(given, list) and key in LIST_AXES:
            layer = Layer.read({key: given})
            items = [*map(str, layer.values[key])]
            return cls(key, ",".join(items), "-".join(items) or f"no-{key.rpartition('.')[2]}", layer)
        if isinstance(given, dict | list):
            raise UserError(f"The axis {key} takes single values. To set several keys at once, name each variant.")
        layer, noun = Layer.read({key: given}), key.rpartition(".")[2]
        value = layer.values.get(key, given)
        if value is None or isinstance(value, bool):
            return cls(key, value, f"{noun}-{str(value).lower()}", layer)
        if isinstance(value, int | float):  # as it is spelt, so that a ratio of 2 is not called 2.0
            value = spelt if (spelt := _number(str(given))) == value else value
            return cls(key, value, f"{noun}{value}", layer)
        name = parsed(key, given, str)
        if _number(name) is not None:
            return cls(key, _as_value(name), f"{noun}{name}", layer)
        return cls(key, name, Path(name).name.removesuffix(".yaml") if key in CALLED_BY_FILE_NAME else name, layer)

    @classmethod
    def of_variant(cls, axis: str, name: str, settings: Any) -> Self:
        name = parsed("the name", name, str)
        if not isinstance(settings, dict | None):
            raise UserError(
                f"{printable(name)} in the axis {axis} must be a variant, such as {{model.width: 128}}. "
                f"For a list of values, write the axis as one dotted key: {axis}.{printable(name)}."
            )
        layer = Layer.read(settings or {}, f" in the variant {printable(name)}")
        return cls(axis, _as_value(name), name, layer, is_variant=True)


Cell = tuple[AxisValue, ...]


def label_of(cell: Cell) -> str:
    return "_".join(choice.label for choice in cell)


def read_axes(axes: Any, section: str = "axes") -> dict[str, list[AxisValue]]:
    """Return the values of each axis in a sweep's section `axes` or `branches`."""
    if not isinstance(axes, dict):
        raise UserError(f"{section} takes lines such as `optim.lr: [0.003, 0.01]`.")
    check_limit("The number of axes", len(axes), MOST_AXES)
    return {printable(axis): _choices(printable(axis), values) for axis, values in axes.items()}


def combinations(
    axes: Mapping[str, list[AxisValue]], exclusions: Any, flags: Mapping[str, Any], seeds: int
) -> list[Cell]:
    """Return the cells of the grid, with the last axis changing fastest. A flag fixes the axis of its key."""
    check_limit("The number of items in exclude", len(as_list(exclusions)), MOST_EXCLUSIONS)
    rules = [_rule(rule, axes) for rule in as_list(exclusions)]
    choices = dict(axes)
    for axis in axes.keys() & flags.keys():
        if not any(axis in choice.layer.values for choice in axes[axis] if choice.is_variant):
            choices[axis] = [AxisValue.of_key(axis, flags[axis])]
    if (runs := seeds * math.prod(map(len, choices.values()))) > MOST_RUNS:
        raise UserError(
            f"The axes and seeds make {runs:,} runs, before any exclusion, and the limit is {MOST_RUNS:,}. "
            "Give fewer values or seeds, or divide them among several sweeps."
        )

    # Bit i is set if rule i lists the choice or does not name its axis. A rule excludes a cell if all its bits are.
    masks = {
        choice: sum(1 << i for i, rule in enumerate(rules) if axis not in rule or choice.value in rule[axis])
        for axis, values in choices.items()
        for choice in values
    }
    grid = itertools.product(*choices.values())
    if not (cells := [cell for cell in grid if not (rules and reduce(operator.and_, map(masks.__getitem__, cell)))]):
        raise UserError("exclude leaves no run.")
    return cells


def _choices(axis: str, values: Any) -> list[AxisValue]:
    if axis == "seed":
        raise UserError("seed is no axis. Write `seeds: [0, 1, 2]`, or `seeds: 3`.")
    if not values or not isinstance(values, list | dict):
        raise UserError(f"The axis {axis} needs a list of values, in brackets.")
    check_limit(f"The number of values of the axis {axis}", len(values), MOST_RUNS)
    if isinstance(values, dict):
        return [AxisValue.of_variant(axis, name, settings) for name, settings in values.items()]
    return [AxisValue.of_key(axis, value) for value in values]


def _rule(rule: Any, axes: Mapping[str, Sequence[AxisValue]]) -> dict[str, set[Any]]:
    """Check an exclusion against the axes, and return its values by axis. A misspelt one would exclude nothing."""
    if not isinstance(rule, dict) or not (flat := dotted(rule, " in exclude")):
        raise UserError("exclude takes a list, with items such as {model.arch: lstm, optim.name: muon}.")
    wanted: dict[str, set[Any]] = {}
    for axis, values in flat.items():
        if (axis := printable(axis)) not in axes:
            raise UserError(f"exclude names {axis}, which is no axis.{did_you_mean(axis, axes)}")
        known = {choice.value for choice in axes[axis]}
        wanted[axis] = set()
        for given in values if isinstance(values, list) else [values]:
            if axes[axis][0].is_variant:
                value = _as_value(parsed("the name", "null" if given is None else given, str, " in exclude"))
            else:
                value = AxisValue.of_key(axis, given).value
            if value not in known:
                hint = did_you_mean(str(value), map(printable, known))
                raise UserError(f"exclude names {shown(value)}, which the axis {axis} does not have.{hint}")
            wanted[axis].add(value)
    return wanted


def _number(text: str) -> int | float | None:
    """Return the finite number that the text spells, or None."""
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            return number if math.isfinite(number := kind(text)) else None
    return None


def _as_value(name: str) -> Any:
    """Return a name as a number if it is spelt just as that number prints, so that tables sort it as one."""
    return number if str(number := _number(name)) == name and number is not None else name
