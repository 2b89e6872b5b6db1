"""What every analysis returns.

An analysis measures its tidy `rows` once, and gets the rest from them: its tables from `Sheet.of(rows, columns)`, the
metrics of a run from `metrics_of(rows, ...)`, and the CSV and the frame with no code of its own.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..core.formatting import strict_json
from ..errors import UserError
from ..reports.output import Report
from ..reports.page import Page, PageKind, Section
from ..reports.sheets import Row, flattened, value_at

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Result:
    figures: Mapping[str, Any]
    """Every number that was measured. It is saved as JSON."""
    tables: Sequence[Section]
    """The sections that both the terminal and the page show."""
    draw: Callable[[], Sequence[Section]] = tuple
    """Returns the sections with pictures. It is called only for a page, since drawing can be slow."""
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    """The few numbers that are worth a curve over training. A run logs them as `analysis/NAME/KEY`."""
    rows: Sequence[Row] = ()
    """The rows of the CSV, and of `to_frame()` in Python. Without them, both are made from `figures`."""
    index: Sequence[str] = ()
    """The keys that identify a row, such as `layer`."""
    warnings: Sequence[str] = ()
    """What the terminal prints after the tables."""
    page: Callable[[], Page] | None = None
    """Returns a whole page. An analysis of several sources at once has one, in place of its tables and pictures."""
    files: Callable[[], Mapping[str, str | Figure]] = dict
    """Returns the files for a paper that `probe --out` writes beside that page, as `Page.files` holds them."""

    def tidy_rows(self) -> list[Row]:
        """Return the rows as JSON values.

        Without `rows`, the lists in `figures` are the columns if they have one length, and otherwise there is one row.
        """
        if self.rows:
            return json.loads(strict_json(self.rows))
        figures = json.loads(strict_json(self.figures))
        lists = {name: value for name, value in figures.items() if isinstance(value, list)}
        if len({len(values) for values in lists.values()}) != 1:
            return [figures]
        return [{**figures, **dict(zip(lists, row, strict=True))} for row in zip(*lists.values(), strict=True)]

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        frame = pd.DataFrame(flattened(self.tidy_rows()))
        frame = frame.astype(dict.fromkeys(frame.columns[frame.isna().all()], float))
        return frame.set_index(list(self.index)) if self.index else frame

    def pictures(self) -> dict[str, Figure]:
        """Return every matplotlib figure, by its section's title."""
        sections = [*self.draw(), *self.tables]
        return {section.title: section.picture for section in sections if not isinstance(section.picture, str)}

    def to_report(self, kind: PageKind, target: Path, *, optional: bool = False) -> Report:
        """Return a result that has its own `page`, ready to `publish`. If it is `optional`, failing to write warns."""
        assert self.page is not None
        return Report(kind, self.figures, self.tables, self.page, target, optional, self.warnings)


def metrics_of(rows: Iterable[Row], keys: Mapping[str, str]) -> dict[str, float | None]:
    """Return metrics from rows. `keys` gives the value's key for each name, as in {"layer{layer}/r2": "r2.value"}."""
    return {name.format_map(row): value_at(row, key) for row in rows for name, key in keys.items()}


def plot_frame(frame: pd.DataFrame) -> Figure:
    """Draw each numeric column in a panel of its own."""
    from matplotlib.ticker import MaxNLocator

    from ..reports.style import colour, panel_grid, style_axes, wrapped

    numbers = frame.select_dtypes("number")
    if numbers.empty:
        raise UserError("This analysis has no figure and no numbers to plot. Give a Section a matplotlib figure.")
    numbers = numbers if numbers.index.dtype.kind in "if" else numbers.reset_index(drop=True)
    figure, grid = panel_grid(len(numbers.columns), most_columns=3, row_height=1.8)
    for axes, name in zip(grid, numbers.columns, strict=True):
        axes.plot(numbers.index, numbers[name], "o-", color=colour(0), markersize=3, linewidth=1.1)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        style_axes(axes, wrapped(name, 1.6), str(numbers.index.name or "row"))
    return figure
