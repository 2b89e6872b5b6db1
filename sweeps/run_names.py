"""Keeping the names of a sweep's runs true: no name states a value that its run lacks.

Two axes may not set one key. A flag for a key that variants set picks the variants that have its value.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..core.formatting import listed, printable
from ..errors import UserError
from ..experiment.config import BUDGET_KEYS, DEFAULTS, is_operational
from ..experiment.values import shown
from ..models.config import FAMILIES
from .grid import AxisValue, Cell, label_of

NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?")
# A variant that is called by one of these values states it, even if it leaves that key to the base.
VALUE_NAMES = {
    **{name: {"optim.name": name} for name in ("adamw", "muon")},
    **{name: {"model.arch": name} for name in FAMILIES},
}

Values = Mapping[str, Any]
Stated = Mapping[AxisValue, Values]


def stated_values(axis: Sequence[AxisValue], values_of_bases: Callable[[tuple[str, ...]], Values]) -> Stated:
    """Return the config values that each label of an axis states, such as the digits in `addition-9digit`."""
    bases = [values_of_bases(bases) for bases in {choice.layer.bases for choice in axis}]
    differing = [key for key in DEFAULTS if any(values[key] != bases[0][key] for values in bases)]
    stated = {}
    for choice in axis:
        if choice.is_variant or choice.layer.bases:
            inherited = values_of_bases(choice.layer.bases)
            own = {key: inherited[key] for key in differing} | choice.layer.values
            stated[choice] = _mentioned(choice.label, VALUE_NAMES.get(choice.label.lower(), {}) | own)
        else:
            stated[choice] = choice.layer.values
    return stated


def refuse_shared_keys(cells: Iterable[Cell], has_seeds: bool) -> None:
    """Refuse a grid in which two axes give one run different values of a key. The seeds count as an axis."""
    for cell in cells:
        first: dict[str, tuple[str, Any]] = {"seed": ("seeds", None)} if has_seeds else {}
        for choice in cell:
            for key, value in choice.layer.values.items():
                if key in BUDGET_KEYS and value is None:
                    continue
                setting = "the budget" if key in BUDGET_KEYS else key
                axis, earlier = first.setdefault(setting, (choice.axis, (key, value)))
                if axis != choice.axis and earlier != (key, value):
                    raise UserError(
                        f"The axes {axis} and {choice.axis} both set {setting} in {printable(label_of(cell))}, "
                        "so the name would be wrong. Set it in one of them only."
                    )


def narrowed(
    cells: list[Cell], flags: Values, stated: Stated, unflagged: Callable[[Cell], Values], warn: Callable[[str], None]
) -> list[Cell]:
    """Return the cells that already have each flag's value, for the keys that variants set or that names state.

    If no cell has it, the flag overrides them all. `unflagged` gives a cell's values as they are without the flags.
    """
    choices = {choice for cell in cells for choice in cell if choice in stated}  # not those that a flag has fixed
    named = [key for key in flags if any(key in stated[choice] for choice in choices)]
    unnamed = [key for key in flags if not is_operational(key) or key == "data.store"]
    for key in dict.fromkeys([*named, *unnamed]):
        if key not in named and not any(key in choice.layer.values for cell in cells for choice in cell):
            continue
        kept = [cell for cell in cells if unflagged(cell)[key] == flags[key]]
        flag = printable(f"--{key} {flags[key]}")
        if not kept:
            setting = {
                choice for cell in cells for choice in cell if key in {**choice.layer.values, **stated.get(choice, {})}
            }
            variants = sorted(choice.label for choice in setting)
            warn(f"{flag} overrides the value that {printable(listed(variants))} had.")
        elif len(kept) < len(cells):
            left_out = {choice for cell in cells for choice in cell} - {choice for cell in kept for choice in cell}
            labels = printable(listed(sorted(choice.label for choice in left_out)) or "some combinations")
            warn(f"{flag} narrows the sweep, and leaves out {labels}.")
            cells = kept
    return cells


def refuse_false_name(cell: Cell, values: Values, stated: Stated) -> None:
    """Refuse a run with these values if a part of its name states another."""
    for choice in cell:
        for key, value in stated.get(choice, {}).items():
            if values[key] != value:
                raise UserError(
                    f"{printable(choice.label)} stands for {key} {shown(value)}, and its runs would have "
                    f"{shown(values[key])}. Leave out the flag or the line that sets {key} again, "
                    f"or give the axis {choice.axis} that value."
                )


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
