"""The figures of the embedding probe.

At one step, they show the spectrum, κ by period, the Fisher eigenvalues and the residue classes. Against training, they
show the measures over a run's saved steps or a model's revisions.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import pairwise
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator
from numpy.typing import ArrayLike, NDArray

from ...core.formatting import count, fixed
from ...probes import EmbeddingProbe
from ...probes.embeddings import PERIODS
from ...probes.projections import ClassPlane
from ...probes.results import GEOMETRIC_KAPPA
from ...probes.table import Floats
from ...reports import style
from ...reports.curves import Curve, Panel, curves_figure, curves_of
from ...reports.style import FONT_SIZE, INK, QUIET, LineStyle, new_figure, style_axes, wrapped
from ...reports.summary import Cell, SummaryGroup, SummaryRow, summary_figure
from .measuring import ProbedSource

MOST_TICKS = 10
TREND_FREQUENCY = 0.025
# An exactly periodic table has a median of about 0, and an exactly degenerate one eigenvalues of about 0.
DYNAMIC_RANGE = 1e6

PLANES_IN_A_ROW = 4
MOST_LABELS = 24
MOST_IN_A_LABEL = 4
# As a share of the plane's extent: classes that lie nearer would hide each other's labels.
LABEL_ROOM = 0.09

MEASURES = {
    "kappa": "κ of n mod T, %",
    "kappa_blocks": "κ with blocks held out, %",
    "kappa_mlp": "κ of the MLP, %",
    "spike": "Spike",
    "prominence": "Prominence",
    "phi": "Fourier power Φ",
    "fisher_max": "Fisher ratio",
    "cond_sw": "cond(S_W)",
}
# What noise gives, in the measures that are free of the embeddings' scale. Only these compare one model with another.
CHANCE = {"kappa": 0, "spike": 1, "prominence": 1}
TOKENS, STEPS, ORDER = "tokens", "step", "revision, in the order given"
# If the last point lies this many times as far as the first, a linear axis would hide the early ones.
WIDEST_LINEAR = 100
MOST_STEP_TICKS = 4


@dataclass(frozen=True)
class PlotData:
    """What is drawn of one table of embeddings, or of the mean over seeds."""

    label: str
    n: int = 0
    spectrum: Sequence[float] = ()
    """‖F(k/n)‖ over its median, for k = 1..n/2."""
    kappas: Mapping[int, float] = field(default_factory=dict)
    kappa_intervals: Mapping[int, tuple[float, float]] = field(default_factory=dict)
    """The ends of the whiskers: the 95% interval, or one standard deviation over seeds."""
    frequency_kappas: Mapping[int, float] = field(default_factory=dict)
    eigenvalues: Sequence[float] = ()
    shuffled: float | None = None
    period: int = PERIODS[-1]
    """The period of the eigenvalues. The spectrum's ticks are its harmonics."""
    colour: str = style.colour(0)

    @property
    def frequencies(self) -> Floats:
        return np.arange(1.0, len(self.spectrum) + 1) / max(self.n, 1)

    @property
    def lowest_kappa(self) -> float:
        lows = (low for low, _ in self.kappa_intervals.values())
        return min([0, *self.kappas.values(), *lows, *self.frequency_kappas.values()])

    @classmethod
    def of(
        cls, result: EmbeddingProbe, label: str = "", period: int | None = None, colour: str = style.colour(0)
    ) -> Self:
        """Take the data from a probe's result. `period` is one of its periods, by default the longest."""
        period = period or max(result.periods)
        periods = result.periods.items()
        return cls(
            label,
            result.n,
            over_median(result.spectrum).tolist(),
            kappas={t: at.kappa for t, at in periods if at.kappa is not None},
            kappa_intervals={
                t: (at.kappa_low, at.kappa_high)
                for t, at in periods
                if at.kappa_low is not None and at.kappa_high is not None
            },
            frequency_kappas={t: at.frequency_kappa for t, at in periods if at.frequency_kappa is not None},
            eigenvalues=result.periods[period].fisher_eigenvalues,
            shuffled=result.periods[period].fisher_shuffled,
            period=period,
            colour=colour,
        )


def over_median(spectrum: ArrayLike) -> Floats:
    norms = np.asarray(spectrum)
    return norms / (max(np.median(norms), norms.max() / DYNAMIC_RANGE) or 1)


def structure_figure(plots: Sequence[PlotData]) -> Figure:
    """Draw a row of spectrum, κ and eigenvalues for each source. The rows share the scales of the last two."""
    figure = new_figure(0.35 + 1.25 * len(plots) if len(plots) > 1 else 1.9)
    grid = figure.subplots(len(plots), 3, squeeze=False, width_ratios=(1.7, 1.05, 1.1))
    xlabels = ("frequency ν", "period T", "rank")
    lowest_kappa = min(plot.lowest_kappa for plot in plots)
    eigenvalues = [value for plot in plots for value in (*plot.eigenvalues, plot.shuffled) if value]
    for index, (plot, row) in enumerate(zip(plots, grid, strict=True)):
        _draw_spectrum(row[0], plot)
        _draw_kappas(row[1], plot, lowest_kappa)
        _draw_eigenvalues(row[2], plot, eigenvalues)
        titles = ("‖F(ν)‖ over its median", "κ of n mod T, %", f"Fisher eigenvalues, T = {plot.period}")
        has_titles = index == 0 or plot.period != plots[index - 1].period
        for axes, title, xlabel in zip(row, titles, xlabels, strict=True):
            style_axes(axes, title if has_titles else "", xlabel if plot is plots[-1] else "")
        style.label_row(row[0], plot.label, 1.2)
    figure.align_ylabels()
    return figure


def sources_picture(probed: Sequence[ProbedSource]) -> Figure:
    """Draw the summary picture, with a row for each source."""
    rows, periods = [], sorted({period for one in probed for period in one.headlines})
    for one in probed:
        plot, verdict = PlotData.of(one.result), one.latest.verdict(one.focus)
        reach = {period: (high - low) / 2 for period, (low, high) in plot.kappa_intervals.items()}
        kappas = {period: Cell(plot.kappas.get(period), reach.get(period)) for period in periods}
        name = one.source.name + (f" ({verdict.caveat})" if verdict.caveat else "")
        rows.append(SummaryRow(name, plot.n, plot.spectrum, kappas))
    return summary_figure([SummaryGroup(rows)], probed[0].focus, "± half its 95% interval")


def plane_figure(planes: Sequence[tuple[str, ClassPlane]]) -> Figure:
    """Draw the residue classes in their best plane, with a panel for each title and plane."""
    figure, grid = style.panel_grid(len(planes), PLANES_IN_A_ROW, row_height=3.1 if len(planes) < 3 else 2.2)
    panel_width = figure.get_figwidth() / grid[0].get_gridspec().ncols  # type: ignore[union-attr]
    for axes, (title, plane) in zip(grid, planes, strict=True):
        labels = ("the one best direction", "n") if plane.points.shape[1] == 1 else ("", "")
        style_axes(axes, wrapped(title, panel_width - 0.4, style.TITLE_SIZE), *labels, grid=False)
        _draw_plane(axes, plane)
    return figure


def _draw_spectrum(axes: Axes, plot: PlotData) -> None:
    axes.plot(plot.frequencies, plot.spectrum, color=plot.colour, linewidth=0.7)
    axes.fill_between(plot.frequencies, plot.spectrum, color=plot.colour, alpha=0.12, linewidth=0)
    parts = plot.period if 5 <= plot.period <= 16 else 10  # else the harmonics are too few or too many
    ticks = [Fraction(harmonic, parts) for harmonic in range(parts // 2 + 1)]
    axes.set_xticks([float(tick) for tick in ticks], [str(tick) for tick in ticks])
    # Noise must not fill the panel and look like peaks, nor a slow trend flatten the real ones.
    highest = max([3, *plot.spectrum])
    top = min(highest, 2 * max([3, *plot.spectrum[int(TREND_FREQUENCY * plot.n) :]]))
    axes.set(xlim=(-0.005, 0.51), ylim=(0, 1.05 * top))
    if top < highest:
        axes.text(TREND_FREQUENCY, top, f"← up to {fixed(highest, 0)}", va="top", fontsize=FONT_SIZE, color=QUIET)
    if not plot.spectrum:
        style.write_in_middle(axes, "no embeddings to probe")


def _draw_kappas(axes: Axes, plot: PlotData, lowest: float) -> None:
    """Draw a bar for each period. The bars stand side by side, however far apart their periods are."""
    periods = list(plot.kappas)
    positions = range(len(periods))
    axes.bar(positions, list(plot.kappas.values()), color=plot.colour, width=0.7)
    for period, interval in plot.kappa_intervals.items():
        axes.vlines(periods.index(period), *interval, color=INK, linewidth=0.7)
    alone = [plot.frequency_kappas.get(period, np.nan) for period in periods]
    axes.plot(positions, alone, "D", color=INK, markerfacecolor="white", markersize=2.5, markeredgewidth=0.6)
    axes.axhline(0, color=QUIET, linewidth=0.6)
    axes.axhline(GEOMETRIC_KAPPA, color=QUIET, linewidth=0.6, linestyle="--")
    labelled = slice(None, None, len(periods) // (MOST_TICKS + 1) + 1)
    axes.set_xticks(positions[labelled], [str(period) for period in periods[labelled]])
    axes.set_ylim(lowest - 4, 104)


def _draw_eigenvalues(axes: Axes, plot: PlotData, scale: Sequence[float]) -> None:
    """Draw the Fisher eigenvalues, on an axis that spans the values in `scale`."""
    if not any(plot.eigenvalues):
        axes.set(xticks=[], yticks=[])
        style.write_in_middle(axes, "undefined")
        return
    ranks = range(1, len(plot.eigenvalues) + 1)
    ticks = range(1, plot.period, -(-plot.period // MOST_TICKS) + (plot.period > 20))
    axes.set(xlim=(0.5, plot.period - 0.5), xticks=ticks, yscale="log")
    axes.set_ylim(max(min(scale), max(scale) / DYNAMIC_RANGE) / 1.6, max(scale) * 1.6)
    axes.plot(ranks, plot.eigenvalues, "o-", color=plot.colour, markersize=2.5, linewidth=0.9)
    if plot.shuffled:
        axes.axhline(plot.shuffled, color=QUIET, linewidth=0.6, linestyle="--")
    style.plain_log_ticks(axes.yaxis)


def _draw_plane(axes: Axes, plane: ClassPlane) -> None:
    period, residues = plane.period, plane.numbers % plane.period
    inks = ListedColormap(style.CYCLIC_COLOURS(np.arange(period) / period))
    is_line = plane.points.shape[1] == 1
    points = np.column_stack([plane.points, plane.numbers]) if is_line else plane.points
    across, up = points.T
    dots = axes.scatter(across, up, s=6, c=residues, cmap=inks, vmin=-0.5, vmax=period - 0.5, linewidths=0)
    key = style.add_colourbar(dots, [axes], location="bottom", aspect=25)
    key.set_ticks(range(0, period, -(-period // (MOST_TICKS if period <= 20 else 5))))
    key.set_label(f"n mod {period}", fontsize=FONT_SIZE, color=QUIET, labelpad=1)
    if is_line:
        return
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.1)
    for group in _label_groups(points, residues, period) if period <= MOST_LABELS else ():
        x, y = np.median(points[np.isin(residues, group)], axis=0)
        edge = inks(group[0]) if len(group) == 1 else QUIET
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": edge, "alpha": 0.9, "linewidth": 0.6}
        axes.text(x, y, " ".join(map(str, group)), ha="center", va="center", fontsize=FONT_SIZE, color=INK, bbox=box)


def _label_groups(points: Floats, residues: NDArray[np.intp], period: int) -> list[list[int]]:
    """Return the residues of each label. Classes that lie close together share one, and a crowd gets none."""
    from scipy.cluster.hierarchy import fclusterdata

    medians = [np.median(points[residues == residue], axis=0) for residue in range(period)]
    room = LABEL_ROOM * np.ptp(points, axis=0).max()
    clusters = fclusterdata(medians, room, criterion="distance")
    groups = (np.flatnonzero(clusters == cluster).tolist() for cluster in np.unique(clusters))
    return [group for group in groups if len(group) <= MOST_IN_A_LABEL]


def steps_figure(probed: ProbedSource) -> Figure | None:
    """Draw each measure against training, with a curve for each headline period."""
    axis = next((axis for axis in (TOKENS, STEPS) if rises(probed, axis)), ORDER)
    log = _log(probed, axis)
    labels = {period: f"T = {period}" for period in reversed(probed.headlines)}
    curves = {name: curves_of(log, {f"{name}/{t}": label for t, label in labels.items()}) for name in MEASURES}
    figure = curves_figure([measure_panel(name, own) for name, own in curves.items()])
    return figure and _with_axis(figure, axis, log)


def sources_figure(probed: Sequence[ProbedSource], styles: Sequence[LineStyle], axis: str) -> Figure | None:
    """Draw a curve for each source on the same axes, at its period in focus."""
    logs = [_log(one, axis) for one in probed]

    def curves(name: str) -> list[Curve]:
        return [
            Curve(f"{one.source.name} (T = {one.focus}, N = {one.result.n})", style, f"{name}/{one.focus}", [log])
            for one, style, log in zip(probed, styles, logs, strict=True)
        ]

    figure = curves_figure([measure_panel(name, curves(name)) for name in CHANCE])
    return figure and _with_axis(figure, axis, [row for log in logs for row in log])


def rises(probed: ProbedSource, axis: str) -> bool:
    """Return True if the source has several states with a place on this axis, each after the one before."""
    places = [getattr(state, axis) for state in probed.steps]
    if not probed.source.revisions:  # a run's log may lack a row, and the curve then lacks a point
        places = [place for place in places if place is not None]
    return len(places) > 1 and None not in places and all(before < after for before, after in pairwise(places))


def _log(probed: ProbedSource, axis: str) -> list[dict[str, Any]]:
    """Return the states as the rows of a run's log, in which `tokens` is the place on the horizontal axis."""
    return [
        {"step": index, "tokens": place}
        | {f"{name}/{t}": getattr(at, name) for name in MEASURES for t, at in state.result.periods.items()}
        for index, state in enumerate(probed.steps, start=1)
        if (place := index if axis == ORDER else getattr(state, axis)) is not None
    ]


def measure_panel(measure: str, curves: Sequence[Curve]) -> Panel:
    """Return the panel of one of `MEASURES` against training."""
    percent_of = 100 if measure.startswith("kappa") else None
    return Panel(MEASURES[measure], curves, log=True, percent_of=percent_of, chance=CHANCE.get(measure))


def _with_axis(figure: Figure, axis: str, log: Sequence[dict[str, Any]]) -> Figure:
    """Name the horizontal axis. If the points span a wide range, make it logarithmic from the first one above 0."""
    places = sorted(row["tokens"] for row in log if row["tokens"] > 0)
    lowest, highest = (math.floor(math.log10(place)) for place in (places[0], places[-1]))
    for axes in figure.axes:
        if axes.get_xlabel():
            axes.xaxis.label.set_text(axis)
        if axis == ORDER:
            axes.xaxis.set_major_locator(MaxNLocator(MOST_STEP_TICKS, integer=True))
        elif places[-1] > WIDEST_LINEAR * places[0]:
            stride = (highest - lowest) // MOST_STEP_TICKS + 1
            axes.set_xscale("symlog", linthresh=10**lowest, linscale=stride * 0.8)
            axes.set_xlim(0, 1.3 * places[-1])
            axes.xaxis.set_major_locator(
                FixedLocator([0, *(10**power for power in range(lowest, highest + 1, stride))])
            )
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: count(value)))
    return figure
