"""One figure for many conditions, where a row of panels or a curve for each could not be read."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from ...probes.results import GEOMETRIC_KAPPA, metric_key
from ...reports import style
from ...reports.curves import Curve
from .comparison import Comparison, Condition

# In inches. The layout is by hand, since fitting hundreds of labels takes matplotlib longer than drawing them.
ROW, TOP, BOTTOM, GAP, WIDEST_LABEL = 0.125, 0.62, 0.38, 0.22, 3.4
COLUMNS = 100  # of the picture of training


def overview_figure(comparison: Comparison, styles: Sequence[style.LineStyle]) -> Figure:
    """Draw a row for each condition: κ at its base over training, and at the end in each seed."""
    conditions = comparison.conditions
    labels = [style.wrapped(condition.caption, WIDEST_LABEL) for condition in conditions]
    edges = np.cumsum([0, *(label.count("\n") + 1 for label in labels)])
    middles, height = (edges[:-1] + edges[1:]) / 2, TOP + BOTTOM + ROW * edges[-1]
    left = 0.12 + max(map(style.text_width, labels))
    width = (style.PAGE_WIDTH - left - GAP - 0.1) / 2
    figure = style.new_figure(height, layout=None)

    def panel(column: int, bottom: float, tall: float) -> Axes:
        inches = np.array([left + column * (width + GAP), bottom, width, tall])
        return figure.add_axes(tuple(inches / np.tile([style.PAGE_WIDTH, height], 2)))

    course, final = (panel(column, BOTTOM, ROW * edges[-1]) for column in range(2))
    kappas = np.array([_kappa_over_training(condition) for condition in conditions])
    image = course.pcolormesh(np.linspace(0, 1, COLUMNS + 1), edges, kappas, vmin=0, vmax=100, rasterized=True)
    course.xaxis.set_major_formatter(PercentFormatter(1))
    style.style_axes(course, xlabel="share of training", grid=False)
    key = figure.colorbar(image, cax=panel(0, height - TOP + 0.22, 0.08), orientation="horizontal")
    key.ax.set_frame_on(False)
    style.style_axes(key.ax, f"κ at {comparison.base}, %", grid=False)
    for middle, label in zip(middles, labels, strict=True):
        look = {"ha": "right", "va": "center", "fontsize": style.FONT_SIZE, "color": style.INK}
        course.text(-0.06 / width, middle, label, look)

    final.hlines(middles, 0, 1, transform=final.get_yaxis_transform(), color=style.RULE, linewidth=0.5, zorder=0)
    final.axvline(GEOMETRIC_KAPPA, color=style.QUIET, linewidth=0.6, linestyle="--")
    dots = [
        (kappa, middle, line.colour)
        for condition, middle, line in zip(conditions, middles, styles, strict=True)
        for seed in condition.finals
        if (kappa := seed.metrics.get(metric_key("kappa", condition.period))) is not None
    ]
    final.scatter([dot[0] for dot in dots], [dot[1] for dot in dots], 10, [dot[2] for dot in dots], alpha=0.7, lw=0)
    final.set_xlim(min([0, *(dot[0] for dot in dots)]) - 4, 104)
    style.style_axes(final, "κ at the end, in each seed", "κ, %", grid=False)
    final.tick_params(labeltop=True)
    for axes in (course, final):
        axes.set(ylim=(edges[-1], 0), yticks=[])
    return figure


def _kappa_over_training(condition: Condition) -> NDArray[np.float64]:
    """Return the seeds' mean κ at the probe nearest to each of COLUMNS moments. It is NaN where the log has ended."""
    key = metric_key("kappa", condition.period)
    tokens, by_seed = Curve("", style.LineStyle(), key, [final.run.rows for final in condition.finals]).points()
    budget = condition.first.info.get("tokens") or max(tokens, default=0)
    if len(tokens) < 2 or not budget:
        return np.full(COLUMNS, np.nan)
    moments, probed = (np.arange(COLUMNS) + 0.5) / COLUMNS, np.array(tokens) / budget
    nearest = np.abs(moments[:, None] - probed).argmin(axis=1)
    return np.where(moments <= probed[-1], np.mean(by_seed, axis=1)[nearest], np.nan)
