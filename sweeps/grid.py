"""The grid of a sweep: its axes, the cells that they make, and the cells' names.

A name never states a value that its run lacks. So two axes may not set one key, and a flag for a key that variants set
keeps only the variants that have its value.
"""

import contextlib
import itertools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..core.formatting import listed, printable
from ..errors import UserError, check_limit, did_you_mean
from ..experiment.config import BUDGET_KEYS, DEFAULTS, is_operational
from ..experiment.config_files import CONFIG_TYPES, ConfigLayer, merge, parse_layer
from ..experiment.parsing import as_list, dotted, parsed, shown
from ..models.config import FAMILIES
from .preparation import PREFIX, PREPARE_TYPES

SWEEP_TYPES = CONFIG_TYPES | PREPARE_TYPES | {"base": list[str]}
MOST_RUNS = 20_000  # before exclusions; the largest bundled sweep has 800
LIST_AXES = ("model.layers", "model.number_periods")  # each of their values is a list
CALLED_BY_FILE_NAME = ("base", "data.store", "prepare.inputs", "prepare.tokenizer", "prepare.out")
NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")
# A variant that is called by one of these values states it, even if it leaves that key to the base.
VALUE_NAMES = {
    **{name: {"optim.name": name} for name in ("adamw", "muon")},
    **{name: {"model.arch": name} for name in FAMILIES},
}

Values = Mapping[str, Any]


def parse_sweep_layer(given: Values, where: str = "") -> dict[str, Any]:
    """Convert a part of a sweep to a layer. Beside config keys it may have those of `prepare`, and `base`."""
    flat = dotted(given, where)
    spelt_as_keys = {key.replace("-", "_") if key.startswith(PREFIX) else key: flat[key] for key in flat}
    return parse_layer(spelt_as_keys, SWEEP_TYPES, where)


@dataclass(frozen=True, eq=False)
class Choice:
    """One value of one axis."""

    axis: str
    value: Any
    """The value or the variant's name, which is what `exclude` refers to."""
    label: str
    """Its part of a run's name."""
    layer: ConfigLayer
    stated: Values
    """The config values that the label spells out, such as the digits in `addition-9digit`."""
    is_variant: bool = False

    @classmethod
    def of_key(cls, key: str, given: Any) -> Self:
        if isinstance(given, dict) or (isinstance(given, list) and key not in LIST_AXES):
            raise UserError(f"The axis {key} takes single values. To set several keys at once, name each variant.")
        layer = parse_sweep_layer({key: given})
        value, label = value_and_label(key, given, None if given is None else layer.get(key, given))
        return cls(key, value, label, layer, stated={} if key == "base" else layer)

    @classmethod
    def of_variant(cls, axis: str, name: str, settings: Any) -> Self:
        if not isinstance(settings, dict | None):
            raise UserError(
                f"{name} in the axis {axis} must be a variant, such as {{model.width: 128}}. "
                f"For a list of values, write the axis as one dotted key: {axis}.{name}."
            )
        layer = parse_sweep_layer(settings or {}, f" in the variant {name}")
        return cls(axis, _as_value(name), name, layer, stated={}, is_variant=True)


Cell = tuple[Choice, ...]
"""One choice from each axis."""
Axes = Mapping[str, Sequence[Choice]]


def value_and_label(key: str, given: Any, value: Any) -> tuple[Any, str]:
    """Return a key's value as a sweep records it, and its part of a run's name. `given` is how the user spelt it."""
    noun, text = key.rpartition(".")[2], str(given)
    if isinstance(given, list):
        items = [*map(str, value)]
        return ",".join(items), "-".join(items) or f"no-{noun}"
    if value is None or isinstance(value, bool):
        return value, f"{noun}-{str(value).lower()}"
    if isinstance(value, int | float):  # as it is spelt, so that a ratio of 2 is not called 2.0
        value = spelt if (spelt := _number(text)) == value else value
        return value, f"{noun}{value}"
    if _number(text) is not None:
        return _as_value(text), f"{noun}{text}"
    return text, Path(text).name.removesuffix(".yaml") if key in CALLED_BY_FILE_NAME else text


def label_of(cell: Cell) -> str:
    return "_".join(choice.label for choice in cell)


def keys_of(choices: Iterable[Choice]) -> set[str]:
    """Return the keys that any of these choices sets."""
    return {key for choice in choices for key in choice.layer if key != "base"}


def read_axes(section: Values, read_base: Callable[[str], ConfigLayer]) -> Axes:
    """Return the choices of each axis in a sweep's section `axes` or `branches`."""
    axes = {}
    for axis, values in section.items():
        if axis == "seed":
            raise UserError("seed is no axis. Write `seeds: [0, 1, 2]`, or `seeds: 3`.")
        if not values or not isinstance(values, list | dict):
            raise UserError(f"The axis {axis} needs a list of values, in brackets.")
        if isinstance(values, dict):
            choices = [Choice.of_variant(axis, name, settings) for name, settings in values.items()]
        else:
            choices = [Choice.of_key(axis, value) for value in values]
        axes[axis] = _with_stated_values(choices, read_base) if isinstance(values, dict) or axis == "base" else choices
    return axes


def cells_of(axes: Axes, flags: Values, exclude: Sequence[Values] = ()) -> list[Cell]:
    """Return the cells of the grid, with the last axis changing fastest. A flag fixes the axis of its key."""
    rules = [_exclusion(rule, axes) for rule in exclude]
    left = [_fixed(choices, flags[axis]) if axis in flags else choices for axis, choices in axes.items()]
    check_limit("The number of combinations, before any exclusion,", math.prod(map(len, left)), MOST_RUNS)

    def is_excluded(cell: Cell) -> bool:
        values = {choice.axis: choice.value for choice in cell}
        return any(all(values[axis] in rule[axis] for axis in rule) for rule in rules)

    if not (cells := [cell for cell in itertools.product(*left) if not is_excluded(cell)]):
        raise UserError("exclude leaves no run.")
    for cell in cells:
        _refuse_shared_keys(cell)
    return cells


def filter_by_flags(
    cells: list[Cell], flags: ConfigLayer, unflagged: Callable[[Cell], Values], warn: Callable[[str], None]
) -> list[Cell]:
    """Return the cells that already have each flag's value, for the keys that variants set or that names state.

    If no cell has it, the flag overrides them all. `unflagged` gives a cell's values as they are without the flags.
    """
    named = [key for key in flags if any(key in choice.stated for choice in _choices_in(cells))]
    others = [key for key in flags if key not in named and (not is_operational(key) or key == "data.store")]
    for key in (key for key in (*named, *others) if key != "base"):
        choices, flag = _choices_in(cells), f"--{key} {flags[key]}"
        if not (setting := [choice for choice in choices if key in merge([choice.layer, choice.stated])]):
            continue
        if not (kept := [cell for cell in cells if unflagged(cell)[key] == flags[key]]):
            warn(f"{flag} overrides the value that {listed(sorted(choice.label for choice in setting))} had.")
        elif len(kept) < len(cells):
            left_out = sorted(choice.label for choice in choices - _choices_in(kept))
            warn(f"{flag} narrows the sweep, and leaves out {listed(left_out) or 'some combinations'}.")
            cells = kept
    return cells


def refuse_false_name(cell: Cell, values: Values) -> None:
    """Refuse a run with these values if a part of its name states another."""
    for choice in cell:
        for key, value in choice.stated.items():
            if values[key] != value:
                raise UserError(
                    f"{choice.label} stands for {key} {shown(value)}, and its runs would have {shown(values[key])}. "
                    f"Leave out the flag or the line that sets {key} again, or give the axis {choice.axis} that value."
                )


def _choices_in(cells: Iterable[Cell]) -> set[Choice]:
    return set(itertools.chain(*cells))


def _fixed(choices: Sequence[Choice], flag: Any) -> Sequence[Choice]:
    """Return the one choice that a flag leaves of its axis. Variants that set its key are left to `filter_by_flags`."""
    axis = choices[0].axis
    if choices[0].is_variant and axis in keys_of(choices):
        return choices
    own = Choice.of_key(axis, flag)
    namesake = next((choice for choice in choices if choice.label == own.label), own)
    return [replace(own, stated=namesake.stated) if axis == "base" else own]


def _exclusion(rule: Values, axes: Axes) -> dict[str, set[Any]]:
    """Check an exclusion against the axes, and return its values by axis. A misspelt one would exclude nothing."""
    excluded: dict[str, set[Any]] = {}
    for axis, values in dotted(rule, " in exclude").items():
        if axis not in axes:
            raise UserError(f"exclude names {axis}, which is no axis.{did_you_mean(axis, axes)}")
        known = {choice.value for choice in axes[axis]}
        excluded[axis] = set()
        for given in as_list(values) if values is not None else [None]:
            if axes[axis][0].is_variant:
                value = _as_value(parsed(axis, "null" if given is None else given, str, " in exclude"))
            else:
                value = Choice.of_key(axis, given).value
            if value not in known:
                hint = did_you_mean(str(value), map(printable, known))
                raise UserError(f"exclude names {shown(value)}, which the axis {axis} does not have.{hint}")
            excluded[axis].add(value)
    return excluded


def _refuse_shared_keys(cell: Cell) -> None:
    """Refuse a cell in which two axes give different values of a key. Steps and tokens count as one key."""
    for first, second in itertools.combinations(cell, 2):
        ours, theirs = _settings(first), _settings(second)
        if shared := [key for key in ours if key in theirs and ours[key] != theirs[key]]:
            raise UserError(
                f"The axes {first.axis} and {second.axis} both set {shared[0]} in {label_of(cell)}, "
                "so the name would be wrong. Set it in one of them only."
            )


def _settings(choice: Choice) -> dict[str, Any]:
    others = {key: value for key, value in choice.layer.items() if key not in BUDGET_KEYS and key != "base"}
    budget = {key: choice.layer[key] for key in BUDGET_KEYS if choice.layer.get(key) is not None}
    return others | {"the budget": budget} if budget else others


def _with_stated_values(choices: Sequence[Choice], read_base: Callable[[str], ConfigLayer]) -> list[Choice]:
    """Find what each label of a variant or a base states, among its own values and those in which the bases differ."""
    bases = [DEFAULTS | merge(map(read_base, choice.layer.get("base", ()))) for choice in choices]
    differing = [key for key in DEFAULTS if any(values[key] != bases[0][key] for values in bases)]
    found = []
    for choice, values in zip(choices, bases, strict=True):
        own = merge([{key: values[key] for key in differing}, choice.layer])
        found.append(replace(choice, stated=_mentioned(choice.label, VALUE_NAMES.get(choice.label.lower(), {}) | own)))
    return found


def _mentioned(label: str, values: Values) -> dict[str, Any]:
    """Return those of the values that the label spells out, as `lr0.01_muon` does for two."""
    rest, found = label.lower(), {}
    for key, value in values.items():
        text = key.rpartition(".")[2] if isinstance(value, bool) else Path(value).name if isinstance(value, str) else ""
        if words := re.findall(r"[a-z0-9]+", text.lower()):
            rest, count = re.subn(rf"(?<![a-z]){'[^a-z0-9]*'.join(words)}(?![a-z])", " ", rest)
            if count:  # and the 2 of mamba2 is no number
                found[key] = value
    for number in map(float, NUMBER.findall(rest)):
        keys = [key for key, value in values.items() if type(value) in (int, float) and value == number]
        found |= {key: values[key] for key in [key for key in keys if key.rpartition(".")[2] in rest] or keys}
    return found


def _number(text: str) -> int | float | None:
    """Return the finite number that the text spells, or None."""
    for kind in (int, float):
        with contextlib.suppress(ValueError, OverflowError):
            return number if math.isfinite(number := kind(text)) else None
    return None


def _as_value(name: str) -> Any:
    """Return a name as a number if it is spelt just as that number prints, so that tables sort it as one."""
    return number if str(number := _number(name)) == name and number is not None else name
