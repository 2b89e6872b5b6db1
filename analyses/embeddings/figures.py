"""Pictures of the embeddings at one moment: the spectrum, κ by period, and the Fisher eigenvalues."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...formatting import fixed
from ...probes import EmbeddingProbe
from ...probes.embeddings import PERIODS
from ...probes.results import GEOMETRIC_KAPPA
from ...probes.table import Floats
from ...reports.sheets import Sheet
from ...reports.style import FONT_SIZE, INK, QUIET, RULE, colour, literal, new_figure, plain_log_ticks, tidy

MOST_TICKS = 12
TREND_FREQUENCY = 0.025
# An exactly periodic table has a median of about 0, and an exactly degenerate one eigenvalues of about 0.
DYNAMIC_RANGE = 1e6


@dataclass(frozen=True)
class PlotData:
    """What is drawn of one table of embeddings, or of the mean over seeds."""

    label: str
    n: int = 0
    spectrum: Sequence[float] = ()
    """‖F(k/n)‖ over its median, for k = 1..n/2."""
    kappas: Mapping[int, float] = field(default_factory=dict)
    kappa_spreads: Mapping[int, float] = field(default_factory=dict)
    frequency_kappas: Mapping[int, float] = field(default_factory=dict)
    eigenvalues: Sequence[float] = ()
    shuffled: float | None = None
    period: int = PERIODS[-1]
    """That of the eigenvalues. The spectrum's ticks are its harmonics."""
    kappa_intervals: Mapping[int, tuple[float, float]] = field(default_factory=dict)

    def whisker(self, period: int) -> tuple[float, float]:
        """The ends of κ's interval, or else of one standard deviation over seeds."""
        kappa, spread = self.kappas[period], self.kappa_spreads.get(period, 0)
        return self.kappa_intervals.get(period, (kappa - spread, kappa + spread))

    @property
    def lowest_kappa(self) -> float:
        return min([0, *(self.whisker(period)[0] for period in self.kappas), *self.frequency_kappas.values()])

    @classmethod
    def of(cls, result: EmbeddingProbe, label: str = "", period: int | None = None) -> Self:
        """`period` is one of the result's, by default the longest."""
        period = period or max(result.periods)
        periods = result.periods.items()
        return cls(
            label,
            result.n,
            over_median(np.array(result.spectrum)).tolist(),
            kappas={t: at.kappa for t, at in periods if at.kappa is not None},
            frequency_kappas={t: at.frequency_kappa for t, at in periods if at.frequency_kappa is not None},
            eigenvalues=result.periods[period].fisher_eigenvalues,
            shuffled=result.periods[period].fisher_shuffled,
            period=period,
            kappa_intervals={
                t: (at.kappa_low, at.kappa_high)
                for t, at in periods
                if at.kappa_low is not None and at.kappa_high is not None
            },
        )


def over_median(spectrum: Floats) -> Floats:
    return spectrum / (max(np.median(spectrum), spectrum.max() / DYNAMIC_RANGE) or 1)


def spectrum_figure(result: EmbeddingProbe) -> Figure:
    """The spectrum alone, as a run sends it to Weights & Biases."""
    figure = new_figure(2.8, width=7)
    axes = figure.subplots()
    _draw_spectrum(axes, PlotData.of(result), colour(0))
    tidy(axes, "‖F(ν)‖ over its median", "frequency ν")
    return figure


def structure_figure(portraits: Sequence[PlotData]) -> Figure:
    """A row for each portrait. The rows share the scales of κ and of the eigenvalues."""
    figure = new_figure(0.7 + 1.75 * len(portraits) if len(portraits) > 1 else 2.7)
    grid = figure.subplots(len(portraits), 3, squeeze=False, width_ratios=(2.3, 1.25, 1))
    xlabels = ("frequency ν", "period T", "rank")
    lowest_kappa = min(portrait.lowest_kappa for portrait in portraits)
    eigenvalues = [v for p in portraits for v in (*p.eigenvalues, p.shuffled) if v]
    for index, (portrait, row) in enumerate(zip(portraits, grid, strict=True)):
        _draw_spectrum(row[0], portrait, colour(index))
        _draw_kappas(row[1], portrait, colour(index), lowest_kappa)
        _draw_eigenvalues(row[2], portrait, colour(index), eigenvalues)
        titles = ("‖F(ν)‖ over its median", "κ of n mod T, %", f"Fisher eigenvalues, T = {portrait.period}")
        is_titled = index == 0 or portrait.period != portraits[index - 1].period
        for axes, title, xlabel in zip(row, titles, xlabels, strict=True):
            tidy(axes, title if is_titled else "", xlabel if portrait is portraits[-1] else "")
        row[0].set_ylabel(wrapped(portrait.label, 22), fontsize=FONT_SIZE, color=INK, fontweight="bold")
    figure.align_ylabels()
    return figure


def strip_figures(portraits: Sequence[PlotData]) -> list[Figure]:
    """A small spectrum for each portrait, all on one scale."""
    figures = [Figure(figsize=(2.6, 0.46)) for _ in portraits]
    for index, figure in enumerate(figures):
        _draw_strip(figure.add_axes((0, 0.03, 1, 0.97)), portraits, index)
    return figures


def table_figure(sheet: Sheet, portraits: Sequence[PlotData]) -> Figure:
    """The table with a strip of spectrum beside each main line, as in the paper. Lengths are in inches."""
    names = [wrapped(line.cells[0], 32) for line in sheet.lines]
    heights = [
        0.15 * name.count("\n") + (0.2 if line.aside else 0.4) for name, line in zip(names, sheet.lines, strict=True)
    ]
    notes = "\n".join(wrapped(note, 160, most_lines=20) for note in sheet.notes)
    strip_left, strip_width, column_width = 2.7, 2.4, 1.0
    width = strip_left + strip_width + column_width * (len(sheet.header) - 1) + 0.1
    figure = Figure(figsize=(width, 0.6 + sum(heights) + 0.14 * len(notes.splitlines())), facecolor="white")
    page = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(figure.get_figheight(), 0))
    page.set_axis_off()

    def write(name: str, cells: Sequence[str], middle: float, quiet: bool, indent: float = 0) -> None:
        look = {"va": "center", "fontsize": FONT_SIZE - quiet, "color": QUIET if quiet else INK}
        page.text(0.1 + indent, middle, name, look)
        for column, cell in enumerate(cells[1:], start=1):
            page.text(strip_left + strip_width + column * column_width, middle, cell, look, ha="right")

    write(sheet.header[0], sheet.header, 0.2, quiet=True)
    page.text(strip_left, 0.2, "spectrum, ν from 0 to 1/2", va="center", fontsize=FONT_SIZE - 1, color=QUIET)
    top, drawn = 0.35, 0
    for line, name, height in zip(sheet.lines, names, heights, strict=True):
        write(name, line.cells, top + height / 2, line.aside, indent=0.15 * line.aside)
        if not line.aside:
            page.hlines(top, 0.1, width - 0.1, color=RULE if drawn else INK, linewidth=0.8)
            bounds = (strip_left, top + height / 2 - 0.16, strip_width, 0.32)
            _draw_strip(page.inset_axes(bounds, transform=page.transData), portraits, drawn)
            drawn += 1
        top += height
    page.hlines(top, 0.1, width - 0.1, color=INK, linewidth=0.8)
    page.text(0.1, top + 0.1, notes, va="top", fontsize=FONT_SIZE - 2, color=QUIET, linespacing=1.3)
    return figure


def _frequencies(portrait: PlotData) -> Floats:
    return np.arange(1.0, len(portrait.spectrum) + 1) / max(portrait.n, 1)


def _draw_spectrum(axes: Axes, portrait: PlotData, ink: str) -> None:
    axes.plot(_frequencies(portrait), portrait.spectrum, color=ink, linewidth=0.9)
    axes.fill_between(_frequencies(portrait), portrait.spectrum, color=ink, alpha=0.12, linewidth=0)
    parts = portrait.period if 5 <= portrait.period <= 16 else 10  # else the harmonics are too few or too many
    ticks = [Fraction(harmonic, parts) for harmonic in range(parts // 2 + 1)]
    axes.set_xticks([float(tick) for tick in ticks], [str(tick) for tick in ticks])
    # Noise must not fill the panel and look like peaks, nor a slow trend flatten the real ones.
    highest = max([3, *portrait.spectrum])
    top = min(highest, 2 * max([3, *portrait.spectrum[int(TREND_FREQUENCY * portrait.n) :]]))
    axes.set(xlim=(-0.005, 0.51), ylim=(0, 1.05 * top))
    if top < highest:
        axes.text(TREND_FREQUENCY, top, f"← up to {fixed(highest, 0)}", va="top", fontsize=FONT_SIZE - 1, color=QUIET)
    if not portrait.spectrum:
        _say(axes, "no saved embeddings")


def _draw_strip(axes: Axes, portraits: Sequence[PlotData], index: int) -> None:
    """The scale is logarithmic, so that one tall spike does not flatten every other strip."""
    portrait, floor = portraits[index], 0.6
    highest = max([4, *(value for other in portraits for value in other.spectrum)])
    heights = np.log(np.maximum(portrait.spectrum, floor) / floor)
    axes.plot(_frequencies(portrait), heights, color=colour(index), linewidth=0.7)
    axes.fill_between(_frequencies(portrait), heights, color=colour(index), alpha=0.15, linewidth=0)
    axes.set(xlim=(-0.005, 0.51), ylim=(0, 1.03 * np.log(highest / floor)))
    axes.set_axis_off()


def _draw_kappas(axes: Axes, portrait: PlotData, ink: str, lowest: float) -> None:
    """The bars stand side by side, however far apart their periods are."""
    periods = list(portrait.kappas)
    places = range(len(periods))
    axes.bar(places, list(portrait.kappas.values()), color=ink, width=0.7)
    for place, period in enumerate(periods):
        axes.vlines(place, *portrait.whisker(period), color=INK, linewidth=0.9)
    alone = [portrait.frequency_kappas.get(period, np.nan) for period in periods]
    axes.plot(places, alone, "D", color=INK, markerfacecolor="white", markersize=3.5)
    axes.axhline(0, color=QUIET, linewidth=0.8)
    axes.axhline(GEOMETRIC_KAPPA, color=QUIET, linewidth=0.8, linestyle="--")
    labelled = slice(None, None, len(periods) // (MOST_TICKS + 1) + 1)
    axes.set_xticks(places[labelled], [str(period) for period in periods[labelled]])
    axes.set_ylim(lowest - 4, 104)


def _draw_eigenvalues(axes: Axes, portrait: PlotData, ink: str, every: Sequence[float]) -> None:
    if not any(portrait.eigenvalues):
        axes.set(xticks=[], yticks=[])
        _say(axes, "undefined")
        return
    ranks = range(1, len(portrait.eigenvalues) + 1)
    ticks = range(1, portrait.period, -(-portrait.period // MOST_TICKS))
    axes.set(xlim=(0.5, portrait.period - 0.5), xticks=ticks, yscale="log")
    axes.set_ylim(max(min(every), max(every) / DYNAMIC_RANGE) / 1.6, max(every) * 1.6)
    axes.plot(ranks, portrait.eigenvalues, "o-", color=ink, markersize=3.5, linewidth=1.1)
    if portrait.shuffled:
        axes.axhline(portrait.shuffled, color=QUIET, linewidth=0.8, linestyle="--")
    plain_log_ticks(axes.yaxis)


def _say(axes: Axes, words: str) -> None:
    axes.text(0.5, 0.5, words, transform=axes.transAxes, ha="center", fontsize=FONT_SIZE, color=QUIET)


def wrapped(words: str, width: int, most_lines: int = 5) -> str:
    return literal(textwrap.fill(words, width, max_lines=most_lines, placeholder="…"))
