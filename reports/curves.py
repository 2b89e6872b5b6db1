"""Logged figures against tokens, as the mean and the range over seeds."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from .. import formatting
from .style import FONT_SIZE, colour, dashes, literal, new_figure, plain_log_ticks, tidy

COLUMNS = 3
LEGEND_CHARACTERS = 130


@dataclass(frozen=True)
class Curve:
    """One key of the logs of one or several runs. `index` chooses its colour."""

    label: str
    index: int
    key: str
    logs: Sequence[Sequence[Mapping[str, Any]]]

    def points(self) -> tuple[list[float], list[list[float]]]:
        """Tokens, and every run's value there, at the steps that all of the runs logged."""
        by_step = [
            {row["step"]: row for row in log if row.get(self.key) is not None and "tokens" in row} for log in self.logs
        ]
        steps = sorted(set.intersection(*map(set, by_step)))
        tokens = [float(np.mean([rows[step]["tokens"] for rows in by_step])) for step in steps]
        return tokens, [[rows[step][self.key] for rows in by_step] for step in steps]


@dataclass(frozen=True)
class Panel:
    title: str
    curves: Sequence[Curve]
    log: bool = False
    percent_of: float | None = None
    """The logged value that is 100%, for a panel whose scale ends there."""


def curves_figure(panels: Sequence[Panel]) -> Figure | None:
    """The panels that have a curve of two points or more, over one legend; None where none has."""
    panels = [panel for panel in panels if any(len(curve.points()[0]) > 1 for curve in panel.curves)]
    if not panels:
        return None
    columns = 2 if len(panels) == 4 else min(len(panels), COLUMNS)
    rows = -(-len(panels) // columns)
    drawn = {curve.index: curve.label for panel in panels for curve in panel.curves if curve.points()[0]}
    labels = [literal(textwrap.fill(label, LEGEND_CHARACTERS - 10)) for label in drawn.values()]
    legend_columns = max(1, min(len(labels), LEGEND_CHARACTERS // (max(map(len, labels)) + 8)))

    figure = new_figure(2.5 * rows + 0.2 + 0.2 * -(-len(labels) // legend_columns))
    for place, panel in enumerate(panels):
        axes = figure.add_subplot(rows, columns, place + 1)
        _draw(axes, panel)
        tidy(axes, panel.title, "tokens" if place >= len(panels) - columns else "")
    handles = [Line2D([], [], color=colour(index), linestyle=dashes(index)) for index in drawn]  # type: ignore[arg-type]
    legend = figure.legend(
        handles,
        ["?"] * len(labels),
        loc="outside lower center",
        ncols=legend_columns,
        frameon=False,
        fontsize=FONT_SIZE,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # only now, since a legend drops a label that begins with "_"
    return figure


def _draw(axes: Axes, panel: Panel) -> None:
    positive = False
    for curve in panel.curves:
        tokens, logged = curve.points()
        if not tokens:
            continue
        values = np.array(logged, dtype=float) * (100 / panel.percent_of if panel.percent_of else 1)
        positive |= bool(np.any(values > 0))
        ink, marker = colour(curve.index), "o" if len(tokens) == 1 else ""
        axes.plot(tokens, values.mean(axis=1), marker + dashes(curve.index), color=ink, linewidth=1.4)
        if len(curve.logs) > 1:
            axes.fill_between(tokens, values.min(axis=1), values.max(axis=1), color=ink, alpha=0.15, lw=0)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: formatting.count(value)))
    if panel.percent_of:
        axes.set_ylim(min(axes.get_ylim()[0], -4), 104)
    elif panel.log and positive and axes.dataLim.ymax > 3 * axes.dataLim.ymin:
        axes.set_yscale("log")
        plain_log_ticks(axes.yaxis)
