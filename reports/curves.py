"""Training curves: logged metrics against tokens, as the mean and the range over seeds."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator
from numpy.typing import NDArray

from ..core import formatting
from .style import (
    QUIET,
    TITLE_SIZE,
    LineStyle,
    add_legend,
    line_styles,
    panel_grid,
    plain_log_ticks,
    style_axes,
    wrapped,
)

COLUMNS = 3
CHANCE_LOOK: dict[str, Any] = {"color": QUIET, "linestyle": ":", "linewidth": 0.7, "zorder": 1}


@dataclass(frozen=True)
class Curve:
    """One key of metrics.jsonl, in the logs of one or several runs."""

    label: str
    style: LineStyle
    key: str
    logs: Sequence[Sequence[Mapping[str, Any]]]
    fork: int | None = None
    """For branches, the tokens up to which the logs are their parents'. That part is drawn faintly."""

    def points(self) -> tuple[list[float], list[list[float]]]:
        """Return the tokens, and every run's value there, at the steps that all of the runs logged."""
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
    """The logged value that stands for 100%. If it is given, the axis ends there."""
    chance: float | None = None
    """What noise gives. It is drawn as a dotted line."""


def curves_of(log: Sequence[Mapping[str, Any]], labels: Mapping[str, str], fork: int | None = None) -> list[Curve]:
    """Return a curve for each key of `labels` in one run's log."""
    styles = line_styles([""] * len(labels))
    return [Curve(label, style, key, [log], fork) for style, (key, label) in zip(styles, labels.items(), strict=True)]


def curves_figure(panels: Sequence[Panel]) -> Figure | None:
    """Draw the panels that have a curve of two points or more, above one legend. Return None if none has."""
    panels = [panel for panel in panels if any(len(curve.points()[0]) > 1 for curve in panel.curves)]
    if not panels:
        return None
    figure, grid = panel_grid(len(panels), COLUMNS, row_height=1.55, extra_height=0.15)
    columns = grid[0].get_gridspec().ncols  # type: ignore[union-attr]
    for index, (axes, panel) in enumerate(zip(grid, panels, strict=True)):
        _draw(axes, panel)
        title = wrapped(panel.title, figure.get_figwidth() / columns - 0.5, TITLE_SIZE)
        style_axes(axes, title, "tokens" if index >= len(panels) - columns else "")
    drawn = {(curve.label, curve.style): None for panel in panels for curve in panel.curves if curve.points()[0]}
    looks = [(label, _look(style)) for label, style in drawn]
    if any(panel.chance is not None for panel in panels):
        looks.append(("chance", CHANCE_LOOK))
    add_legend(figure, [Line2D([], [], **look) for _, look in looks], [label for label, _ in looks])
    return figure


def _look(style: LineStyle) -> dict[str, Any]:
    return {"color": style.colour, "linestyle": style.dashes, "marker": style.marker, "markersize": 3, "linewidth": 1.1}


def _draw_parent(axes: Axes, tokens: Sequence[float], values: NDArray[np.float64], style: LineStyle) -> None:
    """Draw a branch's past beneath the parent's own curve, if that is there too, and a ring where it ends."""
    axes.plot(tokens, values, color=style.colour, linewidth=0.8, alpha=0.4, zorder=1.5)
    axes.plot(tokens[-1], values[-1], "o", color=style.colour, markerfacecolor="white", markersize=4, zorder=3)


def _draw(axes: Axes, panel: Panel) -> None:
    for curve in panel.curves:
        tokens, logged = curve.points()
        if not tokens:
            continue
        values = np.array(logged, dtype=float) * (100 / panel.percent_of if panel.percent_of else 1)
        if curve.fork is not None and (inherited := bisect_right(tokens, curve.fork)):
            _draw_parent(axes, tokens[:inherited], values[:inherited].mean(axis=1), curve.style)
            tokens, values = tokens[inherited - 1 :], values[inherited - 1 :]
        look = _look(curve.style) | ({"marker": "o"} if len(tokens) == 1 else {"markevery": 0.15})
        axes.plot(tokens, values.mean(axis=1), **look)
        if len(curve.logs) > 1:
            axes.fill_between(
                tokens, values.min(axis=1), values.max(axis=1), color=curve.style.colour, alpha=0.15, lw=0
            )
    if panel.chance is not None:
        axes.axhline(panel.chance, **CHANCE_LOOK)
    axes.set_xlim(left=0)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: formatting.count(value)))
    if panel.percent_of:
        axes.set_ylim(min(axes.get_ylim()[0], -4), 104)
    elif panel.log and axes.dataLim.ymax > max(3 * axes.dataLim.ymin, 0):
        axes.set_yscale("log")
        plain_log_ticks(axes.yaxis)
