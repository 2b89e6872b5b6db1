"""From folders to a comparison of their runs, for `numscope report` and for `numscope.report`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.formatting import strict_json
from ..experiment.discovery import find_runs
from .comparison.analysis import compare_runs
from .comparison.rates import search_rates, with_best_rates
from .comparison.report import comparison_result
from .result import Result
from .similarity import with_conditions_compared

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


def report_on(folders: Sequence[Path], beside: Sequence[str] = ()) -> Result:
    found = find_runs(folders)
    if found.runs and all(run.config.get("data.task") == "modular" for run in found.runs):
        from .families.analysis import compare_families  # only now, since it needs torch
        from .families.report import families_result

        result = families_result(families := compare_families(found))
        conditions = [(each.label, [network.run for network in each.trained]) for each in families.families]
    else:
        result = comparison_result(comparison := compare_runs(found))
        conditions = [(each.label, each.runs) for each in comparison.conditions]
    return with_best_rates(with_conditions_compared(result, conditions, beside), search_rates(found))


@dataclass(frozen=True, repr=False)
class ReportResult:
    """A comparison of runs. `numscope.report` returns one."""

    result: Result

    def __repr__(self) -> str:
        return repr(self.to_frame())

    def to_frame(self) -> pd.DataFrame:
        """Return the rows of table.csv, one for each condition, indexed by its label."""
        return self.result.to_frame()

    def figures(self) -> dict[str, Figure]:
        """Return every figure by the name of its file in a report, the summary picture `table` first."""
        assert self.result.page is not None
        return {name: file for name, file in self.result.page().files.items() if not isinstance(file, str)}

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `numscope report --json` prints, without the paths of the files that it writes."""
        return json.loads(strict_json(self.result.figures))
