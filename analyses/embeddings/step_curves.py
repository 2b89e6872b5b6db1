"""Figures of the probes against training, for a run's saved steps and a model's revisions alike."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from ...core.formatting import count
from ...reports.curves import Curve, Panel, curves_figure, curves_of
from ...reports.style import LineStyle
from .analysis import ProbedSource

TITLES = {
    "kappa": "κ of n mod T, %",
    "kappa_blocks": "κ with blocks held out, %",
    "kappa_mlp": "κ of the MLP, %",
    "spike": "Spike",
    "prominence": "Prominence",
    "phi": "Fourier power Φ",
    "fisher_max": "Fisher ratio",
}
COMPARED = ("kappa", "spike", "prominence")
TOKENS, STEPS, ORDER = "tokens", "step", "revision, in the order given"
# If the last point lies this many times as far as the first, a linear axis would hide the early ones.
WIDEST_LINEAR = 100
MOST_TICKS = 4


def steps_figure(probed: ProbedSource) -> Figure | None:
    """Draw each measure against training, with a curve for each headline period."""
    axis = next((axis for axis in (TOKENS, STEPS) if rises(probed, axis)), ORDER)
    log = _log(probed, axis)
    periods = list(reversed(probed.headlines))
    figure = _figure(list(TITLES), lambda name: curves_of(log, {f"{name}/{t}": f"T = {t}" for t in periods}))
    return figure and _with_axis(figure, axis, log)


def sources_figure(probed: Sequence[ProbedSource], styles: Sequence[LineStyle], axis: str) -> Figure | None:
    """Draw a curve for each source on the same axes, at its period in focus."""
    logs = [_log(one, axis) for one in probed]

    def curves(name: str) -> list[Curve]:
        return [
            Curve(f"{one.source.name} (T = {one.focus}, N = {one.result.n})", style, f"{name}/{one.focus}", [log])
            for one, style, log in zip(probed, styles, logs, strict=True)
        ]

    figure = _figure(COMPARED, curves)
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
        | {f"{name}/{t}": getattr(at, name) for name in TITLES for t, at in state.result.periods.items()}
        for index, state in enumerate(probed.steps, start=1)
        if (place := index if axis == ORDER else getattr(state, axis)) is not None
    ]


def _figure(measures: Sequence[str], curves: Callable[[str], list[Curve]]) -> Figure | None:
    return curves_figure(
        [Panel(TITLES[name], curves(name), log=True, percent_of=100 if "kappa" in name else None) for name in measures]
    )


def _with_axis(figure: Figure, axis: str, log: Sequence[dict[str, Any]]) -> Figure:
    """Name the horizontal axis. If the points span a wide range, make it logarithmic from the first one above 0."""
    places = sorted(row["tokens"] for row in log if row["tokens"] > 0)
    lowest, highest = (math.floor(math.log10(place)) for place in (places[0], places[-1]))
    for axes in figure.axes:
        if axes.get_xlabel():
            axes.xaxis.label.set_text(axis)
        if axis == ORDER:
            axes.xaxis.set_major_locator(MaxNLocator(MOST_TICKS, integer=True))
        elif places[-1] > WIDEST_LINEAR * places[0]:
            stride = (highest - lowest) // MOST_TICKS + 1
            axes.set_xscale("symlog", linthresh=10**lowest, linscale=stride * 0.8)
            axes.set_xlim(0, 1.3 * places[-1])
            axes.xaxis.set_major_locator(
                FixedLocator([0, *(10**power for power in range(lowest, highest + 1, stride))])
            )
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: count(value)))
    return figure
