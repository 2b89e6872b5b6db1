"""Fixes that changed what some runs compute. The faulty code is gone, so such a run from before its fix cannot go on.

A run records the fixes that bear on it, and a report keeps runs with and without one apart. To add a fix, add a line.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.formatting import printable
from ..errors import UserError
from .config import DEFAULTS, flatten
from .run import Run


@dataclass(frozen=True)
class Fix:
    bears_on: Callable[[Mapping[str, Any]], bool]
    """Whether it changed the run of this dotted config."""
    fault: str
    """What was wrong before it, as a clause."""


FIXES = {
    "swap-numbers": Fix(
        lambda config: (
            "swap-numbers" in config["data.perturbation"].split("+") and config["data.sampling"] != "sequential"
        ),
        "swap-numbers left part of the link between numbers and words in rows that are placed around numbers",
    ),
    "subtraction": Fix(
        lambda config: config["data.task"] == "addition" and config["data.addition.operation"] == "subtraction",
        "subtraction held out other problems than addition",
    ),
}


def fixes_for(config: Mapping[str, Any]) -> list[str]:
    """Return the names of the fixes that bear on a run with this config, nested or dotted."""
    return [name for name, fix in FIXES.items() if fix.bears_on(DEFAULTS | flatten(config))]


def missing_fixes(run: Run) -> list[str]:
    """Return the names of the fixes that bear on a run, and came after it."""
    return [name for name in fixes_for(run.config) if name not in run.info.get("fixes", ())] if run.exists() else []


def require_fixes(run: Run) -> None:
    """Raise if today's code cannot go on with this run, by resuming it or by branching from it."""
    for name in missing_fixes(run):
        raise UserError(
            f"{printable(run.path)} cannot go on: it began under an earlier release, where {FIXES[name].fault}. "
            "Train it afresh into another --out, or move its folder away and repeat the command."
        )
